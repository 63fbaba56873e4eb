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

/// In the order of `Action`.
static ACTIONS: [Padded<24>; 8] = [
    Padded::new(b"allocate,0x"),
    Padded::new(b"free,0x"),
    Padded::new(b"allocate failure,0x"),
    Padded::new(b"hold,0x"),
    Padded::new(b"end,0x"),
    Padded::new(b"resize,0x"),
    Padded::new(b"sleep,0x"),
    Padded::new(b"wake,0x"),
];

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
    prefix: (Padded<32>, usize, Duration),
    stream: (Padded<16>, usize),
    tag: Cell,
    source: Cell,
    /// For the next row.
    notes: String,
}

impl Rows {
    pub fn new() -> Self {
        Self {
            text: HEADER.into(),
            prefix: (Padded::new(b""), 0, Duration::ZERO),
            stream: (hex(0), 0),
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
        let thread = thread_key();
        if (thread, time) != (self.prefix.1, self.prefix.2) {
            self.prefix = (prefix(time), thread, time);
        }
        if entry.stream != self.stream.1 {
            self.stream = (hex(entry.stream as u64), entry.stream);
        }
        let row = &mut self.text;
        self.prefix.0.push_to(row);
        ACTIONS[entry.action as usize].push_to(row);
        hex(entry.start).push_to(row);
        row.push(b',');
        row.extend_from_slice(itoa::Buffer::new().format(entry.bytes).as_bytes());
        row.push(b',');
        self.stream.0.push_to(row);
        let Keepers { graph, arena } = entry.keepers;
        let texts = entry.tag.len() | entry.source.len() | entry.notes.len() | self.notes.len();
        if texts == 0 && !entry.stays_on_stream && graph.is_none() && arena.is_none() {
            row.extend_from_slice(b",,,,,,\n");
        } else {
            self.push_rest(entry);
        }
    }

    /// From the comma before `Tag`.
    fn push_rest(&mut self, entry: &Row) {
        let row = &mut self.text;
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

/// Short text, with its length. To copy all `N` bytes and drop the rest takes no call and no branch.
#[derive(Clone, Copy)]
struct Padded<const N: usize>([u8; N], usize);

impl<const N: usize> Padded<N> {
    const fn new(text: &[u8]) -> Self {
        let mut bytes = [0; N];
        bytes.split_at_mut(text.len()).0.copy_from_slice(text);
        Self(bytes, text.len())
    }

    #[inline(always)]
    fn push_to(&self, row: &mut Vec<u8>) {
        let end = row.len() + self.1;
        row.extend_from_slice(&self.0);
        row.truncate(end);
    }
}

/// The time of day in UTC.
#[cold]
fn prefix(time: Duration) -> Padded<32> {
    let (seconds, micros) = (time.as_secs(), time.subsec_micros());
    let (hour, minute, second) = (seconds / 3600 % 24, seconds / 60 % 60, seconds % 60);
    let thread = thread_id();
    Padded::new(format!("{thread},{hour:02}:{minute:02}:{second:02}.{micros:06},").as_bytes())
}

#[inline(always)]
fn hex(value: u64) -> Padded<16> {
    const ONES: u64 = u64::MAX / 255;
    let in_digits = |half: u64| {
        let spread = (half | half << 16) & 0x0000_ffff_0000_ffff;
        let spread = (spread | spread << 8) & 0x00ff_00ff_00ff_00ff;
        let nibbles = (spread | spread << 4) & (15 * ONES);
        let are_letters = ((nibbles + 6 * ONES) >> 4) & ONES;
        u128::from(nibbles + u64::from(b'0') * ONES + are_letters * u64::from(b'a' - b'0' - 10))
    };
    let zeros = (value | 1).leading_zeros() / 4;
    let value = value << (4 * zeros);
    let digits = in_digits(value >> 32) << 64 | in_digits(value & 0xffff_ffff);
    Padded(digits.to_be_bytes(), 16 - zeros as usize)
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
    fn numbers_of_every_length_are_written_in_hexadecimal() {
        let mut random = fastrand::Rng::with_seed(1);
        for value in (0..6400).map(|at| random.u64(..) >> (at % 64)) {
            let mut row = Vec::new();
            hex(value).push_to(&mut row);
            assert_eq!(row, format!("{value:x}").as_bytes());
        }
    }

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
