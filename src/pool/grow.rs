//! Putting pages under a request, in a mapped, host or virtual pool.

use super::Pool;
use super::books::Books;
use super::census::Shortage;
use super::request::{Attempt, Growth, Request};
use super::room::Room;
use super::siblings::Gate;
use crate::device::memory::PageSource;
use crate::device::poison::Locked;
use crate::error::{Error, Result};
use crate::heap::{Hole, NodeId};
use crate::order::{Fence, LaneId, Outlook};
use crate::pages::{Plan, Step, Supply};
use crate::span::{GRANULE, Span};

/// Addresses reserved for each byte that a pool may hold. Holes cost addresses and no memory.
const ADDRESS_FACTOR: u64 = 2;
/// With each so many pools on a device, new ones reserve half as much, down to `MIN_RANGE`.
const POOLS_PER_HALVING: usize = 8;
const MIN_RANGE: u64 = 1 << 30;

impl Pool {
    pub(super) fn grow_pages(
        &self,
        gate: &Gate,
        source: &dyn PageSource,
        request: &Request,
        room: &Room,
        attempt: &mut Attempt,
    ) -> Result<Growth> {
        let mut books = self.books.lock();
        let mut supply = Supply {
            room: room.easy(),
            easy_room: room.easy(),
            page_size: room.page_size(request.size),
            overhang: room.overhang(request.size),
            can_alias: source.can_alias(),
        };
        // With room to spare, grow: pages that stay where they are cost nothing later.
        let mut found = books.plan_best_fit(request, supply, |_, _| false);
        if found.is_none() {
            supply.room = room.hard();
            books.recover_all(request.user.identity)?;
            found = books.plan_best_fit(request, supply, |books, fence| {
                books.order.has_passed(fence)
            });
        }
        let (hole, span, plan) = match found {
            Some(found) => found,
            None => {
                let passed = |fence| books.order.has_passed(fence);
                let cheapest = books.cheapest_place(request, Outlook::Passed);
                let plan = cheapest.and_then(|place| books.pages.plan(place.span, supply, passed));
                match cheapest.zip(plan) {
                    Some((place, plan)) => (place.hole, place.span, plan),
                    None => {
                        let lack = cheapest.map(|place| place.lack);
                        return self.no_place(books, source, request, room, attempt, lack);
                    }
                }
            }
        };
        if plan.uneasy_bytes > 0 && room.sibling_bytes > 0 && !attempt.spared_headroom {
            return Ok(Growth::Crowded(plan.uneasy_bytes));
        }
        if plan.uneasy_bytes > 0
            && attempt.may_synchronize_early(request)
            && books.would_a_sync_free(plan.uneasy_bytes)
        {
            return Ok(Growth::Unsynchronized);
        }

        let (claimed, undo) = books.heap.claim(hole, span);
        let held = books.stats.reserved.now;
        let (mut books, carried_out) = self.carry_out(gate, books, source, &plan);
        if let Err((error, bytes)) = carried_out {
            books.unclaim(claimed, undo);
            if source.refuses_at_grant() {
                // Kept, the new pages would pass for memory that the system has given.
                let made = books.stats.reserved.now.saturating_sub(held);
                let plan = (books.pages).plan_release(made, |fence| books.order.has_passed(fence));
                let (_books, released) = self.carry_out(gate, books, source, &plan);
                released.map_err(|(error, _)| error)?;
            }
            return attempt.classify(error, bytes);
        }
        books.wake(span).expect("the plan was carried out");
        Ok(Growth::Served(books.serve_claimed(claimed, request)))
    }

    /// No hole will do: the best lacks `lack` bytes, or there is none. Fresh addresses may.
    fn no_place(
        &self,
        books: Locked<Books>,
        source: &dyn PageSource,
        request: &Request,
        room: &Room,
        attempt: &mut Attempt,
        lack: Option<u64>,
    ) -> Result<Growth> {
        let size = request.size.next_multiple_of(GRANULE);
        let movable = books
            .pages
            .movable_bytes(|fence| books.order.has_passed(fence));
        let fresh_lack = (!attempt.lacks_addresses).then(|| size.saturating_sub(movable));
        if fresh_lack.is_some_and(|lack| lack <= room.hard()) {
            drop(books);
            attempt.lacks_addresses = !self.add_range(source, size)?;
            return Ok(Growth::Again);
        }
        let lack = lack.into_iter().chain(fresh_lack).min();
        // A pool at its limit waits often, so the usual case is told without counting all blocks.
        let after_waiting = || books.cheapest_place(request, Outlook::Queued);
        if !attempt.is_out_of_time && after_waiting().is_some_and(|place| place.lack <= room.hard())
        {
            return Ok(Growth::Short(Shortage {
                lack,
                prospects: None,
            }));
        }
        Ok(Growth::Short(books.shortage(
            request.size,
            lack,
            !attempt.lacks_addresses,
        )))
    }

    /// Reserves at least `size` addresses, and far more if the driver will give them.
    pub(super) fn add_range(&self, source: &dyn PageSource, size: u64) -> Result<bool> {
        let crowding = (self.device.pool_count() / POOLS_PER_HALVING).min(32);
        let books = self.books.lock();
        let reserved: u64 = books.heap.ranges().map(|(range, _)| range.size()).sum();
        let ample = ((ADDRESS_FACTOR * self.capacity(books.limit)) >> crowding).max(MIN_RANGE);
        let ample = ample.max(reserved.min(ADDRESS_FACTOR * self.device_bytes));
        let ample = ample.min(books.range_cap).min(source.spare_addresses());
        drop(books);

        let first = ample.max(size).next_multiple_of(GRANULE);
        let mut wanted = first;
        let start = loop {
            match source.reserve(wanted)? {
                Some(start) => break start,
                None if wanted == size => return Ok(false),
                None => wanted = (1 << (wanted - 1).ilog2()).max(size),
            }
        };
        let (range, mut books) = (Span::at(start, wanted), self.books.lock());
        books.heap.add_range(range);
        books.pages.add_region(range);
        if wanted < first {
            books.range_cap = wanted;
        }
        Ok(true)
    }

    /// Calls the driver with the books unlocked, and enters each call that worked. An error
    /// comes with the size of the step that met it.
    pub(super) fn carry_out<'a>(
        &'a self,
        _: &Gate,
        mut books: Locked<'a, Books>,
        source: &dyn PageSource,
        plan: &Plan,
    ) -> (Locked<'a, Books>, std::result::Result<(), (Error, u64)>) {
        let _alarm = self.books.alarm();
        books.pages.begin(plan);
        drop(books);
        let result = (plan.steps.iter())
            .try_for_each(|&step| self.take_step(source, step).map_err(|e| (e, step.size())));
        let mut books = self.books.lock();
        books.pages.end();
        (books, result)
    }

    fn take_step(&self, source: &dyn PageSource, step: Step) -> Result<()> {
        match step {
            Step::Unmap(run) => {
                source.unmap(run)?;
                self.books.lock().pages.unmapped(run);
            }
            Step::Release { page, handle, size } => {
                source.release(handle)?;
                let mut books = self.books.lock();
                books.pages.released(page);
                self.count_returned(&mut books, size);
            }
            Step::Create(at) => {
                let handle = source.create(at.size())?;
                let mut books = self.books.lock();
                let page = books.pages.created(handle, at.size());
                self.count_taken(&mut books, at.size());
                drop(books);
                self.take_step(source, Step::Map { page, handle, at })?;
            }
            Step::Map { page, handle, at } => {
                source.map(handle, at)?;
                self.books.lock().pages.mapped(page, at);
            }
            Step::Grant(run) => {
                source.grant(run)?;
                self.books.lock().pages.granted(run);
            }
        }
        Ok(())
    }
}

/// Where a block could go, and the bytes of new pages that it would need there.
#[derive(Clone, Copy)]
struct Place {
    hole: NodeId,
    span: Span,
    lack: u64,
}

impl Books {
    fn plan_best_fit(
        &self,
        request: &Request,
        supply: Supply,
        passed: impl Fn(&Self, Fence) -> bool,
    ) -> Option<(NodeId, Span, Plan)> {
        let hole = self.best_fit_for(request)?;
        let span = Span::at(self.heap[hole].span().start, request.size);
        let plan = self.pages.plan(span, supply, |fence| passed(self, fence))?;
        Some((hole, span, plan))
    }

    /// The place that needs the least memory once fences up to `outlook` have passed. Besides the
    /// ends of each hole it tries wherever pages lie, since a stream may reuse its own at once.
    fn cheapest_place(&self, request: &Request, outlook: Outlook) -> Option<Place> {
        let (size, own) = (request.size, self.order.lane_of(request.user.identity));
        let passed = |fence| self.order.outlook(fence) <= outlook;
        let movable = self.pages.movable_bytes(passed);
        let lanes = [own]
            .into_iter()
            .chain((own != LaneId::CLEAN).then_some(LaneId::CLEAN));
        let places = lanes
            .flat_map(|lane| self.heap.holes(lane, size))
            .flat_map(|hole| {
                let Span { start: first, end } = self.heap[hole].span();
                let last = end - size;
                let starts = [first, first.next_multiple_of(GRANULE), last].into_iter();
                let starts = starts.chain(self.pages.home_runs(self.heap[hole].span()));
                starts.map(move |start| {
                    let span = Span::at(start.clamp(first, last), size);
                    let lack = self.pages.lack(span, movable, passed);
                    Place { hole, span, lack }
                })
            });
        places.min_by_key(|place| (place.lack, self.heap[place.hole].span().size(), place.span))
    }

    fn unclaim(&mut self, claimed: NodeId, undo: Hole) {
        // A lane whose fence has passed may have been retired in the meantime.
        let is_clean = undo.dirty.is_empty() || self.order.has_passed(undo.fence);
        self.heap
            .give(claimed, if is_clean { Hole::CLEAN } else { undo });
        self.tracking.is_complete = false;
    }
}
