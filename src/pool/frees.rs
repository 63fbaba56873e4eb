//! Frees, and blocks that have several holders or are used on several streams.

use super::Pool;
use super::books::Books;
use crate::error::{Error, Result};
use crate::fence::OwnerId;
use crate::os::poison::{Locked, StillLocked};
use crate::space::{Live, Stream};

impl Pool {
    /// Each rule of reuse has warm code of its own, so that neither pays for the other's branches.
    #[inline(always)]
    pub fn free(&self, address: u64, stream: Stream) -> Result<()> {
        if stream.is_for_frees() | self.stays_on_stream {
            return self.free_to_owner(address, stream);
        }
        let warm = (self.books).try_first(
            #[inline(always)]
            |books| books.try_free::<false>(address, stream),
        );
        warm.or_else(|books| self.free_if_owned(books, address, stream))
    }

    /// A block under `reuse=stream` is freed warm on its own stream's handle too.
    #[inline(never)]
    fn free_if_owned(&self, books: StillLocked<Books>, address: u64, stream: Stream) -> Result<()> {
        let mut books = books.go_on();
        if books.space.order().has_owners() && books.try_free::<true>(address, stream).is_some() {
            return Ok(());
        }
        if books.try_free_observed(address, stream).is_some() {
            self.unlock_and_log(books);
            return Ok(());
        }
        self.free_in_full(books, address, stream)
    }

    #[inline(never)]
    fn free_to_owner(&self, address: u64, stream: Stream) -> Result<()> {
        if stream == Stream::IDLE {
            return self.free_unused(address);
        }
        let warm = (self.books).try_first(
            #[inline(always)]
            |books| books.try_free::<true>(address, stream),
        );
        warm.or_else(|books| self.free_in_full(books.go_on(), address, stream))
    }

    /// Everything that can fail comes first, so that a failed free leaves the block live. On
    /// `Stream::IDLE` it calls no driver.
    #[inline(always)]
    pub(super) fn end_hold(&self, books: &mut Books, address: u64, stream: Stream) -> Result<()> {
        let live = self.live(books, address)?;
        let (space, blocks, mut block) = (&mut books.space, &mut books.blocks, live.block);
        let (stream, is_asleep) = (space.freeing_stream(block, stream), space.is_asleep(live));
        let free = space.begin_free(live, stream, blocks.graph(block))?;
        if blocks.has_more_holders(block) {
            blocks.drop_holder(block, free.fences, |fence| space.order().has_passed(fence));
            return Ok(());
        }
        let keepers = (books.journal.is_listening()).then(|| space.keepers_behind(free.fences));
        let other_uses = blocks.other_uses(block);
        space.finish_free(
            free,
            other_uses.map(|uses| {
                if stream == Stream::IDLE {
                    Default::default()
                } else {
                    uses
                }
            }),
        )?;
        if { block.owner } != OwnerId::NONE {
            books.meter.breakdown.count_free(block.requested);
        }
        if is_asleep {
            books.recount(block, 0, -(block.requested as i64));
            block.requested = 0;
        }
        books.blocks.remove(block);
        books.meter.count_free(block.requested);
        if let Some(keepers) = keepers {
            books.note_free(address, block, stream, keepers);
        }
        Ok(())
    }

    #[inline(never)]
    fn free_in_full(&self, mut locked: Locked<Books>, address: u64, stream: Stream) -> Result<()> {
        let books = &mut *locked;
        self.end_hold(books, address, stream)?;
        books.space.forget_finished_streams();
        let live = books.meter.stats().allocated.now;
        let repays = books.space.is_headroom_due() && books.space.tries_to_repay(live);
        self.unlock_and_log(locked);
        if repays {
            // The free itself has succeeded.
            let _ = self.repay_headroom();
        }
        Ok(())
    }

    pub fn retain(&self, address: u64) -> Result<()> {
        let mut books = self.books.lock();
        let mut live = self.live(&books, address)?;
        books.blocks.add_holder(&mut live.block);
        books.space.update(live);
        Ok(())
    }

    pub fn record_stream(&self, address: u64, stream: Stream) -> Result<()> {
        let mut books = self.books.lock();
        let mut live = self.live(&books, address)?;
        if let Some(stream) = books.space.stream_to_record(stream)? {
            books.blocks.record_stream(&mut live.block, stream);
            books.space.update(live);
        }
        Ok(())
    }

    #[inline]
    pub(super) fn live(&self, books: &Books, address: u64) -> Result<Live> {
        (books.space.live(address)).ok_or_else(|| self.not_a_block(books, address))
    }

    #[cold]
    fn not_a_block(&self, books: &Books, address: u64) -> Error {
        let why = match books.space.contains(address) {
            true => "it was already freed, or points into the middle of a block",
            false => "it is from another pool or allocator, or was already freed",
        };
        Error::invalid(format_args!(
            "{address:#x} is not a live block of {self}: {why}; pass a pointer as this pool gave it"
        ))
    }
}
