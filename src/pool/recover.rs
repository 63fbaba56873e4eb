//! Finding memory within the books: idle pages, and what other streams have finished with. The
//! driver is asked about fences here, and nothing else.

use super::books::Books;
use crate::error::Result;
use crate::heap::NodeId;
use crate::order::{Fence, Identity, LaneId, Outlook};
use crate::pages::{Asleep, Idle};
use crate::span::{ALIGNMENT, GRANULE, Span};

/// Frees without pressure after which pages are no longer tracked.
const TRACKED_FREES: u32 = 1 << 16;
/// What a request with room to grow looks at before it tries again: lanes, and holes of each.
const LANES_PER_BATCH: usize = 16;
const HOLES_PER_LANE: usize = 8;
/// Streams with less idle memory than this each would keep taking small blocks from one another.
const SLACK_PER_STREAM: u64 = 256 << 10;
const MIN_SWEEP: usize = 64;
/// Fences recorded ahead of need after each sign of lag.
const EARLY_RECORDS: u32 = 1024;
/// The sizes of hole among which a request looks for unfinished pages.
const UNFINISHED_TRIES: usize = 8;

impl Books {
    /// A hole whose first `size` bytes are ready, if one can be had without a memory call.
    pub fn recover(&mut self, size: u64, user: Identity) -> Result<Option<NodeId>> {
        self.order.next_round();
        if let Some(hole) = self.awake_fit(size, user)? {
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
                && let Some(hole) = self.awake_fit(size, user)?
            {
                return Ok(Some(hole));
            }
        }
        let idle = self
            .stats
            .reserved
            .now
            .saturating_sub(self.stats.allocated.now);
        if size <= SLACK_PER_STREAM && idle < SLACK_PER_STREAM * self.order.stream_count() as u64 {
            return Ok(None);
        }
        // Each free since the last search pays for a batch. With a fixed number, stalled streams
        // would use them all up before the lane that has finished, and the pool would grow for ever.
        let now = self.order.now();
        let mut batches = now - std::mem::replace(&mut self.searched_at, now);
        let mut unseen = self.order.listed_count();
        loop {
            self.visit_batch(&mut unseen, size, own)?;
            let hole = self.awake_fit(size, user)?;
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
            let is_asked = matches!(
                self.order.lane_outlook(lane),
                Outlook::Queued | Outlook::Unfenced
            );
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
    pub fn wake_unfinished(&mut self, size: u64, own: LaneId) -> Option<(NodeId, Span)> {
        if size < GRANULE || self.tracking.frees_left == 0 || self.tracking.early_records == 0 {
            return None;
        }
        let mut least = size;
        for _ in 0..UNFINISHED_TRIES {
            let hole = self.heap.best_fit(least, own)?;
            let all = self.heap[hole].span();
            for span in [Span::at(all.start, size), Span::at(all.end - size, size)] {
                let passed = |fence| self.order.has_passed(fence);
                if self.pages.is_on_fixed_pages(span, passed) && self.wake(span).is_ok() {
                    return Some((hole, span));
                }
            }
            least = all.size() + ALIGNMENT;
        }
        None
    }

    /// The best fit, if its pages are ready or need only be woken.
    fn awake_fit(&mut self, size: u64, user: Identity) -> Result<Option<NodeId>> {
        let Some(hole) = self.heap.best_fit(size, self.order.lane_of(user)) else {
            return Ok(None);
        };
        let span = Span::at(self.heap[hole].span().start, size);
        if self.pages.is_ready(span) {
            return Ok(Some(hole));
        }
        let mut woken = self.wake(span);
        if let Err(Asleep::Until(fence)) = woken {
            self.track();
            self.order.poll(fence.lane, self.order.lane_of(user))?;
            woken = self.wake(span);
        }
        Ok(woken.ok().map(|()| hole))
    }

    pub fn wake(&mut self, span: Span) -> std::result::Result<(), Asleep> {
        self.pages.wake(span, |fence| self.order.has_passed(fence))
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
            let fences = self.limbo.remove(&NodeId(block)).expect("a block in limbo");
            self.await_fences(NodeId(block), fences);
        }
        if lane != own
            && let Some(passed) = self.order.newly_passed(lane)
        {
            self.heap.settle(lane, passed);
            self.tracking.is_complete = false;
        }
        if lane != own {
            self.order.keep_history(lane);
            if let Some(unfinished) = self.order.newly_unfinished(lane) {
                self.heap.narrow(lane, &unfinished);
                self.tracking.is_complete = false;
            }
        }
        self.order.rotate();
        Ok(())
    }

    /// Says whether any of `nodes` was a hole of another lane with a clean end.
    fn shed(&mut self, nodes: Vec<NodeId>, own: LaneId) -> bool {
        let can_shed = |&id: &NodeId| {
            let (span, hole) = (self.heap[id].span(), self.heap[id].hole());
            hole.is_some_and(|h| {
                h.fence.lane != own && h.fence.lane != LaneId::CLEAN && h.dirty != span
            })
        };
        let holes: Vec<_> = nodes.into_iter().filter(can_shed).collect();
        holes.iter().for_each(|&hole| self.heap.shed(hole));
        self.tracking.is_complete &= holes.is_empty();
        !holes.is_empty()
    }

    /// Leaves no stone unturned: afterwards each hole that `user` may use is as large as it can
    /// be, and each page without a block is idle.
    pub fn recover_all(&mut self, user: Identity) -> Result<()> {
        let own = self.order.lane_of(user);
        // All polls come first, so that no block in limbo waits for a lane already visited.
        self.order.poll_all(own)?;
        self.adopt_orphans();
        for _ in 0..self.order.listed_count() {
            self.visit(own, false)?;
        }
        let others = self.order.listed().filter(|&lane| lane != own);
        let holes = others.flat_map(|lane| self.heap.holes(lane, 0)).collect();
        self.shed(holes, own);
        self.tracking.is_complete &= !self.heap.gather(own);
        self.track();
        if self.order.is_lagging() {
            self.tracking.early_records = EARLY_RECORDS;
        }
        Ok(())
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
    pub fn adopt_orphans(&mut self) {
        // A claim that is in progress keeps a fence of its own, to be undone with.
        if self.order.abandoned_count() == 0 || self.pages.is_planned() {
            return;
        }
        let lanes = self.order.take_abandoned();
        self.pages.rename_fences(|fence| self.order.orphaned(fence));
        for fence in self.limbo.values_mut().flatten() {
            *fence = self.order.orphaned(*fence);
        }
        for (lane, passed) in lanes {
            self.heap.settle(lane, passed);
            // In a segment, a little that is dirty keeps all of its hole from a large request.
            let spoilt = |id| match self.heap[id].hole().filter(|_| self.is_paged) {
                Some(hole) => hole.dirty.size(),
                None => self.heap[id].span().size(),
            };
            let bytes = self.heap.holes(lane, 0).map(spoilt).sum();
            self.heap
                .hand_over(lane, |fence| self.order.orphaned(fence));
            self.order.retire_abandoned(lane, bytes);
        }
        self.tracking.is_complete = false;
    }

    #[cold]
    fn sweep(&mut self) {
        self.order.next_round();
        // The free has succeeded, and the next request that needs a lane reports its error.
        let _ = (0..self.order.listed_count()).try_for_each(|_| self.visit(LaneId::CLEAN, true));
        self.sweep_at = 2 * self.order.listed_count();
    }

    /// Marks every page idle that lies wholly in a hole, and has the next frees keep that up.
    pub fn track(&mut self) {
        if !self.is_paged {
            return;
        }
        if self.tracking.frees_left == 0 || !self.tracking.is_complete {
            for id in self.heap.all_holes(GRANULE) {
                let (span, hole) = (self.heap[id].span(), self.heap[id].hole().expect("a hole"));
                self.pages.park(span, span, |page| Idle {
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
    pub fn track_free(&mut self, hole: NodeId, freed: Span) {
        self.tracking.frees_left -= 1;
        let node = &self.heap[hole];
        if node.span().size() < GRANULE {
            return;
        }
        let (fence, since) = (node.hole().expect("a hole").fence, self.order.now());
        if self
            .pages
            .park(node.span(), freed, |_| Idle { fence, since })
            && self.tracking.early_records > 0
            && self.order.record_early(fence)
        {
            self.tracking.early_records -= 1;
        }
    }
}
