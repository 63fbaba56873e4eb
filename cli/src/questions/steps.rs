//! Finding the steps of a loop in a trace that does not mark them.
//!
//! Whatever else varies, some size or holder comes round as often in each step. Each such *anchor*
//! votes for the distance at which it repeats.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};

use anyhow::Result;
use foldhash::HashMap;

use crate::tape::{Name, Tape};
use crate::trace::Op;

/// The last requests, among which anchors are looked for.
const WINDOW: usize = 1 << 19;
/// An anchor may come this often in one step.
const MOST_PER_STEP: usize = 64;
/// A longer cycle needs this fraction of the votes of the commonest, which is often one layer.
const VOTES_DIVISOR: usize = 16;
/// Into which a trace with no steps is cut.
const PARTS: u64 = 16;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Anchor {
    Size(u64),
    Name(Name),
}

pub struct Steps {
    /// None if no steps were found.
    anchor: Option<Anchor>,
    /// In requests.
    least_length: u64,
    since_last: u64,
    /// Roughly.
    pub expected: u64,
}

/// How alike the steps must be: the share by which one may differ, and the least that are alike.
const EXACT: (f64, usize) = (0.0, 3);
const LOOSE: (f64, usize) = (0.35, 6);

/// The distance at which `places` repeat over most of `span`, if every `stride`th is taken.
fn period(
    places: &[u32],
    stride: usize,
    span: usize,
    (tolerance, least): (f64, usize),
) -> Option<u64> {
    let taken: Vec<_> = places.iter().rev().step_by(stride).collect();
    let mut gaps: Vec<_> = taken.windows(2).map(|pair| pair[0] - pair[1]).collect();
    (gaps.len() >= least).then_some(())?;
    let middle = gaps.len() / 2;
    let median = *gaps.select_nth_unstable(middle).1;
    gaps.retain(|gap| f64::from(gap.abs_diff(median)) <= tolerance * f64::from(median));
    let covered = gaps.iter().sum::<u32>() as usize;
    (gaps.len() >= least && covered * 10 >= span * 6).then_some(median.into())
}

impl Steps {
    pub fn find(tape: &mut Tape) -> Result<Self> {
        let (mut window, mut requests) = (VecDeque::new(), 0);
        for record in tape.rewind()? {
            if let (Op::Allocate { request, .. }, name) = record? {
                if window.len() == WINDOW {
                    window.pop_front();
                }
                window.push_back([Anchor::Size(request.bytes), Anchor::Name(name)]);
                requests += 1;
            }
        }
        let mut places = HashMap::<_, Vec<u32>>::default();
        for (anchors, at) in window.iter().zip(0..) {
            anchors
                .iter()
                .for_each(|&anchor| places.entry(anchor).or_default().push(at));
        }
        places.remove(&Anchor::Name(0));
        let vote = |likeness, most_per_step| {
            let mut votes = BTreeMap::<u64, Vec<_>>::new();
            for (&anchor, places) in &places {
                let mut strides = 1..=most_per_step;
                let found = strides.find_map(|stride| {
                    Some((stride, period(places, stride, window.len(), likeness)?))
                });
                // The best comes seldom in a step, and is missing from few: a source may be sampled.
                if let Some((stride, length)) = found {
                    let rank = (stride, Reverse(places.len()));
                    votes.entry(length).or_default().push((rank, anchor));
                }
            }
            let most = votes.values().map(Vec::len).max()?;
            let (length, anchors) = votes
                .into_iter()
                .rev()
                .find(|(_, it)| it.len() * VOTES_DIVISOR >= most)?;
            Some((anchors.into_iter().min()?.1, length))
        };
        let (anchor, length, least_length) = match (vote(EXACT, MOST_PER_STEP), vote(LOOSE, 1)) {
            // Steps of different lengths may have layers that are all alike.
            (Some((anchor, length)), loose)
                if loose.is_none_or(|(_, other)| other < 2 * length) =>
            {
                (Some(anchor), length, length)
            }
            (_, Some((anchor, length))) => (Some(anchor), length, length / 2),
            _ => (None, requests / PARTS, requests / PARTS),
        };
        Ok(Self {
            anchor,
            least_length,
            since_last: 0,
            expected: requests / length.max(1),
        })
    }

    pub fn are_found(&self) -> bool {
        self.anchor.is_some()
    }

    /// To be told of each request in turn.
    pub fn begins_step(&mut self, bytes: u64, name: Name) -> bool {
        self.since_last += 1;
        let is_anchor = |anchor| anchor == Anchor::Size(bytes) || anchor == Anchor::Name(name);
        let begins = self.since_last >= self.least_length && self.anchor.is_none_or(is_anchor);
        if begins {
            self.since_last = 0;
        }
        begins
    }
}
