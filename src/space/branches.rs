//! Within a capture, a block goes from one stream to another where the graph's edges allow it.

use super::Space;
use super::heap::NodeId;
use super::order::Identity;
use crate::error::Result;
use crate::fence::{Fence, LaneId};

/// Whether work that comes after all of `behind` comes after `fence`.
pub fn is_covered(fence: Fence, behind: &[Fence]) -> bool {
    (behind.iter()).any(|ours| ours.lane == fence.lane && ours.tick >= fence.tick)
}

impl Space {
    /// Makes `user`'s own what the other streams of its capture freed before it.
    pub(super) fn take_from_branches(&mut self, user: Identity) -> Result<()> {
        let (own, mut behind) = (self.order.lane_of(user), self.order.fences_behind(user)?);
        if behind.is_empty() || own == LaneId::CLEAN {
            return Ok(());
        }
        let fence = self.order.fence_on(own);
        for other in &behind {
            self.heap.hand_over(other.lane, other.tick, |_| fence);
        }
        behind.push(fence);
        for lane in behind.iter().map(|fence| fence.lane) {
            // One fence alone is that of the graph, for a block that was freed outside it.
            let is_ready = |block| match &self.awaiting_fences[&NodeId(block)][..] {
                [_] => false,
                fences => fences.iter().all(|&fence| is_covered(fence, &behind)),
            };
            for block in self.order.take_waiting(lane, is_ready) {
                self.awaiting_fences.remove(&NodeId(block));
                self.await_fences(NodeId(block), vec![fence]);
            }
        }
        self.tracking.note_holes_changed();
        Ok(())
    }
}
