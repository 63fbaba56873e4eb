//! The figures of a request that cannot be served.

use std::cell::Cell;

use super::holders::Holders;
use crate::extent::GRANULE;
use crate::limits::{Cause, Room};
use crate::report::budget;
use crate::space::AfterWaiting;

#[derive(Clone, Copy, Debug)]
pub struct Verdict {
    pub cause: Cause,
    pub requested: u64,
    pub limit: u64,
    pub shortfall: u64,
    pub allocated: u64,
    pub stranded: u64,
    pub pending: u64,
    pub graph: u64,
    pub sibling: u64,
    pub foreign: u64,
    pub free: u64,
}

thread_local! {
    static LAST: Cell<Option<Verdict>> = const { Cell::new(None) };
}

impl Verdict {
    /// This thread's.
    pub fn last() -> Option<Self> {
        LAST.get()
    }

    pub fn make_last(self) {
        LAST.set(Some(self));
    }

    pub fn device_bytes(&self) -> u64 {
        self.held() + self.sibling + self.foreign + self.free
    }

    /// What the pool holds and cannot use for the request.
    fn held(&self) -> u64 {
        self.allocated + self.stranded + self.pending + self.graph
    }
}

/// A verdict, and what else its message needs.
pub struct Refusal {
    pub(super) verdict: Verdict,
    /// What would still be missing if the pool had no limit of its own.
    pub(super) outside_shortfall: u64,
    /// A request that would succeed, in whole granules.
    pub(super) largest_fit: u64,
    /// If not, the shortfall already counts on the pending memory.
    pub(super) is_out_of_time: bool,
    /// A capture in progress keeps pending memory from being taken back.
    pub(super) is_behind_capture: bool,
    pub(super) is_paged: bool,
    pub(super) holders: Holders,
    /// Of the budget that the process is in, if any.
    pub(super) members: Vec<budget::Holder>,
    pub(super) asleep: u64,
    /// Idle in other pools, which keep it as their `min=`.
    pub(super) guaranteed: u64,
}

/// The best that a request could have had.
pub struct Shortfall {
    pub requested: u64,
    /// With rounding.
    pub size: u64,
    /// None where no addresses are to be had.
    pub lack: Option<u64>,
    /// What other pools will let go.
    pub coming: u64,
    pub is_out_of_time: bool,
    pub is_behind_capture: bool,
}

impl Refusal {
    pub fn verdict(&self) -> Verdict {
        self.verdict
    }

    pub fn name_members(&mut self, members: Vec<budget::Holder>) {
        self.members = members;
    }

    /// Memory that no live block has now, but that is spoken for.
    pub fn note_absent(&mut self, asleep: u64, guaranteed: u64) {
        (self.asleep, self.guaranteed) = (asleep, guaranteed);
    }

    /// Counts `bytes` of what seemed free as somebody else's.
    pub fn share_with(&mut self, bytes: u64) {
        let moved = bytes
            .saturating_sub(self.verdict.foreign)
            .min(self.verdict.free);
        self.verdict.foreign += moved;
        self.verdict.free -= moved;
    }

    /// The same for `bytes` of idle segments, which could not be freed in time.
    pub fn count_as_pending(&mut self, bytes: u64) {
        self.verdict.pending += bytes;
        self.verdict.free -= bytes;
        self.largest_fit -= bytes;
    }

    pub fn new(short: Shortfall, room: &Room, after: &AfterWaiting, holders: Holders) -> Self {
        let (best, lack) = (room.after_siblings_give(short.coming), short.lack);
        let (cause, limit, shortfall) = match lack {
            Some(lack) => {
                let tightest = best.tightest(lack);
                (
                    tightest.cause,
                    tightest.limit,
                    tightest.shortfall(lack).max(1),
                )
            }
            None => (
                Cause::AddressSpace,
                room.device.limit,
                short.size.next_multiple_of(GRANULE),
            ),
        };
        let parts = after.parts;
        let mut verdict = Verdict {
            cause,
            requested: short.requested,
            limit,
            shortfall,
            allocated: parts.allocated,
            stranded: parts.stranded,
            pending: parts.pending,
            graph: parts.graph,
            sibling: room.sibling_bytes,
            foreign: 0,
            free: room.device.room() + parts.idle,
        };
        verdict.foreign = room.device.limit.saturating_sub(verdict.device_bytes());
        Self {
            verdict,
            outside_shortfall: best.outside_shortfall(lack.unwrap_or(0)),
            largest_fit: room.hard() + parts.idle,
            is_out_of_time: short.is_out_of_time,
            is_behind_capture: short.is_behind_capture,
            is_paged: after.is_paged,
            holders,
            members: Vec::new(),
            asleep: 0,
            guaranteed: 0,
        }
    }
}
