//! When a freed block goes to another stream: finding idle pages, and what other lanes have
//! finished with. The driver is asked about fences here, and nothing else.

use super::heap::NodeId;
use super::order::{Identity, Wait};
use super::pages::NotReady;
use super::{Claim, Space};
use crate::error::Result;
use crate::extent::{ALIGNMENT, Extent, GRANULE};
use crate::fence::{LaneId, OwnerId};

/// What a request with room to grow looks at before it tries again: lanes, and holes of each.
const LANES_PER_BATCH: usize = 16;
const HOLES_PER_LANE: usize = 8;
/// Streams with less idle memory than this each would keep taking small blocks from one another.
const SLACK_PER_STREAM: u64 = 256 << 10;
const MIN_SWEEP: usize = 64;
/// The sizes of hole among which a request looks for unfinished pages.
const UNFINISHED_TRIES: usize = 8;

impl Space {
    /// A place for `size`, if one can be had without a memory call. The pool holds `spare` bytes
    /// beyond its live blocks.
    #[inline]
    pub fn claim(&mut self, size: u64, user: Identity, spare: u64) -> Result<Option<Claim>> {
        let lane = self.order.lane_of(user);
        if let Some(hole) = self.heap.best_fit(size, lane)
            && (self.pages).is_ready(Extent::at(self.heap[hole].extent().start, size))
        {
            self.order.note_taken(lane, OwnerId::NONE, size);
            return Ok(Some(Claim(self.heap.claim_front(hole, size))));
        }
        if let Some((hole, extent)) = self.ready_unfinished(size, lane) {
            return Ok(Some(Claim(self.heap.claim(hole, extent).0)));
        }
        self.claim_recovered(size, user, spare)
    }

    /// The same, after a wait.
    pub fn claim_recovered(
        &mut self,
        size: u64,
        user: Identity,
        spare: u64,
    ) -> Result<Option<Claim>> {
        let hole = self.recover(size, user, spare)?;
        Ok(hole.map(|hole| Claim(self.heap.claim_front(hole, size))))
    }

    /// A hole whose first `size` bytes are ready.
    fn recover(&mut self, size: u64, user: Identity, spare: u64) -> Result<Option<NodeId>> {
        self.order.next_round();
        if let Some(hole) = self.best_ready_fit(size, user)? {
            return Ok(Some(hole));
        }
        let own = self.order.lane_of(user);
        self.order.note_want(own);
        if !self
            .order
            .listed()
            .any(|lane| lane != own || self.order.has_waiting(own))
        {
            return Ok(None);
        }
        // A range's untouched top goes to whoever last freed beside it.
        if self.is_paged {
            let tops = self.heap.tops().collect();
            if self.shed(tops, own)
                && let Some(hole) = self.best_ready_fit(size, user)?
            {
                return Ok(Some(hole));
            }
        }
        if size <= SLACK_PER_STREAM && spare < SLACK_PER_STREAM * self.order.stream_count() as u64 {
            return Ok(None);
        }
        // Each free since the last search pays for a batch. With a fixed number, stalled streams
        // would use them all up before the lane that has finished, and the pool would grow for ever.
        let now = self.order.now();
        let mut batches = now - std::mem::replace(&mut self.searched_at, now);
        let mut unseen = self.order.listed_count();
        loop {
            self.visit_batch(&mut unseen, size, own)?;
            let hole = self.best_ready_fit(size, user)?;
            if hole.is_some() || unseen == 0 || batches <= 1 {
                return Ok(hole);
            }
            batches -= 1;
        }
    }

    /// Visits more of the `unseen` lanes. Only those that take a driver call fill the batch.
    fn visit_batch(&mut self, unseen: &mut usize, size: u64, own: LaneId) -> Result<()> {
        let mut budget = LANES_PER_BATCH;
        while budget > 0
            && *unseen > 0
            && let Some(lane) = self.order.next_listed()
        {
            *unseen -= 1;
            let is_asked = matches!(self.order.lane_wait(lane), Wait::Queued | Wait::Unfenced);
            budget -= usize::from(is_asked);
            self.visit(own, lane != own || self.order.has_waiting(own))?;
            let largest = self.heap.holes(lane, size).take(HOLES_PER_LANE).collect();
            self.shed(largest, own);
        }
        Ok(())
    }

    /// While the device lags and memory is tight: a place, now ready, on pages that `own` has freed
    /// but not finished with. Only `own` can use those, and only there. Finished pages can go
    /// anywhere, so they are saved for the request that would otherwise have to wait.
    #[inline]
    fn ready_unfinished(&mut self, size: u64, own: LaneId) -> Option<(NodeId, Extent)> {
        if size < GRANULE || !self.tracking.is_tight_and_lagging() {
            return None;
        }
        let mut least = size;
        for _ in 0..UNFINISHED_TRIES {
            let hole = self.heap.best_fit(least, own)?;
            let all = self.heap[hole].extent();
            for extent in [
                Extent::at(all.start, size),
                Extent::at(all.end - size, size),
            ] {
                let passed = |fence| self.order.has_passed(fence);
                if self.pages.is_on_fixed_pages(extent, passed) && self.make_ready(extent).is_ok() {
                    return Some((hole, extent));
                }
            }
            least = all.size() + ALIGNMENT;
        }
        None
    }

    /// The best fit, if its pages are ready or can be made so without a plan.
    fn best_ready_fit(&mut self, size: u64, user: Identity) -> Result<Option<NodeId>> {
        let Some((hole, extent)) = self.best_fit(size, user) else {
            return Ok(None);
        };
        if self.pages.is_ready(extent) {
            return Ok(Some(hole));
        }
        let mut readied = self.make_ready(extent);
        if let Err(NotReady::Until(fence)) = readied {
            self.track();
            self.order.poll(fence.lane, self.order.lane_of(user))?;
            readied = self.make_ready(extent);
        }
        Ok(readied.ok().map(|()| hole))
    }

    pub(super) fn make_ready(&mut self, extent: Extent) -> std::result::Result<(), NotReady> {
        self.pages
            .make_ready(extent, |fence| self.order.has_passed(fence))
    }

    /// Takes what the first listed lane has finished with, and moves it to the end of the list.
    /// The holes of `own` stay its own: they serve it as they are.
    fn visit(&mut self, own: LaneId, polls: bool) -> Result<()> {
        let Some(lane) = self.order.next_listed() else {
            return Ok(());
        };
        if polls {
            self.order.poll(lane, own)?;
        }
        while let Some(block) = self.order.next_arrived(lane) {
            let fences = self
                .awaiting_fences
                .remove(&NodeId(block))
                .expect("a waiting block");
            self.await_fences(NodeId(block), fences);
        }
        if lane != own
            && let Some(passed) = self.order.newly_passed(lane)
        {
            self.heap.settle(lane, passed);
            self.tracking.note_holes_changed();
        }
        if lane != own {
            self.order.keep_recent_frees(lane);
            if let Some(unfinished) = self.order.newly_unfinished(lane) {
                self.heap.narrow(lane, &unfinished);
                self.tracking.note_holes_changed();
            }
        }
        self.order.rotate();
        Ok(())
    }

    /// Says whether any of `nodes` was a hole of another lane with a clean end.
    fn shed(&mut self, nodes: Vec<NodeId>, own: LaneId) -> bool {
        let can_shed = |&id: &NodeId| {
            let (extent, hole) = (self.heap[id].extent(), self.heap[id].hole());
            hole.is_some_and(|h| {
                h.fence.lane != own && h.fence.lane != LaneId::CLEAN && h.dirty != extent
            })
        };
        let holes: Vec<_> = nodes.into_iter().filter(can_shed).collect();
        holes.iter().for_each(|&hole| self.heap.shed(hole));
        if !holes.is_empty() {
            self.tracking.note_holes_changed();
        }
        !holes.is_empty()
    }

    /// Leaves no stone unturned: afterwards each hole that `user` may use is as large as it can
    /// be, and each page without a block is idle.
    pub fn recover_all(&mut self, user: Identity) -> Result<()> {
        let own = self.order.lane_of(user);
        // All polls come first, so that no set-aside block waits for a lane already visited.
        self.order.poll_all(own)?;
        self.adopt_orphans();
        for _ in 0..self.order.listed_count() {
            self.visit(own, false)?;
        }
        let others = self.order.listed().filter(|&lane| lane != own);
        let holes = others.flat_map(|lane| self.heap.holes(lane, 0)).collect();
        self.shed(holes, own);
        if self.heap.gather(own) {
            self.tracking.note_holes_changed();
        }
        self.track();
        if self.order.is_lagging() {
            self.tracking.note_lag();
        }
        Ok(())
    }

    /// `recover_all` for memory that is to go to nobody in particular.
    pub fn recover_for_anybody(&mut self) -> Result<()> {
        self.order.next_round();
        self.recover_all(Identity::Nobody)
    }

    /// The same, for memory that is only to be counted or given back.
    pub fn recover_idle(&mut self) -> Result<()> {
        self.without_pressure(Self::recover_for_anybody)
    }

    /// Keeps the lanes in proportion to the streams that have work, however many have lived.
    #[inline]
    pub fn forget_finished_streams(&mut self) {
        if self.order.abandoned_count() >= MIN_SWEEP {
            self.adopt_orphans();
        }
        if self.order.listed_count() > self.sweep_at + MIN_SWEEP + self.order.lasting_streams() {
            self.sweep();
        }
    }

    /// Gathers in one lane what owners that are gone have left, so that their lanes can go too.
    #[cold]
    pub(super) fn adopt_orphans(&mut self) {
        // A claim that is in progress keeps a fence of its own, to be undone with.
        if self.order.abandoned_count() == 0 || self.pages.is_planned() {
            return;
        }
        let lanes = self.order.take_abandoned();
        self.pages.rename_fences(|fence| self.order.orphaned(fence));
        for fence in self.awaiting_fences.values_mut().flatten() {
            *fence = self.order.orphaned(*fence);
        }
        for (lane, passed) in lanes {
            self.heap.settle(lane, passed);
            // In a segment, a little that is dirty keeps all of its hole from a large request.
            let spoilt = |id| match self.heap[id].hole().filter(|_| self.is_paged) {
                Some(hole) => hole.dirty.size(),
                None => self.heap[id].extent().size(),
            };
            let bytes = self.heap.holes(lane, 0).map(spoilt).sum();
            self.heap
                .hand_over(lane, |fence| self.order.orphaned(fence));
            self.order.retire_abandoned(lane, bytes);
        }
        self.tracking.note_holes_changed();
    }

    #[cold]
    fn sweep(&mut self) {
        self.order.next_round();
        // The free has succeeded, and the next request that needs a lane reports its error.
        let _ = (0..self.order.listed_count()).try_for_each(|_| self.visit(LaneId::CLEAN, true));
        self.sweep_at = 2 * self.order.listed_count();
    }
}
