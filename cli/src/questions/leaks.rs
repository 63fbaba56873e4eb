//! Which holders grow from step to step.

use std::cmp::Reverse;

use anyhow::Result;
use foldhash::HashMap;
use serde_json::json;

use super::Answer;
use super::steps::Steps;
use crate::inference::likely_holders;
use crate::run::Run;
use crate::tape::Name;
use crate::trace::{Op, Who};
use crate::words::{count, number, size};

/// The steps at which every live block is counted.
const MOST_SAMPLES: u64 = 32;
/// Fewer may rise by chance, where sizes vary from step to step.
const LEAST_NOISY_SAMPLES: usize = 8;
const LEAST_SAMPLES: usize = 4;
const LEAKS_SHOWN: usize = 20;

#[derive(Clone, Copy)]
struct Block {
    bytes: u64,
    name: Name,
    step: u64,
}

/// Bytes and blocks.
type Amount = (u64, u64);

#[derive(Clone, Copy, Default)]
struct Holding {
    all: Amount,
    /// The part that has lived through a whole step, and so is no activation.
    lasting: Amount,
}

struct Sample {
    step: u64,
    /// By group.
    holdings: HashMap<usize, Holding>,
}

struct Leak {
    who: String,
    bytes_per_step: f64,
    blocks_per_step: f64,
    bytes: u64,
}

/// A tag's numbered parts count as one, so that "request/7" and "request/8" grow together.
fn group_name(who: &Who) -> String {
    let is_number = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    let parts = who
        .holder
        .name()
        .split('/')
        .map(|part| if is_number(part) { "*" } else { part });
    parts.collect::<Vec<_>>().join("/")
}

fn sample(live: &[Option<Block>], step: u64, names: &[Who], groups: &[usize]) -> Sample {
    let sampled = live
        .iter()
        .flatten()
        .filter(|block| names[usize::from(block.name)].is_sampled);
    let likely = likely_holders(sampled.map(|block| (block.bytes, block.name)));
    let mut holdings = HashMap::<_, Holding>::default();
    for block in live.iter().flatten() {
        let name = likely
            .get(&block.bytes)
            .filter(|_| block.name == 0)
            .unwrap_or(&block.name);
        let holding = holdings.entry(groups[usize::from(*name)]).or_default();
        let add = |(bytes, blocks): Amount| (bytes + block.bytes, blocks + 1);
        holding.all = add(holding.all);
        if block.step + 1 < step {
            holding.lasting = add(holding.lasting);
        }
    }
    Sample { step, holdings }
}

/// Whether it hardly ever falls, and rises in each third by a fair part of the whole. A cache that
/// has filled up does not.
fn keeps_rising(series: &[u64]) -> bool {
    let pairs = (0..series.len()).flat_map(|later| (0..later).map(move |at| (at, later)));
    let falls = pairs
        .clone()
        .filter(|&(at, later)| series[later] < series[at])
        .count();
    let third = |at: usize| series[at * (series.len() - 1) / 3];
    series.len() >= LEAST_SAMPLES
        && falls * 32 <= pairs.count()
        && (0..3).all(|at| third(at) + third(3).saturating_sub(third(0)) / 16 < third(at + 1))
}

/// For each step: bytes and blocks.
fn growth(samples: &[Sample], group: usize) -> Option<(f64, f64)> {
    let holding = |sample: &Sample| sample.holdings.get(&group).copied().unwrap_or_default();
    let of =
        |part: fn(Holding) -> Amount| samples.iter().map(holding).map(part).collect::<Vec<_>>();
    let bytes = |series: &[Amount]| series.iter().map(|amount| amount.0).collect::<Vec<_>>();
    let (lasting, all) = (of(|it| it.lasting), of(|it| it.all));
    // What is made anew in each step, only larger, never lasts.
    let is_even = |series: &[u64]| series.windows(3).all(|it| it[0] + it[2] == 2 * it[1]);
    let is_credible = samples.len() >= LEAST_NOISY_SAMPLES || is_even(&bytes(&all));
    let series = [Some(lasting), is_credible.then_some(all)]
        .into_iter()
        .flatten()
        .find(|it| keeps_rising(&bytes(it)))?;
    let (first, last) = (series[0], series[series.len() - 1]);
    let steps = (samples[samples.len() - 1].step - samples[0].step) as f64;
    Some((
        (last.0 - first.0) as f64 / steps,
        (last.1 as f64 - first.1 as f64) / steps,
    ))
}

/// `capacity` defaults to the recording's.
pub fn ask(run: &mut Run, capacity: Option<u64>) -> Result<Answer> {
    let (mut steps, names) = (Steps::find(&mut run.tape)?, run.tape.names());
    let (mut group_names, mut places) = (Vec::new(), HashMap::default());
    let mut place_of = |who: &Who| {
        *places
            .entry(group_name(who))
            .or_insert_with_key(|name: &String| {
                group_names.push(name.clone());
                group_names.len() - 1
            })
    };
    let groups: Vec<_> = names.iter().map(&mut place_of).collect();

    // The first steps fill caches and make the optimiser's state.
    let (warm_up, spacing) = (
        (steps.expected / 8).max(2),
        steps.expected.div_ceil(MOST_SAMPLES).max(1),
    );
    let (mut live, mut samples, mut step) = (Vec::new(), Vec::new(), 0);
    let mut line_bytes = HashMap::<Name, u64>::default();
    for record in run.tape.rewind()? {
        match record? {
            (Op::Allocate { slot, request }, name) => {
                if steps.begins_step(request.bytes, name) {
                    step += 1;
                    if step >= warm_up && (step - warm_up) % spacing == 0 {
                        samples.push(sample(&live, step, &names, &groups));
                        line_bytes.clear();
                        let lasting = live
                            .iter()
                            .flatten()
                            .filter(|it| it.step > 0 && it.step + 1 < step);
                        lasting.for_each(|it| *line_bytes.entry(it.name).or_default() += it.bytes);
                    }
                }
                live.resize(live.len().max(slot + 1), None);
                live[slot] = Some(Block {
                    bytes: request.bytes,
                    name,
                    step,
                });
            }
            (Op::Free { slot, .. }, _) => live[slot] = None,
            (Op::Refused(_), _) => {}
        }
    }

    let leak = |(&group, holding): (&usize, &Holding)| {
        let (bytes_per_step, blocks_per_step) = growth(&samples, group)?;
        let lines = line_bytes
            .iter()
            .map(|(&name, &bytes)| (bytes, usize::from(name)));
        let line = lines
            .filter(|&(_, name)| groups[name] == group && names[name].source.tag().is_some())
            .max();
        let from = line.map(|(_, name)| format!(", from {}", names[name].source.name()));
        Some(Leak {
            who: group_names[group].clone() + &from.unwrap_or_default(),
            bytes_per_step,
            blocks_per_step,
            bytes: holding.all.0,
        })
    };
    let mut leaks: Vec<_> = samples
        .last()
        .into_iter()
        .flat_map(|it| &it.holdings)
        .filter_map(leak)
        .collect();
    leaks.sort_by_key(|leak| (Reverse(leak.bytes_per_step as u64), leak.who.clone()));
    let counted = Counted {
        steps: steps.are_found().then_some(step + 1),
        is_enough: samples.len() >= LEAST_SAMPLES,
    };
    Ok(answer(
        run,
        &leaks,
        counted,
        capacity.or(run.summary.recorded_capacity_bytes),
    ))
}

struct Counted {
    steps: Option<u64>,
    is_enough: bool,
}

fn answer(run: &Run, leaks: &[Leak], counted: Counted, capacity: Option<u64>) -> Answer {
    let rate = leaks
        .iter()
        .fold(0.0, |sum, leak| sum + leak.bytes_per_step);
    let room = capacity.map(|bytes| bytes.saturating_sub(run.summary.peak_live_bytes));
    let steps_left = match (&run.summary.death, room) {
        _ if leaks.is_empty() => None,
        (Some(_), _) if capacity == run.summary.recorded_capacity_bytes => Some(0),
        (_, room) => room.map(|bytes| (bytes as f64 / rate) as u64),
    };
    let unit = if counted.steps.is_some() {
        "step"
    } else {
        "part"
    };
    let mut findings = vec![match counted.steps {
        Some(steps) => format!("The run has about {}.", count(steps, "step")),
        None => "The run does not repeat itself, so it was cut into 16 equal parts.".into(),
    }];
    findings.push(match (leaks.is_empty(), counted.is_enough) {
        (true, false) => "That is too little to tell a leak by: record at least 7 steps.".into(),
        (true, true) => "No holder keeps growing.".into(),
        _ => format!("Memory grows by {} in each {unit}.", size(rate as u64)),
    });
    findings.extend(match (steps_left, capacity) {
        (Some(0), _) if run.summary.death.is_some() => {
            Some("The run has run out of memory.".into())
        }
        (Some(left), Some(bytes)) => Some(format!(
            "At that rate {} is full after {} more.",
            size(bytes),
            count(left, unit)
        )),
        _ => {
            (!leaks.is_empty()).then(|| "With --capacity, this says when the card is full.".into())
        }
    });
    let header = [
        "Holder".into(),
        format!("In each {unit}"),
        "Blocks".into(),
        "At the end".into(),
    ];
    let row = |leak: &Leak| {
        let blocks = match leak.blocks_per_step {
            blocks if blocks.fract() == 0.0 && blocks >= 0.0 => number(blocks as u64),
            blocks => format!("{blocks:.2}"),
        };
        vec![
            leak.who.clone(),
            size(leak.bytes_per_step as u64),
            blocks,
            size(leak.bytes),
        ]
    };
    let as_json = |leak: &Leak| {
        json!({
            "holder": leak.who,
            "bytes_per_step": leak.bytes_per_step.round() as u64,
            "blocks_per_step": leak.blocks_per_step,
            "bytes": leak.bytes,
        })
    };
    Answer {
        title: "Leaks",
        findings,
        rows: [header.into()]
            .into_iter()
            .chain(leaks.iter().take(LEAKS_SHOWN).map(row))
            .collect(),
        json: json!({
            "steps": counted.steps,
            "enough_steps": counted.is_enough,
            "bytes_per_step": rate.round() as u64,
            "capacity_bytes": capacity,
            "steps_until_full": steps_left,
            "leaks": Vec::from_iter(leaks.iter().map(as_json)),
            "notes": run.summary.notes,
        }),
    }
}
