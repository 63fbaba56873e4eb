//! The graph and the arena that keep some memory after it is freed, as a log names them.

use super::Space;
use super::arena::Arena;
use super::heap::Block;
use super::order::{Fences, Identity, User};
use super::wards::Rest;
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

fn shared_number(arena: &Arena) -> Option<u64> {
    arena.is_shared().then_some(arena.number)
}

impl Space {
    fn graph_on(&self, mut lanes: impl Iterator<Item = LaneId>) -> Option<GraphName> {
        lanes.find_map(|lane| Some(GraphName(self.order.live_capture(lane)?, lane)))
    }

    /// Whether `address`, which some range has, is in a ward that sleeps.
    pub fn sleeps_at(&self, address: u64) -> bool {
        let arena = self.arenas.near(address).map(|id| self.arenas.get(id));
        arena.is_some_and(|arena| {
            self.wards.rest_of(arena) == Rest::Asleep
                && arena
                    .heap
                    .ranges()
                    .any(|(range, _)| range.covers(Extent::at(address, 1)))
        })
    }

    pub fn is_live_graph(&self, GraphName(capture, lane): GraphName) -> bool {
        self.order.live_capture(lane) == Some(capture)
    }

    #[inline]
    pub fn keepers_for(&self, user: User) -> Keepers {
        let own = user.is_capturing.then(|| self.order.lane_of(user.identity));
        Keepers {
            graph: self.graph_on(user.graph.map(|fence| fence.lane).into_iter().chain(own)),
            arena: user.arena.and_then(|id| shared_number(self.arenas.get(id))),
        }
    }

    /// Of a free with these fences: the freeing stream's graph, before the owner's.
    #[inline]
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
        let own = self
            .heap
            .blocks()
            .map(|(address, block)| (address, block, None));
        let in_arenas = (self.arenas.iter()).flat_map(|arena| {
            (arena.heap.blocks()).map(|(address, block)| (address, block, shared_number(arena)))
        });
        own.chain(in_arenas).map(move |(address, block, arena)| {
            let owner = Some(block.owner).filter(|&it| it != OwnerId::NONE && arena.is_none());
            let owners = owner.map(|owner| self.order.lane_of(Identity::Owner(owner)));
            let graph = self.graph_on(
                made_in(block)
                    .map(|fence| fence.lane)
                    .into_iter()
                    .chain(owners),
            );
            (address, block, Keepers { graph, arena })
        })
    }

    /// What live graphs hold in a ward's ordinary arena, besides their live blocks.
    pub(super) fn kept_in(&self, arena: &Arena) -> Vec<(Extent, GraphName)> {
        let mut kept = Vec::new();
        for (own, lane) in arena.real_lanes() {
            let holes = arena
                .heap
                .holes(own, 0)
                .filter_map(|id| arena.heap[id].hole());
            let holes = holes.filter(|hole| !self.order.has_passed(Fence { lane, ..hole.fence }));
            kept.extend(
                holes.filter_map(|hole| Some((hole.dirty, self.graph_on([lane].into_iter())?))),
            );
        }
        kept.extend(arena.awaited().filter_map(|(aside, fences)| {
            let graph = self.graph_on(fences.iter().map(|fence| fence.lane))?;
            Some((arena.heap[aside].extent(), graph))
        }));
        kept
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
        let arenas = self
            .arenas
            .iter()
            .flat_map(|arena| match shared_number(arena) {
                None => (self.kept_in(arena).into_iter())
                    .map(|(extent, graph)| {
                        (
                            extent,
                            Keepers {
                                graph: Some(graph),
                                arena: None,
                            },
                        )
                    })
                    .collect::<Vec<_>>(),
                number => (arena.reaches.iter())
                    .map(|(&start, &reach)| {
                        (
                            Extent::at(start, reach),
                            Keepers {
                                graph: None,
                                arena: number,
                            },
                        )
                    })
                    .collect(),
            });
        freed.chain(arenas).filter(|(extent, _)| !extent.is_empty())
    }
}
