//! Holes changing lanes, once other streams want them.

use super::{Heap, Hole, NodeId, State, Zone};
use crate::extent::Extent;
use crate::fence::{Fence, LaneId};

impl Heap {
    /// Makes clean up to `most` holes of `lane`, up to tick `passed`. Says how many.
    pub fn settle(&mut self, lane: LaneId, passed: u64, most: usize) -> usize {
        let is_done = |hole: Hole| hole.fence.tick <= passed || hole.dirty.is_empty();
        let holes = self.holes(lane, 0);
        let done = holes.filter(|&id| self[id].hole().is_some_and(is_done));
        let done: Vec<_> = done.take(most).collect();
        // A merge removes only clean nodes, so the ids that are still to come stay good.
        for &id in &done {
            self.withdraw(id);
            self.give(id, Hole::CLEAN);
        }
        done.len()
    }

    /// Gives each hole of `lane` up to tick `until` the fence that `renamed` makes of its own, on
    /// another lane.
    pub fn hand_over(&mut self, lane: LaneId, until: u64, mut renamed: impl FnMut(Fence) -> Fence) {
        let is_due = |&id: &NodeId| self[id].hole().is_some_and(|hole| hole.fence.tick <= until);
        // A merge removes only other lanes' nodes, so the ids that are still to come stay good.
        for id in self.holes(lane, 0).filter(is_due).collect::<Vec<_>>() {
            let Hole { fence, dirty } = self.withdraw(id);
            self.give(
                id,
                Hole {
                    fence: renamed(fence),
                    dirty,
                },
            );
        }
    }

    /// Gives `fence`, which is another lane's, to what the holes of `lane` have of `runs`. Those
    /// are by address, and do not touch.
    pub fn hand_over_parts(&mut self, lane: LaneId, runs: &[Extent], fence: Fence) {
        for id in self.holes(lane, 0).collect::<Vec<_>>() {
            let whole = self[id].extent();
            let first = runs.partition_point(|run| run.end <= whole.start);
            let parts = runs[first..].iter().map(|run| run.overlap(whole));
            // What is left above a part keeps the hole's id.
            for part in parts.take_while(|part| !part.is_empty()) {
                let (aside, _) = self.claim(id, part);
                self.free(aside, fence);
            }
        }
    }

    /// Makes clean whatever of the holes of `lane` is not in `unfinished`, which is runs by address
    /// that do not touch, each with its tick.
    pub fn narrow(&mut self, lane: LaneId, unfinished: &[(Extent, u64)]) {
        for id in self.holes(lane, 0).collect::<Vec<_>>() {
            let dirty = self[id].hole().expect("a hole").dirty;
            let first = unfinished.partition_point(|(run, _)| run.end <= dirty.start);
            let parts = unfinished[first..]
                .iter()
                .map(|&(run, tick)| (run.overlap(dirty), tick));
            self.keep_only(id, parts.take_while(|(part, _)| !part.is_empty()));
        }
    }

    /// The clean top of a range for large blocks, if `claimed` was cut from one.
    pub fn clean_top_after(&self, claimed: NodeId) -> Option<NodeId> {
        let top = self[claimed].next;
        let is_clean = self[top].is_open_to(LaneId::CLEAN);
        (is_clean && self.is_top(top) && self[top].zone() == Zone::Large).then_some(top)
    }

    /// Leaves a clean hole to `lane` until that is next settled.
    pub fn lend(&mut self, id: NodeId, lane: LaneId) {
        self.withdraw(id);
        let (fence, dirty) = (Fence { lane, tick: 0 }, Extent::EMPTY);
        self.give(id, Hole { fence, dirty });
    }

    /// Cuts the clean ends off a hole, and leaves them to everybody.
    pub fn shed(&mut self, id: NodeId) {
        let hole = self[id].hole().expect("a hole");
        let dirty = Some((hole.dirty, hole.fence.tick)).filter(|(dirty, _)| !dirty.is_empty());
        self.keep_only(id, dirty.into_iter());
    }

    /// Leaves the hole's lane only `parts` of it, by address and with their ticks.
    fn keep_only(&mut self, id: NodeId, parts: impl Iterator<Item = (Extent, u64)>) {
        let lane = self.withdraw(id).fence.lane;
        // Set aside for now, so that no piece merges with what is still to be cut.
        self.nodes[id].state = State::SetAside(self[id].zone());
        for (dirty, tick) in parts {
            if dirty.start > self[id].start {
                let gap = self.split_front(id, dirty.start);
                self.give(gap, Hole::CLEAN);
            }
            let is_last = dirty.end == self[id].extent().end;
            let part = if is_last {
                id
            } else {
                self.split_front(id, dirty.end)
            };
            let fence = Fence { lane, tick };
            self.enter(part, Hole { fence, dirty });
            if is_last {
                return;
            }
        }
        self.give(id, Hole::CLEAN);
    }

    /// Cuts a set-aside node at `end`, and returns the front.
    fn split_front(&mut self, id: NodeId, end: u64) -> NodeId {
        let front = Extent {
            end,
            ..self[id].extent()
        };
        self.nodes[id].start = end;
        self.nodes[id].size -= front.size();
        self.add_before(id, front, State::SetAside(self[id].zone()))
    }

    /// Lets up to `most` holes of `lane` swallow the clean holes that have appeared beside them.
    /// Holes of less than `least` may be passed over. Says how many did.
    pub fn gather(&mut self, lane: LaneId, least: u64, most: usize) -> usize {
        if !lane.has_a_user() {
            return 0;
        }
        // Either kind's holes lead to all such pairs, so the search ends with the fewer.
        let pairs = self
            .holes(lane, least)
            .zip(self.holes(LaneId::CLEAN, least));
        let beside_clean = |&id: &NodeId| {
            let is_clean = |id: NodeId| self[id].is_open_to(LaneId::CLEAN);
            self[id].hole().is_some_and(|hole| hole.fence.lane == lane)
                && (is_clean(self[id].prev) || is_clean(self[id].next))
        };
        let nearby = pairs.flat_map(|(own, clean)| [own, self[clean].prev, self[clean].next]);
        let growing = nearby.filter(beside_clean).take(most);
        let mut growing: Vec<_> = growing.map(|id| (self[id].start, id)).collect();
        let count = growing.len();
        // From the lowest up, so that a hole that an earlier one swallowed is known by its address.
        growing.sort_unstable();
        let mut last = (NodeId::NONE, Extent::EMPTY);
        for (start, id) in growing {
            let id = if start < last.1.end { last.0 } else { id };
            self.merge_again(id);
            last = (id, self[id].extent());
        }
        count
    }
}
