//! What all pools and accounted allocators hold on one device. Readable without a lock.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::Level;
use crate::device_name::DeviceName;

/// A pool that is alone on its device writes under its own lock, and skips the cost of atomic
/// updates. Whoever else would write must first tell it, under that lock.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Writers {
    One,
    Many,
}

/// Every change goes through one word, so the peak is exact whatever threads do.
pub struct Gauge {
    now: AtomicU64,
    peak: AtomicU64,
}

impl Gauge {
    const fn new() -> Self {
        Self {
            now: AtomicU64::new(0),
            peak: AtomicU64::new(0),
        }
    }

    #[inline]
    pub fn add(&self, bytes: u64, writers: Writers) {
        let now = match writers {
            Writers::Many => self.now.fetch_add(bytes, SeqCst) + bytes,
            Writers::One => {
                let now = self.now.load(Relaxed) + bytes;
                self.now.store(now, Relaxed);
                now
            }
        };
        if now > self.peak.load(SeqCst) {
            self.peak.fetch_max(now, SeqCst);
        }
    }

    #[inline]
    pub fn subtract(&self, bytes: u64, writers: Writers) {
        match writers {
            Writers::Many => drop(self.now.fetch_sub(bytes, SeqCst)),
            Writers::One => self.now.store(self.now.load(Relaxed) - bytes, Relaxed),
        }
    }

    pub fn read(&self) -> Level {
        let now = self.now.load(SeqCst);
        let peak = self.peak.load(SeqCst).max(now);
        Level { now, peak }
    }

    /// For [`Writers::Many`]. A racing `add` either sees the lowered peak or is seen here.
    pub fn reset_peak(&self) {
        self.peak.store(0, SeqCst);
        self.peak.fetch_max(self.now.load(SeqCst), SeqCst);
    }
}

/// A cache line of its own, so that threads that drive different GPUs share none.
#[repr(align(64))]
pub struct Ledger {
    pub allocated: Gauge,
    pub reserved: Gauge,
}

pub fn ledger(device: DeviceName) -> &'static Ledger {
    static LEDGERS: [Ledger; DeviceName::COUNT] = [const {
        Ledger {
            allocated: Gauge::new(),
            reserved: Gauge::new(),
        }
    }; DeviceName::COUNT];
    &LEDGERS[device.index()]
}
