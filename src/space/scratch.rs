//! What each capture has freed, and behind which of its streams.
//!
//! A hole has one fence, which gets later when the hole merges or changes lanes. That is safe, but
//! the streams of a capture would keep taking memory out of each other's reach. So the true fences
//! are kept here, and whoever is behind them may have the addresses, in whichever lane they lie.

use std::collections::BTreeMap;

use crate::Map;
use crate::Set;
use crate::extent::{Extent, runs};
use crate::fence::{Fence, LaneId};

/// Whether work that comes after all of `behind` comes after `fence`.
pub fn is_covered(fence: Fence, behind: &[Fence]) -> bool {
    (behind.iter()).any(|ours| ours.lane == fence.lane && ours.tick >= fence.tick)
}

#[derive(Default)]
struct Ledger {
    /// By start: the end and the fences of addresses that no block has had since.
    freed: BTreeMap<u64, (u64, Vec<Fence>)>,
    /// All that may have holes there.
    lanes: Set<LaneId>,
}

#[derive(Default)]
pub struct Scratch {
    by_capture: Map<u64, Ledger>,
}

/// What one stream of a capture may take from the others.
#[derive(Default)]
pub struct Reach {
    /// By address.
    pub runs: Vec<Extent>,
    pub lanes: Vec<LaneId>,
}

impl Scratch {
    /// `fences` are all of `capture`. Others for which `is_met` is false are forgotten.
    pub fn note_free(
        &mut self,
        capture: u64,
        (extent, fences): (Extent, &[Fence]),
        is_met: impl Fn(u64) -> bool,
    ) {
        self.by_capture.retain(|&other, _| is_met(other));
        let ledger = self.by_capture.entry(capture).or_default();
        ledger.lanes.extend(fences.iter().map(|fence| fence.lane));
        (ledger.freed).insert(extent.start, (extent.end, fences.to_vec()));
    }

    #[inline]
    pub fn note_block(&mut self, extent: Extent) {
        for Ledger { freed, .. } in self.by_capture.values_mut() {
            while let Some((&start, &(end, _))) = freed.range(..extent.end).next_back()
                && end > extent.start
            {
                let (_, fences) = freed.remove(&start).expect("an entry");
                if end > extent.end {
                    freed.insert(extent.end, (end, fences.clone()));
                }
                if start < extent.start {
                    freed.insert(start, (extent.start, fences));
                }
            }
        }
    }

    /// For the lane `own`, whose work from now on comes after all of `behind`.
    pub fn reach(&mut self, capture: u64, own: LaneId, behind: &[Fence]) -> Reach {
        let Some(ledger) = self.by_capture.get_mut(&capture) else {
            return Reach::default();
        };
        ledger.lanes.insert(own);
        let mut lanes: Vec<_> = ledger
            .lanes
            .iter()
            .copied()
            .filter(|&it| it != own)
            .collect();
        if lanes.is_empty() {
            return Reach::default();
        }
        // Placement must not depend on a hash.
        lanes.sort_unstable();
        let is_behind = |&fence: &Fence| fence.lane == own || is_covered(fence, behind);
        let ours = (ledger.freed.iter()).filter(|(_, (_, fences))| fences.iter().all(is_behind));
        let runs = runs(
            ours.map(|(&start, &(end, _))| Extent { start, end })
                .collect(),
        );
        Reach { runs, lanes }
    }
}
