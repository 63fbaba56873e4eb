//! When the legacy stream is fenced.
//!
//! An event there waits for every blocking stream, and they for it. Recorded long after the free,
//! in another stream's call, it joins streams that the program had kept apart, and hides memory
//! that was finished long ago. So it is recorded at a free, once much is unfenced or another
//! stream has asked; and otherwise only for a trim, or as the last step before a request fails.

use super::Order;
use super::driver::Stream;
use super::lane::LaneKind;
use super::recent_frees::RecentFrees;
use crate::error::Result;
use crate::extent::Extent;
use crate::fence::LaneId;

/// "Much" is this fraction of what the pool may hold.
const MUCH_DIVISOR: u64 = 16;
/// And at least this in a pool that has stopped growing, so that small loops make no driver call.
const MUCH_WHEN_WARM: u64 = 1 << 30;
/// Frees that are fenced at once after another stream has asked.
const EAGER_FREES: u32 = 64;

pub struct Legacy {
    pub lane: LaneId,
    /// Bytes that it has freed since its last fence, and not taken back.
    unfenced: u64,
    /// A free that brings `unfenced` to this is fenced. 0 while frees are eager.
    threshold: u64,
    much: u64,
    eager_frees: u32,
    /// Every free after the tick `fenced_at` lies within `fresh`.
    fenced_at: u64,
    fresh: Extent,
    /// A free that stretches `fresh` this far is fenced, once after each time that much was. Small
    /// frees far from the last ones would otherwise hide all that lies between.
    spread: u64,
}

impl Legacy {
    pub fn new(lane: LaneId) -> Self {
        Self {
            lane,
            unfenced: 0,
            threshold: u64::MAX,
            much: u64::MAX,
            eager_frees: 0,
            fenced_at: 0,
            fresh: Extent::EMPTY,
            spread: u64::MAX,
        }
    }

    #[inline(always)]
    pub fn note_taken(&mut self, size: u64) {
        self.unfenced = self.unfenced.saturating_sub(size);
    }

    /// Counts a free of `extent`, unless that has to be fenced.
    #[inline(always)]
    pub fn try_free(&mut self, extent: Extent) -> Option<()> {
        let (unfenced, fresh) = (
            self.unfenced + (extent.end - extent.start),
            self.fresh.hull(extent),
        );
        (unfenced < self.threshold && fresh.end - fresh.start < self.spread).then(|| {
            (self.unfenced, self.fresh) = (unfenced, fresh);
        })
    }

    /// Counts a free of `extent`, and says whether it has to be fenced.
    pub fn count_free(&mut self, extent: Extent) -> bool {
        self.unfenced += extent.size();
        let is_much = self.unfenced >= self.threshold;
        let is_due = is_much || self.fresh.hull(extent).size() >= self.spread;
        if is_due {
            self.spread = if is_much {
                self.much.max(MUCH_WHEN_WARM)
            } else {
                u64::MAX
            };
        }
        is_due
    }

    pub fn note_hole(&mut self, extent: Extent, tick: u64) {
        if tick > self.fenced_at {
            self.fresh = self.fresh.hull(extent);
        }
    }

    /// Everything up to `tick`, its latest, has an event or has passed.
    pub fn note_fenced(&mut self, tick: u64) {
        (self.unfenced, self.fenced_at, self.fresh) = (0, tick, Extent::EMPTY);
        self.eager_frees = self.eager_frees.saturating_sub(1);
        if self.eager_frees == 0 {
            self.threshold = self.much.max(MUCH_WHEN_WARM);
        }
    }

    /// What is known of the frees up to the tick `last`.
    pub fn recent_frees(&self, last: u64) -> RecentFrees {
        let mut recent = RecentFrees::since(self.fenced_at);
        if !self.fresh.is_empty() {
            recent.add(self.fresh, last, 0, last);
        }
        recent
    }
}

impl Order {
    /// The pool has taken more memory, of at most `capacity`.
    pub fn note_growth(&mut self, capacity: u64) {
        if !self.ignores_streams() {
            self.legacy.much = capacity / MUCH_DIVISOR;
            self.legacy.threshold = self.legacy.threshold.min(self.legacy.much);
        }
    }

    /// A request of the lane `own` lacks memory, which the legacy stream may have.
    pub fn note_want(&mut self, own: LaneId) {
        let lane = &self.lanes[self.legacy.lane.index()];
        if own != self.legacy.lane && lane.listed && !self.ignores_streams() {
            (self.legacy.eager_frees, self.legacy.threshold) = (EAGER_FREES, 0);
        }
    }

    /// Sees to it that the legacy stream's frees can be seen to pass, unless a capture forbids.
    pub fn fence_legacy(&mut self) -> Result<()> {
        if !self.check_legacy()? {
            return Ok(());
        }
        let (home, lane) = (
            self.driver.home(),
            &mut self.lanes[self.legacy.lane.index()],
        );
        lane.stuck = home.is_capturing(Stream::LEGACY)?;
        if !lane.stuck {
            lane.record(Stream::LEGACY, lane.last, u64::MAX, &mut self.spares)?;
            self.legacy.note_fenced(lane.last);
        }
        Ok(())
    }

    /// Whether it has unfenced frees. If so, first looks whether they were really made there.
    pub(super) fn check_legacy(&mut self) -> Result<bool> {
        let is_unfenced = |order: &Self| {
            let lane = &order.lanes[order.legacy.lane.index()];
            matches!(lane.kind, LaneKind::Lazy(..)) && lane.last > lane.recorded()
        };
        if !is_unfenced(self) || self.notice_reset() {
            return Ok(false);
        }
        self.is_thread_elsewhere()?;
        Ok(is_unfenced(self))
    }
}
