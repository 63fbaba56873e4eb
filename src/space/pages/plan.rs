//! Plans: the driver calls that put pages under an extent, or give idle ones back.

use std::cmp::Reverse;

use super::{PageId, Pages};
use crate::extent::{Extent, GRANULE, runs};
use crate::fence::Fence;

/// Where pages may come from.
#[derive(Clone, Copy, Debug)]
pub struct Supply {
    /// Bytes of new pages that may be made at all.
    pub room: u64,
    /// The part of `room` to use before idle pages are taken from their homes.
    pub easy_room: u64,
    /// The size for new pages, a power of two. They are smaller where that is all that fits.
    pub page_size: u64,
    /// A page from the easy room sticks out of the extent by less than this.
    pub overhang: u64,
    /// If not, an idle page serves elsewhere by being released and made again.
    pub can_alias: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// A run of whole mappings.
    Unmap(Extent),
    Release {
        page: PageId,
        handle: u64,
        size: u64,
    },
    /// Make a page, and map it.
    Create(Extent),
    Map {
        page: PageId,
        handle: u64,
        at: Extent,
    },
    /// A run of whole mappings.
    Grant(Extent),
}

impl Step {
    pub fn size(self) -> u64 {
        match self {
            Self::Unmap(at) | Self::Create(at) | Self::Map { at, .. } | Self::Grant(at) => {
                at.size()
            }
            Self::Release { size, .. } => size,
        }
    }
}

#[derive(Debug, Default)]
pub struct Plan {
    /// Pages that must not be made ready at their homes any more.
    pub(super) leaving: Vec<PageId>,
    pub steps: Vec<Step>,
    /// Bytes of new pages beyond the easy room.
    pub uneasy_bytes: u64,
}

/// What is already mapped at an extent, sorted into what stays and what goes.
struct Survey {
    kept: Vec<(PageId, Extent)>,
    unmapped: Vec<Extent>,
    /// Kept pages that come back to an alias, and pages that lose their home.
    leaving: Vec<PageId>,
    /// Bytes of the extent's granules with no page.
    demand: u64,
    /// Bytes of the idle pages that are free to go there.
    spare: u64,
}

impl Pages {
    /// `movable` is [`Self::movable_bytes`]. With `room` bytes to be had elsewhere, an idle page
    /// that sticks out of the extent stays only if the memory that it wastes can be spared.
    fn survey(
        &self,
        extent: Extent,
        movable: u64,
        room: u64,
        passed: &impl Fn(Fence) -> bool,
    ) -> Survey {
        let mut survey = Survey {
            kept: Vec::new(),
            unmapped: Vec::new(),
            leaving: Vec::new(),
            demand: extent.size(),
            spare: movable,
        };
        for (id, mapping) in self.mappings(extent) {
            let page = self.page(id);
            let is_home = page.home == Some(mapping.start);
            let is_in_extent = |start| !Extent::at(start, page.size).overlap(extent).is_empty();
            let comes_back = || {
                page.can_move(passed)
                    && !page.home.is_some_and(is_in_extent)
                    && !self.inaccessible.contains(&mapping.start)
                    && !survey.leaving.contains(&id)
            };
            if !is_home && !comes_back() {
                survey.unmapped.push(mapping);
                continue;
            }
            if !is_home {
                survey.leaving.push(id);
            }
            survey.kept.push((id, mapping));
            survey.demand -= mapping.overlap(extent).size();
            if page.can_move(passed) {
                survey.spare -= page.size;
            }
        }
        survey.kept.retain(|&(id, mapping)| {
            let is_short = survey.demand > survey.spare.saturating_add(room);
            let goes = is_short && !extent.covers(mapping) && self.page(id).can_move(passed);
            if goes {
                survey.unmapped.push(mapping);
                survey.leaving.push(id);
                survey.demand += mapping.overlap(extent).size();
                survey.spare += mapping.size();
            }
            !goes
        });
        survey
    }

    /// The least bytes of new pages that `extent` needs, given [`Self::movable_bytes`].
    pub fn lack(&self, extent: Extent, movable: u64, passed: impl Fn(Fence) -> bool) -> u64 {
        let survey = self.survey(extent.in_granules(), movable, 0, &passed);
        survey.demand.saturating_sub(survey.spare)
    }

    /// The steps after which `extent` can be made ready, unless its `lack` is more than the room.
    pub fn plan(
        &self,
        extent: Extent,
        supply: Supply,
        passed: impl Fn(Fence) -> bool,
    ) -> Option<Plan> {
        let extent = extent.in_granules();
        let survey = self.survey(extent, self.movable_bytes(&passed), supply.room, &passed);
        let mut kept: Vec<_> = survey.kept.iter().map(|&(id, _)| id).collect();
        kept.sort_unstable();
        let mut spares = self.longest_idle_last(&passed);
        spares.retain(|id| kept.binary_search(id).is_err());
        let mut builder = Builder {
            pages: self,
            extent,
            supply,
            slack: (survey.spare.saturating_add(supply.room)).checked_sub(survey.demand)?,
            spares,
            unmapped: runs(survey.unmapped),
            released: Vec::new(),
            placed: Vec::new(),
            plan: Plan {
                leaving: survey.leaving,
                ..Plan::default()
            },
        };
        let mut at = extent.start;
        for (_, mapping) in survey.kept {
            builder.fill(Extent {
                start: at,
                end: mapping.start,
            });
            at = mapping.end;
        }
        builder.fill(Extent {
            start: at,
            ..extent
        });
        Some(builder.finish())
    }

    /// The steps that give back at least `bytes`, or else every page that can go.
    pub fn plan_release(&self, bytes: u64, passed: impl Fn(Fence) -> bool) -> Plan {
        let (mut plan, mut total) = (Plan::default(), 0);
        let chosen = self
            .longest_idle_last(&passed)
            .into_iter()
            .rev()
            .take_while(|&id| {
                let is_needed = total < bytes;
                total += self.page(id).size;
                is_needed
            });
        self.add_removals(&mut plan, Vec::new(), chosen.collect());
        plan
    }

    /// The pages that can move. Of those that fell idle together the highest goes first, since
    /// best fit comes back to low addresses soonest.
    fn longest_idle_last(&self, passed: &impl Fn(Fence) -> bool) -> Vec<PageId> {
        let movable = self.pages.iter().filter(|(_, page)| page.can_move(passed));
        let mut ranked: Vec<_> = movable
            .map(|(id, page)| {
                (
                    Reverse(page.idle.map(|idle| idle.since)),
                    page.home,
                    id as u32,
                )
            })
            .collect();
        ranked.sort_unstable();
        ranked.into_iter().map(|(_, _, id)| PageId(id)).collect()
    }

    /// Adds the steps that unmap `unmapped`, which is sorted runs, and get rid of `released`.
    fn add_removals(&self, plan: &mut Plan, unmapped: Vec<Extent>, released: Vec<PageId>) {
        let mappings = released.iter().flat_map(|&id| self.page(id).mappings());
        let mut all: Vec<_> = mappings.filter(|&m| !is_within(&unmapped, m)).collect();
        all.extend(unmapped);
        plan.steps
            .extend(self.runs_within_regions(all).map(Step::Unmap));
        for page in released {
            let (handle, size) = (self.page(page).handle, self.page(page).size);
            plan.steps.push(Step::Release { page, handle, size });
            plan.leaving.push(page);
        }
    }

    /// Two regions may happen to touch, but no driver call may cover both.
    fn runs_within_regions(&self, extents: Vec<Extent>) -> impl Iterator<Item = Extent> {
        runs(extents).into_iter().flat_map(|run| {
            let regions = self.regions[self.region_index(run.start)..].iter();
            let parts = regions.map(move |region| region.extent.overlap(run));
            parts.take_while(|part| !part.is_empty())
        })
    }
}

fn is_within(runs: &[Extent], extent: Extent) -> bool {
    let at = runs.partition_point(|run| run.end <= extent.start);
    runs.get(at).is_some_and(|run| run.covers(extent))
}

/// Chooses a page for each gap. It cannot get stuck: any spare page can be released to make room
/// for smaller ones, and pages stick out of the extent only as far as there is slack.
struct Builder<'a> {
    pages: &'a Pages,
    extent: Extent,
    supply: Supply,
    /// Bytes that are to be had beyond what the extent needs.
    slack: u64,
    spares: Vec<PageId>,
    unmapped: Vec<Extent>,
    released: Vec<PageId>,
    placed: Vec<(Option<PageId>, Extent)>,
    plan: Plan,
}

impl Builder<'_> {
    fn fill(&mut self, mut gap: Extent) {
        while !gap.is_empty() {
            let (page, size) = self.choose(self.largest_slot(gap.start));
            let slot = self.pages.region(gap.start).slot(gap.start, size);
            self.slack -= size - slot.overlap(self.extent).size();
            self.placed.push((page, slot));
            gap.start = slot.end;
        }
    }

    /// The size of the largest page that could back `address`.
    fn largest_slot(&self, address: u64) -> u64 {
        let region = self.pages.region(address);
        let is_open = |size| {
            let slot = region.slot(address, size);
            let overhang = size - slot.overlap(self.extent).size();
            region.extent.covers(slot)
                && self
                    .placed
                    .last()
                    .is_none_or(|(_, last)| last.end <= slot.start)
                && overhang <= self.slack
                && (overhang < self.supply.overhang || self.supply.easy_room < size)
                && (self.pages.mappings(slot)).all(|(_, m)| is_within(&self.unmapped, m))
        };
        let sizes = self.spares.iter().map(|&id| self.pages.page(id).size);
        let mut size = sizes.fold(self.supply.page_size, u64::max);
        while size > GRANULE && !is_open(size) {
            size /= 2;
        }
        size
    }

    /// A spare page, or else none and the size for a new one.
    fn choose(&mut self, slot_size: u64) -> (Option<PageId>, u64) {
        let size_of = |id: PageId| self.pages.page(id).size;
        let wanted = slot_size.min(self.supply.page_size);
        while self.supply.easy_room < wanted {
            // Of the largest that fit, `max_by_key` gives the last: the longest idle.
            let fitting =
                (0..self.spares.len()).filter(|&at| size_of(self.spares[at]) <= slot_size);
            let best = fitting.max_by_key(|&at| size_of(self.spares[at]).min(wanted));
            if let Some(at) = best.filter(|_| self.supply.can_alias) {
                let page = self.spares.remove(at);
                self.plan.leaving.push(page);
                return (Some(page), size_of(page));
            }
            let Some(page) = self.spares.pop() else { break };
            self.released.push(page);
            self.supply.room = self.supply.room.saturating_add(size_of(page));
            self.supply.easy_room += size_of(page);
        }
        let size = wanted.min(1 << self.supply.room.ilog2());
        self.plan.uneasy_bytes += size.saturating_sub(self.supply.easy_room);
        self.supply.room -= size;
        self.supply.easy_room = self.supply.easy_room.saturating_sub(size);
        (None, size)
    }

    fn finish(mut self) -> Plan {
        (self.pages).add_removals(&mut self.plan, self.unmapped, self.released);
        for &(page, at) in &self.placed {
            self.plan.steps.push(match page {
                Some(page) => Step::Map {
                    page,
                    handle: self.pages.page(page).handle,
                    at,
                },
                None => Step::Create(at),
            });
        }
        let placed = self.placed.into_iter().map(|(_, at)| at).collect();
        self.plan
            .steps
            .extend(runs(placed).into_iter().map(Step::Grant));
        self.plan
    }
}
