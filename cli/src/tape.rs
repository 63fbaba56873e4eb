//! A trace's operations, kept for playing again without reading the trace again.
//!
//! Long tapes go to a temporary file, so memory does not grow with the trace.

use std::io::{BufReader, BufWriter, Read, Seek, Write};

use anyhow::{Context, Result};
use foldhash::HashMap;
use tempfile::SpooledTempFile;

use crate::trace::{Holder, Op, Request, Step, Who};

const MEMORY_BYTES: usize = 4 << 20;
const CANNOT_WRITE: &str = "cannot write a temporary file ($TMPDIR sets its folder)";
/// Later ones all count as one.
const MOST_NAMES: usize = 1 << 14;

const FREE: u8 = 0;
const ALLOCATE: u8 = 1;
const REFUSED: u8 = 2;

/// A `Who`, by its place among the tape's. 0 is nobody.
pub type Name = u16;

/// A record is a size and a stream (8 bytes each), a slot (4), a name (2), a kind and a rule.
type Record = [u8; 24];

pub struct Tape {
    file: BufWriter<SpooledTempFile>,
    records: u64,
    names: Vec<Who>,
    places: HashMap<Who, Name>,
}

impl Tape {
    pub fn new() -> Self {
        Self {
            file: BufWriter::with_capacity(1 << 16, SpooledTempFile::new(MEMORY_BYTES)),
            records: 0,
            names: vec![Who::default(), Holder::new(b"(other)").into()],
            places: [(Who::default(), 0)].into_iter().collect(),
        }
    }

    pub fn records(&self) -> u64 {
        self.records
    }

    pub fn names(&self) -> Vec<Who> {
        self.names.clone()
    }

    fn name(&mut self, who: &Who) -> Name {
        match self.places.get(who) {
            Some(&name) => name,
            None if self.names.len() == MOST_NAMES => 1,
            None => {
                self.places.insert(who.clone(), self.names.len() as Name);
                self.names.push(who.clone());
                self.names.len() as Name - 1
            }
        }
    }

    /// Only before the first `rewind`.
    pub fn record(&mut self, step: &Step) -> Result<()> {
        let (kind, slot, request) = match step.op {
            Op::Allocate { slot, request } => (ALLOCATE, slot, request),
            Op::Free { slot, stream } => (
                FREE,
                slot,
                Request {
                    stream,
                    ..Request::default()
                },
            ),
            Op::Refused(request) => (REFUSED, 0, request),
        };
        let name = if kind == FREE {
            0
        } else {
            self.name(&step.who)
        };
        let mut record = Record::default();
        record[..8].copy_from_slice(&request.bytes.to_ne_bytes());
        record[8..16].copy_from_slice(&request.stream.to_ne_bytes());
        record[16..20].copy_from_slice(&u32::try_from(slot)?.to_ne_bytes());
        record[20..22].copy_from_slice(&name.to_ne_bytes());
        record[22..].copy_from_slice(&[kind, request.stays_on_stream.into()]);
        self.records += 1;
        self.file.write_all(&record).context(CANNOT_WRITE)
    }

    pub fn rewind(&mut self) -> Result<impl Iterator<Item = Result<(Op, Name)>>> {
        self.file.rewind().context(CANNOT_WRITE)?;
        let mut reader = BufReader::with_capacity(1 << 16, self.file.get_mut());
        Ok((0..self.records).map(move |_| {
            let mut record = Record::default();
            reader.read_exact(&mut record)?;
            let request = Request {
                bytes: u64::from_ne_bytes(record[..8].try_into()?),
                stream: u64::from_ne_bytes(record[8..16].try_into()?),
                stays_on_stream: record[23] != 0,
            };
            let slot = u32::from_ne_bytes(record[16..20].try_into()?) as usize;
            let op = match record[22] {
                ALLOCATE => Op::Allocate { slot, request },
                FREE => Op::Free {
                    slot,
                    stream: request.stream,
                },
                _ => Op::Refused(request),
            };
            Ok((op, Name::from_ne_bytes(record[20..22].try_into()?)))
        }))
    }
}
