//! A commit's or a wake's turn at getting pages. Each turn starts from what the books say, so it
//! does not matter what other threads and the handler have done in between.

use super::Pool;
use super::attempt::{Attempt, Growth, Next, Request, Target};
use super::books::Books;
use super::grow::{easy_supply, is_within_minimum};
use crate::backing::PageBacking;
use crate::error::{Error, Result};
use crate::extent::GRANULE;
use crate::limits::Room;
use crate::registry::Gate;
use crate::space::{Rest, Supply, Wait, Wanted};

impl Pool {
    pub(super) fn pages_for(&self, what: &str) -> Result<&PageBacking> {
        self.backing.as_pages().ok_or_else(|| {
            Error::unavailable(format_args!(
                "{self} cannot {what}, since its memory is not mapped; use a \"host\" pool, or a \
                 \"cuda\" pool with backend=mapped"
            ))
        })
    }

    fn wanted(&self, books: &Books, target: Target) -> Result<Vec<Wanted>> {
        Ok(match target {
            Target::Commit(address, extent) => {
                let (range, committed) = books.space.buffer(self.live(books, address)?)?;
                let extent = committed.hull_of_gaps(extent.overlap(range));
                Vec::from_iter((!extent.is_empty()).then_some(Wanted {
                    extent,
                    is_granular: true,
                }))
            }
            Target::Wake(wards) => {
                let asleep = wards
                    .iter()
                    .filter(|&&ward| books.space.rest(ward) == Rest::Asleep);
                asleep
                    .flat_map(|&ward| books.space.memory_of(ward))
                    .collect()
            }
            Target::Block | Target::Minimum => unreachable!("these have no addresses yet"),
        })
    }

    pub(super) fn fill(
        &self,
        gate: &Gate,
        pages: &PageBacking,
        request: &Request,
        room: &Room,
        attempt: &Attempt,
    ) -> Result<Growth> {
        let mut books = self.lock_to_grow(request, room)?;
        let is_thrifty = is_within_minimum(&books, request.size);
        if request.size > room.easy() || is_thrifty {
            books.space.recover_for_anybody()?;
        }
        let all = self.wanted(&books, request.target)?;
        for wanted in &all {
            match books.space.wait_to_fill(wanted.extent, request.user)? {
                Wait::Passed => {}
                wait => return Ok(Growth::Occupied(wait)),
            }
        }
        let (lack, first) = (books.space.lack_to_fill(&all), books.meter.reserved());
        if lack > room.hard() {
            let fits = |books: &mut Books| {
                books.space.recover_for_anybody()?;
                Ok(books
                    .space
                    .lack_to_fill(&self.wanted(books, request.target)?)
                    <= room.hard())
            };
            return self.short(books, request, Some(lack), true, fits);
        }
        if lack > room.easy() {
            books.space.note_headroom_taken();
        }
        for &wanted in &all {
            if books.space.try_fill(wanted) {
                continue;
            }
            let held = books.meter.reserved();
            let left = |room: u64| room.saturating_add(first).saturating_sub(held);
            let easy_room = if is_thrifty { 0 } else { left(room.easy()) };
            let easy = Supply {
                room: easy_room,
                easy_room,
                ..easy_supply(room, request.size, pages)
            };
            let Some(plan) = books.space.plan_filling(wanted, easy, left(room.hard())) else {
                let lack = books
                    .space
                    .lack_to_fill(&all)
                    .max(left(room.hard()) + GRANULE);
                return match held == first {
                    true => self.short(books, request, Some(lack), true, |_| Ok(false)),
                    false => Ok(Growth::Again),
                };
            };
            let carried_out;
            (books, carried_out) = self.carry_out(gate, books, pages, &plan);
            if let Err(failure) = carried_out {
                return self.after_failed_plan((gate, books, pages), held, failure, attempt);
            }
            // While the books were open, a buffer may have been freed, or given up other pages.
            let is_unchanged = |now: &Wanted| now.extent == wanted.extent;
            if let Target::Commit(..) = request.target
                && (!self
                    .wanted(&books, request.target)?
                    .iter()
                    .any(is_unchanged)
                    || books.space.wait_to_fill(wanted.extent, request.user)? != Wait::Passed)
            {
                return Ok(Growth::Again);
            }
            books.space.try_fill(wanted);
        }
        if !self
            .wanted(&books, request.target)?
            .into_iter()
            .all(|it| books.space.is_filled(it))
        {
            return Ok(Growth::Again);
        }
        books.recount_zones();
        match request.target {
            Target::Commit(address, extent) => self.finish_commit(&mut books, address, extent)?,
            Target::Wake(wards) => self.finish_wake(gate, books, wards)?,
            Target::Block | Target::Minimum => {}
        }
        Ok(Growth::Served(0))
    }

    /// For pages that were given up on another stream, and are wanted again at the same place.
    pub(super) fn wait_for_pages(
        &self,
        wait: Wait,
        request: &Request,
        attempt: &Attempt,
    ) -> Result<Next> {
        match wait {
            Wait::Queued if !attempt.is_out_of_time => Ok(Next::Wait),
            Wait::Unfenced if !attempt.is_out_of_time => Ok(Next::FenceLate),
            Wait::AnyStream
                if !request.user.is_capturing && self.books.lock().space.can_synchronize()? =>
            {
                Ok(Next::Synchronize {
                    for_siblings: false,
                })
            }
            _ => Err(Error::wrong_state(
                "another stream has decommitted these pages and not finished with them, and wait= or \
                 a capture forbids waiting; commit on that stream, or synchronise it first",
            )),
        }
    }
}
