//! Taking memory for a request: claim under the lock, call unlocked, then commit or roll back.

use super::Pool;
use super::attempt::{Attempt, Growth, Request, Shortage};
use super::books::Books;
use crate::backing::{Appetite, PageBacking, SegmentBacking};
use crate::error::{Error, Result};
use crate::extent::GRANULE;
use crate::limits::Room;
use crate::os::poison::Locked;
use crate::registry::Gate;
use crate::space::{Placing, Plan, Step, Supply};

impl Pool {
    pub(super) fn grow_pages(
        &self,
        gate: &Gate,
        pages: &PageBacking,
        request: &Request,
        room: &Room,
        attempt: &mut Attempt,
    ) -> Result<Growth> {
        let (size, user) = (request.size, request.user.identity);
        let supply = Supply {
            room: room.easy(),
            easy_room: room.easy(),
            page_size: room.page_size(size),
            overhang: room.overhang(size),
            can_alias: pages.can_alias(),
        };
        let mut books = self.books.lock();
        let placement = match books.space.place(size, user, supply, room.hard())? {
            Placing::Found(placement) => placement,
            Placing::Lacks(lack) => {
                return self.no_place(books, pages, request, room, attempt, lack);
            }
        };
        let uneasy = placement.plan.uneasy_bytes;
        if let Some(first) = before_headroom(&books, request, attempt, uneasy, room.sibling_bytes) {
            return Ok(first);
        }

        let (pending, held) = (books.space.begin_claim(&placement), books.meter.reserved());
        let (mut books, carried_out) = self.carry_out(gate, books, pages, &placement.plan);
        if let Err((error, step)) = carried_out {
            books.space.undo_claim(pending);
            if let Step::Grant(_) = step {
                // The host and Windows find out only here whether there is memory. Kept, the new
                // pages would pass for memory that has been given.
                let plan = (books.space).plan_release(books.meter.reserved().saturating_sub(held));
                let (_books, released) = self.carry_out(gate, books, pages, &plan);
                released.map_err(|(error, _)| error)?;
            }
            return attempt.classify(error, step.size());
        }
        let claim = books.space.finish_claim(pending);
        Ok(Growth::Served(books.serve(claim, request)))
    }

    /// No hole will do: the best lacks `lack` bytes, or there is none. Fresh addresses may.
    fn no_place(
        &self,
        books: Locked<Books>,
        pages: &PageBacking,
        request: &Request,
        room: &Room,
        attempt: &mut Attempt,
        lack: Option<u64>,
    ) -> Result<Growth> {
        let size = request.size.next_multiple_of(GRANULE);
        let can_add = !attempt.lacks_addresses;
        let fresh_lack = can_add.then(|| size.saturating_sub(books.space.movable_bytes()));
        if fresh_lack.is_some_and(|lack| lack <= room.hard()) {
            drop(books);
            attempt.lacks_addresses = !self.add_range(pages, size)?;
            return Ok(Growth::Again);
        }
        let lack = lack.into_iter().chain(fresh_lack).min();
        // A pool at its limit waits often, so the usual case is told without counting all blocks.
        let once_done = || (books.space).lack_once_done(request.size, request.user.identity);
        if !attempt.is_out_of_time && once_done().is_some_and(|lack| lack <= room.hard()) {
            let details = None;
            return Ok(Growth::Short(Shortage { lack, details }));
        }
        Ok(short(&books, request, lack, can_add))
    }

    /// False if not even `size` addresses are to be had.
    pub(super) fn add_range(&self, pages: &PageBacking, size: u64) -> Result<bool> {
        let appetite = Appetite {
            pools_on_device: self.registry.pool_count(),
            capacity: self.capacity(&self.books.lock()),
            device_bytes: self.device_bytes,
        };
        let range = pages.reserve(size, appetite)?;
        let add = |range| self.books.lock().space.add_range(range);
        Ok(range.map(add).is_some())
    }

    /// Takes the steps with the books unlocked, and enters each that worked. An error comes with
    /// the step that met it.
    pub(super) fn carry_out<'a>(
        &'a self,
        _: &Gate,
        mut books: Locked<'a, Books>,
        pages: &PageBacking,
        plan: &Plan,
    ) -> (Locked<'a, Books>, std::result::Result<(), (Error, Step)>) {
        let _alarm = self.books.alarm();
        books.space.begin_plan(plan);
        drop(books);
        let result = (plan.steps.iter())
            .try_for_each(|&step| self.take_step(pages, step).map_err(|e| (e, step)));
        let mut books = self.books.lock();
        books.space.end_plan();
        (books, result)
    }

    fn take_step(&self, pages: &PageBacking, step: Step) -> Result<()> {
        let made = pages.take(step)?;
        let mut books = self.books.lock();
        match step {
            Step::Create(_) => self.count_taken(&mut books, step.size()),
            Step::Release { .. } => self.count_returned(&mut books, step.size()),
            _ => {}
        }
        let next = books.space.enter_step(step, made);
        drop(books);
        next.map_or(Ok(()), |next| self.take_step(pages, next))
    }

    pub(super) fn add_segment(
        &self,
        _: &Gate,
        segments: &SegmentBacking,
        request: &Request,
        room: &Room,
        attempt: &Attempt,
    ) -> Result<Growth> {
        let needed = request.size.next_multiple_of(GRANULE);
        let uneasy = needed.saturating_sub(room.easy());
        let mut books = self.books.lock();
        if uneasy > 0 {
            books.space.recover_all(request.user.identity)?;
        }
        if let Some(claim) = (books.space).claim_in_segment(request.size, request.user.identity) {
            return Ok(Growth::Served(books.serve(claim, request)));
        }
        let idle = books.space.movable_bytes();
        let lack = needed.saturating_sub(idle);
        if lack > room.hard() {
            return Ok(short(&books, request, Some(lack), true));
        }
        if needed > room.hard() {
            return Ok(Growth::Cluttered(uneasy));
        }
        let elsewhere = idle + room.sibling_bytes;
        if let Some(first) = before_headroom(&books, request, attempt, uneasy, elsewhere) {
            return Ok(first);
        }
        drop(books);

        let size = room.segment_size(request.size, idle);
        let segment = match segments.allocate(size) {
            Ok(segment) => segment,
            // Without the margin it may yet work.
            Err(error) => return attempt.classify(error, size.min(needed + GRANULE)),
        };
        let mut books = self.books.lock();
        self.count_taken(&mut books, size);
        let claim = books.space.add_segment(segment, request.size);
        Ok(Growth::Served(books.serve(claim, request)))
    }
}

/// What to try before taking `uneasy` bytes of the headroom, while up to `elsewhere` may be idle.
fn before_headroom(
    books: &Books,
    request: &Request,
    attempt: &Attempt,
    uneasy: u64,
    elsewhere: u64,
) -> Option<Growth> {
    if uneasy == 0 {
        return None;
    }
    if elsewhere > 0 && !attempt.spared_headroom {
        return Some(Growth::Crowded(uneasy));
    }
    let would_help = || (books.space).would_a_sync_free(uneasy, books.meter.reserved());
    (attempt.may_synchronize_early(request) && would_help()).then_some(Growth::Unsynchronized)
}

fn short(books: &Books, request: &Request, lack: Option<u64>, can_add: bool) -> Growth {
    let after = (books.space).after_waiting(request.size, books.meter.reserved(), can_add);
    let details = Some((after, books.holders()));
    Growth::Short(Shortage { lack, details })
}
