//! Weir's and RMM's CSV logs, read in one pass and in memory that follows the live blocks.

mod cells;
mod layout;
mod rows;

use std::io::{self, Read};

use anyhow::{Context, Result, ensure};
use csv::{ByteRecord, ReaderBuilder, Terminator};

pub use layout::Layout;
use rows::Rows;

use super::ledger::Ledger;
use super::source::Source;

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
