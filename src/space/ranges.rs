//! Ranges of addresses coming and going. In a plain or pinned pool each is a segment.

use super::heap::NodeId;
use super::order::{Identity, Wait};
use super::{Claim, Space};
use crate::extent::Extent;
use crate::fence::LaneId;

impl Space {
    pub fn has_ranges(&self) -> bool {
        self.heap.tops().next().is_some()
    }

    pub fn contains(&self, address: u64) -> bool {
        (self.heap.ranges()).any(|(range, _)| (range.start..range.end).contains(&address))
    }

    pub fn add_range(&mut self, range: Extent) {
        self.heap.add_range(range);
        self.pages.add_region(range);
    }

    /// Takes out the smallest range with nothing in it, unless only `keep` ranges are left.
    /// `forget_range` or `put_back` must follow.
    pub fn take_empty_range(&mut self, keep: usize) -> Option<Extent> {
        let unmapped =
            (self.empty_ranges()).filter(|&id| !self.pages.has_mappings(self.heap[id].extent()));
        let smallest = unmapped.min_by_key(|&id| self.heap[id].extent().size())?;
        (self.heap.tops().count() > keep).then(|| self.heap.remove_range(smallest))
    }

    pub fn forget_range(&mut self, range: Extent) {
        self.pages.remove_region(range);
    }

    /// For a range or a segment that was taken out, and could not be given back.
    pub fn put_back(&mut self, range: Extent) {
        self.heap.add_range(range);
    }

    /// Adds a segment, and claims its first `size` bytes.
    pub fn add_segment(&mut self, segment: Extent, size: u64) -> Claim {
        let hole = self.heap.add_range(segment);
        Claim(self.heap.claim_front(hole, size))
    }

    /// For segments, where every hole is ready.
    pub fn claim_in_segment(&mut self, size: u64, user: Identity) -> Option<Claim> {
        let (hole, _) = self.best_fit(size, user)?;
        Some(Claim(self.heap.claim_front(hole, size)))
    }

    /// Takes out idle segments until they come to `bytes`, or none is left.
    pub fn take_idle_segments(&mut self, bytes: u64) -> Vec<Extent> {
        let mut idle: Vec<_> = self.empty_ranges().collect();
        idle.sort_unstable_by_key(|&id| self.heap[id].extent().size());
        let (mut chosen, mut total) = (Vec::new(), 0);
        while total < bytes && !idle.is_empty() {
            // The smallest that suffices, or else the largest.
            let at = idle.partition_point(|&id| self.heap[id].extent().size() < bytes - total);
            let segment = self.heap.remove_range(idle.remove(at.min(idle.len() - 1)));
            total += segment.size();
            chosen.push(segment);
        }
        chosen
    }

    /// The bytes of the pages or segments that could serve elsewhere now.
    pub fn movable_bytes(&self) -> u64 {
        let size = |id| self.heap[id].extent().size();
        match self.is_paged {
            true => (self.pages).movable_bytes(|fence| self.order.has_passed(fence)),
            false => self.empty_ranges().map(size).sum(),
        }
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
    fn empty_ranges(&self) -> impl Iterator<Item = NodeId> {
        self.heap.tops().filter(move |&id| {
            let hole = self.heap[id]
                .hole()
                .filter(|_| self.heap.is_whole_range(id));
            hole.is_some_and(|hole| self.wait_of(hole) == Wait::Passed)
        })
    }
}
