//! All that is kept of one name's spans.

use super::histogram::Histogram;
use crate::report::profile::Timing;

pub struct Aggregate {
    count: u64,
    pub dropped: u64,
    total_ns: u64,
    self_ns: u64,
    min_ns: u64,
    max_ns: u64,
    histogram: Histogram,
}

impl Default for Aggregate {
    fn default() -> Self {
        Self {
            count: 0,
            dropped: 0,
            total_ns: 0,
            self_ns: 0,
            min_ns: u64::MAX,
            max_ns: 0,
            histogram: Histogram::default(),
        }
    }
}

impl Aggregate {
    #[inline]
    pub fn add(&mut self, ns: u64, self_ns: u64) {
        self.count += 1;
        self.total_ns = self.total_ns.saturating_add(ns);
        self.self_ns = self.self_ns.saturating_add(self_ns);
        self.min_ns = self.min_ns.min(ns);
        self.max_ns = self.max_ns.max(ns);
        self.histogram.add(ns);
    }

    pub fn merge(&mut self, other: &Self) {
        self.count += other.count;
        self.dropped += other.dropped;
        self.total_ns = self.total_ns.saturating_add(other.total_ns);
        self.self_ns = self.self_ns.saturating_add(other.self_ns);
        self.min_ns = self.min_ns.min(other.min_ns);
        self.max_ns = self.max_ns.max(other.max_ns);
        self.histogram.merge(&other.histogram);
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0 && self.dropped == 0
    }

    pub fn timing(&self) -> Timing {
        if self.count == 0 {
            return Timing {
                dropped: self.dropped,
                ..Timing::default()
            };
        }
        Timing {
            count: self.count,
            dropped: self.dropped,
            total_ns: self.total_ns,
            self_ns: self.self_ns,
            min_ns: self.min_ns,
            max_ns: self.max_ns,
            mean_ns: self.total_ns / self.count,
            p50_ns: self.percentile(50),
            p90_ns: self.percentile(90),
            p99_ns: self.percentile(99),
        }
    }

    /// By nearest rank: the shortest duration that `percent` of the spans do not exceed.
    fn percentile(&self, percent: u8) -> u64 {
        let rank = (u128::from(self.count) * u128::from(percent)).div_ceil(100) as u64;
        self.histogram.nth(rank).clamp(self.min_ns, self.max_ns)
    }
}
