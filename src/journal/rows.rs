//! Rows of the allocation log. A row must cost little more than the operation that it records, so
//! what rarely changes is kept already formatted.

use std::time::Duration;

use crate::os::process::{thread_id, thread_key};
use crate::text::printable;

const HEADER: &[u8] = b"Thread,Time,Action,Pointer,Size,Stream,Tag\n";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Action {
    Allocate,
    Free,
    Failure,
}

#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub action: Action,
    pub start: u64,
    pub bytes: u64,
    pub tag: &'a [u8],
    /// The handle.
    pub stream: usize,
}

impl<'a> Row<'a> {
    /// For a block that is older than the log.
    pub fn live(start: u64, bytes: u64, tag: &'a [u8]) -> Self {
        Self {
            action: Action::Allocate,
            start,
            bytes,
            tag,
            stream: 0,
        }
    }
}

pub struct Rows {
    /// Whole rows only, so that a crash cuts the log between two.
    text: Vec<u8>,
    /// The first two columns, and the thread and time that they show.
    prefix: (Vec<u8>, usize, Duration),
    /// The last column, and the tag that it shows.
    tag: (String, Vec<u8>),
}

impl Rows {
    pub fn new() -> Self {
        Self {
            text: HEADER.into(),
            prefix: Default::default(),
            tag: Default::default(),
        }
    }

    pub fn bytes(&self) -> usize {
        self.text.len()
    }

    /// Gives up its text for the `empty` buffer.
    pub fn swap(&mut self, empty: &mut Vec<u8>) {
        std::mem::swap(&mut self.text, empty);
    }

    #[inline]
    pub fn push(&mut self, row: Row, time: Duration) {
        let Row {
            action,
            start,
            bytes,
            tag,
            stream,
        } = row;
        let thread = thread_key();
        if (thread, time) != (self.prefix.1, self.prefix.2) {
            self.prefix = (prefix(time), thread, time);
        }
        let row = &mut self.text;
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
        push_hex(row, stream as u64);
        row.push(b',');
        if !tag.is_empty() {
            if self.tag.1 != tag {
                self.tag = (field(tag), tag.into());
            }
            row.extend_from_slice(self.tag.0.as_bytes());
        }
        row.push(b'\n');
    }
}

/// The time of day in UTC.
fn prefix(time: Duration) -> Vec<u8> {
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
