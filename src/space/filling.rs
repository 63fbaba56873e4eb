//! Putting pages under addresses that are already a block's: for a commit, or a wake.

use super::Space;
use super::order::{User, Wait};
use super::pages::{Plan, Supply};
use crate::error::Result;
use crate::extent::{Extent, GRANULE};

/// Whole granules of one range.
#[derive(Clone, Copy)]
pub struct Wanted {
    pub extent: Extent,
    /// Its pages must be able to go one granule at a time.
    pub is_granular: bool,
}

impl Space {
    /// What it takes until no other stream's work can touch the idle pages that lie there.
    pub fn wait_to_fill(&mut self, extent: Extent, user: User) -> Result<Wait> {
        let own = self.order.lane_of(user.identity);
        let fences = self
            .pages
            .homes_in(extent)
            .filter_map(|(_, idle)| Some(idle?.fence));
        let mut fences: Vec<_> = fences
            .filter(|&it| it.lane != own && !self.order.has_passed(it))
            .collect();
        fences.dedup();
        self.order.next_round();
        fences
            .iter()
            .try_for_each(|fence| self.order.poll(fence.lane, own))?;
        Ok(fences
            .iter()
            .map(|&fence| self.order.wait(fence))
            .max()
            .unwrap_or(Wait::Passed))
    }

    pub fn is_filled(&self, wanted: Wanted) -> bool {
        self.pages.is_ready(wanted.extent)
    }

    /// Without the driver, if that can be done.
    pub fn try_fill(&mut self, wanted: Wanted) -> bool {
        self.is_filled(wanted) || self.make_ready(wanted.extent).is_ok()
    }

    /// The bytes of new pages that all of them need, once idle ones have moved there.
    pub fn lack_to_fill(&self, all: &[Wanted]) -> u64 {
        let passed = |fence| self.order.has_passed(fence);
        let bare = |wanted: &Wanted| {
            let homes = self.pages.homes_in(wanted.extent);
            let fixed = homes.filter(|(_, idle)| !idle.is_some_and(|idle| passed(idle.fence)));
            wanted.extent.size()
                - fixed
                    .map(|(page, _)| page.overlap(wanted.extent).size())
                    .sum::<u64>()
        };
        let bytes: u64 = all.iter().map(bare).sum();
        bytes.saturating_sub(self.pages.movable_bytes(bytes, passed))
    }

    /// `easy` has only the easy room. No page sticks out, so a wake needs no more than its blocks do.
    pub fn plan_filling(&self, wanted: Wanted, easy: Supply, hard_room: u64) -> Option<Plan> {
        let largest_page = if wanted.is_granular {
            GRANULE
        } else {
            easy.largest_page
        };
        let easy = Supply {
            page_size: easy.page_size.min(largest_page),
            largest_page,
            overhang: 1,
            ..easy
        };
        let passed = |fence| self.order.has_passed(fence);
        // A buffer gives up single granules, which nobody else may ever ask for.
        let has_spares =
            wanted.is_granular && self.pages.has_spare_granules(wanted.extent.size(), passed);
        let all = Supply {
            room: hard_room,
            easy_room: if has_spares { 0 } else { easy.easy_room },
            ..easy
        };
        (!has_spares)
            .then(|| self.pages.plan_growth(wanted.extent, easy))
            .flatten()
            .or_else(|| self.pages.plan(wanted.extent, all, passed))
    }
}
