//! Marking pages idle. A pool with room to spare does not look at its pages when a block is
//! freed. Under pressure it does, so that each idle page has its own age and fence.

use super::Space;
use super::heap::NodeId;
use super::pages::Idle;
use crate::extent::{Extent, GRANULE};
use crate::fence::{Fence, LaneId};

/// Frees without pressure after which pages are no longer tracked.
const TRACKED_FREES: u32 = 1 << 16;
/// Fences recorded ahead of need after each sign of lag.
const EARLY_RECORDS: u32 = 1024;

#[derive(Default)]
pub struct IdleTracking {
    /// Frees that are still to be looked at.
    frees_left: u32,
    /// Whether every page that lies wholly in a hole is marked idle.
    is_complete: bool,
    /// Fences that may still be recorded ahead of need, since the device was seen to lag.
    early_records: u32,
}

impl IdleTracking {
    #[inline(always)]
    pub fn is_on(&self) -> bool {
        self.frees_left > 0
    }

    pub fn is_complete(&self) -> bool {
        self.is_on() && self.is_complete
    }

    #[inline]
    pub fn is_tight_and_lagging(&self) -> bool {
        self.is_on() && self.early_records > 0
    }

    /// Holes have merged, or come back, other than by a free.
    pub fn note_holes_changed(&mut self) {
        self.is_complete = false;
    }

    pub fn note_lag(&mut self) {
        self.early_records = EARLY_RECORDS;
    }
}

impl Space {
    /// Runs `call`, whose tracking is no sign that the pool will need to move pages.
    pub(super) fn without_pressure<T>(&mut self, call: impl FnOnce(&mut Self) -> T) -> T {
        let frees_left = self.tracking.frees_left;
        let result = call(self);
        self.tracking.frees_left = frees_left;
        result
    }

    /// Those of at least `size`, but for the parked lanes', in which nothing changes.
    pub(super) fn listed_holes(&self, size: u64) -> impl Iterator<Item = NodeId> {
        let lanes = [LaneId::CLEAN].into_iter().chain(self.order.listed());
        lanes.flat_map(move |lane| self.heap.holes(lane, size))
    }

    /// Marks every page idle that lies wholly in a hole, and has the next frees keep that up.
    pub(super) fn track(&mut self) {
        if !self.is_paged {
            return;
        }
        if !self.tracking.is_complete() {
            let mut holes: Vec<_> = self.listed_holes(GRANULE).collect();
            holes.sort_by_key(|&id| self.heap[id].hole().map(|hole| hole.fence.tick));
            for id in holes {
                let (extent, hole) = (
                    self.heap[id].extent(),
                    self.heap[id].hole().expect("a hole"),
                );
                self.pages.mark_idle(extent, extent, |page| Idle {
                    fence: if hole.dirty.overlap(page).is_empty() {
                        Fence::PASSED
                    } else {
                        self.order.fence_of_part(hole.fence, page)
                    },
                    since: hole.fence.tick,
                });
            }
        }
        self.tracking.frees_left = TRACKED_FREES;
        self.tracking.is_complete = true;
    }

    /// Marks the pages idle that have become so by `freed` joining `hole`.
    #[inline(never)]
    pub(super) fn track_free(&mut self, hole: NodeId, freed: Extent) {
        self.tracking.frees_left -= 1;
        let node = &self.heap[hole];
        if node.extent().size() < GRANULE {
            return;
        }
        let (fence, since) = (node.hole().expect("a hole").fence, self.order.now());
        if self
            .pages
            .mark_idle(node.extent(), freed, |_| Idle { fence, since })
            && self.tracking.early_records > 0
            && self.order.record_early(fence)
        {
            self.tracking.early_records -= 1;
        }
    }
}
