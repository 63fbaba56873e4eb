//! The invariants that tie the heap, the pages and the lanes together.

use super::Space;
use super::heap::State;
use super::order::Wait;
use crate::fence::Fence;

impl Space {
    /// For a space with no claim or plan in progress.
    pub fn validate(&self) {
        self.heap.validate();
        self.order.validate();
        if self.is_paged {
            self.pages.validate();
        }
        let will_be_seen = |fence: Fence| {
            self.order.has_passed(fence)
                || self.order.is_live_graph(fence.lane)
                || self.order.listed().any(|lane| lane == fence.lane)
        };
        let mut set_aside = 0;
        for id in self.heap.ranges().flat_map(|(_, nodes)| nodes) {
            let node = &self.heap[id];
            if let Some(hole) = node.hole() {
                assert!(self.wait_of(hole) == Wait::Passed || will_be_seen(hole.fence));
            } else if matches!(node.state(), State::SetAside(_)) {
                assert!(self.awaiting_fences[&id].iter().copied().all(will_be_seen));
                set_aside += 1;
            } else {
                assert!(self.pages.is_ready(node.extent()), "a block without memory");
            }
        }
        assert_eq!(set_aside, self.awaiting_fences.len());
        if self.tracking.is_complete() {
            for (page, idle) in self.pages.homes() {
                let mut holes = self.listed_holes(page.size());
                assert!(idle.is_some() || !holes.any(|id| self.heap[id].extent().covers(page)));
            }
        }
    }
}
