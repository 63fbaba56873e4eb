//! The subcommands that read traces. Each returns whether the trace fitted.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use indicatif::ProgressBar;

use crate::arguments::Input;
use crate::census::Census;
use crate::output::{self, Outcome, print};
use crate::page::{self, Bands, Timeline};
use crate::questions::{self, Answer};
use crate::replay::{Failure, Replay};
use crate::run::{self, Run};
use crate::search::{self, Trial};
use crate::trace::{Holder, Op, Step, Summary};
use crate::{library, words};

/// A replay that is made once the trace has said which backend it had.
struct Following {
    options: String,
    replay: Replay,
}

impl Following {
    /// Bad options fail here, before a long read.
    fn new(options: String) -> Result<Self> {
        let replay = Replay::new(false, &options)?;
        Ok(Self { options, replay })
    }

    fn play(&mut self, step: &Step) -> Result<bool> {
        if step.is_plain && self.replay.operations() == 0 {
            self.replay = Replay::new(true, &self.options)?;
        }
        self.replay.play(step.op, &step.who.holder)
    }
}

/// A card that the run died on does not fit it, whatever a replay with no neighbours says. With no
/// `card` the question is about that one. Options make it a question about another pool.
fn conclude<'a>(
    summary: &'a Summary,
    mut replay: Replay,
    input: &Input,
    has_card: bool,
) -> Result<Outcome<'a>> {
    let card = has_card.then(|| replay.capacity()).transpose()?;
    let recorded = summary
        .death
        .as_ref()
        .filter(|_| !input.has_options())
        .and_then(|death| {
            let refused_at = death.refusal.as_ref()?.limit_bytes;
            card.is_none_or(|bytes| bytes <= refused_at)
                .then(|| Failure {
                    operation: death.operation,
                    holder: death.who.holder.clone(),
                    verdict: None,
                })
        });
    Ok(Outcome {
        summary,
        stats: replay.stats()?,
        failure: replay.failure.take().or(recorded),
    })
}

pub fn replay(input: &Input, capacity: Option<&str>, json: bool) -> Result<bool> {
    let mut following = Following::new(input.pool_options(capacity))?;
    let summary = run::read(&input.file, input.gpu.number, &mut |step| {
        following.play(step).map(drop)
    })?;
    let outcome = conclude(&summary, following.replay, input, capacity.is_some())?;
    match json {
        true => print(&format!("{:#}", output::replay_json(&outcome)))?,
        false => print(&output::replay_text(&outcome, capacity))?,
    }
    Ok(outcome.failure.is_none())
}

pub fn fit(input: &Input, json: bool) -> Result<bool> {
    Following::new(input.pool_options(None))?;
    let Run {
        summary,
        mut tape,
        peak,
        ..
    } = Run::load(&input.file, input.gpu.number)?;
    let progress = run::progress_bar("{msg} {wide_bar} {percent:>3}%");
    progress.set_length(tape.records());
    let died_needing = summary.death.as_ref().map_or(0, |death| {
        let refusal = death.refusal.as_ref().filter(|_| !input.has_options());
        (death.needed_bytes).max(refusal.map_or(0, |it| it.limit_bytes.saturating_add(1)))
    });
    // That of the smallest card that passed or, until one has, of the latest trial.
    let mut kept = None::<Outcome>;
    let smallest = search::smallest(summary.peak_live_bytes.max(died_needing), |bytes| {
        progress.set_message(format!("Trying {}", words::size(bytes)));
        let mut replay = Replay::new(
            summary.is_plain,
            &input.pool_options(Some(&format!("{bytes}B"))),
        )?;
        play_all(
            tape.rewind()?.map(|record| Ok(record?.0)),
            &mut replay,
            &progress,
        )?;
        let operations = replay.operations();
        let outcome = conclude(&summary, replay, input, true)?;
        let fits = outcome.failure.is_none();
        if fits || kept.as_ref().is_none_or(|kept| kept.failure.is_some()) {
            kept = Some(outcome);
        }
        Ok(Trial { fits, operations })
    })?;
    drop(progress);

    let outcome = kept.expect("the search tries at least one size");
    match json {
        true => print(&format!(
            "{:#}",
            output::fit_json(&outcome, smallest.as_ref(), &peak)
        ))?,
        false => print(&output::fit_text(&outcome, smallest.as_ref(), &peak))?,
    }
    Ok(smallest.is_some())
}

fn play_all(
    ops: impl Iterator<Item = Result<Op>>,
    replay: &mut Replay,
    progress: &ProgressBar,
) -> Result<()> {
    for op in ops {
        if !replay.play(op?, &Holder::default())? {
            break;
        }
        if replay.operations() % 4096 == 1 {
            progress.set_position(replay.operations());
        }
    }
    Ok(())
}

fn tell(answer: &Answer, json: bool) -> Result<()> {
    match json {
        true => print(&format!("{:#}", answer.json)),
        false => print(&output::answer_text(answer)),
    }
}

fn bytes_of(capacity: Option<&str>) -> Result<Option<u64>> {
    let bytes = |size| Replay::new(false, &format!("capacity={size}"))?.capacity();
    capacity.map(bytes).transpose()
}

pub fn leaks(file: &Path, gpu: Option<u64>, capacity: Option<&str>, json: bool) -> Result<bool> {
    let capacity = bytes_of(capacity)?;
    tell(
        &questions::leaks::ask(&mut Run::load(file, gpu)?, capacity)?,
        json,
    )
    .map(|()| true)
}

pub fn diff([before, after]: [&PathBuf; 2], gpu: Option<u64>, json: bool) -> Result<bool> {
    let runs = [&Run::load(before, gpu)?, &Run::load(after, gpu)?];
    tell(&questions::diff::ask(runs), json).map(|()| true)
}

pub fn batch(
    input: &Input,
    second: &Path,
    [a, b]: [u64; 2],
    capacity: Option<&str>,
    json: bool,
) -> Result<bool> {
    let options = Following::new(input.pool_options(capacity))?.options;
    let load = |path| Run::load(path, input.gpu.number);
    let (answer, fits) = questions::batch::ask(
        [(&mut load(&input.file)?, a), (&mut load(second)?, b)],
        &options,
    )?;
    tell(&answer, json).map(|()| fits)
}

pub fn report(
    input: &Input,
    (second, batches): (Option<&Path>, Option<[u64; 2]>),
    capacity: Option<&str>,
    path: &Path,
) -> Result<bool> {
    let (file, gpu) = (second.unwrap_or(&input.file), input.gpu.number);
    let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    ensure!(
        identity(path).is_none()
            || ![identity(file), identity(&input.file)].contains(&identity(path)),
        "{} is the trace itself; give the page another name",
        path.display()
    );
    let mut following = Following::new(input.pool_options(capacity))?;
    let mut earlier = second.map(|_| Run::load(&input.file, gpu)).transpose()?;
    let (mut census, mut timeline, mut has_failed) =
        (Census::default(), Timeline::default(), false);
    let mut run = Run::load_beside(file, gpu, &mut |step| {
        let fits = following.play(step)?;
        match step.op {
            Op::Allocate { slot, .. } | Op::Free { slot, .. } if fits => {
                census.record(step, following.replay.address(slot).unwrap_or(0));
            }
            _ if !std::mem::replace(&mut has_failed, true) => census.take_as_peak(step.number),
            _ => {}
        }
        timeline.record(
            step,
            fits.then(|| following.replay.stats())
                .transpose()?
                .map(|it| it.reserved_bytes),
        );
        Ok(())
    })?;
    let peak = census.finish();
    let bands = Bands::new(&mut run.tape, &timeline, &peak)?;
    let mut answers = vec![questions::leaks::ask(&mut run, bytes_of(capacity)?)?];
    if let Some(earlier) = &mut earlier {
        answers.push(questions::diff::ask([earlier, &run]));
        if let Some([a, b]) = batches {
            answers
                .push(questions::batch::ask([(earlier, a), (&mut run, b)], &following.options)?.0);
        }
    }
    let outcome = conclude(&run.summary, following.replay, input, capacity.is_some())?;

    let html = page::render(&run.name, &outcome, (&timeline, &bands), &peak, &answers);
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
