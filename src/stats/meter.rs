//! One pool's figures, and their part in its device's.

use super::Stats;
use super::ledger::{Ledger, Writers};

pub struct Meter {
    stats: Stats,
    ledger: &'static Ledger,
    writers: Writers,
}

impl Meter {
    pub fn new(ledger: &'static Ledger) -> Self {
        Self {
            stats: Stats::default(),
            ledger,
            writers: Writers::Many,
        }
    }

    #[inline(always)]
    pub fn stats(&self) -> &Stats {
        &self.stats
    }

    pub fn reserved(&self) -> u64 {
        self.stats.reserved.now
    }

    /// Reserved, but not asked for by a live block.
    pub fn spare(&self) -> u64 {
        self.reserved().saturating_sub(self.stats.allocated.now)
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

    pub fn count_oom(&mut self) {
        self.stats.counts.ooms += 1;
    }

    pub fn count_taken(&mut self, bytes: u64) {
        self.stats.reserved.add(bytes);
        self.ledger.reserved.add(bytes, Writers::Many);
    }

    pub fn count_returned(&mut self, bytes: u64) {
        self.stats.reserved.subtract(bytes);
        self.ledger.reserved.subtract(bytes, Writers::Many);
    }

    /// The live blocks have gone without being freed.
    pub fn write_off(&mut self) {
        let bytes = self.stats.allocated.now;
        self.stats.allocated.subtract(bytes);
        self.ledger.allocated.subtract(bytes, self.writers);
    }

    pub fn reset_peaks(&mut self) {
        self.stats.reset_peaks();
    }
}
