//! What the subcommands print, as text and as JSON.

use std::io::{self, ErrorKind, Write};

use anyhow::{Context, Result};
use comfy_table::{CellAlignment, Table, presets};
use serde_json::{Value, json};
use weir::weir_stats;

use crate::census::Peak;
use crate::questions::Answer;
use crate::replay::Failure;
use crate::search::{STEP_BYTES, Smallest};
use crate::trace::{Death, Summary};
use crate::words::{MIB, count, number, printable, share, size};

const HOLDERS_IN_TEXT: usize = 10;
const HOLDERS_IN_JSON: usize = 100;

/// How a trace fared on one pool.
pub struct Outcome<'a> {
    pub summary: &'a Summary,
    /// Up to the failure, if there was one.
    pub stats: weir_stats,
    pub failure: Option<Failure>,
}

impl Outcome<'_> {
    /// "PyTorch memory snapshot, GPU 0: 2,011 operations".
    pub fn describe_trace(&self) -> String {
        let summary = &self.summary;
        let gpu = summary
            .gpu
            .map(|gpu| format!(", GPU {gpu}"))
            .unwrap_or_default();
        let mut text = format!(
            "{}{gpu}: {}",
            summary.format,
            count(summary.operations, "operation")
        );
        if summary.preexisting_blocks > 0 {
            let blocks = count(summary.preexisting_blocks, "block");
            text += &format!(", with {blocks} from before the recording");
        }
        text
    }

    /// Where the trace failed, and the library's verdict.
    pub fn describe_failure(&self) -> Option<String> {
        let failure = self.failure.as_ref()?;
        let holder = match failure.holder.tag() {
            Some(_) => format!(", for \"{}\"", printable(failure.holder.name(), 100)),
            None => String::new(),
        };
        let death = self.summary.death.as_ref();
        let verdict = match &failure.verdict {
            Some(verdict) => verdict.message.clone(),
            None => death.map(describe_death).unwrap_or_default(),
        };
        let verdict: Vec<String> = verdict
            .lines()
            .map(|line| printable(line, usize::MAX))
            .collect();
        let which = match death.is_some_and(|death| death.operation == failure.operation) {
            true => "The request that the run died of".into(),
            false => format!(
                "Operation {} of {}",
                number(failure.operation),
                number(self.summary.operations)
            ),
        };
        Some(format!(
            "It does not fit. {which} fails{holder}:\n{}",
            verdict.join("\n")
        ))
    }

    /// A name, bytes, and how they compare with the live peak.
    pub fn peaks(&self) -> Vec<(&'static str, u64, String)> {
        let needed = self.summary.peak_live_bytes;
        let ratio = |bytes: u64| match needed {
            0 => String::new(),
            _ => format!("{:.2} × allocated", bytes as f64 / needed as f64),
        };
        let reserved = self.stats.peak_reserved_bytes;
        let mut peaks = vec![("Peak allocated", needed, String::new())];
        if self.failure.is_some() {
            peaks[0].2 = "in the whole trace".into();
            peaks.push((
                "Peak reserved by Weir",
                reserved,
                "up to the failure".into(),
            ));
        } else {
            peaks.push(("Peak reserved by Weir", reserved, ratio(reserved)));
        }
        let recorded = self.summary.recorded_peak_reserved_bytes;
        peaks.extend(recorded.map(|bytes| ("Peak reserved by PyTorch", bytes, ratio(bytes))));
        peaks
    }
}

/// For a log that says what refused it.
fn describe_death(death: &Death) -> String {
    let mut text = format!("It asked for {}", size(death.request.bytes));
    if let Some(refusal) = &death.refusal {
        text += &match &*refusal.cause {
            "device_full" => format!(
                " on a card of {}, of which other pools, libraries and processes had {}",
                size(refusal.limit_bytes),
                size(refusal.others_bytes)
            ),
            _ => format!(" under a limit of {}", size(refusal.limit_bytes)),
        };
    }
    format!(
        "{text}. With it, {} would have been live.",
        size(death.needed_bytes)
    )
}

pub fn answer_text(answer: &Answer) -> String {
    let mut rows = answer.rows.clone();
    rows.iter_mut()
        .for_each(|row| row[0] = printable(&row[0], 120));
    let table = (rows.len() > 1).then(|| table(rows, &[1, 2, 3]));
    [answer.findings.join("\n")]
        .into_iter()
        .chain(table)
        .collect::<Vec<_>>()
        .join("\n\n")
}

pub fn replay_text(outcome: &Outcome, capacity: Option<&str>) -> String {
    const FIT: &str = "`weir fit` finds the smallest card for the whole trace.";
    let ending = match (outcome.describe_failure(), capacity) {
        (Some(failure), _) => format!("{failure}\n\n{FIT}"),
        (None, Some(capacity)) => match outcome.summary.gap {
            Some(gap) => format!(
                "{} is enough for what the file shows, but the run may need more: {gap}.",
                capacity.trim()
            ),
            None => format!("It fits in {}.", capacity.trim()),
        },
        (None, None) => FIT.into(),
    };
    format!(
        "{}\n\n{}\n\n{ending}",
        outcome.describe_trace(),
        peaks_table(outcome)
    )
}

pub fn fit_text(outcome: &Outcome, smallest: Option<&Smallest>, peak: &Peak) -> String {
    let mut parts = vec![outcome.describe_trace()];
    if let Some(&Smallest { bytes, exhaustive }) = smallest {
        let proof = match exhaustive {
            true => "Nothing smaller fits.".into(),
            false => format!("It fails with {} MiB less.", STEP_BYTES / MIB),
        };
        let (at_least, proof) = match outcome.summary.gap {
            Some(gap) => ("at least ", format!("This is a lower bound: {gap}.")),
            None => ("", proof),
        };
        parts.push(format!(
            "Smallest card: {at_least}{} (--capacity {}MiB). {proof}\n\
             A real GPU also needs room for the CUDA context and whatever else the trace omits.",
            size(bytes),
            bytes / MIB
        ));
    }
    parts.push(peaks_table(outcome));
    parts.extend(
        outcome
            .describe_failure()
            .map(|text| format!("No card will do. {text}")),
    );
    if !peak.blocks.is_empty() {
        let title = format!("Holders at the peak (operation {})", number(peak.operation));
        let mut rows = vec![vec![title, "Size".into(), "Share".into(), "Blocks".into()]];
        rows.extend(peak.largest(HOLDERS_IN_TEXT).iter().map(|holding| {
            let name = printable(holding.holder.name(), 100);
            vec![
                name,
                size(holding.bytes),
                share(holding.bytes, peak.bytes),
                number(holding.blocks),
            ]
        }));
        parts.push(table(rows, &[1, 2, 3]));
    }
    parts.join("\n\n")
}

fn peaks_table(outcome: &Outcome) -> String {
    let row = |(name, bytes, remark): (&str, u64, String)| vec![name.into(), size(bytes), remark];
    table(outcome.peaks().into_iter().map(row).collect(), &[1])
}

fn table(rows: Vec<Vec<String>>, numeric_columns: &[usize]) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).add_rows(rows);
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 3));
        if numeric_columns.contains(&index) {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.trim_fmt()
}

pub fn replay_json(outcome: &Outcome) -> Value {
    let summary = &outcome.summary;
    json!({
        "fits": outcome.failure.is_none(),
        "peak_allocated_bytes": outcome.stats.peak_allocated_bytes,
        "peak_reserved_bytes": outcome.stats.peak_reserved_bytes,
        "trace_peak_allocated_bytes": summary.peak_live_bytes,
        "recorded_peak_reserved_bytes": summary.recorded_peak_reserved_bytes,
        "format": summary.format,
        "gpu": summary.gpu,
        "operations": summary.operations,
        "preexisting_blocks": summary.preexisting_blocks,
        "lower_bound": summary.gap.is_some(),
        "failed_request": summary.death.as_ref().map(death_json),
        "verdict": outcome.failure.as_ref().map(|failure| verdict_json(failure, summary)),
        "notes": summary.notes,
    })
}

pub fn fit_json(outcome: &Outcome, smallest: Option<&Smallest>, peak: &Peak) -> Value {
    let holders = peak.largest(HOLDERS_IN_JSON).into_iter().map(|holding| {
        json!({ "name": holding.holder.name(), "bytes": holding.bytes, "blocks": holding.blocks })
    });
    let mut object = replay_json(outcome);
    object["smallest_bytes"] = json!(smallest.map(|smallest| smallest.bytes));
    object["exhaustive"] = json!(smallest.is_some_and(|smallest| smallest.exhaustive));
    object["peak_operation"] = json!(peak.operation);
    object["holders"] = holders.collect();
    object
}

fn death_json(death: &Death) -> Value {
    json!({
        "operation": death.operation,
        "holder": death.who.holder.name(),
        "message": describe_death(death),
        "cause": death.refusal.as_ref().map(|refusal| &refusal.cause),
        "requested_bytes": death.request.bytes,
        "limit_bytes": death.refusal.as_ref().map(|refusal| refusal.limit_bytes),
        "needed_bytes": death.needed_bytes,
    })
}

fn verdict_json(failure: &Failure, summary: &Summary) -> Value {
    let Some(verdict) = &failure.verdict else {
        return json!(summary.death.as_ref().map(death_json));
    };
    let figures = &verdict.figures;
    let cause = match figures.cause {
        weir::WEIR_OOM_POOL_LIMIT => "pool_limit",
        weir::WEIR_OOM_PROCESS_LIMIT => "process_limit",
        weir::WEIR_OOM_DEVICE_FULL => "device_full",
        weir::WEIR_OOM_SHARED_BUDGET => "shared_budget",
        weir::WEIR_OOM_ADDRESS_SPACE => "address_space",
        _ => "unknown",
    };
    json!({
        "operation": failure.operation,
        "holder": failure.holder.name(),
        "message": verdict.message,
        "cause": cause,
        "requested_bytes": figures.requested_bytes,
        "limit_bytes": figures.limit_bytes,
        "shortfall_bytes": figures.shortfall_bytes,
        "device_bytes": figures.device_bytes,
        "allocated_bytes": figures.allocated_bytes,
        "stranded_bytes": figures.stranded_bytes,
        "free_bytes": figures.free_bytes,
    })
}

/// A reader that has left, as `head` does, is no error.
pub fn print(text: &str) -> Result<()> {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome.context("cannot write to standard output"),
    }
}
