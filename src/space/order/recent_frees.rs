//! A lane's recent frees. A hole knows only the newest fence of all that merged into it, so on a
//! stream that is always a little busy it would never be seen to pass. This tells which of its
//! bytes that fence is really for.

use crate::extent::Extent;

/// More frees than this that have not passed, and the list starts over.
const MAX_FREES: usize = 1024;

pub struct RecentFrees {
    /// Frees up to this tick may be missing.
    floor: u64,
    frees: Vec<(Extent, u64)>,
    /// The tick that was last asked about, unless there has been a free since.
    told: Option<u64>,
}

impl RecentFrees {
    pub fn since(floor: u64) -> Self {
        Self {
            floor,
            frees: Vec::new(),
            told: None,
        }
    }

    /// False if it had to start over.
    pub fn add(&mut self, extent: Extent, tick: u64, passed: u64, last: u64) -> bool {
        if self.frees.len() == self.frees.capacity() {
            self.frees.retain(|&(_, tick)| tick > passed);
            if self.frees.len() > MAX_FREES / 2 && self.frees.capacity() >= MAX_FREES {
                self.floor = last;
                self.frees.clear();
                return false;
            }
            self.frees.reserve_exact(self.frees.len().max(4));
        }
        self.frees.push((extent, tick));
        self.told = None;
        true
    }

    /// No free in `extent` is later than this.
    pub fn latest_in(&self, extent: Extent) -> u64 {
        let frees = self
            .frees
            .iter()
            .filter(|(freed, _)| !freed.overlap(extent).is_empty());
        frees.fold(self.floor, |latest, &(_, tick)| latest.max(tick))
    }

    /// All that was freed after `passed`, in runs by address with their latest ticks, if that is
    /// known and was not told before.
    pub fn news_after(&mut self, passed: u64) -> Option<Vec<(Extent, u64)>> {
        if passed < self.floor || self.told.replace(passed) == Some(passed) {
            return None;
        }
        let mut runs: Vec<_> = self
            .frees
            .iter()
            .copied()
            .filter(|&(_, tick)| tick > passed)
            .collect();
        runs.sort_unstable();
        runs.dedup_by(|next, run| {
            let joins = next.0.start <= run.0.end;
            if joins {
                *run = (run.0.hull(next.0), run.1.max(next.1));
            }
            joins
        });
        Some(runs)
    }
}
