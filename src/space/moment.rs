//! A copy of the space at one moment, to be walked with no lock held.

use super::Space;
use super::arena::Purpose;
use super::heap::{Block, HeapCopy, Node, NodeId, Zone};
use super::order::{Progress, Stream, Wait, Waits};
use super::pages::Idle;
use super::wards::Rest;
use crate::Map;
use crate::extent::{Extent, Runs};
use crate::fence::{Fence, LaneId, OwnerId};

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
    /// For an arena that is not shared: the pool's lane for each of its own.
    real_lanes: Option<Map<LaneId, LaneId>>,
    /// The firmest wait of each block that has several.
    awaited: Map<NodeId, Wait>,
    /// Of a buffer.
    committed: Option<Runs>,
    is_asleep: bool,
}

pub struct Moment {
    parts: Vec<Part>,
    /// None for segments.
    pub(super) homes: Option<Vec<(Extent, Option<Idle>)>>,
    lanes: Vec<Progress>,
    pub(super) waits: Waits,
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
    pub is_asleep: bool,
}

impl Space {
    /// Takes one turn at copying, and gives the moment once that is done. Until then it must be
    /// called again. The pool holds `reserved` bytes.
    pub fn take_moment(&mut self, copy: &mut HeapCopy, reserved: u64) -> Option<Moment> {
        self.heap.copy_some(copy, NODES_PER_TURN).then_some(())?;
        let order = &self.order;
        let firmest =
            |id, fences: &[Fence]| Some((id, fences.iter().map(|&f| order.wait(f)).max()?));
        let mut parts = vec![Part {
            heap: std::mem::take(copy),
            owners: order.owners_handles(),
            arena: None,
            real_lanes: None,
            awaited: (self.awaiting_fences.iter())
                .filter_map(|(&id, all)| firmest(id, all))
                .collect(),
            committed: None,
            is_asleep: false,
        }];
        for arena in self.arenas.iter_mut() {
            let mut heap = HeapCopy::default();
            arena.heap.copy_some(&mut heap, usize::MAX);
            let (owners, committed) = match &arena.purpose {
                Purpose::Shared => (arena.owners().collect(), None),
                Purpose::Ordinary => (parts[0].owners.clone(), None),
                Purpose::Buffer(committed) => (Map::default(), Some(committed.clone())),
            };
            parts.push(Part {
                heap,
                owners,
                arena: Some(arena.handle),
                real_lanes: (!arena.is_shared()).then(|| arena.real_lanes()),
                awaited: arena
                    .awaited()
                    .filter_map(|(id, all)| firmest(id, &all))
                    .collect(),
                committed,
                is_asleep: self.wards.rest_of(arena) == Rest::Asleep,
            });
        }
        Some(Moment {
            parts,
            homes: self.is_paged.then(|| self.pages.homes()),
            lanes: self.order.all_progress(),
            waits: self.order.waits(),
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
            _ if part.arena.is_some() && part.real_lanes.is_none() => {
                (Hold::Until(Wait::Graph), extent)
            }
            Some(hole) if hole.dirty.is_empty() => (Hold::Until(Wait::Passed), hole.dirty),
            Some(hole) => {
                let own = hole.fence.lane;
                let lane = part.real_lanes.as_ref().map_or(own, |lanes| lanes[&own]);
                (
                    Hold::Until(self.wait(Fence { lane, ..hole.fence })),
                    hole.dirty,
                )
            }
            _ => (
                part.awaited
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
            is_asleep: part.is_asleep,
        }
    }

    /// Each range, by address, with what tiles it.
    pub(super) fn ranges(&self) -> Vec<(Extent, impl Iterator<Item = Seen>)> {
        let ranges = self.parts.iter().flat_map(|part| {
            let see = move |(id, node)| in_parts(self.see(part, id, node), part.committed.as_ref());
            part.heap
                .ranges()
                .map(move |(range, nodes)| (range, nodes.flat_map(see)))
        });
        let mut ranges: Vec<_> = ranges.collect();
        ranges.sort_unstable_by_key(|(range, _)| *range);
        ranges
    }

    pub(super) fn all(&self) -> impl Iterator<Item = Seen> {
        self.ranges().into_iter().flat_map(|(_, nodes)| nodes)
    }
}

/// Each committed run of a buffer is seen as a block, and the gaps as free.
fn in_parts(whole: Seen, committed: Option<&Runs>) -> impl Iterator<Item = Seen> {
    let (mut parts, mut at) = (Vec::new(), whole.extent.start);
    let last = Extent::at(whole.extent.end, 0);
    for run in committed
        .into_iter()
        .flat_map(|runs| runs.iter().chain([last]))
    {
        let (gap, free) = (
            Extent {
                start: at,
                end: run.start,
            },
            Hold::Until(Wait::Passed),
        );
        let block = whole.block.map(|block| Block {
            requested: run.size(),
            ..block
        });
        parts.push(Seen {
            extent: gap,
            hold: free,
            held: Extent::EMPTY,
            block: None,
            ..whole
        });
        parts.push(Seen {
            extent: run,
            held: run,
            block,
            ..whole
        });
        at = run.end;
    }
    parts.retain(|part| !part.extent.is_empty());
    committed
        .is_none()
        .then_some(whole)
        .into_iter()
        .chain(parts)
}
