//! When streams keep to addresses of their own.
//!
//! Streams that share holes need the least memory on a device that keeps up. On one that lags, a
//! borrowed hole is still busy when its lender wants it back, and streams that grow at one frontier
//! cut each other's holes in pieces. So while there is ample room, each grows in its own range.

use super::Space;
use super::heap::Zone;
use super::order::Identity;

/// A pool smaller than this shares one range, and lends freely until it has done so too often.
const LEAST_APART: u64 = 256 << 20;
const MOST_BORROWINGS: u32 = 64;
/// Keeping apart may cost 2.25 times the live peak, or this.
const LEAST_PEAK: u64 = 4 << 20;
const MOST_RANGES: usize = 32;

/// A pool's bytes.
#[derive(Clone, Copy)]
pub struct Usage {
    pub reserved: u64,
    pub live: u64,
    /// The most that has ever been live.
    pub most_live: u64,
}

impl Usage {
    pub fn spare(self) -> u64 {
        self.reserved.saturating_sub(self.live)
    }

    /// The live peak, with a request of `size`.
    pub fn peak_with(self, size: u64) -> u64 {
        self.most_live.max(self.live.saturating_add(size))
    }
}

/// Requests that were served by searching the other lanes, which takes driver calls.
#[derive(Default)]
pub struct Borrowings(u32);

impl Borrowings {
    pub fn count(&mut self, has_borrowed: bool) {
        self.0 = self.0.saturating_add(has_borrowed.into());
    }
}

impl Space {
    /// Whether a request would sooner grow the pool than take from a stream that is in use.
    pub(super) fn keeps_apart(&self, size: u64, user: Identity, usage: Usage) -> bool {
        let held = usage.reserved.saturating_add(size);
        // One phase of a program has ended, and the next is on another stream.
        let is_handover = usage.live < size && size <= usage.spare();
        self.order.is_plain_stream(user)
            && held <= self.capacity / 2
            && held / 9 <= usage.peak_with(size).max(LEAST_PEAK) / 4
            && (self.borrowings.0 >= MOST_BORROWINGS
                || self.is_paged && held >= LEAST_APART && !is_handover)
    }

    /// Whether a request for which there is no hole gets a new range, and not another lane's top.
    pub(super) fn deserves_a_range(&self, size: u64, user: Identity, usage: Usage) -> bool {
        let is_large = |&top: &_| self.heap[top].zone() == Zone::Large;
        let has_own_holes = matches!(user, Identity::Owner(_)) && self.order.is_plain_stream(user);
        self.is_paged
            && !self.heap.is_small(size)
            && usage.reserved.saturating_add(size) >= LEAST_APART
            && (has_own_holes || self.keeps_apart(size, user, usage))
            && self.heap.tops().filter(is_large).count() < MOST_RANGES
    }
}
