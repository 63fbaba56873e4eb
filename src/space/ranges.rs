//! Ranges of addresses coming and going. In a plain or pinned pool each is a segment.

use super::heap::{Hole, NodeId, Zone};
use super::order::{Identity, User, Wait};
use super::{Claim, Space};
use crate::error::Result;
use crate::extent::{Extent, GRANULE};
use crate::fence::LaneId;

impl Space {
    pub fn has_ranges(&self) -> bool {
        self.heap.tops().next().is_some()
    }

    pub fn contains(&self, address: u64) -> bool {
        let heaps = [None, self.arenas.near(address)].map(|arena| self.heap_of(arena));
        let mut ranges = heaps.into_iter().flat_map(|heap| heap.ranges());
        ranges.any(|(range, _)| (range.start..range.end).contains(&address))
    }

    /// The addresses that the zone's ranges have.
    pub fn addresses_of(&self, zone: Zone) -> u64 {
        let ranges = self.heap.ranges().zip(self.heap.tops());
        let own = ranges.filter(|&(_, top)| self.heap[top].zone() == zone);
        own.map(|((range, _), _)| range.size()).sum()
    }

    pub fn note_no_addresses(&mut self, zone: Zone) {
        if zone == Zone::Small {
            self.heap.give_up_zones();
        }
    }

    pub fn add_range(&mut self, range: Extent, zone: Zone) {
        self.heap.add_range(range, zone);
        self.pages.add_region(range, zone == Zone::Small);
    }

    /// Takes out the smallest range with nothing in it, unless only `keep` ranges for large blocks
    /// would be left. `forget_range` or `put_back` must follow.
    pub fn take_empty_range(&mut self, keep: usize) -> Option<(Extent, Zone)> {
        let is_large = |&id: &NodeId| self.heap[id].zone() == Zone::Large;
        let has_spare = self.heap.tops().filter(is_large).count() > keep;
        let smallest = (self.empty_ranges())
            .filter(|id| has_spare || !is_large(id))
            .filter(|&id| !self.pages.has_mappings(self.heap[id].extent()))
            .min_by_key(|&id| self.heap[id].extent().size())?;
        Some(self.heap.remove_range(smallest))
    }

    /// All of a segment is an arena's for as long as it lives, so it takes none larger than this.
    pub fn most_for_arena(size: u64) -> u64 {
        (2 * size / GRANULE).max(16) * GRANULE
    }

    /// Takes out an empty range with room for `size`, but not the last for large blocks.
    pub(super) fn take_range_for_arena(&mut self, size: u64) -> Option<Extent> {
        let is_large = |&id: &NodeId| self.heap[id].zone() == Zone::Large;
        let most = match self.is_paged {
            true => u64::from(self.heap.tops().filter(is_large).nth(1).is_some()) * u64::MAX,
            false => Self::most_for_arena(size),
        };
        let extent = |id: NodeId| self.heap[id].extent();
        let best = (self.empty_ranges())
            .filter(|id| {
                !self.arenas.spent.contains(&extent(*id))
                    && (is_large(id) || !self.is_paged)
                    && (size..=most).contains(&extent(*id).size())
            })
            .min_by_key(|&id| {
                (
                    self.is_paged && !self.pages.has_mappings(extent(id)),
                    extent(id).size(),
                )
            })?;
        Some(self.heap.remove_range(best).0)
    }

    /// The pages, or segments, for small blocks: how many, and their bytes.
    pub fn small_units(&self) -> (u64, u64) {
        if self.is_paged {
            return self.pages.small_homes();
        }
        let ranges = self.heap.ranges().zip(self.heap.tops());
        let small = ranges.filter(|&(_, top)| self.heap[top].zone() == Zone::Small);
        small.fold((0, 0), |(count, bytes), ((range, _), _)| {
            (count + 1, bytes + range.size())
        })
    }

    pub fn forget_range(&mut self, range: Extent) {
        self.pages.remove_region(range);
        self.arenas.spent.retain(|&spent| spent != range);
    }

    /// For a range or a segment that was taken out, and could not be given back.
    pub fn put_back(&mut self, range: Extent, zone: Zone) {
        self.heap.add_range(range, zone);
    }

    pub fn add_spare_segment(&mut self, segment: Extent) {
        self.heap.add_range(segment, Zone::Large);
    }

    /// Adds a segment for blocks of `size`, and claims the first.
    pub fn add_segment(&mut self, segment: Extent, size: u64, user: User) -> Claim {
        let hole = match user.arena {
            Some(arena) => self.give_range(arena, segment),
            None => self.heap.add_range(segment, self.heap.zone_for(size)),
        };
        let front = self.heap_of_mut(user.arena).claim_front(hole, size);
        Claim(user.arena, front)
    }

    /// For segments, where every hole is ready. Only when room `is_short` will either zone do.
    pub fn claim_in_segment(
        &mut self,
        size: u64,
        user: User,
        is_short: bool,
    ) -> Result<Option<Claim>> {
        if user.arena.is_some() {
            return self.claim_in_arena(size, user);
        }
        let hole = self.hole_in_segment(size, user.identity, is_short);
        Ok(hole.map(|hole| Claim(None, self.heap.claim_front(hole, size))))
    }

    pub fn has_hole_for(&self, size: u64, user: Identity) -> bool {
        self.hole_in_segment(size, user, true).is_some()
    }

    fn hole_in_segment(&self, size: u64, user: Identity, is_short: bool) -> Option<NodeId> {
        let fit = |zone| self.heap.best_fit(size, zone, self.order.lane_of(user));
        let zone = self.heap.zone_for(size);
        fit(zone).or_else(|| is_short.then(|| fit(zone.other()))?)
    }

    /// Takes out idle segments until they come to `bytes`, or none is left, within `most`.
    pub fn take_idle_segments(&mut self, bytes: u64, most: u64) -> Vec<(Extent, Zone)> {
        let mut idle: Vec<_> = self.empty_ranges().collect();
        idle.sort_unstable_by_key(|&id| self.heap[id].extent().size());
        let (mut chosen, mut total) = (Vec::new(), 0);
        while total < bytes {
            idle.truncate(
                idle.partition_point(|&id| self.heap[id].extent().size() <= most - total),
            );
            if idle.is_empty() {
                break;
            }
            // The smallest that suffices, or else the largest.
            let at = idle.partition_point(|&id| self.heap[id].extent().size() < bytes - total);
            let segment = self.heap.remove_range(idle.remove(at.min(idle.len() - 1)));
            total += segment.0.size();
            chosen.push(segment);
        }
        chosen
    }

    /// The bytes of the pages or segments that could serve elsewhere now.
    pub fn movable_bytes(&self) -> u64 {
        let size = |id| self.heap[id].extent().size();
        match self.is_paged {
            true => (self.pages).movable_bytes(u64::MAX, |fence| self.order.has_passed(fence)),
            false => self.empty_ranges().map(size).sum(),
        }
    }

    /// The bytes of the segments with no block in them that are too small for `size`.
    pub fn outgrown_bytes(&self, size: u64, user: Identity) -> u64 {
        let whole = self.heap.tops().filter(|&id| self.heap.is_whole_range(id));
        let own = self.order.lane_of(user);
        let is_free = |hole: Hole| match self.wait_of(hole) {
            Wait::Passed | Wait::AnyStream => true,
            wait => wait < Wait::Stuck && hole.fence.lane == own,
        };
        let free = whole.filter(|&id| self.heap[id].hole().is_some_and(is_free));
        let sizes = free.map(|id| self.heap[id].extent().size());
        sizes.filter(|&segment| segment < size).sum()
    }

    /// The size of a large hole, of at least `size`, that any stream could have as it is.
    pub fn large_ready_hole(&self, size: u64) -> Option<u64> {
        const HOLES_TRIED: usize = 64;
        let holes = self.heap.holes(LaneId::CLEAN, size).take(HOLES_TRIED);
        let mut extents = holes.map(|id| self.heap[id].extent());
        (extents.find(|&extent| self.pages.is_ready(extent))).map(Extent::size)
    }

    /// Returns the host memory that lanes which are gone have left in the heap.
    pub fn shrink_tables(&mut self) {
        self.heap.drop_unused_bins();
    }

    /// The holes that are a whole range, or segment, which no work can touch any more.
    pub(super) fn empty_ranges(&self) -> impl Iterator<Item = NodeId> {
        self.heap.tops().filter(move |&id| {
            let hole = self.heap[id]
                .hole()
                .filter(|_| self.heap.is_whole_range(id));
            hole.is_some_and(|hole| self.wait_of(hole) == Wait::Passed)
        })
    }
}
