//! Counters per pool, tag and device: numbers only.

mod breakdown;
mod ledger;
mod meter;

pub use breakdown::{Breakdown, Tally};
pub use ledger::{Ledger, Writers, ledger};
pub use meter::Meter;

/// A figure and the highest that it has been.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Level {
    pub now: u64,
    pub peak: u64,
}

impl Level {
    #[inline]
    pub fn add(&mut self, bytes: u64) {
        self.now += bytes;
        self.peak = self.peak.max(self.now);
    }

    #[inline]
    pub fn subtract(&mut self, bytes: u64) {
        self.now -= bytes;
    }

    pub fn reset_peak(&mut self) {
        self.peak = self.now;
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub allocs: u64,
    pub frees: u64,
    pub ooms: u64,
}

impl Counts {
    pub const NONE: Self = Self {
        allocs: 0,
        frees: 0,
        ooms: 0,
    };

    pub fn live_blocks(&self) -> u64 {
        self.allocs - self.frees
    }

    pub fn add(&mut self, other: Self) {
        self.allocs += other.allocs;
        self.frees += other.frees;
        self.ooms += other.ooms;
    }
}

/// The figures of one pool, tag or device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stats {
    pub allocated: Level,
    pub reserved: Level,
    pub counts: Counts,
    /// Of live blocks that have no memory for now, and so are not among the allocated.
    pub asleep: u64,
}

impl Stats {
    #[inline]
    pub fn count_alloc(&mut self, bytes: u64) {
        self.allocated.add(bytes);
        self.counts.allocs += 1;
    }

    #[inline]
    pub fn count_free(&mut self, bytes: u64) {
        self.allocated.subtract(bytes);
        self.counts.frees += 1;
    }

    pub fn recount(&mut self, allocated: i64, asleep: i64) {
        self.allocated.now = self.allocated.now.wrapping_add_signed(allocated);
        self.allocated.add(0);
        self.asleep = self.asleep.wrapping_add_signed(asleep);
    }

    pub fn reset_peaks(&mut self) {
        self.allocated.reset_peak();
        self.reserved.reset_peak();
    }
}

/// What the reserved bytes are doing. They add up to them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Parts {
    pub allocated: u64,
    pub stranded: u64,
    pub pending: u64,
    pub graph: u64,
    pub idle: u64,
}

impl Parts {
    pub fn named(&self) -> [(&'static str, u64); 5] {
        [
            ("allocated", self.allocated),
            ("stranded", self.stranded),
            ("pending", self.pending),
            ("graph", self.graph),
            ("idle", self.idle),
        ]
    }
}
