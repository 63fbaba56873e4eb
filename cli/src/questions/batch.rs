//! The largest batch that fits a card, from two runs at smaller ones.
//!
//! Each request's size is carried on by itself, and the result replayed. Carrying on the two peaks
//! would go wrong, since a small batch peaks in the optimiser and a large one in its activations.

use anyhow::{Result, ensure};
use serde_json::json;

use super::{Answer, pairing};
use crate::replay::Replay;
use crate::run::Run;
use crate::trace::{Holder, Op};
use crate::words::{number, printable, share, size};

const LARGEST_BATCH: u64 = 1 << 32;
/// What placement may cost beyond the live peak, on a card that is nearly full.
const PLACEMENT: f64 = 0.02;

struct Model<'a> {
    large: &'a mut Run,
    batches: [f64; 2],
    /// For each of the large run's requests.
    small_sizes: Vec<Option<u64>>,
}

impl Model<'_> {
    /// Calls `play` with each operation as it would be at `batch`, for as long as it returns true.
    /// Requests that only the large run has grow with the batch if `are_others_scaled`.
    fn project(
        &mut self,
        batch: u64,
        are_others_scaled: bool,
        mut play: impl FnMut(Op) -> Result<bool>,
    ) -> Result<bool> {
        let ([few, many], batch, mut small_sizes) =
            (self.batches, batch as f64, self.small_sizes.iter());
        for record in self.large.tape.rewind()? {
            let (mut op, _) = record?;
            if let Op::Allocate { request, .. } = &mut op {
                let Some(small) = small_sizes.next() else {
                    break;
                };
                let bytes = match (small.map(|it| it as f64), request.bytes as f64) {
                    (None, large) if are_others_scaled => large * batch / many,
                    (None, large) => large,
                    (Some(small), large) if large > 1.1 * small * many / few && small > 512.0 => {
                        large * (batch / many).powf((large / small).log(many / few))
                    }
                    (Some(small), large) => large + (large - small) * (batch - many) / (many - few),
                };
                request.bytes = (bytes.round() as u64).clamp(1, 1 << 50);
            }
            if !play(op)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn peak(&mut self, batch: u64, are_others_scaled: bool) -> Result<f64> {
        let (mut by_slot, mut live, mut peak) = (Vec::new(), 0u128, 0);
        self.project(batch, are_others_scaled, |op| {
            match op {
                Op::Allocate { slot, request } => {
                    by_slot.resize(by_slot.len().max(slot + 1), 0);
                    by_slot[slot] = u128::from(request.bytes);
                    live += by_slot[slot];
                    peak = peak.max(live);
                }
                Op::Free { slot, .. } => live -= by_slot[slot],
                Op::Refused(_) => {}
            }
            Ok(true)
        })?;
        Ok(peak as f64)
    }
}

/// From 0 to `most`.
fn largest(most: u64, mut fits: impl FnMut(u64) -> Result<bool>) -> Result<u64> {
    let (mut good, mut bad) = (0, most + 1);
    while bad - good > 1 {
        let middle = good.midpoint(bad);
        *(if fits(middle)? { &mut good } else { &mut bad }) = middle;
    }
    Ok(good)
}

/// `options` are those of the pool, with its capacity. Says whether any batch fits.
pub fn ask(mut runs: [(&mut Run, u64); 2], options: &str) -> Result<(Answer, bool)> {
    runs.sort_by_key(|(_, batch)| *batch);
    let [(small, few), (large, many)] = runs;
    ensure!(
        few < many,
        "--batch needs two different sizes, one for each file, as in --batch 4,8"
    );
    for run in [&small, &large] {
        let name = printable(&run.name, 100);
        ensure!(
            run.summary.death.is_none(),
            "{name} ends in a failure, so it does not show its peak; record smaller batches"
        );
    }
    ensure!(
        large.peak.bytes > 0 && small.peak.bytes > 0,
        "a run with no allocations says nothing of batches"
    );
    let (small_peak, is_plain) = (small.peak.bytes as f64, large.summary.is_plain);
    let gaps: Vec<_> = [&small, &large]
        .iter()
        .filter_map(|run| Some((printable(&run.name, 100), run.summary.gap?)))
        .collect();
    let notes = [small.summary.notes.clone(), large.summary.notes.clone()].concat();
    let small_sizes = pairing::sizes_in(small, large, many as f64 / few as f64)?;
    let paired = small_sizes.iter().flatten().count() as u64;
    let requests = small_sizes.len() as u64;
    ensure!(
        paired * 2 > requests,
        "only {} of the requests correspond; are these runs of one program, in the order of --batch?",
        share(paired, requests)
    );
    let mut model = Model {
        large,
        batches: [few as f64, many as f64],
        small_sizes,
    };
    let capacity = Replay::new(is_plain, options)?.capacity()?;

    // How far the model is from the run that it was not built on counts again for each batch ahead.
    let error = (model.peak(few, true)? - small_peak).abs();
    let doubt = |batch: u64| error * batch.abs_diff(many) as f64 / (many - few) as f64;
    let room = capacity as f64;
    let bound = largest(LARGEST_BATCH, |batch| Ok(model.peak(batch, true)? <= room))?;
    ensure!(
        bound < LARGEST_BATCH,
        "nothing grows with the batch between these runs; are they in the order of --batch?"
    );
    let batch = largest(bound, |batch| {
        let mut replay = Replay::new(is_plain, options)?;
        model.project(batch, true, |op| replay.play(op, &Holder::default()))
    })?;
    let least = largest(batch, |n| {
        Ok(model.peak(n, true)? + doubt(n) <= room * (1.0 - PLACEMENT))
    })?;
    let most = largest(4 * bound + 4, |n| {
        Ok(model.peak(n, false)? - doubt(n) <= room)
    })?
    .max(batch);
    let peak = model.peak(batch.max(1), true)? as u64;

    let mut findings = vec![match batch {
        0 => format!(
            "Not even a batch of 1 fits in {}: it would need {}.",
            size(capacity),
            size(peak)
        ),
        _ => format!(
            "Largest batch in {}: {} (between {} and {}). It would peak at {}.",
            size(capacity),
            number(batch),
            number(least),
            number(most),
            size(peak)
        ),
    }];
    findings.push(format!(
        "{} of the requests correspond between the two runs. A real GPU also needs room for the \
         CUDA context, and libraries may choose other workspaces at that size.",
        share(paired, requests)
    ));
    findings.extend(
        gaps.iter()
            .map(|(name, gap)| format!("It may be less, since {name} is not a whole run: {gap}.")),
    );
    let json = json!({
        "batch": batch,
        "least_batch": least,
        "most_batch": most,
        "peak_allocated_bytes": peak,
        "capacity_bytes": capacity,
        "paired_share": paired as f64 / requests as f64,
        "notes": notes,
    });
    Ok((
        Answer {
            title: "Largest batch",
            findings,
            rows: Vec::new(),
            json,
        },
        batch > 0,
    ))
}
