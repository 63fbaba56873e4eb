//! Holes changing lanes, once other streams want them.

use super::{Heap, Hole, NodeId, State};
use crate::order::LaneId;
use crate::span::Span;

impl Heap {
    /// Makes clean the holes of `lane` up to tick `passed`.
    pub fn settle(&mut self, lane: LaneId, passed: u64) {
        let is_done = |hole: Hole| hole.fence.tick <= passed || hole.dirty.is_empty();
        let holes = self.holes(lane, 0);
        let done: Vec<_> = holes
            .filter(|&id| self[id].hole().is_some_and(is_done))
            .collect();
        // A merge removes only clean nodes, so the ids that are still to come stay good.
        for id in done {
            self.withdraw(id);
            self.give(id, Hole::CLEAN);
        }
    }

    /// Cuts the clean ends off a hole, and leaves them to everybody.
    pub fn shed(&mut self, id: NodeId) {
        let Some(hole) = self[id].hole().filter(|h| h.fence.lane != LaneId::CLEAN) else {
            return;
        };
        let (span, dirty) = (self[id].span(), hole.dirty);
        if dirty == span {
            return;
        }
        self.withdraw(id);
        if dirty.is_empty() {
            self.give(id, Hole::CLEAN);
            return;
        }
        (self.nodes[id].start, self.nodes[id].size) = (dirty.start, dirty.size());
        self.enter(id, hole);
        let front = Span {
            end: dirty.start,
            ..span
        };
        let back = Span {
            start: dirty.end,
            ..span
        };
        for (margin, next) in [(front, id), (back, self[id].next)] {
            if !margin.is_empty() {
                let margin = self.add_before(next, margin, State::Held);
                self.give(margin, Hole::CLEAN);
            }
        }
    }

    /// Lets each hole of `lane` swallow the clean holes that have appeared beside it, if any has.
    pub fn gather(&mut self, lane: LaneId) -> bool {
        if lane == LaneId::CLEAN || self.bins[0].is_empty() {
            return false;
        }
        let beside_clean = |&id: &NodeId| {
            let neighbours = [self[id].prev, self[id].next];
            neighbours
                .iter()
                .any(|&n| self[n].is_open_to(LaneId::CLEAN))
        };
        let growing = self.holes(lane, 0).filter(beside_clean);
        let mut growing: Vec<_> = growing.map(|id| (self[id].start, id)).collect();
        // From the lowest up, so that a hole that an earlier one swallowed is known by its address.
        growing.sort_unstable();
        let mut last = (NodeId::NONE, Span::EMPTY);
        for (start, id) in growing {
            let id = if start < last.1.end { last.0 } else { id };
            let hole = self.withdraw(id);
            self.give(id, hole);
            last = (id, self[id].span());
        }
        last.0 != NodeId::NONE
    }
}
