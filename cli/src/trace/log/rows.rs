//! What each row of a log does.

use anyhow::{Context, Result, ensure};
use csv::ByteRecord;

use super::cells::{self, Action, Clock, Sizes};
use super::layout::Layout;
use crate::trace::GRAPHS_COUNT;
use crate::trace::blocks::{Blocks, Keeper};
use crate::trace::holder::{HELD_FOR_GRAPHS, Holder, Holders};
use crate::trace::ledger::Ledger;
use crate::trace::step::{Refusal, Request, Who};
use crate::words::{count, size};

const CUT_OFF: &str = "the log is cut off";
/// From here up a handle is one of Weir's names for no particular stream.
const FIRST_NON_STREAM: u64 = u64::MAX - 15;

pub struct Rows<'a, 'sink> {
    layout: &'a Layout,
    ledger: &'a mut Ledger<'sink>,
    blocks: Blocks,
    holders: Holders,
    sizes: Sizes,
    clock: Clock,
    /// A host pool logs whatever handles it is given.
    ignores_streams: bool,
    unmatched_frees: u64,
    unmatched_bytes: u64,
}

fn cell(row: &ByteRecord, column: Option<usize>) -> &[u8] {
    column.and_then(|at| row.get(at)).unwrap_or_default()
}

impl<'a, 'sink> Rows<'a, 'sink> {
    pub fn new(layout: &'a Layout, ledger: &'a mut Ledger<'sink>) -> Self {
        Self {
            layout,
            ledger,
            blocks: Blocks::default(),
            holders: Holders::default(),
            sizes: Sizes::new(layout.delimiter),
            clock: Clock::default(),
            ignores_streams: false,
            unmatched_frees: 0,
            unmatched_bytes: 0,
        }
    }

    /// A cell of version 2.
    fn later<'row>(&self, row: &'row ByteRecord, column: Option<usize>) -> &'row [u8] {
        cell(row, column.filter(|_| self.layout.is_version_2()))
    }

    /// Returns false for an empty row or a repeated header.
    pub fn apply(&mut self, row: &ByteRecord) -> Result<bool> {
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
        (self.ledger).set_time(layout.time.and_then(|column| self.clock.read(cell(column))));
        let refusal = self.read_notes(self.later(row, layout.notes));
        let graph = self.number(row, layout.graph).context("Graph")?;
        let arena = self.number(row, layout.arena).context("Arena")?;
        let keeper = arena.map(Keeper::Arena).or(graph.map(Keeper::Graph));
        let request = Request {
            bytes,
            stream: self.stream(row),
            stays_on_stream: self
                .later(row, layout.reuse)
                .trim_ascii()
                .eq_ignore_ascii_case(b"stream"),
        };
        let address = match action {
            Action::Allocate if bytes == 0 => return Ok(true),
            Action::Failure | Action::End => 0,
            _ => cells::pointer(cell(layout.pointer))?,
        };
        match action {
            Action::Allocate if address != 0 => {
                ensure!(
                    !self.blocks.is_live(address),
                    "{address:#x} is allocated again before its free; have rows been sorted or \
                     removed, or two logs joined?"
                );
                let who = self.who(row);
                (self.blocks).allocate(address, requested(request), who, keeper, self.ledger)?;
                if let Some((graph, arena)) = graph.zip(arena) {
                    self.blocks.note_use(graph, arena);
                }
            }
            Action::Allocate | Action::Failure => {
                let who = self.who(row);
                self.ledger
                    .failed_request(requested(request), who, refusal)?;
            }
            Action::Free => {
                let was_live =
                    (self.blocks).free(address, Some(request.stream), graph, self.ledger)?;
                if !was_live && address != 0 && bytes != 0 {
                    self.unmatched_frees += 1;
                    self.unmatched_bytes = self.unmatched_bytes.saturating_add(bytes);
                }
            }
            Action::Resize => {
                self.blocks.free(address, None, None, self.ledger)?;
                if bytes > 0 {
                    let who = self.who(row);
                    self.blocks
                        .allocate(address, requested(request), who, None, self.ledger)?;
                }
            }
            Action::Sleep => {
                self.blocks.free(address, None, None, self.ledger)?;
                keeper.map_or(Ok(()), |keeper| {
                    self.blocks.put_to_sleep(keeper, self.ledger)
                })?;
            }
            Action::Hold | Action::End => {
                let keeper = keeper.context("the row names neither a Graph nor an Arena")?;
                let who = Holder::new(HELD_FOR_GRAPHS).into();
                match action {
                    Action::Hold => self
                        .blocks
                        .hold(address, request, who, keeper, self.ledger)?,
                    _ => self.blocks.end(keeper, self.ledger)?,
                }
            }
        }
        Ok(true)
    }

    fn number(&mut self, row: &ByteRecord, column: Option<usize>) -> Result<Option<u64>> {
        let text = self.later(row, column).trim_ascii();
        (!text.is_empty())
            .then(|| self.sizes.read(text))
            .transpose()
    }

    fn stream(&self, row: &ByteRecord) -> u64 {
        let stream = cells::stream(cell(row, self.layout.stream).trim_ascii());
        // Version 1 does not say whether the pool was the host's, where plug-ins pass those names.
        let is_moot = stream >= FIRST_NON_STREAM && !self.layout.is_version_2();
        if self.ignores_streams || is_moot {
            0
        } else {
            stream
        }
    }

    fn who(&mut self, row: &ByteRecord) -> Who {
        let texts = [
            cell(row, self.layout.tag),
            self.later(row, self.layout.source),
        ];
        let [holder, source] = texts.map(|mut text| {
            while let [rest @ .., b'\r'] = text {
                text = rest;
            }
            if self.layout.is_spaced {
                text = text.strip_prefix(b" ").unwrap_or(text);
            }
            self.holders.get(&cells::tag(text))
        });
        match holder.tag() {
            Some(_) => Who {
                holder,
                source,
                is_sampled: false,
            },
            None => Who {
                is_sampled: source.tag().is_some(),
                ..source.into()
            },
        }
    }

    /// Words that it does not know are a later version's, or a user's.
    fn read_notes(&mut self, notes: &[u8]) -> Option<Refusal> {
        let notes = str::from_utf8(notes)
            .ok()
            .filter(|notes| !notes.is_empty())?;
        let word = |key: &str| {
            let pairs = notes
                .split_whitespace()
                .filter_map(|word| word.split_once('='));
            pairs
                .rev()
                .find_map(|(name, value)| (name == key).then_some(value))
        };
        let number = |key| word(key)?.parse::<u64>().ok();
        if let Some(device) = word("device") {
            self.ignores_streams = matches!(device, "host" | "virtual");
            self.ledger.summary.is_plain = word("backend") == Some("plain");
            self.ledger.summary.recorded_capacity_bytes = number("limit");
        }
        Some(Refusal {
            cause: word("cause")?.into(),
            limit_bytes: number("refused_at")?,
            others_bytes: number("others")?,
        })
    }

    /// Takes what follows the last line end: nothing, a whole row, or a row that a crash cut off.
    pub fn finish(&mut self, last: &ByteRecord, line: u64, gzip_cut_off: bool) -> Result<()> {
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
            self.ledger.note_gap(
                CUT_OFF,
                format!("the log is cut off in line {line}; read up to line {read}"),
            );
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
        if self.blocks.has_kept_any() {
            self.ledger.note(GRAPHS_COUNT.into());
        } else if layout.tag.is_some()
            && !layout.is_version_2()
            && self.ledger.summary.operations > 0
        {
            self.ledger.note(
                "a log of version 1 does not say what graphs held on to, nor its card, limits and \
                 rule of reuse; a run with graphs needed more"
                    .into(),
            );
        }
        Ok(())
    }
}

/// Of the names for no particular stream, a request can have only `WEIR_STREAM_ANY`.
fn requested(request: Request) -> Request {
    let stream = if request.stream >= FIRST_NON_STREAM {
        u64::MAX
    } else {
        request.stream
    };
    Request { stream, ..request }
}
