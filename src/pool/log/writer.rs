//! Rows of the allocation log, through a buffer of fixed size. A row must cost little more than
//! the operation that it records, so what rarely changes is kept already formatted.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use crate::device::process::{thread_id, thread_key};
use crate::device::stream::Stream;
use crate::device::system::{coarse_time, write_without_signals};
use crate::error::{Error, Kind, Result};
use crate::text::{printable, quoted};

const HEADER: &[u8] = b"Thread,Time,Action,Pointer,Size,Stream,Tag\n";
const BUFFER_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Action {
    Allocate,
    Free,
    Failure,
}

pub struct Writer {
    file: File,
    path: PathBuf,
    /// Whole rows only, so that a crash cuts the log between two.
    buffer: Vec<u8>,
    /// The first two columns, and the thread and time that they show.
    prefix: (Vec<u8>, usize, std::time::Duration),
    /// The last column, and the tag that it shows.
    tag: (String, Vec<u8>),
}

fn failed(path: &Path, error: io::Error) -> Error {
    let path = path.as_os_str().as_encoded_bytes();
    let path = if path.len() > 1024 {
        quoted(path)
    } else {
        printable(path)
    };
    Error::new(Kind::Io, format_args!("cannot write {path}: {error}"))
}

impl Writer {
    pub fn new(file: io::Result<File>, path: &Path) -> Result<Self> {
        Ok(Self {
            file: file.map_err(|error| failed(path, error))?,
            path: path.into(),
            buffer: HEADER.into(),
            prefix: Default::default(),
            tag: Default::default(),
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn flush(&mut self) -> Result<()> {
        let written = write_without_signals(&self.file, &self.buffer);
        self.buffer.clear();
        written.map_err(|error| failed(&self.path, error))
    }

    #[inline]
    pub fn write(
        &mut self,
        action: Action,
        start: u64,
        bytes: u64,
        tag: &[u8],
        stream: Stream,
    ) -> Result<()> {
        let (thread, time) = (thread_key(), coarse_time());
        if (thread, time) != (self.prefix.1, self.prefix.2) {
            self.prefix = (prefix(time), thread, time);
        }
        let row = &mut self.buffer;
        row.extend_from_slice(&self.prefix.0);
        match action {
            Action::Allocate => row.extend_from_slice(b"allocate,0x"),
            Action::Free => row.extend_from_slice(b"free,0x"),
            Action::Failure => row.extend_from_slice(b"allocate failure,0x"),
        }
        push_hex(row, start);
        row.push(b',');
        row.extend_from_slice(itoa::Buffer::new().format(bytes).as_bytes());
        row.push(b',');
        push_hex(row, stream.handle() as u64);
        row.push(b',');
        if !tag.is_empty() {
            if self.tag.1 != tag {
                self.tag = (field(tag), tag.into());
            }
            row.extend_from_slice(self.tag.0.as_bytes());
        }
        row.push(b'\n');
        if row.len() >= BUFFER_BYTES {
            self.flush()
        } else {
            Ok(())
        }
    }
}

/// The time of day in UTC.
fn prefix(time: std::time::Duration) -> Vec<u8> {
    let (seconds, micros) = (time.as_secs(), time.subsec_micros());
    let (hour, minute, second) = (seconds / 3600 % 24, seconds / 60 % 60, seconds % 60);
    format!(
        "{},{hour:02}:{minute:02}:{second:02}.{micros:06},",
        thread_id()
    )
    .into()
}

#[inline]
fn push_hex(row: &mut Vec<u8>, value: u64) {
    let digits = (value | 1).ilog2() / 4 + 1;
    row.extend(
        (0..digits)
            .rev()
            .map(|at| b"0123456789abcdef"[(value >> (4 * at)) as usize & 15]),
    );
}

/// One line of UTF-8 that no spreadsheet takes for a formula. A tag's own leading `'` gets one
/// too, so that a reader can always drop the first.
fn field(tag: &[u8]) -> String {
    let mut text = printable(tag);
    if text.trim_start().starts_with(['=', '+', '-', '@']) || text.starts_with('\'') {
        text.insert(0, '\'');
    }
    // Some spreadsheets split at semicolons.
    match text.contains([',', '"', ';']) {
        true => format!("\"{}\"", text.replace('"', "\"\"")),
        false => text,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tags_stay_text() {
        for (tag, shown) in [
            (&b"model/kv"[..], "model/kv"),
            (b"=1+1", "'=1+1"),
            (b" @x", "' @x"),
            (b"'quoted", "''quoted"),
            (b"-a,\"b\"", "\"'-a,\"\"b\"\"\""),
            (b"\t=a\n\xff", "\\x09=a\\x0a\\xff"),
        ] {
            assert_eq!(field(tag), shown);
        }
    }
}
