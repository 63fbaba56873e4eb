//! Where a block goes when it needs pages that are not there yet, and the plan for that.

use super::apart::Usage;
use super::heap::{Hole, NodeId, Zone};
use super::order::{Identity, Stream, User, Wait};
use super::pages::{Plan, Step, Supply};
use super::{Claim, Space};
use crate::error::Result;
use crate::extent::{Extent, GRANULE};
use crate::fence::{ArenaId, LaneId};

/// Where a block could go, and the bytes of new pages that it would need there.
#[derive(Clone, Copy)]
struct Place {
    hole: NodeId,
    extent: Extent,
    lack: u64,
}

/// Good until the space is next changed.
pub struct Placement {
    arena: Option<ArenaId>,
    hole: NodeId,
    extent: Extent,
    pub plan: Plan,
}

pub enum Placing {
    Found(Placement),
    /// The best hole lacks this many bytes of new pages, or there is no hole.
    Lacks(Option<u64>),
}

/// Addresses that are set aside while their plan is carried out.
#[must_use]
pub struct Pending {
    arena: Option<ArenaId>,
    claimed: NodeId,
    extent: Extent,
    undo: Hole,
}

impl Space {
    /// `supply` has only the easy room. Up to `hard_room` is used if nothing else will do.
    /// With `usage`, the pool can add a range.
    pub fn place(
        &mut self,
        size: u64,
        who: User,
        supply: Supply,
        hard_room: u64,
        usage: Option<Usage>,
    ) -> Result<Placing> {
        if let Some(arena) = who.arena {
            return self.place_in_arena(arena, size, who, supply, hard_room);
        }
        let (zone, user) = (self.zone_for(size, who), who.identity);
        let wants_range =
            |usage| self.addresses_of(zone) == 0 || self.deserves_a_range(size, user, usage);
        // With room to spare, grow: pages that stay where they are cost nothing later.
        match self.best_fit(size, user) {
            Some((hole, extent)) => {
                if let Some(plan) = self
                    .pages
                    .plan_growth(extent, self.supply_for(hole, extent, supply))
                {
                    return Ok(Placing::Found(Placement {
                        arena: None,
                        hole,
                        extent,
                        plan,
                    }));
                }
            }
            None if size.next_multiple_of(GRANULE) <= supply.room
                && usage.is_some_and(wants_range) =>
            {
                return Ok(Placing::Lacks(None));
            }
            None => {}
        }
        let supply = Supply {
            room: hard_room,
            ..supply
        };
        // Lesser holes may be many, and seldom add up to a page.
        self.recover_down_to(size.min(GRANULE / 2), user)?;
        if let Some(placement) = self.plan_at(self.best_fit(size, user), supply) {
            return Ok(Placing::Found(placement));
        }
        self.recover_all(user)?;
        Ok(self.place_in(self.zone_for(size, who), size, user, supply))
    }

    fn place_in_arena(
        &mut self,
        id: ArenaId,
        size: u64,
        user: User,
        easy: Supply,
        hard_room: u64,
    ) -> Result<Placing> {
        self.check_awake(id)?;
        if self.fit_in_arena(size, user).is_none() {
            self.adopt_range(id, size)?;
        }
        if size.next_multiple_of(GRANULE) + GRANULE > easy.room {
            self.recover_for_anybody()?;
        }
        let Some((hole, extent)) = self.fit_in_arena(size, user) else {
            return Ok(Placing::Lacks(None));
        };
        // An arena keeps all that it takes, so its pages go by its own size.
        let reach = self.arena_size_with(id, extent);
        let largest_page = GRANULE.max(1 << (reach / 8).max(size).ilog2());
        let easy = Supply {
            page_size: easy.page_size.min(largest_page),
            largest_page,
            overhang: easy.overhang.min(reach / 32),
            ..easy
        };
        let mut plan = self.pages.plan_growth(extent, easy);
        if plan.is_none() {
            let all = Supply {
                room: hard_room,
                ..easy
            };
            plan = self
                .pages
                .plan(extent, all, |fence| self.order.has_passed(fence));
        }
        let (arena, passed) = (Some(id), |fence| self.order.has_passed(fence));
        Ok(match plan {
            Some(plan) => Placing::Found(Placement {
                arena,
                hole,
                extent,
                plan,
            }),
            None => {
                let movable = self.pages.movable_for(size + 2 * GRANULE, passed);
                Placing::Lacks(Some(self.pages.lack(extent, movable, passed)))
            }
        })
    }

    /// The last resort before waiting, straight after `place`.
    pub fn place_in_other_zone(&self, size: u64, user: User, supply: Supply) -> Placing {
        match user.arena {
            Some(_) => Placing::Lacks(None),
            None => self.place_in(
                self.zone_for(size, user).other(),
                size,
                user.identity,
                supply,
            ),
        }
    }

    fn place_in(&self, zone: Zone, size: u64, user: Identity, supply: Supply) -> Placing {
        let best = self.heap.best_fit(size, zone, self.order.lane_of(user));
        let front = |hole| (hole, Extent::at(self.heap[hole].extent().start, size));
        if let Some(placement) = self.plan_at(best.map(front), supply) {
            return Placing::Found(placement);
        }
        let cheapest = self.cheapest_place(zone, size, user, Wait::Passed);
        let placement = self.plan_at(cheapest.map(|at| (at.hole, at.extent)), supply);
        placement.map_or(Placing::Lacks(cheapest.map(|at| at.lack)), Placing::Found)
    }

    /// Among small blocks, any of which may be the last in its page, no page outgrows its block.
    fn supply_for(&self, hole: NodeId, extent: Extent, supply: Supply) -> Supply {
        let largest_page = match self.heap[hole].zone() {
            Zone::Small => GRANULE.max(1 << extent.size().ilog2()),
            Zone::Large => supply.largest_page,
        };
        Supply {
            page_size: supply.page_size.min(largest_page),
            largest_page,
            ..supply
        }
    }

    fn plan_at(&self, place: Option<(NodeId, Extent)>, supply: Supply) -> Option<Placement> {
        let (hole, extent) = place?;
        let plan = (self.pages).plan(extent, self.supply_for(hole, extent, supply), |fence| {
            self.order.has_passed(fence)
        })?;
        Some(Placement {
            arena: None,
            hole,
            extent,
            plan,
        })
    }

    /// The bytes of new pages that the best hole will lack once queued work is done.
    pub fn lack_once_done(&self, size: u64, user: Identity) -> Option<u64> {
        let place = |zone| self.cheapest_place(zone, size, user, Wait::Queued);
        let places = [Zone::Large, Zone::Small].into_iter().filter_map(place);
        places.map(|place| place.lack).min()
    }

    /// The place that needs the least memory once fences up to `wait` have passed. Besides the
    /// ends of each hole it tries wherever pages lie, since a stream may reuse its own at once.
    fn cheapest_place(&self, zone: Zone, size: u64, user: Identity, wait: Wait) -> Option<Place> {
        let own = self.order.lane_of(user);
        let passed = |fence| self.order.wait(fence) <= wait;
        let movable = self.pages.movable_for(size + 2 * GRANULE, passed);
        let lanes = [own]
            .into_iter()
            .chain((own != LaneId::CLEAN).then_some(LaneId::CLEAN));
        let places = lanes
            .flat_map(|lane| self.heap.holes_in(zone, lane, size))
            .flat_map(|hole| {
                let Extent { start: first, end } = self.heap[hole].extent();
                let last = end - size;
                let starts = [first, first.next_multiple_of(GRANULE), last].into_iter();
                let starts = starts.chain(self.pages.home_runs(self.heap[hole].extent()));
                starts.map(move |start| {
                    let extent = Extent::at(start.clamp(first, last), size);
                    let lack = self.pages.lack(extent, movable, passed);
                    Place { hole, extent, lack }
                })
            });
        places.min_by_key(|place| {
            (
                place.lack,
                self.heap[place.hole].extent().size(),
                place.extent,
            )
        })
    }

    pub fn begin_claim(&mut self, placement: &Placement) -> Pending {
        let (claimed, undo) =
            (self.heap_of_mut(placement.arena)).claim(placement.hole, placement.extent);
        Pending {
            arena: placement.arena,
            claimed,
            extent: placement.extent,
            undo,
        }
    }

    /// Its plan has been carried out.
    pub fn finish_claim(&mut self, pending: Pending, stream: Stream, user: Identity) -> Claim {
        (self.make_ready(pending.extent)).expect("the plan was carried out");
        // Another stream that grew there would come between this one's blocks.
        if pending.arena.is_none()
            && let Some(top) = self.heap.clean_top_after(pending.claimed)
            && let Some(lane) = self.order.lane_to_lend_to(stream, user)
        {
            self.heap.lend(top, lane);
        }
        Claim(pending.arena, pending.claimed)
    }

    pub fn undo_claim(
        &mut self,
        Pending {
            arena,
            claimed,
            undo,
            ..
        }: Pending,
    ) {
        if arena.is_some() {
            self.heap_of_mut(arena).give(claimed, undo);
            return;
        }
        // A lane whose fence has passed may have been retired in the meantime.
        let is_clean = undo.dirty.is_empty() || self.order.has_passed(undo.fence);
        (self.heap).give(claimed, if is_clean { Hole::CLEAN } else { undo });
        self.tracking.note_holes_changed();
    }

    /// Gives back at least `bytes` of idle pages, or all that no work can touch, within `most`.
    pub fn plan_release(&self, bytes: u64, most: u64) -> Plan {
        (self.pages).plan_release(bytes, most, |fence| self.order.has_passed(fence))
    }

    /// Until `end_plan`, the pages that it counts on stay as they are.
    pub fn begin_plan(&mut self, plan: &Plan) {
        self.pages.begin(plan);
    }

    pub fn end_plan(&mut self) {
        self.pages.end();
    }

    /// Enters a step that has worked, with the handle of the page that it `made`. Gives the step
    /// that has to follow it.
    pub fn enter_step(&mut self, step: Step, made: Option<u64>) -> Option<Step> {
        match step {
            Step::Unmap(run) => self.pages.unmapped(run),
            Step::Release { page, .. } => self.pages.released(page),
            Step::Create(at) => {
                let handle = made.expect("a new page");
                let page = self.pages.created(handle, at.size());
                return Some(Step::Map { page, handle, at });
            }
            Step::Spare(size) => drop(self.pages.created(made.expect("a new page"), size)),
            Step::Map { page, at, .. } => self.pages.mapped(page, at),
            Step::Grant(run) => self.pages.granted(run),
        }
        None
    }
}
