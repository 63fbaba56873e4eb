//! Taking a segment for a request, and freeing those that growing sizes have left behind.

use std::time::Duration;

use super::Pool;
use super::attempt::{Attempt, Growth, Request, Shortage};
use super::books::Books;
use super::grow::before_headroom;
use crate::backing::SegmentBacking;
use crate::error::Result;
use crate::extent::GRANULE;
use crate::limits::Room;
use crate::registry::Gate;
use crate::space::Space;

/// Outgrown segments go before the pool would hold this many times its live peak.
const MOST_BLOAT: u64 = 3;
/// With room to grow, freeing them is worth no longer a wait for the device than this.
const SHEDDING_PATIENCE: Duration = Duration::from_millis(250);

impl Pool {
    pub(super) fn add_segment(
        &self,
        _: &Gate,
        segments: &SegmentBacking,
        request: &Request,
        room: &Room,
        attempt: &Attempt,
    ) -> Result<Growth> {
        let (needed, user) = (
            request.size.next_multiple_of(GRANULE),
            request.user.identity,
        );
        let uneasy = needed.saturating_sub(room.easy());
        let mut books = self.lock_to_grow(request, room)?;
        if uneasy > 0 {
            books.space.recover_all(user)?;
        }
        if let Some(claim) = books
            .space
            .claim_in_segment(request.size, request.user, uneasy > 0)?
        {
            return Ok(Growth::Served(books.serve(claim, request)));
        }
        let is_stalled = attempt.is_drained == Some(false);
        let idle = match uneasy > 0 && !is_stalled {
            true => books.space.movable_bytes(),
            false => 0,
        };
        let lack = needed.saturating_sub(idle);
        if lack > room.hard() {
            if !attempt.is_out_of_time && books.space.arena_awaits_work(request.user)? {
                let (lack, details) = (Some(lack), None);
                return Ok(Growth::Short(Shortage { lack, details }));
            }
            let fits = |books: &mut Books| {
                books.space.recover_all(user)?;
                let is_freer = !is_stalled && books.space.movable_bytes() > idle;
                Ok(is_freer
                    || request.user.arena.is_none() && books.space.has_hole_for(request.size, user))
            };
            return self.short(books, request, Some(lack), true, fits);
        }
        if needed > room.hard() {
            return Ok(Growth::Cluttered(uneasy));
        }
        let elsewhere = idle + room.sibling_bytes;
        if let Some(first) = before_headroom(&books, request, attempt, uneasy, elsewhere) {
            return Ok(first);
        }
        let (usage, outgrown) = (
            books.usage(),
            books.space.outgrown_bytes(request.size, user),
        );
        drop(books);

        // Sizes are still creeping up once the outgrown have gone.
        let shed = u64::from(attempt.has_shed_outgrown) * needed;
        let mut size = room.segment_size(request.size, outgrown + shed, usage.spare() - outgrown);
        if request.user.arena.is_some() {
            size = size.min(Space::most_for_arena(request.size));
        }
        let is_bloated = (usage.reserved + size) / MOST_BLOAT >= usage.peak_with(request.size);
        if is_bloated && outgrown >= usage.reserved / 4 && outgrown > 0 && shed == 0 {
            return Ok(Growth::Outgrown(outgrown));
        }
        let segment = match self.budget().paying(size, || segments.allocate(size)) {
            Ok(segment) => segment,
            // Without the margin it may yet work.
            Err(error) => return attempt.classify(error, size.min(needed + GRANULE)),
        };
        let mut books = self.books.lock();
        self.count_taken(&mut books, size);
        if uneasy > 0 {
            books.space.note_headroom_taken();
        }
        let claim = books.space.add_segment(segment, request.size, request.user);
        books.recount_zones();
        Ok(Growth::Served(books.serve(claim, request)))
    }

    pub(super) fn shed_outgrown(&self, request: &Request, bytes: u64) -> Result<()> {
        let would_end_a_capture = || -> Result<bool> {
            Ok(request.user.is_capturing || !self.books.lock().space.can_synchronize()?)
        };
        let patience = request.wait.min(SHEDDING_PATIENCE);
        if self.backing.may_wait()
            && (would_end_a_capture()? || !self.drain(request.stream, patience)?)
        {
            return Ok(());
        }
        self.synchronize_alone()?;
        self.give_back(self.registry.gate(), bytes).map(drop)
    }
}
