//! Finding the steps of a loop in a trace that does not mark them.
//!
//! Whatever else varies, some size or holder comes round as often in each step. Each such *anchor*
//! votes for the distance at which it repeats.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};

use anyhow::Result;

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
    let taken = places.iter().rev().step_by(stride);
    let pairs = taken.clone().zip(taken.skip(1));
    let mut gaps: Vec<_> = pairs.map(|(later, earlier)| later - earlier).collect();
    (gaps.len() >= least).then_some(())?;
    let middle = gaps.len() / 2;
    let median = *gaps.select_nth_unstable(middle).1;
    gaps.retain(|gap| f64::from(gap.abs_diff(median)) <= tolerance * f64::from(median));
    let covered = gaps.iter().sum::<u32>() as usize;
    (gaps.len() >= least && covered * 10 >= span * 6).then_some(median.into())
}

/// The anchors that repeat in one way, by the distance at which they do.
struct Votes {
    likeness: (f64, usize),
    most_per_step: usize,
    by_length: BTreeMap<u64, Vec<(Rank, Anchor)>>,
}

/// The best anchor comes seldom in a step, and is missing from few: a source may be sampled.
type Rank = (usize, Reverse<usize>);

impl Votes {
    fn new(likeness: (f64, usize), most_per_step: usize) -> Self {
        Self {
            likeness,
            most_per_step,
            by_length: BTreeMap::new(),
        }
    }

    fn add(&mut self, anchor: Anchor, places: &[u32], span: usize) {
        let mut strides = 1..=self.most_per_step.min(places.len());
        let found =
            strides.find_map(|stride| Some((stride, period(places, stride, span, self.likeness)?)));
        if let Some((stride, length)) = found {
            let rank = (stride, Reverse(places.len()));
            self.by_length
                .entry(length)
                .or_default()
                .push((rank, anchor));
        }
    }

    fn winner(self) -> Option<(Anchor, u64)> {
        let most = self.by_length.values().map(Vec::len).max()?;
        let mut longest_first = self.by_length.into_iter().rev();
        let (length, anchors) = longest_first.find(|(_, it)| it.len() * VOTES_DIVISOR >= most)?;
        Some((anchors.into_iter().min()?.1, length))
    }
}

/// Gives `visit` each key of the last requests, with its places among them and their number.
/// Returns the number of all requests.
fn for_each_key<Key: Copy + Ord>(
    tape: &mut Tape,
    key_of: impl Fn(u64, Name) -> Key,
    mut visit: impl FnMut(Key, &[u32], usize),
) -> Result<u64> {
    let (mut window, mut requests) = (VecDeque::new(), 0);
    for record in tape.rewind()? {
        if let (Op::Allocate { request, .. }, name) = record? {
            if window.len() == WINDOW {
                window.pop_front();
            }
            window.push_back(key_of(request.bytes, name));
            requests += 1;
        }
    }
    // Sorted in place: a list for each key would take ten times the memory where sizes vary.
    let key_at = |place: u32| window[place as usize];
    let mut places: Vec<_> = (0..window.len() as u32).collect();
    places.sort_unstable_by_key(|&place| (key_at(place), place));
    for same in places.chunk_by(|&one, &next| key_at(one) == key_at(next)) {
        visit(key_at(same[0]), same, window.len());
    }
    Ok(requests)
}

impl Steps {
    pub fn find(tape: &mut Tape) -> Result<Self> {
        let (mut exact, mut loose) = (Votes::new(EXACT, MOST_PER_STEP), Votes::new(LOOSE, 1));
        let mut vote = |anchor, places: &[u32], span| {
            if anchor != Anchor::Name(0) {
                exact.add(anchor, places, span);
                loose.add(anchor, places, span);
            }
        };
        for_each_key(
            tape,
            |bytes, _| bytes,
            |bytes, places, span| vote(Anchor::Size(bytes), places, span),
        )?;
        let requests = for_each_key(
            tape,
            |_, name| name,
            |name, places, span| vote(Anchor::Name(name), places, span),
        )?;
        let (anchor, length, least_length) = match (exact.winner(), loose.winner()) {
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
