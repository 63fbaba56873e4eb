//! The graph and the arena that keep some memory after it is freed, as a log names them.

use super::Space;
use super::heap::Block;
use super::order::{Fences, Identity, User};
use crate::extent::Extent;
use crate::fence::{Fence, LaneId, OwnerId};

/// A live graph: its capture's number, and one of its lanes.
#[derive(Clone, Copy)]
pub struct GraphName(pub u64, LaneId);

#[derive(Clone, Copy, Default)]
pub struct Keepers {
    pub graph: Option<GraphName>,
    /// No other arena of the pool ever has this number.
    pub arena: Option<u64>,
}

impl Space {
    fn graph_on(&self, mut lanes: impl Iterator<Item = LaneId>) -> Option<GraphName> {
        lanes.find_map(|lane| Some(GraphName(self.order.live_capture(lane)?, lane)))
    }

    pub fn is_live_graph(&self, GraphName(capture, lane): GraphName) -> bool {
        self.order.live_capture(lane) == Some(capture)
    }

    pub fn keepers_for(&self, user: User) -> Keepers {
        let own = user.is_capturing.then(|| self.order.lane_of(user.identity));
        Keepers {
            graph: self.graph_on(user.graph.map(|fence| fence.lane).into_iter().chain(own)),
            arena: user.arena.map(|id| self.arenas.get(id).number),
        }
    }

    /// Of a free with these fences: the freeing stream's graph, before the owner's.
    pub fn keepers_behind(&self, fences: Fences) -> Keepers {
        let all = fences.more.into_iter().flatten().chain([fences.first]);
        Keepers {
            graph: self.graph_on(all.map(|fence| fence.lane)),
            arena: None,
        }
    }

    /// The live blocks, with their addresses. `made_in` gives the fence of a block's capture.
    pub fn blocks_with_keepers(
        &self,
        made_in: impl Fn(Block) -> Option<Fence>,
    ) -> impl Iterator<Item = (u64, Block, Keepers)> {
        let own = self.heap.blocks().map(move |(address, block)| {
            let owner = (block.owner != OwnerId::NONE).then_some(Identity::Owner(block.owner));
            let lanes = made_in(block).map(|fence| fence.lane).into_iter();
            let graph = self.graph_on(lanes.chain(owner.map(|owner| self.order.lane_of(owner))));
            (address, block, Keepers { graph, arena: None })
        });
        own.chain(self.arenas.iter().flat_map(|arena| {
            let keepers = Keepers {
                graph: None,
                arena: Some(arena.number),
            };
            (arena.heap.blocks()).map(move |(address, block)| (address, block, keepers))
        }))
    }

    /// What graphs hold besides their live blocks, and all that each arena has used.
    pub fn kept_memory(&self) -> impl Iterator<Item = (Extent, Keepers)> {
        let nodes = self.heap.ranges().flat_map(|(_, nodes)| nodes);
        let freed = nodes.filter_map(|id| {
            let (extent, graph) = match self.heap[id].hole() {
                Some(hole) => (hole.dirty, self.graph_on([hole.fence.lane].into_iter())),
                None => {
                    let lanes = self.awaiting_fences.get(&id)?.iter().map(|f| f.lane);
                    (self.heap[id].extent(), self.graph_on(lanes))
                }
            };
            graph.map(|_| (extent, Keepers { graph, arena: None }))
        });
        let arenas = self.arenas.iter().flat_map(|arena| {
            let keepers = Keepers {
                graph: None,
                arena: Some(arena.number),
            };
            (arena.reaches.iter()).map(move |(&start, &reach)| (Extent::at(start, reach), keepers))
        });
        freed.chain(arenas).filter(|(extent, _)| !extent.is_empty())
    }
}
