//! What each byte of a pool's memory is doing. This walks every block, so it is for failures and
//! reports, and it works on a copy, with no lock held.

use super::Space;
use super::heap::{Block, HeapCopy, Hole, Node, NodeId, State};
use super::order::{Progress, Wait, Waits};
use super::pages::Idle;
use crate::Map;
use crate::extent::{Extent, GRANULE, runs};
use crate::fence::Fence;
use crate::stats::Parts;

/// What is copied in one hold of the lock: about a quarter of a millisecond's work.
const NODES_PER_TURN: usize = 8192;

/// What keeps memory from serving elsewhere. The later ones are the firmer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Hold {
    Until(Wait),
    Live,
}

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

/// The space at one moment.
pub struct Moment {
    heap: HeapCopy,
    /// None for segments.
    homes: Option<Vec<(Extent, Option<Idle>)>>,
    lanes: Vec<Progress>,
    waits: Waits,
    /// The firmest wait of each block that has several.
    awaited: Map<NodeId, Wait>,
    reserved: u64,
}

pub struct Census {
    moment: Moment,
    /// By address.
    units: Vec<Unit>,
}

/// What a part of the pool's memory is doing.
pub enum Piece {
    Live(Block),
    /// Freed, but the device or a graph may still use it.
    Pending,
    Free,
}

/// What a request that cannot be served now would lack after each kind of wait. A lack is the
/// bytes of new memory that it needs at the best place for it, and none if there is no place.
pub struct AfterWaiting {
    /// Of the same moment as the lacks. Once the lock is let go, another thread's poll may find
    /// that the fences have passed, which must not be taken for there being nothing to wait for.
    pub waits: Waits,
    /// For each of `RESORTS`.
    lacks: [Option<u64>; 3],
    pub parts: Parts,
    pub is_paged: bool,
}

/// What a request can do something about.
const RESORTS: [Wait; 3] = [Wait::Queued, Wait::Unfenced, Wait::AnyStream];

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

    /// Takes one turn at copying, and gives the moment once that is done. Until then it must be
    /// called again. The pool holds `reserved` bytes.
    pub fn take_moment(&mut self, copy: &mut HeapCopy, reserved: u64) -> Option<Moment> {
        self.heap.copy_some(copy, NODES_PER_TURN).then_some(())?;
        let firmest = |(&id, fences): (&NodeId, &Vec<Fence>)| {
            Some((id, fences.iter().map(|&f| self.order.wait(f)).max()?))
        };
        Some(Moment {
            heap: std::mem::take(copy),
            homes: self.is_paged.then(|| self.pages.homes()),
            lanes: self.order.all_progress(),
            waits: self.order.waits(),
            awaited: self.awaiting_fences.iter().filter_map(firmest).collect(),
            reserved,
        })
    }

    pub fn forked(&mut self) {
        self.heap.abandon_copies();
    }
}

impl Moment {
    fn wait(&self, fence: Fence) -> Wait {
        self.lanes[fence.lane.index()].wait(fence.tick)
    }

    /// What holds a node, and which part of it.
    fn hold_on(&self, id: NodeId, node: &Node) -> (Hold, Extent) {
        match (node.hole(), node.state()) {
            (Some(hole), _) if hole.dirty.is_empty() => (Hold::Until(Wait::Passed), hole.dirty),
            (Some(hole), _) => (Hold::Until(self.wait(hole.fence)), hole.dirty),
            (_, State::SetAside(_)) => {
                let firmest = self.awaited.get(&id).copied();
                (firmest.map_or(Hold::Live, Hold::Until), node.extent())
            }
            _ => (Hold::Live, node.extent()),
        }
    }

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
            None => (self.heap.ranges().map(|(extent, ..)| unit(extent, None))).collect(),
        };
        let mut first = 0;
        for (id, node) in self.heap.nodes() {
            let (hold, extent) = self.hold_on(id, node);
            if extent.is_empty() {
                continue;
            }
            let requested = node.block().map_or(0, |block| block.requested);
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

    /// The live blocks, by address.
    pub fn blocks(&self) -> impl Iterator<Item = (u64, Block)> {
        self.moment.heap.blocks()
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

    /// Each run of consecutive pages, or each segment, with the pieces that tile it.
    pub fn layout(&self) -> Vec<(Extent, Vec<(Extent, Piece)>)> {
        let units: Vec<_> = self.units.iter().map(|unit| unit.extent).collect();
        let extents = if self.is_paged() { runs(units) } else { units };
        let mut layout: Vec<_> = extents.into_iter().map(|run| (run, Vec::new())).collect();
        let mut first = 0;
        for (id, whole) in self.moment.heap.nodes() {
            let node = whole.extent();
            let before = layout[first..]
                .iter()
                .take_while(|(run, _)| run.end <= node.start);
            first += before.count();
            let touched = layout[first..]
                .iter_mut()
                .take_while(|(run, _)| run.start < node.end);
            touched
                .for_each(|(run, pieces)| self.add_pieces(id, whole, node.overlap(*run), pieces));
        }
        layout
    }

    /// `part` is what one run has of the node.
    fn add_pieces(&self, id: NodeId, node: &Node, part: Extent, pieces: &mut Vec<(Extent, Piece)>) {
        if let Some(block) = node.block() {
            return pieces.push((part, Piece::Live(block)));
        }
        let (hold, held) = self.moment.hold_on(id, node);
        let pending = held.overlap(part);
        if hold == Hold::Until(Wait::Passed) || pending.is_empty() {
            return pieces.push((part, Piece::Free));
        }
        let between = |start, end| Extent { start, end };
        let three = [
            (between(part.start, pending.start), Piece::Free),
            (pending, Piece::Pending),
            (between(pending.end, part.end), Piece::Free),
        ];
        pieces.extend(three.into_iter().filter(|(extent, _)| !extent.is_empty()));
    }

    /// The holes of at least `size` that there will be once fences up to `wait` have passed.
    pub fn free_runs(&self, size: u64, wait: Wait) -> Vec<Extent> {
        let mut runs = Vec::new();
        for (.., nodes) in self.moment.heap.ranges() {
            let mut run = Extent::EMPTY;
            for (id, node) in nodes {
                if self.moment.hold_on(id, node).0 <= Hold::Until(wait) {
                    run = run.hull(node.extent());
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
