//! Taking pages for a request: claim under the lock, call unlocked, then commit or roll back.

use super::Pool;
use super::attempt::{Attempt, Growth, Request, Shortage};
use super::books::Books;
use crate::backing::{Appetite, PageBacking};
use crate::error::{Error, Result};
use crate::explain::Holders;
use crate::extent::GRANULE;
use crate::limits::Room;
use crate::os::poison::Locked;
use crate::registry::Gate;
use crate::space::{Placing, Plan, Step, Supply, Zone};

impl Pool {
    pub(super) fn grow_pages(
        &self,
        gate: &Gate,
        pages: &PageBacking,
        request: &Request,
        room: &Room,
        attempt: &mut Attempt,
    ) -> Result<Growth> {
        let (size, user) = (request.size, request.user);
        let mut books = self.lock_to_grow(request, room)?;
        let supply = easy_supply(room, size, pages);
        let usage = (!attempt.lacks_addresses).then(|| books.usage());
        let mut placing = Placing::Lacks(None);
        if is_within_minimum(&books, size) {
            placing = (books.space).place(
                size,
                user,
                Supply {
                    room: 0,
                    easy_room: 0,
                    ..supply
                },
                0,
                None,
            )?;
        }
        if let Placing::Lacks(_) = placing {
            placing = books.space.place(size, user, supply, room.hard(), usage)?;
        }
        let placement = match placing {
            Placing::Found(placement) => placement,
            Placing::Lacks(lack) => {
                let whole = size.next_multiple_of(GRANULE);
                let fresh_lack = (!attempt.lacks_addresses)
                    .then(|| whole.saturating_sub(books.space.movable_bytes()));
                if fresh_lack.is_some_and(|lack| lack <= room.hard()) {
                    let zone = books.space.zone_for(size, user);
                    drop(books);
                    attempt.lacks_addresses = !self.add_range(pages, whole, zone)?;
                    return Ok(Growth::Again);
                }
                let all = Supply {
                    room: room.hard(),
                    ..supply
                };
                match books.space.place_in_other_zone(size, user, all) {
                    Placing::Found(placement) => placement,
                    Placing::Lacks(elsewhere) => {
                        let lack = [lack, fresh_lack, elsewhere].into_iter().flatten().min();
                        let fits = |books: &mut Books| {
                            let placing =
                                books.space.place(size, user, supply, room.hard(), None)?;
                            Ok(matches!(placing, Placing::Found(_)))
                        };
                        return match is_worth_waiting(&mut books, request, room, attempt)? {
                            true => Ok(Growth::Short(Shortage {
                                lack,
                                details: None,
                            })),
                            false => {
                                self.short(books, request, lack, !attempt.lacks_addresses, fits)
                            }
                        };
                    }
                }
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
            return self.after_failed_plan((gate, books, pages), held, (error, step), attempt);
        }
        if uneasy > 0 {
            books.space.note_headroom_taken();
        }
        let claim = books
            .space
            .finish_claim(pending, request.stream, user.identity);
        books.recount_zones();
        Ok(Growth::Served(books.serve(claim, request)))
    }

    /// The pool `held` so much before the plan.
    pub(super) fn after_failed_plan<'a>(
        &'a self,
        (gate, books, pages): (&Gate, Locked<'a, Books>, &PageBacking),
        held: u64,
        (error, step): (Error, Step),
        attempt: &Attempt,
    ) -> Result<Growth> {
        if let Step::Grant(_) = step {
            // The host and Windows find out only here whether there is memory. Kept, the new
            // pages would pass for memory that has been given.
            let plan =
                (books.space).plan_release(books.meter.reserved().saturating_sub(held), u64::MAX);
            let (_books, released) = self.carry_out(gate, books, pages, &plan);
            released.map_err(|(error, _)| error)?;
        }
        attempt.classify(error, step.size())
    }

    /// False if not even `size` addresses are to be had.
    pub(super) fn add_range(&self, pages: &PageBacking, size: u64, zone: Zone) -> Result<bool> {
        let (pools_on_device, books) = (self.registry.pool_count(), self.books.lock());
        let appetite = Appetite {
            pools_on_device: pools_on_device + books.space.arena_count(),
            capacity: self.capacity(&books),
            device_bytes: self.device_bytes,
            reserved: if books.space.arena_count() > 0 {
                0
            } else {
                books.space.addresses_of(zone)
            },
            zone,
        };
        drop(books);
        let range = pages.reserve(size, appetite)?;
        let space = &mut self.books.lock().space;
        match range {
            Some(range) => space.add_range(range, zone),
            None => space.note_no_addresses(zone),
        }
        Ok(range.is_some())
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

    pub(super) fn take_step(&self, pages: &PageBacking, step: Step) -> Result<()> {
        let made = match step {
            Step::Create(_) | Step::Spare(_) => {
                self.budget().paying(step.size(), || pages.take(step))?
            }
            _ => pages.take(step)?,
        };
        if let Step::Release { size, .. } = step {
            self.budget().give_back(size);
        }
        let mut books = self.books.lock();
        match step {
            Step::Create(_) | Step::Spare(_) => self.count_taken(&mut books, step.size()),
            Step::Release { .. } => self.count_returned(&mut books, step.size()),
            _ => {}
        }
        let next = books.space.enter_step(step, made);
        drop(books);
        next.map_or(Ok(()), |next| self.take_step(pages, next))
    }

    pub(super) fn lock_to_grow(&self, request: &Request, room: &Room) -> Result<Locked<'_, Books>> {
        match request.size > room.easy() {
            true => self.lock_for_recovery(request.user.identity),
            false => Ok(self.books.lock()),
        }
    }

    /// Counts all blocks for a request that lacks `lack`. If other threads got in meanwhile, `fits`
    /// says whether they have made room.
    pub(super) fn short(
        &self,
        books: Locked<Books>,
        request: &Request,
        lack: Option<u64>,
        can_add: bool,
        fits: impl FnOnce(&mut Books) -> Result<bool>,
    ) -> Result<Growth> {
        let (mut books, moment, has_let_go) = self.take_moment(books);
        if has_let_go && fits(&mut books)? {
            return Ok(Growth::Again);
        }
        let inventory = self.inventory(books, moment);
        let after = inventory.census.after_waiting(request.size, can_add);
        let details = Some((after, Holders::of(&inventory)));
        Ok(Growth::Short(Shortage { lack, details }))
    }
}

pub fn easy_supply(room: &Room, size: u64, pages: &PageBacking) -> Supply {
    Supply {
        room: room.easy(),
        easy_room: room.easy(),
        page_size: room.page_size(size),
        largest_page: u64::MAX,
        overhang: room.overhang(size),
        can_alias: pages.can_alias(),
    }
}

/// Then the pages that the pool was made with serve before new ones.
pub fn is_within_minimum(books: &Books, size: u64) -> bool {
    books.usage().live.saturating_add(size) <= books.limit.minimum()
}

/// A pool at its limit waits often, so the usual case is told without counting all blocks.
fn is_worth_waiting(
    books: &mut Books,
    request: &Request,
    room: &Room,
    attempt: &Attempt,
) -> Result<bool> {
    let (space, user) = (&mut books.space, request.user);
    Ok(match user.arena {
        _ if attempt.is_out_of_time => false,
        Some(_) => space.arena_awaits_work(user)?,
        None => (space.lack_once_done(request.size, user.identity))
            .is_some_and(|lack| lack <= room.hard()),
    })
}

/// What to try before taking `uneasy` bytes of the headroom, while up to `elsewhere` may be idle.
pub fn before_headroom(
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
    let may_synchronize = attempt.may_synchronize_early(request) && !attempt.has_weighed_sync;
    (may_synchronize && books.space.might_a_sync_help()).then_some(Growth::Unsynchronized(uneasy))
}
