//! What each byte of a pool's memory is doing. This walks every block, so it is for failures and
//! reports, and it works on a copy, with no lock held.

use super::Space;
use super::heap::{Block, Hole};
use super::moment::{Hold, Moment, Seen};
use super::order::{Wait, Waits};
use crate::extent::{Extent, GRANULE, runs};
use crate::stats::Parts;

/// A page at its home, or a segment: what can be moved or given back only as a whole.
struct Unit {
    extent: Extent,
    hold: Hold,
    /// An idle page has its own fence, which is more exact than its hole's.
    is_idle: bool,
    live: u64,
    pending: u64,
    graph: u64,
}

pub struct Census {
    moment: Moment,
    /// By address.
    units: Vec<Unit>,
}

/// What a request that cannot be served now would lack after each kind of wait. A lack is the
/// bytes of new memory that it needs at the best place for it, and none if there is no place.
pub struct AfterWaiting {
    /// Of the same moment as the lacks. Once the lock is let go, another thread's poll may find
    /// that the fences have passed, which must not be taken for there being nothing to wait for.
    pub waits: Waits,
    /// For each of `RESORTS`.
    lacks: [Option<u64>; 4],
    pub parts: Parts,
    pub is_paged: bool,
}

/// What a request can do something about.
const RESORTS: [Wait; 4] = [Wait::Queued, Wait::Unfenced, Wait::AnyStream, Wait::Graph];

impl AfterWaiting {
    /// The lack once fences up to `wait` have passed.
    pub fn lack_after(&self, wait: Wait) -> Option<u64> {
        self.lacks[RESORTS.iter().position(|&resort| resort == wait)?]
    }
}

impl Space {
    pub(super) fn wait_of(&self, hole: Hole) -> Wait {
        match hole.dirty.is_empty() {
            true => Wait::Passed,
            false => self.order.wait(hole.fence),
        }
    }
}

impl Moment {
    pub fn census(mut self) -> Census {
        let unit = |extent, idle: Option<Wait>| Unit {
            extent,
            hold: Hold::Until(idle.unwrap_or(Wait::Passed)),
            is_idle: idle.is_some(),
            live: 0,
            pending: 0,
            graph: 0,
        };
        (self.homes.iter_mut()).for_each(|homes| homes.sort_unstable_by_key(|home| home.0));
        let mut units: Vec<_> = match &self.homes {
            Some(homes) => (homes.iter())
                .map(|&(extent, idle)| unit(extent, idle.map(|idle| self.wait(idle.fence))))
                .collect(),
            None => (self
                .ranges()
                .into_iter()
                .map(|(extent, _)| unit(extent, None)))
            .collect(),
        };
        let mut first = 0;
        for node in self.all() {
            let (hold, extent) = (node.hold, node.held);
            if extent.is_empty() {
                continue;
            }
            let requested = node.block.map_or(0, |block| block.requested);
            first += units[first..]
                .iter()
                .take_while(|u| u.extent.end <= extent.start)
                .count();
            let touched = units[first..]
                .iter_mut()
                .take_while(|u| u.extent.start < extent.end);
            for unit in touched.filter(|unit| !unit.is_idle) {
                unit.hold = unit.hold.max(hold);
                match hold {
                    Hold::Until(Wait::Passed) => {}
                    Hold::Until(Wait::Graph) => unit.graph += unit.extent.overlap(extent).size(),
                    Hold::Until(_) => unit.pending += unit.extent.overlap(extent).size(),
                    Hold::Live => {
                        unit.live += unit
                            .extent
                            .overlap(Extent::at(extent.start, requested))
                            .size()
                    }
                }
            }
        }
        Census {
            moment: self,
            units,
        }
    }
}

impl Census {
    pub fn is_paged(&self) -> bool {
        self.moment.homes.is_some()
    }

    /// The live blocks that are awake, by address.
    pub fn blocks(&self) -> impl Iterator<Item = (u64, Block)> {
        let awake = self.moment.all().filter(|node| !node.is_asleep);
        awake.filter_map(|node| Some((node.extent.start, node.block?)))
    }

    /// `can_add` says whether there are fresh addresses to be had.
    pub fn after_waiting(&self, size: u64, can_add: bool) -> AfterWaiting {
        let lack_after = |wait| {
            let fresh = can_add.then(|| size.next_multiple_of(GRANULE));
            let needs = self.free_runs(size, wait).into_iter().flat_map(|run| {
                [run.start, run.end - size].map(|start| match self.is_paged() {
                    true => self.unpinned_in(Extent::at(start, size).in_granules(), wait),
                    false => 0,
                })
            });
            let unpinned = self.bytes_freed_by(wait);
            needs
                .chain(fresh)
                .min()
                .map(|need| need.saturating_sub(unpinned))
        };
        AfterWaiting {
            waits: self.moment.waits,
            lacks: RESORTS.map(lack_after),
            parts: self.parts(),
            is_paged: self.is_paged(),
        }
    }

    /// Each run of consecutive pages in one range, or each segment, with the pieces that tile it.
    /// Of a piece that is not a block, all is held or none.
    pub fn layout(&self) -> Vec<(Extent, Vec<Seen>)> {
        let (mut units, mut layout) = (&self.units[..], Vec::new());
        for (range, nodes) in self.moment.ranges() {
            let own;
            (own, units) = units.split_at(units.partition_point(|u| u.extent.start < range.end));
            let (runs, first) = (runs(own.iter().map(|u| u.extent).collect()), layout.len());
            layout.extend(runs.into_iter().map(|run| (run, Vec::new())));
            let mut rest = &mut layout[first..];
            for node in nodes {
                let before = rest
                    .iter()
                    .take_while(|(run, _)| run.end <= node.extent.start)
                    .count();
                rest = &mut rest[before..];
                for (run, pieces) in rest
                    .iter_mut()
                    .take_while(|(run, _)| run.start < node.extent.end)
                {
                    pieces.extend(pieces_of(node, node.extent.overlap(*run)));
                }
            }
        }
        layout
    }

    /// The holes of at least `size` that there will be once fences up to `wait` have passed.
    pub fn free_runs(&self, size: u64, wait: Wait) -> Vec<Extent> {
        let mut runs = Vec::new();
        for (_, nodes) in self.moment.ranges() {
            let mut run = Extent::EMPTY;
            for node in nodes {
                if node.hold <= Hold::Until(wait) {
                    run = run.hull(node.extent);
                } else {
                    runs.extend(
                        Some(std::mem::replace(&mut run, Extent::EMPTY))
                            .filter(|r| r.size() >= size),
                    );
                }
            }
            runs.extend(Some(run).filter(|run| run.size() >= size));
        }
        runs
    }

    /// The bytes that stay where they are even once fences up to `wait` have passed.
    pub fn bytes_held_beyond(&self, wait: Wait) -> u64 {
        let held = self
            .units
            .iter()
            .filter(|unit| unit.hold > Hold::Until(wait));
        held.map(|unit| unit.extent.size()).sum()
    }

    pub fn bytes_freed_by(&self, wait: Wait) -> u64 {
        self.moment.reserved - self.bytes_held_beyond(wait)
    }

    /// The bytes of `extent` that are in no unit that is held beyond `wait`.
    fn unpinned_in(&self, extent: Extent, wait: Wait) -> u64 {
        let first = self
            .units
            .partition_point(|unit| unit.extent.end <= extent.start);
        let touched = self.units[first..]
            .iter()
            .take_while(|unit| unit.extent.start < extent.end);
        let pinned = touched.filter(|unit| unit.hold > Hold::Until(wait));
        extent.size()
            - pinned
                .map(|unit| unit.extent.overlap(extent).size())
                .sum::<u64>()
    }

    pub fn parts(&self) -> Parts {
        let mut parts = Parts::default();
        for unit in &self.units {
            let rest = unit.extent.size() - unit.live - unit.pending - unit.graph;
            parts.allocated += unit.live;
            parts.pending += unit.pending;
            parts.graph += unit.graph;
            match unit.hold {
                Hold::Live => parts.stranded += rest,
                Hold::Until(Wait::Graph) => parts.graph += rest,
                Hold::Until(Wait::Passed) => {}
                Hold::Until(_) => parts.pending += rest,
            }
        }
        parts.idle = self.bytes_freed_by(Wait::Passed);
        parts
    }
}

/// `part` is what one run has of the node.
fn pieces_of(node: Seen, part: Extent) -> impl Iterator<Item = Seen> {
    let free = Hold::Until(Wait::Passed);
    let held = Some(node.held.overlap(part)).filter(|held| node.hold != free && !held.is_empty());
    let held = held.unwrap_or(Extent::at(part.end, 0));
    let between = |start, end| Extent { start, end };
    let three = [
        (between(part.start, held.start), free),
        (held, node.hold),
        (between(held.end, part.end), free),
    ];
    let pieces = three.into_iter().filter(|(extent, _)| !extent.is_empty());
    pieces.map(move |(extent, hold)| Seen {
        extent,
        hold,
        ..node
    })
}
