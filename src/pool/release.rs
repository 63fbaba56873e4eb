//! Giving memory back: for a trim, a lower limit, another pool, or good.

use super::Pool;
use super::books::Books;
use crate::backing::{Backing, PageBacking, SegmentBacking};
use crate::cuda::graph;
use crate::error::{Error, Result};
use crate::os::poison::Locked;
use crate::registry::Gate;
use crate::space::{Identity, Wait};
use crate::text::Bytes;

impl Pool {
    /// Returns at least `bytes` to the device, or else all that can go without waiting. Says how
    /// much it was. The gate may have been open in between.
    pub(super) fn give_back(&self, gate: Gate, bytes: u64) -> Result<(Gate, u64)> {
        let minimum = self.books.lock().limit.minimum();
        self.give_back_within(gate, bytes, minimum)
    }

    /// The same, but it goes on holding `kept`.
    pub(super) fn give_back_within(
        &self,
        gate: Gate,
        bytes: u64,
        kept: u64,
    ) -> Result<(Gate, u64)> {
        if bytes == 0 {
            return Ok((gate, 0));
        }
        let mut books = self.lock_for_recovery(Identity::Nobody)?;
        books.space.recover_idle()?;
        let most = books.meter.reserved().saturating_sub(kept);
        match &self.backing {
            Backing::Segments(segments) => self.free_segments(gate, books, segments, (bytes, most)),
            Backing::Pages(pages) => {
                let (before, plan) = (
                    books.meter.reserved(),
                    books.space.plan_release(bytes, most),
                );
                let (books, result) = self.carry_out(&gate, books, pages, &plan);
                result.map_err(|(error, _)| error)?;
                Ok((gate, before - books.meter.reserved()))
            }
        }
    }

    /// The driver may wait for the device here, so the gate is open meanwhile.
    fn free_segments(
        &self,
        gate: Gate,
        mut books: Locked<Books>,
        segments: &SegmentBacking,
        (bytes, most): (u64, u64),
    ) -> Result<(Gate, u64)> {
        let chosen = books.space.take_idle_segments(bytes, most);
        drop(books);
        let total = chosen.iter().map(|(segment, _)| segment.size()).sum();
        if total == 0 {
            return Ok((gate, 0));
        }
        let (_alarm, releasing) = (self.books.alarm(), self.registry.begin_release());
        // A pool that needs no driver goes on in a forked child, which must not catch it halfway.
        let kept_gate = (!segments.free_may_wait()).then_some(gate);
        let mut result = Ok(());
        for (segment, zone) in chosen {
            result = result.and_then(|()| segments.free(segment.start));
            if result.is_ok() {
                self.budget().give_back(segment.size());
            }
            let mut books = self.books.lock();
            match result {
                Ok(()) => self.count_returned(&mut books, segment.size()),
                Err(_) => books.space.put_back(segment, zone),
            }
        }
        drop(releasing);
        result.map(|()| (kept_gate.unwrap_or_else(|| self.registry.gate()), total))
    }

    /// From those whose giving back `may_wait` for the device, or from the others.
    pub(super) fn take_from_siblings(
        &self,
        mut gate: Gate,
        bytes: u64,
        may_wait: bool,
    ) -> Result<(Gate, u64)> {
        let mut taken = 0;
        let siblings = if bytes > 0 { self.siblings() } else { vec![] };
        for sibling in (siblings.iter()).filter(|pool| pool.backing.may_wait() == may_wait) {
            let given;
            (gate, given) = sibling.give_to_sibling(gate, bytes.saturating_sub(taken))?;
            taken += given;
        }
        Ok((gate, taken))
    }

    /// The other pools' idle segments, whose giving back may wait for the device.
    pub(super) fn siblings_segment_bytes(&self) -> Result<u64> {
        let mut bytes = 0;
        for sibling in (self.siblings().iter()).filter(|pool| pool.backing.may_wait()) {
            let idle = sibling.contain(|pool| {
                let mut books = pool.lock_for_recovery(Identity::Nobody)?;
                books.space.note_outside_want();
                (books.space.recover_idle())
                    .map(|()| books.space.movable_bytes().min(books.beyond_minimum()))
            });
            bytes += idle.unwrap_or(Ok(0))?;
        }
        Ok(bytes)
    }

    /// `give_back`, for a caller that goes on even if this pool stops.
    pub(super) fn give_to_sibling(&self, gate: Gate, bytes: u64) -> Result<(Gate, u64)> {
        let given = self.contain(|pool| {
            pool.books.lock().space.note_outside_want();
            pool.give_back(gate, bytes)
        });
        given.unwrap_or_else(|| Ok((self.registry.gate(), 0)))
    }

    /// Says whether the pool now holds at most `keep` bytes.
    pub(super) fn shrink_to(&self, keep: u64) -> Result<bool> {
        let gate = self.registry.gate();
        let excess = self.books.lock().meter.reserved().saturating_sub(keep);
        // Even a pool that holds nothing may have ranges that wait for a fence.
        let (_gate, given) = self.give_back(gate, excess.max(u64::from(keep == 0)))?;
        self.books.lock().recount_zones();
        Ok(given >= excess)
    }

    pub fn trim(&self, keep: u64) -> Result<()> {
        let keep = keep.max(self.books.lock().limit.minimum());
        loop {
            let ends = graph::ends();
            self.trim_as_is(keep)?;
            let is_done = self.books.lock().meter.reserved() <= keep;
            if is_done || !self.await_graphs_briefly(ends) {
                return Ok(());
            }
        }
    }

    /// Without waiting for graphs.
    pub(super) fn trim_as_is(&self, keep: u64) -> Result<()> {
        self.books.lock().space.notice_reset();
        if !self.shrink_to(keep)? {
            let mut books = self.books.lock();
            books.space.fence_legacy()?;
            let events = books.space.order().queued_events();
            drop(books);
            events.into_iter().try_for_each(|event| event.wait())?;
            // No capture survives a synchronisation, so that comes last.
            let may_synchronize = self.books.lock().space.order().expects(Wait::AnyStream);
            if !(may_synchronize && self.shrink_to(keep)?) {
                self.synchronize_alone()?;
                self.shrink_to(keep)?;
            }
        }
        self.books.lock().space.shrink_tables();
        self.return_empty_ranges(1)
    }

    /// Gives up the addresses of ranges with nothing in them, but keeps `keep` ranges.
    pub(super) fn return_empty_ranges(&self, keep: usize) -> Result<()> {
        let Some(pages) = self.backing.as_pages() else {
            return Ok(());
        };
        let gate = self.registry.gate();
        while self.return_empty_range(&gate, pages, keep)? {}
        Ok(())
    }

    fn return_empty_range(&self, _: &Gate, pages: &PageBacking, keep: usize) -> Result<bool> {
        let Some((range, zone)) = self.books.lock().space.take_empty_range(keep) else {
            return Ok(false);
        };
        let result = pages.unreserve(range);
        let space = &mut self.books.lock().space;
        match result {
            Ok(()) => space.forget_range(range),
            Err(_) => space.put_back(range, zone),
        }
        result.map(|()| true)
    }

    /// `set_limit`, but the pool may hold more than it for as long as its blocks do.
    pub fn limit_growth(&self, limit: u64) -> Result<()> {
        let gate = self.registry.gate();
        self.books.lock().limit.set(limit);
        drop(gate);
        self.note_setting();
        let is_over = self.books.lock().meter.reserved() > limit;
        if is_over { self.trim(limit) } else { Ok(()) }
    }

    pub fn set_limit(&self, limit: u64) -> Result<()> {
        self.trim_to_limit(limit).map(|()| self.note_setting())
    }

    fn trim_to_limit(&self, limit: u64) -> Result<()> {
        let minimum = self.books.lock().limit.minimum();
        if limit < minimum {
            return Err(Error::wrong_state(format_args!(
                "{self} has min={}, so it cannot be limited to {}",
                Bytes(minimum),
                Bytes(limit)
            )));
        }
        let too_low = |needed| {
            Error::wrong_state(format_args!(
                "{self} cannot be limited to {}: its live blocks, and what graphs hold, take up \
                 {} ({needed} bytes) in whole pages; free some, or give at least that",
                Bytes(limit),
                Bytes(needed)
            ))
        };
        let settle = |books: &mut Books| books.limit.try_settle(limit, books.meter.reserved());
        let gate = self.registry.gate();
        let mut books = self.books.lock();
        if settle(&mut books) {
            return Ok(());
        }
        drop(books);
        (self.lock_for_recovery(Identity::Nobody)?.space).recover_for_anybody()?;
        let needed = self.census().bytes_held_beyond(Wait::AnyStream);
        if needed > limit {
            return Err(too_low(needed));
        }
        self.books.lock().limit.lower_for_now(limit);
        drop(gate);
        let trimmed = self.trim(limit);
        let _gate = self.registry.gate();
        let mut books = self.books.lock();
        if settle(&mut books) {
            return Ok(());
        }
        books.limit.restore();
        trimmed.and(Err(too_low(books.meter.reserved())))
    }
}
