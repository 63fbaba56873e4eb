//! Where a block belongs. One that outlives its neighbours pins its pages, so blocks that are tiny
//! beside a page are kept together, in ranges of their own and on small pages.

use super::Heap;
use super::node::{Node, NodeId, State};
use super::zone::Zone;
use crate::fence::LaneId;

const LARGEST_SMALL: u64 = 1 << 20;
/// In so small a pool, the page that a second zone leaves half empty costs more than it saves.
const MOST_FOR_ONE_ZONE: u64 = 256 << 20;
/// A smaller page is too little to lose for a block to be kept off it.
const LEAST_LARGE_PAGE: u64 = 32 << 20;
/// A block is tiny beside what is this many times its size.
const TINY: u64 = 4;
const LARGEST_LONE: u64 = 16 << 20;
/// The two zones seldom peak together, so moving lone blocks costs memory. It is not done in this
/// fraction of the capacity, which is then the most that they can strand.
const UNGUARDED_DIVISOR: u64 = 5;

pub struct Zoning {
    /// Blocks up to this size are always small.
    largest_small: u64,
    /// And up to this, where they would lie alone among large ones.
    largest_lone: u64,
    wide: u64,
}

impl Zoning {
    pub fn new(capacity: u64) -> Self {
        Self {
            largest_small: u64::from(capacity > MOST_FOR_ONE_ZONE) * LARGEST_SMALL,
            largest_lone: 0,
            wide: 0,
        }
    }

    #[inline(always)]
    pub fn zone_for(&self, size: u64) -> Zone {
        if size <= self.largest_small {
            Zone::Small
        } else {
            Zone::Large
        }
    }

    /// Whether a block at the front of `hole` would follow a large one, with room for another.
    #[inline(always)]
    pub fn would_lie_alone(&self, size: u64, hole: NodeId, nodes: &[Node]) -> bool {
        size <= self.largest_lone && nodes[hole].size >= self.wide && {
            let before = &nodes[nodes[hole].prev];
            before.size >= TINY * size
                && before.size > self.largest_lone
                && matches!(before.state, State::Live(Zone::Large, _))
        }
    }
}

impl Heap {
    /// The pool holds `held` of at most `capacity`, on pages of up to `largest_page`.
    pub fn note_growth(&mut self, held: u64, capacity: u64, largest_page: u64) {
        if self.zoning.largest_small > 0
            && largest_page >= LEAST_LARGE_PAGE
            && held > capacity / UNGUARDED_DIVISOR
        {
            self.zoning.largest_lone = (largest_page / TINY).min(LARGEST_LONE);
            self.zoning.wide = 2 * largest_page;
        }
    }

    /// For a pool that can get no addresses for small blocks.
    pub fn give_up_zones(&mut self) {
        self.zoning = Zoning::new(0);
    }

    /// Going by its size alone.
    pub fn zone_for(&self, size: u64) -> Zone {
        self.zoning.zone_for(size)
    }

    pub fn is_small(&self, size: u64) -> bool {
        self.zone_for(size) == Zone::Small
    }

    /// The zone for a block of `user`'s, and the best fit there.
    #[inline]
    pub fn choose(&self, size: u64, user: LaneId) -> (Zone, Option<NodeId>) {
        let zone = self.zone_for(size);
        match self.best_fit(size, zone, user) {
            Some(hole) if self.zoning.would_lie_alone(size, hole, &self.nodes) => {
                (Zone::Small, self.best_fit(size, Zone::Small, user))
            }
            hole => (zone, hole),
        }
    }

    #[inline]
    pub fn place_for(&self, size: u64, user: LaneId) -> Option<NodeId> {
        self.choose(size, user).1
    }
}
