//! Weir's and RMM's CSV logs, read in one pass and in memory that follows the live blocks.

use std::collections::hash_map::Entry;
use std::io::{self, Read};

use anyhow::{Context, Result, bail, ensure};
use csv::{ByteRecord, ReaderBuilder, Terminator};
use foldhash::HashMap;

use super::cells::{self, Action, Clock, Sizes};
use super::holder::Holders;
use super::ledger::{Ledger, Slot};
use super::source::Source;
use crate::words::{count, size};

/// Where a log's header is and how its rows are written.
pub struct Layout {
    /// Of the first row: in bytes, and in lines.
    offset: u64,
    first_line: u64,
    line_end: u8,
    delimiter: u8,
    columns: usize,
    action: usize,
    pointer: usize,
    size: usize,
    stream: Option<usize>,
    time: Option<usize>,
    tag: Option<usize>,
}

impl Layout {
    /// Finds the header in the first bytes of a file, beneath any title rows.
    pub fn find(start: &[u8]) -> Option<Self> {
        let line_end = if start.trim_ascii_end().contains(&b'\n') {
            b'\n'
        } else {
            b'\r'
        };
        let mut offset = 0;
        for (line, number) in start.split_inclusive(|&byte| byte == line_end).zip(1..) {
            offset += line.len() as u64;
            let is_header = |delimiter| Self::from_header(line.trim_ascii_end(), delimiter);
            if let Some(layout) = [b',', b';', b'\t', b'|'].into_iter().find_map(is_header) {
                return Some(Self {
                    offset,
                    first_line: number + 1,
                    line_end,
                    ..layout
                });
            }
        }
        None
    }

    fn from_header(line: &[u8], delimiter: u8) -> Option<Self> {
        let line = str::from_utf8(line)
            .ok()
            .filter(|line| !line.starts_with(['{', '[']))?;
        let names: Vec<&str> = line.split(char::from(delimiter)).collect();
        let column = |wanted: &str| {
            let is_padding = |c: char| c == '"' || c.is_whitespace();
            names
                .iter()
                .position(|name| name.trim_matches(is_padding).eq_ignore_ascii_case(wanted))
        };
        Some(Self {
            offset: 0,
            first_line: 0,
            line_end: 0,
            delimiter,
            columns: names.len(),
            action: column("Action")?,
            pointer: column("Pointer")?,
            size: column("Size")?,
            stream: column("Stream"),
            time: column("Time"),
            tag: column("Tag"),
        })
    }

    /// Whether a row gets as far as Stream. Spreadsheets leave off empty cells after that.
    fn is_whole(&self, row: &ByteRecord) -> bool {
        row.len()
            > self
                .action
                .max(self.pointer)
                .max(self.size)
                .max(self.stream.unwrap_or(0))
    }
}

pub fn read(mut source: Source, layout: &Layout, ledger: &mut Ledger) -> Result<()> {
    ledger.summary.format = if layout.tag.is_some() {
        "Weir log"
    } else {
        "RMM log"
    };
    let gauge = source.gauge();
    io::copy(&mut source.by_ref().take(layout.offset), &mut io::sink())?;
    // A NUL after the last byte shows how the file ended, which the CSV reader does not tell.
    let ending = [0, layout.line_end];
    let mut reader = ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .delimiter(layout.delimiter)
        .terminator(Terminator::Any(layout.line_end))
        .buffer_capacity(1 << 16)
        .from_reader(
            source
                .limit_entries("the text up to the next operation")
                .chain(&ending[..]),
        );

    let mut rows = Rows::new(layout, ledger);
    let mut row = ByteRecord::new();
    let mut line = layout.first_line - 1;
    loop {
        let lines_before = reader.position().line();
        reader
            .read_byte_record(&mut row)
            .with_context(|| format!("line {}", line + 1))?;
        line += (reader.position().line() - lines_before).max(1);
        let bytes = row.as_slice();
        // Quoted cells may hold line ends. An unclosed one also takes that which ends the row.
        let is_unclosed = bytes.ends_with(&ending);
        let first_line = || {
            let within = bytes
                .iter()
                .filter(|&&byte| byte == b'\n' && byte == layout.line_end);
            line - (within.count() as u64).saturating_sub(is_unclosed.into())
        };
        let place = || format!("line {}", first_line());

        if bytes.ends_with(&ending[..1]) || is_unclosed || row.is_empty() {
            let more = reader
                .read_byte_record(&mut ByteRecord::new())
                .with_context(place)?;
            ensure!(!more, "{}: the line ends in a NUL byte", place());
            rows.finish(&row, first_line(), gauge.was_cut_off())
                .with_context(place)?;
            return Ok(());
        }
        if rows.apply(&row).with_context(place)? {
            gauge.start_entry();
        }
    }
}

struct Rows<'a, 'sink> {
    layout: &'a Layout,
    ledger: &'a mut Ledger<'sink>,
    live: HashMap<u64, Slot>,
    holders: Holders,
    sizes: Sizes,
    clock: Clock,
    unmatched_frees: u64,
    unmatched_bytes: u64,
}

impl<'a, 'sink> Rows<'a, 'sink> {
    fn new(layout: &'a Layout, ledger: &'a mut Ledger<'sink>) -> Self {
        Self {
            layout,
            ledger,
            live: HashMap::default(),
            holders: Holders::default(),
            sizes: Sizes::new(layout.delimiter),
            clock: Clock::default(),
            unmatched_frees: 0,
            unmatched_bytes: 0,
        }
    }

    /// Returns false for an empty row or a repeated header.
    fn apply(&mut self, row: &ByteRecord) -> Result<bool> {
        let layout = self.layout;
        let cell = |column: usize| row.get(column).unwrap_or_default().trim_ascii();
        let is_blank_from = |column: usize| (column..row.len()).all(|at| cell(at).is_empty());
        if is_blank_from(0) || cell(layout.action).eq_ignore_ascii_case(b"Action") {
            return Ok(false);
        }
        ensure!(
            layout.is_whole(row) && is_blank_from(layout.columns),
            "the line has {}, but the header has {}",
            count(row.len() as u64, "cell"),
            layout.columns
        );
        let action = cells::action(cell(layout.action))?;
        let bytes = self.sizes.read(cell(layout.size))?;
        self.ledger
            .set_time(layout.time.and_then(|column| self.clock.read(cell(column))));
        match action {
            Action::Allocate if bytes == 0 => {}
            Action::Allocate => {
                let tag = layout
                    .tag
                    .and_then(|column| row.get(column))
                    .unwrap_or_default();
                match cells::pointer(cell(layout.pointer))? {
                    0 => self.ledger.failed_request(bytes),
                    pointer => self.allocate(pointer, bytes, tag)?,
                }
            }
            Action::Free => self.free(cells::pointer(cell(layout.pointer))?, bytes)?,
            Action::Failure => self.ledger.failed_request(bytes),
        }
        Ok(true)
    }

    fn allocate(&mut self, pointer: u64, bytes: u64, mut tag: &[u8]) -> Result<()> {
        let Entry::Vacant(entry) = self.live.entry(pointer) else {
            bail!(
                "{pointer:#x} is allocated again before its free; have rows been sorted or \
                 removed, or two logs joined?"
            );
        };
        while let [rest @ .., b'\r'] = tag {
            tag = rest;
        }
        entry.insert(
            self.ledger
                .allocate(bytes, self.holders.get(&cells::tag(tag)))?,
        );
        Ok(())
    }

    fn free(&mut self, pointer: u64, bytes: u64) -> Result<()> {
        if let Some(slot) = self.live.remove(&pointer) {
            self.ledger.free(slot)?;
        } else if pointer != 0 && bytes != 0 {
            self.unmatched_frees += 1;
            self.unmatched_bytes = self.unmatched_bytes.saturating_add(bytes);
        }
        Ok(())
    }

    /// Takes what follows the last line end: nothing, a whole row, or a row that a crash cut off.
    fn finish(&mut self, last: &ByteRecord, line: u64, gzip_cut_off: bool) -> Result<()> {
        let layout = self.layout;
        let in_quotes = last.as_slice().last() == Some(&layout.line_end);
        let mut row: Vec<&[u8]> = last.iter().collect();
        let mut end = row.pop().unwrap_or_default();
        end = &end[..end.len() - usize::from(in_quotes)];
        // A crash can also leave NULs where the data never reached the disk.
        while let [rest @ .., 0 | 0x1a] = end {
            end = rest;
        }
        ensure!(
            !end.contains(&layout.line_end),
            "a quotation mark is never closed"
        );
        row.push(end);
        let row = ByteRecord::from(row);

        let is_blank = row.as_slice().trim_ascii().is_empty();
        let stream_is_missing = layout.stream.is_some_and(|at| row.get(at) == Some(b""));
        let is_partial = in_quotes || !layout.is_whole(&row) || stream_is_missing;
        if gzip_cut_off || (is_partial && !is_blank) {
            let read = line - 1;
            self.ledger.note(format!(
                "the log is cut off in line {line}; read up to line {read}"
            ));
        } else if self.apply(&row)? {
            self.ledger.note(format!(
                "line {line} has no line end: the log may be cut off there"
            ));
        }
        if self.unmatched_frees > 0 {
            self.ledger.note(format!(
                "left out {} ({} in all) of blocks that the log does not allocate",
                count(self.unmatched_frees, "free"),
                size(self.unmatched_bytes)
            ));
        }
        Ok(())
    }
}
