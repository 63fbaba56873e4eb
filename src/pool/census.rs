//! What each byte of a pool's memory is doing. This walks every block, so it is for failures and
//! reports, never for a request that can be served.

use super::books::Books;
use crate::heap::{Hole, NodeId, State};
use crate::order::{Outlook, Outlooks};
use crate::report::pool::Parts;
use crate::span::{GRANULE, Span};

/// What keeps memory from serving elsewhere. The later ones are the firmer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hold {
    Until(Outlook),
    Live,
}

/// A page at its home, or a segment: what can be moved or given back only as a whole.
struct Unit {
    span: Span,
    hold: Hold,
    /// An idle page has its own fence, which is more exact than its hole's.
    is_idle: bool,
    live: u64,
    pending: u64,
    graph: u64,
}

pub struct Census {
    /// By address.
    units: Vec<Unit>,
    reserved: u64,
}

/// Why a request cannot be served now. A lack is the bytes of new memory that it needs at the
/// best place for it, and none if there is no such place.
pub struct Shortage {
    pub lack: Option<u64>,
    /// None where waiting is known to help.
    pub prospects: Option<Prospects>,
}

pub struct Prospects {
    /// Of the same moment as the lacks. Once the lock is let go, another thread's poll may find
    /// that the fences have passed, which must not be taken for there being nothing to wait for.
    pub outlooks: Outlooks,
    /// For each of `RESORTS`.
    lacks: [Option<u64>; 3],
    pub parts: Parts,
    pub is_paged: bool,
    pub live_blocks: u64,
    pub holders: String,
}

/// What a request can do something about.
const RESORTS: [Outlook; 3] = [Outlook::Queued, Outlook::Unfenced, Outlook::AnyStream];

impl Prospects {
    /// The lack once fences up to `outlook` have passed.
    pub fn lack_after(&self, outlook: Outlook) -> Option<u64> {
        self.lacks[RESORTS.iter().position(|&resort| resort == outlook)?]
    }
}

impl Books {
    pub fn outlook_of(&self, hole: Hole) -> Outlook {
        match hole.dirty.is_empty() {
            true => Outlook::Passed,
            false => self.order.outlook(hole.fence),
        }
    }

    /// What holds a node, and which part of it.
    pub fn hold_on(&self, id: NodeId) -> (Hold, Span) {
        let node = &self.heap[id];
        match (node.hole(), node.state()) {
            (Some(hole), _) => (Hold::Until(self.outlook_of(hole)), hole.dirty),
            (_, State::Held) => {
                let fences = self.limbo.get(&id).into_iter().flatten();
                let firmest = fences.map(|&fence| self.order.outlook(fence)).max();
                (firmest.map_or(Hold::Live, Hold::Until), node.span())
            }
            _ => (Hold::Live, node.span()),
        }
    }

    pub fn census(&self) -> Census {
        let unit = |span, idle: Option<Outlook>| Unit {
            span,
            hold: Hold::Until(idle.unwrap_or(Outlook::Passed)),
            is_idle: idle.is_some(),
            live: 0,
            pending: 0,
            graph: 0,
        };
        let mut units: Vec<_> = match self.is_paged {
            true => (self.pages.homes().into_iter())
                .map(|(span, idle)| unit(span, idle.map(|idle| self.order.outlook(idle.fence))))
                .collect(),
            false => self
                .heap
                .ranges()
                .map(|(span, _)| unit(span, None))
                .collect(),
        };
        let mut first = 0;
        for id in self.heap.ranges().flat_map(|(_, nodes)| nodes) {
            let (hold, span) = self.hold_on(id);
            if span.is_empty() {
                continue;
            }
            let requested = self.heap[id].block().map_or(0, |block| block.requested);
            first += units[first..]
                .iter()
                .take_while(|u| u.span.end <= span.start)
                .count();
            let touched = units[first..]
                .iter_mut()
                .take_while(|u| u.span.start < span.end);
            for unit in touched.filter(|unit| !unit.is_idle) {
                unit.hold = unit.hold.max(hold);
                match hold {
                    Hold::Until(Outlook::Passed) => {}
                    Hold::Until(Outlook::Graph) => unit.graph += unit.span.overlap(span).size(),
                    Hold::Until(_) => unit.pending += unit.span.overlap(span).size(),
                    Hold::Live => {
                        unit.live += unit.span.overlap(Span::at(span.start, requested)).size()
                    }
                }
            }
        }
        let reserved = self.stats.reserved.now;
        Census { units, reserved }
    }

    /// `can_add` says whether there are fresh addresses to be had.
    pub fn shortage(&self, size: u64, lack: Option<u64>, can_add: bool) -> Shortage {
        let census = self.census();
        let lack_after = |outlook| {
            let fresh = can_add.then(|| size.next_multiple_of(GRANULE));
            let needs = self.free_runs(size, outlook).into_iter().flat_map(|run| {
                [run.start, run.end - size].map(|start| match self.is_paged {
                    true => census.unpinned_in(Span::at(start, size).in_granules(), outlook),
                    false => 0,
                })
            });
            let unpinned = census.bytes_freed_by(outlook);
            needs
                .chain(fresh)
                .min()
                .map(|need| need.saturating_sub(unpinned))
        };
        let prospects = Prospects {
            outlooks: self.order.outlooks(),
            lacks: RESORTS.map(lack_after),
            parts: census.parts(),
            is_paged: self.is_paged,
            live_blocks: self.stats.counts.live_blocks(),
            holders: self.largest_holders(),
        };
        Shortage {
            lack,
            prospects: Some(prospects),
        }
    }

    /// The holes of at least `size` that there will be once fences up to `outlook` have passed.
    pub fn free_runs(&self, size: u64, outlook: Outlook) -> Vec<Span> {
        let mut runs = Vec::new();
        for (_, nodes) in self.heap.ranges() {
            let mut run = Span::EMPTY;
            for id in nodes {
                if self.hold_on(id).0 <= Hold::Until(outlook) {
                    run = run.hull(self.heap[id].span());
                } else {
                    runs.extend(
                        Some(std::mem::replace(&mut run, Span::EMPTY)).filter(|r| r.size() >= size),
                    );
                }
            }
            runs.extend(Some(run).filter(|run| run.size() >= size));
        }
        runs
    }
}

impl Census {
    /// The bytes that stay where they are even once fences up to `outlook` have passed.
    pub fn bytes_held_beyond(&self, outlook: Outlook) -> u64 {
        let held = self
            .units
            .iter()
            .filter(|unit| unit.hold > Hold::Until(outlook));
        held.map(|unit| unit.span.size()).sum()
    }

    pub fn bytes_freed_by(&self, outlook: Outlook) -> u64 {
        self.reserved - self.bytes_held_beyond(outlook)
    }

    /// The bytes of `span` that are in no unit that is held beyond `outlook`.
    fn unpinned_in(&self, span: Span, outlook: Outlook) -> u64 {
        let first = self
            .units
            .partition_point(|unit| unit.span.end <= span.start);
        let touched = self.units[first..]
            .iter()
            .take_while(|unit| unit.span.start < span.end);
        let pinned = touched.filter(|unit| unit.hold > Hold::Until(outlook));
        span.size()
            - pinned
                .map(|unit| unit.span.overlap(span).size())
                .sum::<u64>()
    }

    pub fn parts(&self) -> Parts {
        let mut parts = Parts::default();
        for unit in &self.units {
            let rest = unit.span.size() - unit.live - unit.pending - unit.graph;
            parts.allocated += unit.live;
            parts.pending += unit.pending;
            parts.graph += unit.graph;
            match unit.hold {
                Hold::Live => parts.stranded += rest,
                Hold::Until(Outlook::Graph) => parts.graph += rest,
                Hold::Until(Outlook::Passed) => {}
                Hold::Until(_) => parts.pending += rest,
            }
        }
        parts.idle = self.bytes_freed_by(Outlook::Passed);
        parts
    }

    pub fn spans(&self) -> impl Iterator<Item = Span> {
        self.units.iter().map(|unit| unit.span)
    }
}
