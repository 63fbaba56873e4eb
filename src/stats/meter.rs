//! One pool's figures, and their part in its device's.

use super::ledger::{Ledger, Writers};
use super::{Breakdown, Stats};

pub struct Meter {
    stats: Stats,
    earlier_peak: u64,
    ledger: &'static Ledger,
    writers: Writers,
    /// Its blocks are those that have an owner.
    pub breakdown: Breakdown,
}

impl Meter {
    pub fn new(ledger: &'static Ledger) -> Self {
        Self {
            stats: Stats::default(),
            earlier_peak: 0,
            ledger,
            writers: Writers::Many,
            breakdown: Breakdown::default(),
        }
    }

    #[inline(always)]
    pub fn stats(&self) -> &Stats {
        &self.stats
    }

    pub fn reserved(&self) -> u64 {
        self.stats.reserved.now
    }

    /// The live peak, whatever resets there have been.
    pub fn most_live(&self) -> u64 {
        self.earlier_peak.max(self.stats.allocated.peak)
    }

    pub fn set_writers(&mut self, writers: Writers) {
        self.writers = writers;
    }

    #[inline(always)]
    pub fn count_alloc(&mut self, bytes: u64) {
        self.stats.count_alloc(bytes);
        self.ledger.allocated.add(bytes, self.writers);
    }

    #[inline(always)]
    pub fn count_free(&mut self, bytes: u64) {
        self.stats.count_free(bytes);
        self.ledger.allocated.subtract(bytes, self.writers);
    }

    pub fn recount(&mut self, allocated: i64, asleep: i64) {
        self.stats.recount(allocated, asleep);
        match allocated {
            0.. => self
                .ledger
                .allocated
                .add(allocated.unsigned_abs(), self.writers),
            _ => self
                .ledger
                .allocated
                .subtract(allocated.unsigned_abs(), self.writers),
        }
    }

    pub fn count_oom(&mut self) {
        self.stats.counts.ooms += 1;
        self.breakdown.ooms += 1;
    }

    pub fn count_taken(&mut self, bytes: u64) {
        self.stats.reserved.add(bytes);
        self.breakdown.count_unit(true, self.reserved());
        self.ledger.reserved.add(bytes, Writers::Many);
    }

    pub fn count_returned(&mut self, bytes: u64) {
        self.stats.reserved.subtract(bytes);
        self.breakdown.count_unit(false, self.reserved());
        self.ledger.reserved.subtract(bytes, Writers::Many);
    }

    /// The live blocks have gone without being freed.
    pub fn write_off(&mut self) {
        let bytes = self.stats.allocated.now;
        self.stats.allocated.subtract(bytes);
        self.ledger.allocated.subtract(bytes, self.writers);
    }

    pub fn reset_peaks(&mut self) {
        self.earlier_peak = self.most_live();
        self.stats.reset_peaks();
        self.breakdown.reset_peaks();
    }
}
