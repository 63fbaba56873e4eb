//! Which page of memory backs an address. This module only keeps the books and makes plans; the
//! pool calls the driver, and reports each call that worked.
//!
//! A page may be mapped at several addresses, but it serves at one, its home. The others are
//! aliases, kept so that the page can go back to them without a driver call. A page leaves home
//! only once its fence has passed, so no work can touch an alias, and one may go at any time.
//!
//! Invariants, checked by `validate`:
//! - a mapping is aligned to its size within its region, and mappings never overlap;
//! - a granule is ready exactly when it is the home of a page that is not idle;
//! - the idle pages are those in the queues;
//! - a page without a home is idle, and its fence has passed.
#![forbid(unsafe_code)]

mod idle;
mod plan;
mod region;
mod spares;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use idle::IdlePages;
pub use plan::{Plan, Step, Supply};
use region::Region;
use slab::Slab;

use crate::extent::{Extent, GRANULE};
use crate::fence::{Fence, LaneId};

/// Runs of ready addresses that are remembered, and the lookups that miss before one is replaced.
const WARM_RUNS: usize = 16;
const MISSES_PER_RUN: u32 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PageId(u32);

/// A page that no block lies in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Idle {
    pub fence: Fence,
    /// The pool's clock when it fell idle.
    pub since: u64,
}

struct Page {
    handle: u64,
    size: u64,
    home: Option<u64>,
    aliases: Vec<u64>,
    idle: Option<Idle>,
}

impl Page {
    fn mappings(&self) -> impl Iterator<Item = Extent> {
        let starts = self.home.iter().chain(&self.aliases);
        starts.map(|&start| Extent::at(start, self.size))
    }

    fn can_move(&self, passed: &impl Fn(Fence) -> bool) -> bool {
        self.idle.is_some_and(|idle| passed(idle.fence))
    }
}

/// Why `make_ready` could not make an extent ready.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NotReady {
    /// A page would come back to an alias, once this has passed.
    Until(Fence),
    NeedsPlan,
}

pub struct Pages {
    /// By address.
    regions: Vec<Region>,
    pages: Slab<Page>,
    idle: IdlePages,
    /// Addresses known to be ready, so that most requests need not look at the regions. Each lane
    /// and zone tends to keep to one run.
    warm: [Extent; WARM_RUNS],
    misses: u32,
    /// The pages that are at home among small blocks, and their bytes.
    small_homes: (u64, u64),
    /// Mappings that have not been granted access.
    inaccessible: BTreeSet<u64>,
    /// A plan is being carried out. It counts on aliases and homeless pages staying as they are.
    planned: bool,
}

impl Pages {
    pub fn new() -> Self {
        Self {
            regions: Vec::new(),
            pages: Slab::new(),
            idle: IdlePages::default(),
            warm: [Extent::EMPTY; WARM_RUNS],
            misses: 0,
            small_homes: (0, 0),
            inaccessible: BTreeSet::new(),
            planned: false,
        }
    }

    /// For memory that comes with its addresses: there are no pages, and everything is ready.
    pub fn always_ready() -> Self {
        Self {
            warm: [Extent::at(0, u64::MAX); WARM_RUNS],
            ..Self::new()
        }
    }

    pub fn add_region(&mut self, extent: Extent, is_small: bool) {
        let at = self
            .regions
            .partition_point(|region| region.extent < extent);
        self.regions.insert(at, Region::new(extent, is_small));
    }

    /// It must have no mappings.
    pub fn remove_region(&mut self, extent: Extent) {
        self.regions.retain(|region| region.extent != extent);
    }

    pub fn has_mappings(&self, extent: Extent) -> bool {
        self.mappings(extent).next().is_some()
    }

    fn region_index(&self, address: u64) -> usize {
        self.regions
            .partition_point(|region| region.extent.end <= address)
    }

    fn region(&self, address: u64) -> &Region {
        &self.regions[self.region_index(address)]
    }

    fn region_mut(&mut self, address: u64) -> &mut Region {
        let index = self.region_index(address);
        &mut self.regions[index]
    }

    fn page(&self, id: PageId) -> &Page {
        &self.pages[id.0 as usize]
    }

    fn page_mut(&mut self, id: PageId) -> &mut Page {
        &mut self.pages[id.0 as usize]
    }

    /// The first mapping that `extent` touches.
    fn first_mapping(&self, extent: Extent) -> Option<(PageId, Extent)> {
        if extent.is_empty() {
            return None;
        }
        let region = self.region(extent.start);
        let (id, address) = region.pages_in(extent).next()?;
        Some((id, region.slot(address, self.page(id).size)))
    }

    fn last_mapping(&self, extent: Extent) -> Option<(PageId, Extent)> {
        let region = (!extent.is_empty()).then(|| self.region(extent.start))?;
        let (id, address) = region.pages_in(extent).next_back()?;
        Some((id, region.slot(address, self.page(id).size)))
    }

    /// The mappings that `extent` touches, by address.
    fn mappings(&self, extent: Extent) -> impl Iterator<Item = (PageId, Extent)> {
        std::iter::successors(self.first_mapping(extent), move |(_, last)| {
            self.first_mapping(Extent {
                start: last.end,
                ..extent
            })
        })
    }

    /// Whether a block may be put at `extent` with nothing else done.
    #[inline]
    pub fn is_ready(&self, extent: Extent) -> bool {
        self.warm[0].covers(extent) || self.region(extent.start).is_ready(extent)
    }

    /// The same, and quicker for a lane that keeps asking.
    #[inline(always)]
    pub fn is_ready_for(&mut self, extent: Extent, lane: LaneId, is_small: bool) -> bool {
        let slot = (2 * lane.index() + usize::from(is_small)) % WARM_RUNS;
        self.warm[slot].covers(extent) || self.is_ready_elsewhere(extent, slot)
    }

    #[cold]
    #[inline(never)]
    fn is_ready_elsewhere(&mut self, extent: Extent, slot: usize) -> bool {
        let region = &self.regions[self.region_index(extent.start)];
        let is_ready = region.is_ready(extent);
        self.misses += u32::from(is_ready);
        if self.misses == MISSES_PER_RUN {
            (self.warm[slot], self.misses) = (region.ready_run(extent.start), 0);
        }
        is_ready
    }

    /// Makes `extent` ready without the driver, from idle pages that are at home there or have an
    /// alias there. Changes nothing if it cannot.
    pub fn make_ready(
        &mut self,
        extent: Extent,
        passed: impl Fn(Fence) -> bool,
    ) -> Result<(), NotReady> {
        let (mut covered, mut outcome) = (extent.start, Ok(()));
        for (id, mapping) in self.mappings(extent) {
            let page = self.page(id);
            if mapping.start > covered {
                break;
            }
            covered = mapping.end;
            if page.home == Some(mapping.start) {
                continue;
            }
            let wanted_twice = page
                .mappings()
                .any(|m| m != mapping && !m.overlap(extent).is_empty());
            let is_fixed = self.planned || self.inaccessible.contains(&mapping.start);
            match page.idle {
                Some(idle) if !wanted_twice && !is_fixed => {
                    if !passed(idle.fence) {
                        outcome = Err(NotReady::Until(idle.fence));
                    }
                }
                _ => return Err(NotReady::NeedsPlan),
            }
        }
        if covered < extent.end {
            return Err(NotReady::NeedsPlan);
        }
        outcome?;
        let mut rest = extent;
        while let Some((id, mapping)) = self.first_mapping(rest) {
            self.serve_at(id, mapping);
            rest.start = mapping.end;
        }
        Ok(())
    }

    fn serve_at(&mut self, id: PageId, mapping: Extent) {
        let page = &mut self.pages[id.0 as usize];
        if page.idle.take().is_none() {
            return;
        }
        self.idle.remove(id, page.size);
        if page.home != Some(mapping.start) {
            page.aliases.retain(|&alias| alias != mapping.start);
            self.rehome(id, Some(mapping.start));
        }
        self.region_mut(mapping.start).set_ready(mapping, true);
    }

    /// Its old home becomes an alias.
    fn rehome(&mut self, id: PageId, home: Option<u64>) {
        let page = self.page_mut(id);
        let (old, size) = (std::mem::replace(&mut page.home, home), page.size);
        page.aliases.extend(old);
        let is_small = |at: Option<u64>| u64::from(at.is_some_and(|at| self.region(at).is_small));
        let ((count, bytes), comes, goes) = (self.small_homes, is_small(home), is_small(old));
        self.small_homes = (count + comes - goes, bytes + comes * size - goes * size);
    }

    pub fn small_homes(&self) -> (u64, u64) {
        self.small_homes
    }

    /// Marks idle the pages that touch `changed` and lie wholly in `hole`. Says if there were any.
    pub fn mark_idle(
        &mut self,
        hole: Extent,
        changed: Extent,
        idle: impl Fn(Extent) -> Idle,
    ) -> bool {
        let (mut rest, mut marked) = (changed, Extent::EMPTY);
        // The highest goes first, since best fit comes back to low addresses soonest.
        while let Some((id, mapping)) = self.last_mapping(rest) {
            rest.end = mapping.start;
            let page = &mut self.pages[id.0 as usize];
            if page.idle.is_none() && page.home == Some(mapping.start) && hole.covers(mapping) {
                page.idle = Some(idle(mapping));
                self.idle.push(id, page.size);
                self.region_mut(mapping.start).set_ready(mapping, false);
                marked = marked.hull(mapping);
            }
        }
        for run in self.warm.iter_mut().filter(|_| !marked.is_empty()) {
            if !run.overlap(marked).is_empty() {
                run.end = marked.start;
            }
        }
        !marked.is_empty()
    }

    /// Whether `extent` lies on pages that are at home there and could not serve anywhere else. At
    /// its ends, where it shares granules, any page will do.
    pub fn is_on_fixed_pages(&self, extent: Extent, passed: impl Fn(Fence) -> bool) -> bool {
        let inside = extent.whole_granules();
        let mut covered = inside.start;
        self.mappings(inside).all(|(id, mapping)| {
            let page = self.page(id);
            std::mem::replace(&mut covered, mapping.end) >= mapping.start
                && page.home == Some(mapping.start)
                && !page.can_move(&passed)
        }) && covered >= inside.end
    }

    /// The bytes of the pages that `plan` and `plan_release` could use, counted until `enough`.
    pub fn movable_bytes(&self, enough: u64, passed: impl Fn(Fence) -> bool) -> u64 {
        let idle = (self.idle.by_size().rev()).flat_map(|(_, queue)| queue);
        let mut total = 0;
        for page in idle.map(|id| self.page(id)) {
            if total >= enough {
                break;
            }
            total += u64::from(page.can_move(&passed)) * page.size;
        }
        total
    }

    /// Whether the longest idle of the smallest pages are `bytes` that can move.
    pub fn has_spare_granules(&self, bytes: u64, passed: impl Fn(Fence) -> bool) -> bool {
        let smallest = self.idle.by_size().take_while(|(size, _)| *size == GRANULE);
        let movable = (smallest.flat_map(|(_, queue)| queue))
            .take_while(|&id| self.page(id).can_move(&passed));
        movable.take((bytes / GRANULE) as usize).count() as u64 == bytes / GRANULE
    }

    /// No page has ever been larger.
    pub fn largest_size(&self) -> u64 {
        self.idle.largest_size()
    }

    /// As many of those as can make a difference to an extent of `size`.
    pub fn movable_for(&self, size: u64, passed: impl Fn(Fence) -> bool) -> u64 {
        self.movable_bytes(size + 4 * self.idle.largest_size().max(GRANULE), passed)
    }

    /// The homes that `extent` touches, and whether each page is idle there.
    pub fn homes_in(&self, extent: Extent) -> impl Iterator<Item = (Extent, Option<Idle>)> {
        let homes = (self.mappings(extent)).filter(|&(id, m)| self.page(id).home == Some(m.start));
        homes.map(|(id, mapping)| (mapping, self.page(id).idle))
    }

    /// Every page's home, and whether it is idle there.
    pub fn homes(&self) -> Vec<(Extent, Option<Idle>)> {
        let home = |page: &Page| Some((Extent::at(page.home?, page.size), page.idle));
        (self.pages.iter().filter_map(|(_, page)| home(page))).collect()
    }

    /// Where, in `extent`, each run of pages that are at home there begins.
    pub fn home_runs(&self, extent: Extent) -> impl Iterator<Item = u64> {
        let homes = self
            .mappings(extent)
            .filter(|&(id, m)| self.page(id).home == Some(m.start));
        let mut end = 0;
        homes.filter_map(move |(_, m)| {
            (std::mem::replace(&mut end, m.end) != m.start).then_some(m.start)
        })
    }

    pub fn rename_fences(&mut self, renamed: impl Fn(Fence) -> Fence) {
        for idle in self
            .pages
            .iter_mut()
            .filter_map(|(_, page)| page.idle.as_mut())
        {
            idle.fence = renamed(idle.fence);
        }
    }

    pub fn is_planned(&self) -> bool {
        self.planned
    }

    /// Starts to carry out `plan`. From here on the books are true after every step, so a plan
    /// that fails halfway needs no undoing: its pages are idle, and stay so.
    pub fn begin(&mut self, plan: &Plan) {
        self.planned = true;
        for &id in &plan.leaving {
            self.rehome(id, None);
        }
    }

    pub fn end(&mut self) {
        self.planned = false;
    }

    pub fn created(&mut self, handle: u64, size: u64) -> PageId {
        let idle = Idle {
            fence: Fence::PASSED,
            since: 0,
        };
        let id = PageId(self.pages.insert(Page {
            handle,
            size,
            home: None,
            aliases: Vec::new(),
            idle: Some(idle),
        }) as u32);
        self.idle.admit(id, size);
        self.idle.push(id, size);
        id
    }

    pub fn mapped(&mut self, id: PageId, mapping: Extent) {
        self.page_mut(id).aliases.push(mapping.start);
        self.region_mut(mapping.start).set_page(mapping, Some(id));
        self.inaccessible.insert(mapping.start);
    }

    pub fn granted(&mut self, run: Extent) {
        while let Some(&start) = self.inaccessible.range(run.start..run.end).next() {
            self.inaccessible.remove(&start);
        }
    }

    pub fn unmapped(&mut self, run: Extent) {
        let mut rest = run;
        while let Some((id, mapping)) = self.first_mapping(rest) {
            rest.start = mapping.end;
            self.page_mut(id)
                .aliases
                .retain(|&alias| alias != mapping.start);
            self.region_mut(mapping.start).set_page(mapping, None);
        }
        self.granted(run);
    }

    pub fn released(&mut self, id: PageId) {
        let page = self.pages.remove(id.0 as usize);
        self.idle.remove(id, page.size);
    }
}
