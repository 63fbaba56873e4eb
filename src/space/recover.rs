//! When a freed block goes to another stream: finding idle pages, and what other lanes have
//! finished with. The driver is asked about fences here, and nothing else.

use super::apart::Usage;
use super::heap::{NodeId, Zone};
use super::order::{Identity, User, Wait};
use super::pages::NotReady;
use super::{Claim, Space};
use crate::error::Result;
use crate::extent::{ALIGNMENT, Extent, GRANULE};
use crate::fence::{LaneId, OwnerId};

/// What a request with room to grow looks at before it tries again: lanes, and holes of each.
const LANES_PER_BATCH: usize = 16;
/// A pool that holds several times its live peak looks harder.
const MOST_EXTRA_BATCHES: u64 = 4;
const HOLES_PER_LANE: usize = 8;
/// Streams with less idle memory than this each would keep taking small blocks from one another.
const SLACK_PER_STREAM: u64 = 256 << 10;
/// What a long recovery does in one hold of the lock.
const HOLES_PER_TURN: usize = 2048;
const MIN_SWEEP: usize = 64;
/// The sizes of hole among which a request looks for unfinished pages.
const UNFINISHED_TRIES: usize = 8;

impl Space {
    /// A place for `size`, if one can be had without a memory call.
    #[inline]
    pub fn claim(&mut self, size: u64, who: User, usage: Usage) -> Result<Option<Claim>> {
        if who.arena.is_some() {
            return self.claim_in_arena(size, who);
        }
        let user = who.identity;
        let lane = self.order.lane_of(user);
        if let Some(hole) = self.heap.place_for(size, lane)
            && (self.pages).is_ready(Extent::at(self.heap[hole].extent().start, size))
        {
            self.order.note_taken(lane, OwnerId::NONE, size);
            return Ok(Some(Claim(None, self.heap.claim_front(hole, size))));
        }
        if let Some((hole, extent)) = self.ready_unfinished(size, lane) {
            return Ok(Some(Claim(None, self.heap.claim(hole, extent).0)));
        }
        self.claim_recovered(size, who, usage)
    }

    /// The same, after a wait.
    pub fn claim_recovered(&mut self, size: u64, who: User, usage: Usage) -> Result<Option<Claim>> {
        if who.arena.is_some() {
            return self.claim_in_arena(size, who);
        }
        if who.is_capturing {
            self.take_from_branches(who.identity)?;
        }
        let hole = self.recover(size, who.identity, usage)?;
        Ok(hole.map(|hole| Claim(None, self.heap.claim_front(hole, size))))
    }

    /// A hole whose first `size` bytes are ready.
    fn recover(&mut self, size: u64, user: Identity, usage: Usage) -> Result<Option<NodeId>> {
        self.order.next_round();
        if let Some(hole) = self.best_ready_fit(size, user)? {
            return Ok(Some(hole));
        }
        let own = self.order.lane_of(user);
        if self.keeps_apart(size, user, usage) {
            return self.recover_apart(size, user, usage);
        }
        self.order.note_want(own);
        if !self
            .order
            .listed()
            .any(|lane| lane != own || self.order.has_waiting(own))
        {
            return Ok(self.ready_top(size, own));
        }
        if self.shed_tops(size, user, usage)
            && let Some(hole) = self.best_ready_fit(size, user)?
        {
            return Ok(Some(hole));
        }
        let slack = SLACK_PER_STREAM * self.order.stream_count() as u64;
        if size <= SLACK_PER_STREAM && usage.spare() < slack {
            return Ok(None);
        }
        // Each free since the last search pays for a batch. With a fixed number, stalled streams
        // would use them all up before the lane that has finished, and the pool would grow for ever.
        let now = self.order.now();
        let mut batches = now - std::mem::replace(&mut self.searched_at, now);
        batches += (usage.spare() / usage.peak_with(size)).min(MOST_EXTRA_BATCHES);
        let mut unseen = self.order.listed_count();
        let keeps_tops = self.deserves_a_range(size, user, usage);
        loop {
            self.visit_batch(&mut unseen, size, own, keeps_tops)?;
            let hole = self.best_ready_fit(size, user)?;
            if hole.is_some() || unseen == 0 || batches <= 1 {
                self.borrowings.count(hole.is_some());
                return Ok(hole.or_else(|| self.ready_top(size, own)));
            }
            batches -= 1;
        }
    }

    /// The same, but the streams that are in use keep their holes.
    fn recover_apart(&mut self, size: u64, user: Identity, usage: Usage) -> Result<Option<NodeId>> {
        let own = self.order.lane_of(user);
        for _ in 0..self.order.listed_count().min(LANES_PER_BATCH) {
            match self.order.next_listed() {
                Some(lane) if self.order.is_in_use(lane) => {
                    if self.order.has_waiting(lane) {
                        self.order.poll(lane, own)?;
                        self.return_arrived(lane);
                    }
                    self.order.pass_over();
                }
                _ => self.visit(own, true)?,
            }
        }
        self.shed_tops(size, user, usage);
        let hole = self.best_ready_fit(size, user)?;
        Ok(hole.or_else(|| self.ready_top(size, own)))
    }

    /// A range's untouched top goes to whoever last freed beside it. Says whether it took any
    /// back, for a request that will get no range of its own.
    fn shed_tops(&mut self, size: u64, user: Identity, usage: Usage) -> bool {
        if !self.is_paged {
            return false;
        }
        let keeps_large = self.deserves_a_range(size, user, usage) || self.heap.is_small(size);
        let is_wanted = |&top: &NodeId| !(keeps_large && self.is_a_streams_top(top));
        let tops = self.heap.tops().filter(is_wanted).collect();
        self.shed(tops, self.order.lane_of(user))
    }

    fn is_a_streams_top(&self, id: NodeId) -> bool {
        let node = &self.heap[id];
        (self.heap.is_top(id) && node.zone() == Zone::Large)
            && (node.hole()).is_some_and(|hole| self.order.is_in_use(hole.fence.lane))
    }

    /// Best fit cannot tell which of several ranges still has pages beyond its last block.
    fn ready_top(&self, size: u64, own: LaneId) -> Option<NodeId> {
        let zone = self.heap.choose(size, own).0;
        let mut tops = self.heap.tops().take_while(|_| self.is_paged);
        tops.find(|&top| {
            let (node, extent) = (&self.heap[top], self.heap[top].extent());
            node.is_open_to(own)
                && node.zone() == zone
                && extent.size() >= size
                && self.pages.is_ready(Extent::at(extent.start, size))
        })
    }

    /// Visits more of the `unseen` lanes. Only those that take a driver call fill the batch.
    fn visit_batch(
        &mut self,
        unseen: &mut usize,
        size: u64,
        own: LaneId,
        keeps_tops: bool,
    ) -> Result<()> {
        let mut budget = LANES_PER_BATCH;
        while budget > 0
            && *unseen > 0
            && let Some(lane) = self.order.next_listed()
        {
            *unseen -= 1;
            let is_asked = matches!(self.order.lane_wait(lane), Wait::Queued | Wait::Unfenced);
            budget -= usize::from(is_asked);
            self.visit(own, lane != own || self.order.has_waiting(own))?;
            let holes = self.heap.holes_in(self.heap.zone_for(size), lane, size);
            let holes = holes.filter(|&id| !(keeps_tops && self.is_a_streams_top(id)));
            self.shed(holes.take(HOLES_PER_LANE).collect(), own);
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
            let hole = self.heap.best_fit(least, Zone::Large, own)?;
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
        self.return_arrived(lane);
        if lane != own && self.order.is_live_graph(lane) {
            self.shed(self.heap.holes(lane, 0).collect(), own);
            self.order.park();
            return Ok(());
        }
        if lane != own
            && let Some(passed) = self.order.newly_passed(lane)
        {
            self.heap.settle(lane, passed, usize::MAX);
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

    fn return_arrived(&mut self, lane: LaneId) {
        while let Some(block) = self.order.next_arrived(lane).map(NodeId) {
            let fences = self.awaiting_fences.remove(&block);
            self.await_fences(block, fences.expect("a waiting block"));
        }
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
        self.recover_down_to(0, user)
    }

    /// The same, but holes of less than `least` may stay apart.
    pub(super) fn recover_down_to(&mut self, least: u64, user: Identity) -> Result<()> {
        let own = self.order.lane_of(user);
        // All polls come first, so that no set-aside block waits for a lane already visited.
        self.order.poll_all(own)?;
        self.end_kept_twins();
        self.adopt_orphans();
        for _ in 0..self.order.listed_count() {
            self.visit(own, false)?;
        }
        let others = self.order.listed().filter(|&lane| lane != own);
        // The clean ends of still smaller holes are seldom what keeps a page from moving.
        let largest = |lane| self.heap.holes(lane, least).take(HOLES_PER_TURN);
        let holes = others.flat_map(largest).collect();
        self.shed(holes, own);
        if self.heap.gather(own, least, usize::MAX) > 0 {
            self.tracking.note_holes_changed();
        }
        self.track();
        self.recover_wards()?;
        if self.order.is_lagging() {
            self.tracking.note_lag();
        }
        Ok(())
    }

    /// The most turns of `recover_some` that `recover_all` could be spared. None in a small heap.
    pub fn begin_long_recovery(&mut self, user: Identity) -> Result<usize> {
        let turns = self.heap.node_count() / (8 * HOLES_PER_TURN) * 32;
        if turns > 0 {
            self.order.next_round();
            self.order.poll_all(self.order.lane_of(user))?;
        }
        Ok(turns)
    }

    /// Says whether there is more to do.
    pub fn recover_some(&mut self, user: Identity) -> bool {
        let (own, mut left) = (self.order.lane_of(user), HOLES_PER_TURN);
        for lane in self.order.listed().filter(|&lane| lane != own) {
            if let Some(passed) = self.order.unsettled(lane) {
                left -= self.heap.settle(lane, passed, left);
            }
        }
        left -= self.heap.gather(own, 0, left);
        if left < HOLES_PER_TURN {
            self.tracking.note_holes_changed();
        }
        left == 0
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
        for arena in self.arenas.iter_mut().filter(|arena| !arena.is_shared()) {
            arena.rename_fences(&self.order);
        }
        let lanes = self.order.take_abandoned();
        self.pages.rename_fences(|fence| self.order.orphaned(fence));
        for fence in self.awaiting_fences.values_mut().flatten() {
            *fence = self.order.orphaned(*fence);
        }
        for (lane, passed) in lanes {
            self.heap.settle(lane, passed, usize::MAX);
            // In a segment, a little that is dirty keeps all of its hole from a large request.
            let spoilt = |id| match self.heap[id].hole().filter(|_| self.is_paged) {
                Some(hole) => hole.dirty.size(),
                None => self.heap[id].extent().size(),
            };
            let bytes = self.heap.holes(lane, 0).map(spoilt).sum();
            self.heap
                .hand_over(lane, u64::MAX, |fence| self.order.orphaned(fence));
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
