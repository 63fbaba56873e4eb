//! The figures of a request that cannot be served.

use std::cell::Cell;

use super::census::Prospects;
use super::request::Request;
use super::room::Room;
use crate::span::GRANULE;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    PoolLimit,
    ProcessLimit,
    DeviceFull,
    AddressSpace,
}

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

    pub(super) fn make_last(self) {
        LAST.set(Some(self));
    }

    /// Counts `bytes` of what seemed free as somebody else's.
    pub(super) fn share_with(&mut self, bytes: u64) {
        let moved = bytes.saturating_sub(self.foreign).min(self.free);
        self.foreign += moved;
        self.free -= moved;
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
    pub verdict: Verdict,
    /// What would still be missing if the pool had no limit of its own.
    pub outside_shortfall: u64,
    /// A request that would succeed, in whole granules.
    pub largest_fit: u64,
    /// If not, the shortfall already counts on the pending memory.
    pub is_out_of_time: bool,
    /// A capture in progress keeps pending memory from being taken back.
    pub is_behind_capture: bool,
    pub prospects: Prospects,
}

impl Refusal {
    /// `lack` is none where no addresses are to be had. `coming` is what other pools will let go.
    pub fn new(
        request: &Request,
        room: &Room,
        (lack, coming): (Option<u64>, u64),
        is_out_of_time: bool,
        prospects: Prospects,
    ) -> Self {
        let best = room.after_siblings_give(coming);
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
                request.size.next_multiple_of(GRANULE),
            ),
        };
        let parts = prospects.parts;
        let mut verdict = Verdict {
            cause,
            requested: request.bytes,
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
            is_out_of_time,
            is_behind_capture: false,
            prospects,
        }
    }
}
