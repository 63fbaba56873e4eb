//! Questions about a pool.

use std::sync::Arc;

use super::books::Books;
use super::room::NO_CEILING;
use super::{Device, Pool};
use crate::device::name::DeviceName;
use crate::error::{Error, Result};
use crate::order::{Identity, LaneId, Outlook};
use crate::span::{GRANULE, Span};
use crate::stats::Stats;
use crate::text::quoted;

/// The pool that has a live block at `address`, and the block's requested bytes.
pub fn find_block(address: u64) -> Option<(*const Pool, u64)> {
    Device::find_open(|pool| {
        let find = |pool: &Pool| {
            let books = pool.books.lock();
            books.heap[books.heap.find(address)?.id].block()
        };
        let block = pool.is_usable().then(|| pool.contain(find))???;
        Some((Arc::as_ptr(pool), block.requested))
    })
}

impl Pool {
    /// The figures and the limit, of one moment.
    pub fn stats(&self) -> (Stats, u64) {
        let books = self.books.lock();
        (books.stats, books.settled_limit)
    }

    pub fn tag_stats(&self, tag: &[u8]) -> Result<Stats> {
        self.books.lock().tags.stats(tag).ok_or_else(|| {
            Error::not_found(format_args!(
                "{self} has had no block under the tag {}, or none for 4096 other tags; tags are matched whole, up to a /",
                quoted(tag)
            ))
        })
    }

    pub fn reset_peaks(&self) {
        let mut books = self.books.lock();
        books.stats.reset_peaks();
        books.tags.reset_peaks();
    }

    /// A request that would succeed on any stream without waiting for queued frees.
    pub fn available(&self) -> Result<u64> {
        self.books.lock().order.check_not_reset()?;
        let _gate = self.device.gate();
        let room = self.room(NO_CEILING)?;
        let siblings = self.device.siblings(self);
        let theirs = siblings
            .iter()
            .filter_map(|sibling| sibling.contain(|pool| pool.books.lock().usable_bytes()));
        let theirs = theirs.sum::<Result<u64>>()?;
        let mut books = self.books.lock();
        let own = books.usable_bytes()?;

        // A real driver keeps a little of what it reports free, for page tables.
        let is_gpu = matches!(self.device_name, DeviceName::Cuda(_));
        let margin = if is_gpu {
            (self.device_bytes / 400).min(64 << 20)
        } else {
            0
        };
        let device = room
            .device
            .room()
            .saturating_sub(margin / GRANULE * GRANULE);
        let new = room
            .pool
            .room()
            .min(room.process.room().min(device) + theirs);
        let whole = ((new + own) / GRANULE * GRANULE).min(books.range_cap);

        const HOLES_TRIED: usize = 64;
        let holes = books.heap.holes(LaneId::CLEAN, whole).take(HOLES_TRIED);
        let ready = holes
            .map(|id| books.heap[id].span())
            .find(|&span| books.pages.is_ready(span));
        let in_segments = match !books.is_paged && books.would_synchronize()? {
            true => books.free_runs(whole, Outlook::AnyStream),
            false => Vec::new(),
        };
        let largest = ready.into_iter().chain(in_segments).map(Span::size).max();
        Ok(largest.unwrap_or(whole).saturating_sub(books.red_zone))
    }
}

impl Books {
    /// Whether a request that is short would wait for the device.
    fn would_synchronize(&mut self) -> Result<bool> {
        Ok(self.order.expects(Outlook::AnyStream) && self.order.can_synchronize()?)
    }

    /// The bytes of the pages or segments that a request could have without polling for them.
    fn usable_bytes(&mut self) -> Result<u64> {
        let frees_left = self.tracking.frees_left;
        self.order.next_round();
        self.recover_all(Identity::Nobody)?;
        self.tracking.frees_left = frees_left;

        if self.would_synchronize()? {
            return Ok(self.census().bytes_freed_by(Outlook::AnyStream));
        }
        Ok(match self.is_paged {
            true => self
                .pages
                .movable_bytes(|fence| self.order.has_passed(fence)),
            false => self.idle_segment_bytes(),
        })
    }
}
