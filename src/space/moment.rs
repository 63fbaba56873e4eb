//! A copy of the space at one moment, to be walked with no lock held.

use super::Space;
use super::heap::{Block, HeapCopy, Node, NodeId, Zone};
use super::order::{Progress, Stream, Wait, Waits};
use super::pages::Idle;
use crate::Map;
use crate::extent::Extent;
use crate::fence::{Fence, OwnerId};

/// What is copied in one hold of the lock: about a quarter of a millisecond's work.
const NODES_PER_TURN: usize = 8192;

/// What keeps memory from serving elsewhere. The later ones are the firmer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hold {
    Until(Wait),
    Live,
}

struct Part {
    heap: HeapCopy,
    owners: Map<OwnerId, Stream>,
    /// For an arena, with its handle unless it has been destroyed.
    arena: Option<Option<usize>>,
}

pub struct Moment {
    parts: Vec<Part>,
    /// None for segments.
    pub(super) homes: Option<Vec<(Extent, Option<Idle>)>>,
    lanes: Vec<Progress>,
    pub(super) waits: Waits,
    /// The firmest wait of each block that has several.
    awaited: Map<NodeId, Wait>,
    pub(super) reserved: u64,
}

/// A block or a hole.
#[derive(Clone, Copy)]
pub struct Seen {
    pub extent: Extent,
    pub hold: Hold,
    /// The part that `hold` is for.
    pub held: Extent,
    pub block: Option<Block>,
    /// The stream that owns the block.
    pub stream: Option<Stream>,
    pub arena: Option<usize>,
    pub is_small: bool,
}

impl Space {
    /// Takes one turn at copying, and gives the moment once that is done. Until then it must be
    /// called again. The pool holds `reserved` bytes.
    pub fn take_moment(&mut self, copy: &mut HeapCopy, reserved: u64) -> Option<Moment> {
        self.heap.copy_some(copy, NODES_PER_TURN).then_some(())?;
        let mut parts = vec![Part {
            heap: std::mem::take(copy),
            owners: self.order.owners_handles(),
            arena: None,
        }];
        for arena in self.arenas.iter_mut() {
            let mut heap = HeapCopy::default();
            arena.heap.copy_some(&mut heap, usize::MAX);
            let (owners, arena) = (arena.owners().collect(), Some(arena.handle));
            parts.push(Part {
                heap,
                owners,
                arena,
            });
        }
        let firmest = |(&id, fences): (&NodeId, &Vec<Fence>)| {
            Some((id, fences.iter().map(|&f| self.order.wait(f)).max()?))
        };
        Some(Moment {
            parts,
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
    pub(super) fn wait(&self, fence: Fence) -> Wait {
        self.lanes[fence.lane.index()].wait(fence.tick)
    }

    fn see(&self, part: &Part, id: NodeId, node: &Node) -> Seen {
        let (extent, block) = (node.extent(), node.block());
        let (hold, held) = match node.hole() {
            _ if block.is_some() => (Hold::Live, extent),
            _ if part.arena.is_some() => (Hold::Until(Wait::Graph), extent),
            Some(hole) if hole.dirty.is_empty() => (Hold::Until(Wait::Passed), hole.dirty),
            Some(hole) => (Hold::Until(self.wait(hole.fence)), hole.dirty),
            _ => (
                self.awaited
                    .get(&id)
                    .map_or(Hold::Live, |&wait| Hold::Until(wait)),
                extent,
            ),
        };
        let owner = block
            .map(|block| block.owner)
            .filter(|&owner| owner != OwnerId::NONE);
        Seen {
            extent,
            hold,
            held,
            block,
            stream: owner.and_then(|owner| part.owners.get(&owner).copied()),
            arena: part.arena.flatten(),
            is_small: node.zone() == Zone::Small,
        }
    }

    /// Each range, by address, with what tiles it.
    pub(super) fn ranges(&self) -> Vec<(Extent, impl Iterator<Item = Seen>)> {
        let ranges = self.parts.iter().flat_map(|part| {
            let see = move |(id, node)| self.see(part, id, node);
            part.heap
                .ranges()
                .map(move |(range, nodes)| (range, nodes.map(see)))
        });
        let mut ranges: Vec<_> = ranges.collect();
        ranges.sort_unstable_by_key(|(range, _)| *range);
        ranges
    }

    pub(super) fn all(&self) -> impl Iterator<Item = Seen> {
        self.ranges().into_iter().flat_map(|(_, nodes)| nodes)
    }
}
