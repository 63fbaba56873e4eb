//! Giving memory back: for a trim, a lower limit, another pool, or good.

use super::Pool;
use super::books::Books;
use super::siblings::Gate;
use crate::device::memory::{PageSource, SegmentSource, Source};
use crate::error::{Error, Result};
use crate::order::{Identity, LaneId, Outlook};
use crate::text::Bytes;

impl Pool {
    /// Returns at least `bytes` to the device, or else all that can go without waiting. Says how
    /// much it was. The gate may have been open in between.
    pub(super) fn give_back(&self, gate: Gate, bytes: u64) -> Result<(Gate, u64)> {
        if bytes == 0 {
            return Ok((gate, 0));
        }
        let mut books = self.books.lock();
        let frees_left = books.tracking.frees_left;
        books.order.next_round();
        books.recover_all(Identity::Nobody)?;
        // Giving memory back is no sign that this pool will need to move any.
        books.tracking.frees_left = frees_left;
        match &self.source {
            Source::Segments(source) => {
                drop(books);
                self.free_segments(gate, source, bytes)
            }
            Source::Pages(source) => {
                let before = books.stats.reserved.now;
                let plan = books
                    .pages
                    .plan_release(bytes, |fence| books.order.has_passed(fence));
                let (books, result) = self.carry_out(&gate, books, source, &plan);
                result.map_err(|(error, _)| error)?;
                Ok((gate, before - books.stats.reserved.now))
            }
        }
    }

    /// `give_back`, for a caller that goes on even if this pool stops.
    pub(super) fn give_to_sibling(&self, gate: Gate, bytes: u64) -> Result<(Gate, u64)> {
        let given = self.contain(|pool| {
            pool.books.lock().order.note_want(LaneId::CLEAN);
            pool.give_back(gate, bytes)
        });
        given.unwrap_or_else(|| Ok((self.device.gate(), 0)))
    }

    /// Returns `bytes` of this pool's idle segments and the other pools' idle memory. Headroom is
    /// not worth a wait, so while the device is seen to be busy, segments stay.
    pub(super) fn spare_headroom(&self, mut gate: Gate, mut bytes: u64) -> Result<Gate> {
        let siblings = self.device.siblings(self);
        let pools = || {
            [self]
                .into_iter()
                .chain(siblings.iter().map(|pool| &**pool))
        };
        let mut is_busy = false;
        if pools().any(Self::may_wait_to_give_back) {
            for pool in pools() {
                is_busy |= pool.contain(Self::is_busy).unwrap_or(Ok(false))?;
            }
        }
        // A pool's own idle pages are in its plan already.
        let has_pages = matches!(self.source, Source::Pages(_));
        for pool in pools().skip(has_pages.into()) {
            if !(is_busy && pool.may_wait_to_give_back()) {
                let given;
                (gate, given) = pool.give_to_sibling(gate, bytes)?;
                bytes = bytes.saturating_sub(given);
            }
        }
        Ok(gate)
    }

    fn is_busy(&self) -> Result<bool> {
        let order = &mut self.books.lock().order;
        order.next_round();
        order.poll_all(LaneId::CLEAN)?;
        Ok(order.is_lagging())
    }

    pub(super) fn may_wait_to_give_back(&self) -> bool {
        matches!(&self.source, Source::Segments(source) if source.free_may_wait())
    }

    /// Says whether the pool now holds at most `keep` bytes.
    pub(super) fn shrink_to(&self, keep: u64) -> Result<bool> {
        let gate = self.device.gate();
        let excess = self.books.lock().stats.reserved.now.saturating_sub(keep);
        let (_gate, given) = self.give_back(gate, excess)?;
        Ok(given >= excess)
    }

    pub fn trim(&self, keep: u64) -> Result<()> {
        self.books.lock().order.notice_reset();
        if !self.shrink_to(keep)? {
            let mut books = self.books.lock();
            books.order.fence_legacy()?;
            let events = books.order.queued_events();
            drop(books);
            events.into_iter().try_for_each(|event| event.wait())?;
            // No capture survives a synchronisation, so that comes last.
            let may_synchronize = self.books.lock().order.expects(Outlook::AnyStream);
            if !(may_synchronize && self.shrink_to(keep)?) {
                self.synchronize_alone()?;
                self.shrink_to(keep)?;
            }
        }
        self.books.lock().heap.drop_unused_bins();
        self.return_empty_ranges(1)
    }

    /// Gives up the addresses of ranges with nothing in them, but keeps `keep` ranges.
    pub(super) fn return_empty_ranges(&self, keep: usize) -> Result<()> {
        let Source::Pages(source) = &self.source else {
            return Ok(());
        };
        let gate = self.device.gate();
        while self.return_empty_range(&gate, source, keep)? {}
        Ok(())
    }

    fn return_empty_range(&self, _: &Gate, source: &dyn PageSource, keep: usize) -> Result<bool> {
        let mut books = self.books.lock();
        let unmapped = books
            .empty_ranges()
            .filter(|&id| !books.pages.has_mappings(books.heap[id].span()));
        let smallest = unmapped.min_by_key(|&id| books.heap[id].span().size());
        let Some(hole) = smallest.filter(|_| books.heap.tops().count() > keep) else {
            return Ok(false);
        };
        let range = books.heap.remove_range(hole);
        drop(books);
        let result = source.unreserve(range);
        let mut books = self.books.lock();
        match result {
            Ok(()) => books.pages.remove_region(range),
            Err(_) => drop(books.heap.add_range(range)),
        }
        result.map(|()| true)
    }

    pub(super) fn for_each_sibling(&self, call: impl Fn(&Self) -> Result<()>) -> Result<()> {
        let siblings = self.device.siblings(self);
        (siblings.iter()).try_for_each(|pool| pool.contain(&call).unwrap_or(Ok(())))
    }

    /// Takes back what waits for the device-wide fence, unless a capture is known.
    pub(super) fn synchronize_alone(&self) -> Result<()> {
        let is_wanted = self.books.lock().order.expects(Outlook::AnyStream);
        if is_wanted {
            self.synchronize()
        } else {
            Ok(())
        }
    }

    pub(super) fn synchronize(&self) -> Result<()> {
        let mut books = self.books.lock();
        let (barrier, tick) = (books.order.barrier()?, books.order.now());
        drop(books);
        if barrier.map_or(Ok(false), |barrier| barrier.wait())? {
            let mut books = self.books.lock();
            books.order.synchronized(tick);
            books.order.next_round();
        }
        Ok(())
    }

    pub fn set_limit(&self, limit: u64) -> Result<()> {
        let too_low = |needed| {
            Error::wrong_state(format_args!(
                "{self} cannot be limited to {}: its live blocks, and what graphs hold, take up \
                 {} ({needed} bytes) in whole pages; free some, or give at least that",
                Bytes(limit),
                Bytes(needed)
            ))
        };
        let gate = self.device.gate();
        let mut books = self.books.lock();
        if books.settle_limit(limit) {
            return Ok(());
        }
        books.order.next_round();
        books.recover_all(Identity::Nobody)?;
        let needed = books.census().bytes_held_beyond(Outlook::AnyStream);
        if needed > limit {
            return Err(too_low(needed));
        }
        // Lowered before the trim, so that no other thread grows the pool again behind it.
        books.limit = books.limit.min(limit);
        drop((books, gate));
        let trimmed = self.trim(limit);
        let _gate = self.device.gate();
        let mut books = self.books.lock();
        if books.settle_limit(limit) {
            return Ok(());
        }
        books.limit = books.settled_limit;
        trimmed.and(Err(too_low(books.stats.reserved.now)))
    }
}

impl Books {
    /// Makes `limit` the pool's, unless it holds more. To be called with the gate held.
    fn settle_limit(&mut self, limit: u64) -> bool {
        let holds = self.stats.reserved.now <= limit;
        if holds {
            (self.limit, self.settled_limit) = (limit, limit);
        }
        holds
    }
}
