//! A log's file, and the text that it has yet to take. No write waits for a reader.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use super::rows::Rows;
use crate::error::{Error, Kind, Result};
use crate::os::system::{set_nonblocking, write_without_signals};
use crate::text::{printable, quoted};

/// Of one write, so that a slow disk is seen to make progress; and of the buffers that are kept.
const MOST_BYTES: usize = 256 << 10;

pub struct LogFile {
    file: File,
    path: PathBuf,
    text: Vec<u8>,
    written: usize,
}

pub fn cannot_write(path: &Path, why: impl std::fmt::Display) -> Error {
    let path = path.as_os_str().as_encoded_bytes();
    let path = if path.len() > 1024 {
        quoted(path)
    } else {
        printable(path)
    };
    Error::new(Kind::Io, format_args!("cannot write {path}: {why}"))
}

impl LogFile {
    pub fn create(path: &Path) -> Result<Self> {
        Self::new(File::create(path), path)
    }

    /// Never overwrites: process numbers come round again, in containers every time.
    pub fn create_in(folder: &Path, pool: &str) -> Result<Self> {
        let stem = format!("weir-{}-{pool}", std::process::id());
        for repeat in 1.. {
            let suffix = if repeat == 1 {
                String::new()
            } else {
                format!("-{repeat}")
            };
            let path = folder.join(format!("{stem}{suffix}.csv"));
            match File::create_new(&path) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                file => return Self::new(file, &path),
            }
        }
        unreachable!("the names never run out")
    }

    fn new(file: io::Result<File>, path: &Path) -> Result<Self> {
        let file = file.and_then(|file| set_nonblocking(&file).map(|()| file));
        Ok(Self {
            file: file.map_err(|error| cannot_write(path, error))?,
            path: path.into(),
            text: Vec::new(),
            written: 0,
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Takes over `rows`, if it has written all that it had.
    pub fn refill(&mut self, rows: &mut Rows) {
        if self.written == self.text.len() {
            self.written = 0;
            self.text.clear();
            self.text.shrink_to(MOST_BYTES);
            rows.swap(&mut self.text);
        }
    }

    /// Returns how many bytes the file took.
    pub fn write_some(&mut self) -> Result<usize> {
        let mut text = &self.text[self.written..];
        if text.len() > MOST_BYTES {
            let last_end = text[..MOST_BYTES].iter().rposition(|&byte| byte == b'\n');
            text = &text[..=last_end.expect("rows are short")];
        }
        let taken = match write_without_signals(&self.file, text) {
            Ok(taken) => taken,
            Err(e) if matches!(e.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => 0,
            Err(error) => return Err(cannot_write(&self.path, error)),
        };
        self.written += taken;
        Ok(taken)
    }
}
