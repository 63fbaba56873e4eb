//! Plans: the driver calls that put pages under an extent, or give idle ones back.

use std::cmp::Reverse;

use super::spares::Spares;
use super::{Idle, PageId, Pages};
use crate::Set;
use crate::extent::{Extent, GRANULE, runs};
use crate::fence::Fence;

/// Pages that it would take this many of to fill a slot are released, and join into a new one.
const CRUMBS_PER_PAGE: u64 = 4;

/// Where pages may come from.
#[derive(Clone, Copy, Debug)]
pub struct Supply {
    /// Bytes of new pages that may be made at all.
    pub room: u64,
    /// The part of `room` to use before idle pages are taken from their homes.
    pub easy_room: u64,
    /// The size for new pages, a power of two. They are smaller where that is all that fits.
    pub page_size: u64,
    /// No larger page is moved to the extent.
    pub largest_page: u64,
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
    /// Make a page of this size, for later.
    Spare(u64),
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
            Self::Release { size, .. } | Self::Spare(size) => size,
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
    leaving: Set<PageId>,
    /// Bytes of the extent's granules with no page.
    demand: u64,
    /// Bytes of the idle pages that are free to go there.
    spare: u64,
}

impl Pages {
    /// `movable` is [`Self::movable_for`]. With `room` bytes to be had elsewhere, an idle page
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
            leaving: Set::default(),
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
                survey.leaving.insert(id);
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
                survey.leaving.insert(id);
                survey.demand += mapping.overlap(extent).size();
                survey.spare += mapping.size();
            }
            !goes
        });
        survey
    }

    /// The least bytes of new pages that `extent` needs, given [`Self::movable_for`].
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
        let movable = self.movable_for(extent.size(), &passed);
        let survey = self.survey(extent, movable, supply.room, &passed);
        let kept: Set<_> = survey.kept.iter().map(|&(id, _)| id).collect();
        let is_free = |id| self.page(id).can_move(&passed) && !kept.contains(&id);
        self.build(extent, supply, survey, Spares::new(self, &is_free))
    }

    /// The same from new pages alone.
    pub fn plan_growth(&self, extent: Extent, supply: Supply) -> Option<Plan> {
        let extent = extent.in_granules();
        let survey = self.survey(extent, 0, supply.room, &|_| false);
        self.build(extent, supply, survey, Spares::default())
    }

    fn build(
        &self,
        extent: Extent,
        supply: Supply,
        survey: Survey,
        spares: Spares,
    ) -> Option<Plan> {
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
                leaving: survey.leaving.into_iter().collect(),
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

    /// The steps that give back at least `bytes`, or else every page that can go, within `most`.
    pub fn plan_release(&self, bytes: u64, most: u64, passed: impl Fn(Fence) -> bool) -> Plan {
        let is_free = |id| self.page(id).can_move(&passed);
        let mut spares = Spares::new(self, &is_free);
        let (mut plan, mut chosen, mut total) = (Plan::default(), Vec::new(), 0);
        while total < bytes.min(most)
            && let Some((page, size)) = spares.take_oldest()
        {
            if size <= most - total {
                chosen.push(page);
                total += size;
            }
        }
        self.add_removals(&mut plan, Vec::new(), chosen);
        plan
    }

    /// The steps that leave `ranges` with no mapping. No work may touch the pages at home there.
    pub fn plan_clearing(&mut self, ranges: &[Extent]) -> Plan {
        let (mut plan, mut aliases, mut homed) = (Plan::default(), Vec::new(), Vec::new());
        for &range in ranges {
            self.mark_idle(range, range, |_| Idle {
                fence: Fence::PASSED,
                since: 0,
            });
            for (id, mapping) in self.mappings(range) {
                match self.page(id).home == Some(mapping.start) {
                    true => homed.push(id),
                    false => aliases.push(mapping),
                }
            }
        }
        homed.iter().for_each(|&id| {
            self.page_mut(id).idle = Some(Idle {
                fence: Fence::PASSED,
                since: 0,
            })
        });
        self.add_removals(&mut plan, runs(aliases), homed);
        plan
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
struct Builder<'a, 'b> {
    pages: &'a Pages,
    extent: Extent,
    supply: Supply,
    /// Bytes that are to be had beyond what the extent needs.
    slack: u64,
    spares: Spares<'b>,
    unmapped: Vec<Extent>,
    released: Vec<PageId>,
    placed: Vec<(Option<PageId>, Extent)>,
    plan: Plan,
}

impl Builder<'_, '_> {
    fn fill(&mut self, mut gap: Extent) {
        while !gap.is_empty() {
            let slot_size = self.largest_slot(gap.start);
            let (page, size) = self.choose(slot_size);
            let slot = self.pages.region(gap.start).slot(gap.start, size);
            self.slack -= size - slot.overlap(self.extent).size();
            self.placed.push((page, slot));
            gap.start = slot.end;
        }
    }

    /// The size of the largest page that could back `address`.
    fn largest_slot(&mut self, address: u64) -> u64 {
        let sizes = self.spares.firsts().map(|(size, _)| size);
        let mut size = sizes
            .fold(self.supply.page_size, u64::max)
            .min(self.supply.largest_page);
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
        while size > GRANULE && !is_open(size) {
            size /= 2;
        }
        size
    }

    /// A spare page, or else none and the size for a new one.
    fn choose(&mut self, slot_size: u64) -> (Option<PageId>, u64) {
        let wanted = slot_size.min(self.supply.page_size);
        while self.supply.easy_room < wanted {
            let fitting = self.spares.firsts().filter(|&(size, _)| size <= slot_size);
            let best = fitting.max_by_key(|&(size, (since, _))| (size.min(wanted), Reverse(since)));
            let (page, size) = match best.filter(|_| self.supply.can_alias) {
                Some((size, (_, page))) => {
                    self.spares.take(size);
                    if size * CRUMBS_PER_PAGE > wanted {
                        self.plan.leaving.push(page);
                        return (Some(page), size);
                    }
                    (page, size)
                }
                None => match self.spares.take_oldest() {
                    Some(oldest) => oldest,
                    None => break,
                },
            };
            self.released.push(page);
            self.supply.room = self.supply.room.saturating_add(size);
            self.supply.easy_room += size;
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
