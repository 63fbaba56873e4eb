//! The subcommands. Each returns whether the trace fitted.

use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::arguments::Input;
use crate::census::Census;
use crate::output::{self, Outcome};
use crate::page::{self, Timeline};
use crate::replay::Replay;
use crate::search::{self, Trial};
use crate::tape::Tape;
use crate::trace::{self, Holder, Op, Sink, Summary};
use crate::{library, words};

pub fn replay(input: &Input, capacity: Option<&str>, json: bool) -> Result<bool> {
    let mut replay = Replay::new(&input.pool_options(capacity))?;
    let summary = read(input, &mut |step| {
        replay.play(step.op, &step.holder).map(drop)
    })?;
    let outcome = conclude(summary, replay)?;
    match json {
        true => print(&format!("{:#}", output::replay_json(&outcome)))?,
        false => print(&output::replay_text(&outcome, capacity))?,
    }
    Ok(outcome.failure.is_none())
}

pub fn fit(input: &Input, json: bool) -> Result<bool> {
    // Bad options should fail before a long read.
    Replay::new(&input.pool_options(None))?;
    let (mut tape, mut census) = (Tape::new(), Census::default());
    let summary = read(input, &mut |step| {
        census.record(step, 0);
        tape.record(step.op)
    })?;
    let peak = census.finish();

    let progress = progress_bar("{msg} {wide_bar} {percent:>3}%");
    progress.set_length(tape.operations());
    // The pool of the smallest card that passed or, until one has, of the latest trial.
    let mut kept = None;
    let mut any_fitted = false;
    let smallest = search::smallest(summary.peak_live_bytes, |bytes| {
        progress.set_message(format!("Trying {}", words::size(bytes)));
        let options = input.pool_options(Some(&format!("{bytes}B")));
        let mut replay = play_tape(&mut tape, &options, &progress)?;
        let trial = Trial {
            fits: replay.failure.is_none(),
            operations: replay.operations(),
        };
        any_fitted |= trial.fits;
        if trial.fits || !any_fitted {
            kept = Some((replay.stats()?, replay.failure.take()));
        }
        Ok(trial)
    })?;
    drop(progress);

    let (stats, failure) = kept.expect("the search tries at least one size");
    let outcome = Outcome {
        summary,
        stats,
        failure,
    };
    match json {
        true => print(&format!(
            "{:#}",
            output::fit_json(&outcome, smallest.as_ref(), &peak)
        ))?,
        false => print(&output::fit_text(&outcome, smallest.as_ref(), &peak))?,
    }
    Ok(smallest.is_some())
}

fn play_tape(tape: &mut Tape, options: &str, progress: &ProgressBar) -> Result<Replay> {
    let mut replay = Replay::new(options)?;
    for op in tape.rewind()? {
        if !replay.play(op?, &Holder::default())? {
            break;
        }
        if replay.operations() % 4096 == 1 {
            progress.set_position(replay.operations());
        }
    }
    Ok(replay)
}

pub fn report(input: &Input, capacity: Option<&str>, path: &Path) -> Result<bool> {
    let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    ensure!(
        identity(path).is_none() || identity(path) != identity(&input.file),
        "{} is the trace itself; give the page another name",
        path.display()
    );
    let mut replay = Replay::new(&input.pool_options(capacity))?;
    let (mut census, mut timeline) = (Census::default(), Timeline::default());
    let summary = read(input, &mut |step| {
        let mut reserved_bytes = None;
        if replay.play(step.op, &step.holder)? {
            let (Op::Allocate { slot, .. } | Op::Free { slot }) = step.op;
            census.record(step, replay.address(slot).unwrap_or(0));
            reserved_bytes = Some(replay.stats()?.reserved_bytes);
        } else if replay.operations() == step.number {
            census.take_as_peak(step.number);
        }
        timeline.record(step, reserved_bytes);
        Ok(())
    })?;
    let outcome = conclude(summary, replay)?;

    let name = input.file.file_name().unwrap_or_default().to_string_lossy();
    let name = if name == "-" { "standard input" } else { &name };
    let html = page::render(name, &outcome, &timeline, &census.finish());
    if path.as_os_str() == "-" {
        print(&html)?;
    } else {
        std::fs::write(path, html).with_context(|| format!("cannot write {}", path.display()))?;
        if let Some(failure) = outcome.describe_failure() {
            print(&format!("{failure}\n"))?;
        }
        print(&format!("Wrote {}", path.display()))?;
    }
    Ok(outcome.failure.is_none())
}

pub fn doctor(json: bool) -> Result<bool> {
    print(library::system_report(json)?.trim_end())?;
    Ok(true)
}

fn read(input: &Input, sink: Sink) -> Result<Summary> {
    let progress = progress_bar(match input.file.is_file() {
        true => "Reading {wide_bar} {bytes} {percent:>3}% ({eta} left)",
        false => "Reading {bytes} ({bytes_per_sec})",
    });
    let summary = trace::read(&input.file, input.gpu, &progress, sink);
    progress.finish_and_clear();
    for note in summary.iter().flat_map(|summary| &summary.notes) {
        _ = writeln!(io::stderr(), "weir: note: {note}");
    }
    summary
}

fn conclude(summary: Summary, mut replay: Replay) -> Result<Outcome> {
    Ok(Outcome {
        summary,
        stats: replay.stats()?,
        failure: replay.failure.take(),
    })
}

/// Drawn on standard error, and only if that is a terminal.
fn progress_bar(template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the template is valid");
    ProgressBar::no_length()
        .with_style(style)
        .with_finish(ProgressFinish::AndClear)
}

/// A reader that has left, as `head` does, is no error.
fn print(text: &str) -> Result<()> {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome.context("cannot write to standard output"),
    }
}
