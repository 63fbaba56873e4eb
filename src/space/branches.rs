//! Within a capture, a block goes from one stream to another where the graph's edges allow it.

use super::Space;
use super::heap::NodeId;
use super::order::Identity;
use super::scratch::{Reach, is_covered};
use crate::error::Result;
use crate::extent::Extent;
use crate::fence::{Fence, LaneId};

impl Space {
    /// A block's life has ended, behind all of `fences`.
    #[inline]
    pub(super) fn note_scratch(&mut self, extent: Extent, fences: &[Fence]) {
        let capture_of = |fence: &Fence| self.order.capture_of(fence.lane);
        if let Some(capture) = fences.first().and_then(capture_of)
            && self.order.has_met(capture)
            && fences.iter().all(|it| capture_of(it) == Some(capture))
        {
            (self.scratch).note_free(capture, (extent, fences), |it| self.order.has_met(it));
        }
    }

    /// The other branches' latest fences that `user` is behind, and what it may take from them.
    pub(super) fn reach_of_branch(&mut self, user: Identity) -> Result<(Vec<Fence>, Reach)> {
        let (own, behind) = (self.order.lane_of(user), self.order.fences_behind(user)?);
        let capture = (self.order.branch_of(user).capture()).filter(|_| own != LaneId::CLEAN);
        let reach = capture.map(|capture| self.scratch.reach(capture, own, &behind));
        Ok((behind, reach.unwrap_or_default()))
    }

    /// Makes `user`'s own what the other streams of its capture freed before it.
    pub(super) fn take_from_branches(&mut self, user: Identity) -> Result<()> {
        let (own, (mut behind, reach)) = (self.order.lane_of(user), self.reach_of_branch(user)?);
        if behind.is_empty() && reach.runs.is_empty() || own == LaneId::CLEAN {
            return Ok(());
        }
        let fence = self.order.fence_on(own);
        for other in &behind {
            self.heap.hand_over(other.lane, other.tick, |_| fence);
        }
        for lane in reach.lanes {
            self.heap.hand_over_parts(lane, &reach.runs, fence);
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
