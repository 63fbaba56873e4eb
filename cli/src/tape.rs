//! A trace's operations, kept for playing again without reading the trace again.
//!
//! Long tapes go to a temporary file, so memory does not grow with the trace.

use std::io::{BufReader, BufWriter, Read, Seek, Write};

use anyhow::{Context, Result};
use tempfile::SpooledTempFile;

use crate::trace::Op;

const MEMORY_BYTES: usize = 4 << 20;
const CANNOT_WRITE: &str = "cannot write a temporary file ($TMPDIR sets its folder)";

/// A record is a slot (4 bytes) and a size (8 bytes), which is 0 for a free.
pub struct Tape {
    file: BufWriter<SpooledTempFile>,
    operations: u64,
}

impl Tape {
    pub fn new() -> Self {
        let file = BufWriter::with_capacity(1 << 16, SpooledTempFile::new(MEMORY_BYTES));
        Self {
            file,
            operations: 0,
        }
    }

    pub fn operations(&self) -> u64 {
        self.operations
    }

    /// Only before the first `rewind`.
    pub fn record(&mut self, op: Op) -> Result<()> {
        let (slot, bytes) = match op {
            Op::Allocate { slot, bytes } => (slot, bytes),
            Op::Free { slot } => (slot, 0),
        };
        self.operations += 1;
        self.file
            .write_all(&u32::try_from(slot)?.to_ne_bytes())
            .context(CANNOT_WRITE)?;
        self.file
            .write_all(&bytes.to_ne_bytes())
            .context(CANNOT_WRITE)
    }

    pub fn rewind(&mut self) -> Result<impl Iterator<Item = Result<Op>>> {
        self.file.rewind().context(CANNOT_WRITE)?;
        let mut reader = BufReader::with_capacity(1 << 16, self.file.get_mut());
        Ok((0..self.operations).map(move |_| {
            let (mut slot, mut bytes) = ([0; 4], [0; 8]);
            reader.read_exact(&mut slot)?;
            reader.read_exact(&mut bytes)?;
            let slot = u32::from_ne_bytes(slot) as usize;
            Ok(match u64::from_ne_bytes(bytes) {
                0 => Op::Free { slot },
                bytes => Op::Allocate { slot, bytes },
            })
        }))
    }
}
