//! Pages against a naive driver, which refuses whatever a real one would and knows which bytes
//! unfinished work may still touch.

use std::collections::BTreeMap;

use super::*;
use crate::extent::GRANULE;
use crate::fence::LaneId;

impl Pages {
    pub fn validate(&self) {
        let mut mappings = 0;
        for (id, page) in &self.pages {
            assert!(page.size.is_power_of_two() && page.size >= GRANULE);
            assert!(page.home.is_some() || page.idle.is_some());
            for mapping in page.mappings() {
                mappings += 1;
                let region = self.region(mapping.start);
                assert!(region.extent.covers(mapping));
                assert_eq!(region.slot(mapping.start, page.size), mapping);
                let serves = page.home == Some(mapping.start) && page.idle.is_none();
                assert!(!serves || !self.inaccessible.contains(&mapping.start));
                for granule in granules(mapping) {
                    assert_eq!(
                        self.first_mapping(granule),
                        Some((PageId(id as u32), mapping))
                    );
                    assert_eq!(region.is_ready(granule), serves);
                }
            }
        }
        let queued = self
            .idle
            .by_size()
            .flat_map(|(size, queue)| queue.map(move |id| (id, size)));
        let mut queued: Vec<_> = queued.collect();
        queued.sort_unstable();
        let idle = self.pages.iter().filter(|(_, page)| page.idle.is_some());
        assert!(
            idle.map(|(id, page)| (PageId(id as u32), page.size))
                .eq(queued)
        );
        let in_tables = self
            .regions
            .iter()
            .map(|region| self.mappings(region.extent).count());
        assert_eq!(in_tables.sum::<usize>(), mappings);
        for granule in self
            .regions
            .iter()
            .flat_map(|region| granules(region.extent))
        {
            let is_ready = self.region(granule.start).is_ready(granule);
            assert!(!is_ready || self.has_mappings(granule));
            assert!(is_ready || !self.warm.iter().any(|run| run.covers(granule)));
        }
    }
}

fn granules(extent: Extent) -> impl Iterator<Item = Extent> {
    let Extent { start, end } = extent.in_granules();
    (start..end)
        .step_by(GRANULE as usize)
        .map(|start| Extent::at(start, GRANULE))
}

/// Not aligned to the larger pages, as a driver's reservations need not be.
const REGION: Extent = Extent {
    start: 3 * GRANULE,
    end: 203 * GRANULE,
};

#[derive(Default)]
struct Driver {
    sizes: BTreeMap<u64, u64>,
    created: u64,
    /// By address: the handle, and whether access was granted.
    mappings: BTreeMap<u64, (u64, bool)>,
    /// By handle: the address through which it was last used, and until which tick.
    uses: BTreeMap<u64, (u64, u64)>,
    passed: u64,
}

impl Driver {
    fn held(&self) -> u64 {
        self.sizes.values().sum()
    }

    fn mapping_at(&self, address: u64) -> Option<(u64, u64, bool)> {
        let (&start, &(handle, granted)) = self.mappings.range(..=address).next_back()?;
        (address < start + self.sizes[&handle]).then_some((start, handle, granted))
    }

    /// The starts of the mappings that make up `run` exactly.
    fn whole_mappings(&self, run: Extent) -> Vec<u64> {
        let (mut at, mut starts) = (run.start, Vec::new());
        while at < run.end {
            starts.push(at);
            at += self.sizes[&self.mappings[&at].0];
        }
        assert_eq!(at, run.end);
        starts
    }

    fn take_step(&mut self, pages: &mut Pages, step: Step) {
        match step {
            Step::Spare(_) => unreachable!("no plan has one"),
            Step::Unmap(run) => {
                for start in self.whole_mappings(run) {
                    let (handle, _) = self.mappings.remove(&start).unwrap();
                    let in_use = |&(at, until): &(u64, u64)| at == start && until > self.passed;
                    assert!(
                        !self.uses.get(&handle).is_some_and(in_use),
                        "unmapped under work"
                    );
                }
                pages.unmapped(run);
            }
            Step::Release { page, handle, size } => {
                assert!(self.mappings.values().all(|&(mapped, _)| mapped != handle));
                assert_eq!(self.sizes.remove(&handle), Some(size));
                pages.released(page);
            }
            Step::Create(at) => {
                self.created += 1;
                let handle = self.created;
                self.sizes.insert(handle, at.size());
                let page = pages.created(handle, at.size());
                self.take_step(pages, Step::Map { page, handle, at });
            }
            Step::Map { page, handle, at } => {
                assert!(REGION.covers(at) && self.sizes[&handle] == at.size());
                assert!(granules(at).all(|granule| self.mapping_at(granule.start).is_none()));
                self.mappings.insert(at.start, (handle, false));
                pages.mapped(page, at);
            }
            Step::Grant(run) => {
                for start in self.whole_mappings(run) {
                    self.mappings.get_mut(&start).unwrap().1 = true;
                }
                pages.granted(run);
            }
        }
    }

    /// Says whether all steps were taken: now and then a call fails.
    fn carry_out(
        &mut self,
        pages: &mut Pages,
        plan: &Plan,
        card: u64,
        random: &mut fastrand::Rng,
    ) -> bool {
        let steps = if random.u32(..10) == 0 {
            random.usize(..=plan.steps.len())
        } else {
            usize::MAX
        };
        pages.begin(plan);
        for &step in plan.steps.iter().take(steps) {
            self.take_step(pages, step);
            assert!(self.held() <= card);
        }
        pages.end();
        steps >= plan.steps.len()
    }

    /// Work touches `extent` until the tick `until`.
    fn touch(&mut self, extent: Extent, until: impl Fn(Extent) -> u64) {
        for granule in granules(extent) {
            let (start, handle, granted) = self.mapping_at(granule.start).expect("mapped");
            let until = until(Extent::at(start, self.sizes[&handle]));
            let before = self.uses.insert(handle, (start, until));
            assert!(granted && before.is_none_or(|(at, tick)| at == start || tick <= self.passed));
        }
    }

    /// The granules of the pages that blocks or unfinished work pin, by address.
    fn pinned(&self) -> Vec<Extent> {
        let in_use = self
            .uses
            .iter()
            .filter(|(_, (_, until))| *until > self.passed);
        in_use
            .flat_map(|(handle, &(at, _))| granules(Extent::at(at, self.sizes[handle])))
            .collect()
    }
}

/// The free addresses around `address`.
fn hole_at(live: &[Extent], address: u64) -> Extent {
    let below = live
        .iter()
        .map(|block| block.end)
        .filter(|&end| end <= address);
    let above = live
        .iter()
        .map(|block| block.start)
        .filter(|&start| start >= address);
    Extent {
        start: below.max().unwrap_or(REGION.start),
        end: above.min().unwrap_or(REGION.end),
    }
}

fn play(seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    let (card, can_alias) = (random.u64(20..120) * GRANULE, !seed.is_multiple_of(4));
    let (mut pages, mut driver, mut live) = (Pages::new(), Driver::default(), Vec::<Extent>::new());
    pages.add_region(REGION, true);
    for tick in 1..400 {
        let seen = driver.passed;
        let passed = move |fence: Fence| fence.tick <= seen;
        match random.u32(..10) {
            0..5 => {
                let size = random.u64(1..24 * GRANULE);
                let extent = Extent::at(random.u64(REGION.start..REGION.end - size), size);
                if live.iter().any(|block| !block.overlap(extent).is_empty()) {
                    continue;
                }
                if pages.make_ready(extent, passed).is_err() {
                    let (room, pinned) = (card - driver.held(), driver.pinned());
                    let new = granules(extent)
                        .filter(|granule| !pinned.contains(granule))
                        .count();
                    let needed = (pinned.len() + new) as u64 * GRANULE;
                    let lack = pages.lack(
                        extent,
                        pages.movable_for(size + 2 * GRANULE, passed),
                        passed,
                    );
                    assert_eq!(lack, needed.saturating_sub(driver.held()), "seed {seed}");
                    let easy_room = random.u64(..=room) / GRANULE * GRANULE;
                    let page_size = GRANULE << random.u32(..4);
                    let plan = pages.plan(
                        extent,
                        Supply {
                            room,
                            easy_room,
                            page_size,
                            largest_page: page_size << random.u32(..3),
                            overhang: GRANULE << random.u32(..4),
                            can_alias,
                        },
                        passed,
                    );
                    assert_eq!(
                        plan.is_some(),
                        needed <= card,
                        "seed {seed}: it fits if it can"
                    );
                    let Some(plan) = plan else { continue };
                    if !driver.carry_out(&mut pages, &plan, card, &mut random) {
                        pages.validate();
                        continue;
                    }
                    pages.make_ready(extent, passed).unwrap();
                }
                assert!((0..20).all(|_| pages.is_ready_for(
                    extent,
                    LaneId(random.u32(..4)),
                    false
                )));
                driver.touch(extent, |_| u64::MAX);
                live.push(extent);
            }
            5..8 if !live.is_empty() => {
                let extent = live.swap_remove(random.usize(..live.len()));
                let hole = hole_at(&live, extent.start);
                let fence = Fence {
                    lane: LaneId(1),
                    tick,
                };
                pages.mark_idle(hole, extent, |_| Idle { fence, since: tick });
                driver.touch(
                    extent,
                    |page| if hole.covers(page) { tick } else { u64::MAX },
                );
            }
            8 => driver.passed = random.u64(driver.passed..tick),
            _ => {
                let (wanted, before) = (random.u64(..20) * GRANULE, driver.held());
                let plan = pages.plan_release(wanted, u64::MAX, passed);
                let most = before - driver.pinned().len() as u64 * GRANULE;
                if driver.carry_out(&mut pages, &plan, card, &mut random) {
                    assert!(before - driver.held() >= wanted.min(most), "seed {seed}");
                }
            }
        }
        pages.validate();
    }
}

#[test]
fn whatever_fits_is_placed_and_nothing_moves_under_work() {
    (0..60).for_each(play);
}
