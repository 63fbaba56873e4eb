//! Questions about a pool.

use super::Pool;
use super::books::Books;
use crate::device_name::DeviceName;
use crate::error::{Error, Result};
use crate::explain::{self, Inventory};
use crate::extent::{Extent, GRANULE};
use crate::limits::Ceiling;
use crate::os::frames::forget_debug_information;
use crate::report::pool::{Layout, Summary};
use crate::space::{Identity, Seen, Wait};
use crate::stats::{Breakdown, Stats};
use crate::text::quoted;

impl Pool {
    /// The figures and the limit, of one moment.
    pub fn stats(&self) -> (Stats, u64) {
        let books = self.books.lock();
        (*books.meter.stats(), books.limit.settled())
    }

    pub fn breakdown(&self) -> Breakdown {
        let mut books = self.books.lock();
        books.recount_zones();
        books.meter.breakdown
    }

    pub fn reset_totals(&self) {
        self.books.lock().meter.breakdown.reset_totals();
    }

    /// Calls `visit` with each piece, its tag and the run that it is in, with no lock held.
    pub fn visit(&self, mut visit: impl FnMut(Seen, &[u8], Extent)) {
        let (books, moment, _) = self.take_moment(self.books.lock());
        let inventory = self.inventory(books, moment);
        for (run, pieces) in inventory.census.layout() {
            for piece in pieces {
                visit(
                    piece,
                    piece.block.map_or(&[], |block| inventory.tag_of(block)),
                    run,
                );
            }
        }
    }

    pub fn tag_stats(&self, tag: &[u8]) -> Result<Stats> {
        self.books.lock().blocks.tags().stats(tag).ok_or_else(|| {
            Error::not_found(format_args!(
                "{self} has had no block under the tag {}, or none for 4096 other tags; tags are \
                 matched whole, up to a /",
                quoted(tag)
            ))
        })
    }

    pub fn reset_peaks(&self) {
        let mut books = self.books.lock();
        books.meter.reset_peaks();
        books.blocks.reset_peaks();
    }

    pub fn summary(&self) -> Summary {
        let (figures, inventory) = self.take_figures();
        let summary = explain::with_holders(figures, &inventory);
        forget_debug_information();
        summary
    }

    pub fn figures(&self) -> Summary {
        self.take_figures().0
    }

    fn take_figures(&self) -> (Summary, Inventory<'_>) {
        let (books, moment, _) = self.take_moment(self.books.lock());
        let figures = (*books.meter.stats(), books.limit.in_force());
        let tags = books.blocks.tags().iter();
        let tags = tags.map(|(name, stats)| (name.to_vec(), stats)).collect();
        let inventory = self.inventory(books, moment);
        (
            explain::figures((&self.title, self.backend), &inventory, figures, tags),
            inventory,
        )
    }

    pub fn layout(&self) -> Layout {
        let (books, moment, _) = self.take_moment(self.books.lock());
        let layout = explain::layout(&self.title, &self.inventory(books, moment));
        forget_debug_information();
        layout
    }

    /// A request that would succeed on any stream without waiting for queued frees.
    pub fn available(&self) -> Result<u64> {
        self.books.lock().space.check_not_reset()?;
        let _gate = self.registry.gate();
        let room = self.room(Ceiling::default())?;
        let siblings = self.siblings();
        let theirs = siblings.iter().filter_map(|sibling| {
            sibling.contain(|pool| Ok(pool.usable_bytes()?.min(pool.books.lock().beyond_minimum())))
        });
        let theirs = theirs.sum::<Result<u64>>()?;
        let own = self.usable_bytes()?;

        let is_gpu = matches!(self.title.device, DeviceName::Cuda(_));
        let largest_range = (self.backing.as_pages()).map_or(u64::MAX, |p| p.largest_range());
        let whole = ((room.promised(theirs, is_gpu) + own) / GRANULE * GRANULE).min(largest_range);
        let has_segments = self.backing.as_pages().is_none();
        let in_segments = match has_segments && would_synchronize(&mut self.books.lock())? {
            true => self.census().free_runs(whole, Wait::AnyStream),
            false => Vec::new(),
        };
        let (holes, books) = (in_segments.into_iter().map(Extent::size), self.books.lock());
        let largest = holes.chain(books.space.large_ready_hole(whole)).max();
        Ok((largest.unwrap_or(whole)).saturating_sub(books.journal.red_zone()))
    }

    /// The bytes of the pages or segments that a request could have without polling for them.
    fn usable_bytes(&self) -> Result<u64> {
        let mut books = self.lock_for_recovery(Identity::Nobody)?;
        books.space.recover_idle()?;
        if !would_synchronize(&mut books)? {
            return Ok(books.space.movable_bytes());
        }
        drop(books);
        Ok(self.census().bytes_freed_by(Wait::AnyStream))
    }
}

/// Whether a request that is short would wait for the device.
fn would_synchronize(books: &mut Books) -> Result<bool> {
    Ok(books.space.order().expects(Wait::AnyStream) && books.space.can_synchronize()?)
}
