//! Rows of the allocation log. A row must cost little more than the operation that it records, so
//! what rarely changes is kept already formatted.

use std::time::Duration;

use crate::os::process::{thread_id, thread_key};
use crate::space::Keepers;
use crate::text::printable;

const HEADER: &[u8] =
    b"Thread,Time,Action,Pointer,Size,Stream,Tag,Source,Reuse,Graph,Arena,Notes\n";

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Action {
    #[default]
    Allocate,
    Free,
    Failure,
    /// Memory that a graph or an arena had before the log began.
    Hold,
    /// A graph or an arena has let go of its memory.
    End,
    /// A buffer has another size.
    Resize,
    Sleep,
    Wake,
}

#[derive(Clone, Copy, Default)]
pub struct Row<'a> {
    pub action: Action,
    pub start: u64,
    pub bytes: u64,
    /// The handle.
    pub stream: usize,
    pub tag: &'a [u8],
    pub source: &'a [u8],
    /// `reuse=stream`.
    pub stays_on_stream: bool,
    pub keepers: Keepers,
    /// Words of the form key=value.
    pub notes: &'a str,
}

/// A cell of users' text, kept for as long as rows repeat it.
#[derive(Default)]
struct Cell {
    text: Vec<u8>,
    written: String,
}

impl Cell {
    #[inline]
    fn push_to(&mut self, row: &mut Vec<u8>, text: &[u8]) {
        if !text.is_empty() {
            if self.text != text {
                (self.written, self.text) = (field(text), text.into());
            }
            row.extend_from_slice(self.written.as_bytes());
        }
        row.push(b',');
    }
}

pub struct Rows {
    /// Whole rows only, so that a crash cuts the log between two.
    text: Vec<u8>,
    /// The first two columns, and the thread and time that they show.
    prefix: (Vec<u8>, usize, Duration),
    tag: Cell,
    source: Cell,
    /// For the next row.
    notes: String,
}

impl Rows {
    pub fn new() -> Self {
        Self {
            text: HEADER.into(),
            prefix: Default::default(),
            tag: Cell::default(),
            source: Cell::default(),
            notes: String::new(),
        }
    }

    pub fn remark(&mut self, notes: &str) {
        self.notes = notes.into();
    }

    pub fn bytes(&self) -> usize {
        self.text.len()
    }

    /// Gives up its text for the `empty` buffer.
    pub fn swap(&mut self, empty: &mut Vec<u8>) {
        std::mem::swap(&mut self.text, empty);
    }

    #[inline]
    pub fn push(&mut self, entry: &Row, time: Duration) {
        let (start, bytes, stream) = (entry.start, entry.bytes, entry.stream);
        let thread = thread_key();
        if (thread, time) != (self.prefix.1, self.prefix.2) {
            self.prefix = (prefix(time), thread, time);
        }
        let row = &mut self.text;
        row.extend_from_slice(&self.prefix.0);
        match entry.action {
            Action::Allocate => row.extend_from_slice(b"allocate,0x"),
            Action::Free => row.extend_from_slice(b"free,0x"),
            Action::Failure => row.extend_from_slice(b"allocate failure,0x"),
            Action::Hold => row.extend_from_slice(b"hold,0x"),
            Action::Resize => row.extend_from_slice(b"resize,0x"),
            Action::Sleep => row.extend_from_slice(b"sleep,0x"),
            Action::Wake => row.extend_from_slice(b"wake,0x"),
            Action::End => row.extend_from_slice(b"end,0x"),
        }
        push_hex(row, start);
        row.push(b',');
        row.extend_from_slice(itoa::Buffer::new().format(bytes).as_bytes());
        row.push(b',');
        push_hex(row, stream as u64);
        row.push(b',');
        self.tag.push_to(row, entry.tag);
        self.source.push_to(row, entry.source);
        if entry.stays_on_stream {
            row.extend_from_slice(b"stream");
        }
        row.push(b',');
        for number in [
            entry.keepers.graph.map(|graph| graph.0),
            entry.keepers.arena,
        ] {
            if let Some(number) = number {
                row.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
            }
            row.push(b',');
        }
        if !entry.notes.is_empty() {
            self.notes = [&self.notes, entry.notes].join(" ").trim().into();
        }
        if !self.notes.is_empty() {
            row.extend_from_slice(std::mem::take(&mut self.notes).as_bytes());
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
