//! Blocks that grow and shrink in place.

use super::Pool;
use super::attempt::Target;
use super::books::Books;
use crate::backing::PageBacking;
use crate::blocks::Label;
use crate::error::{Error, Kind, Result};
use crate::extent::{Extent, GRANULE};
use crate::journal::Action;
use crate::registry::Gate;
use crate::space::{Block, Keepers, Stream, User, Zone};
use crate::text::Bytes;

impl Pool {
    pub fn reserve(&self, bytes: u64, label: Label) -> Result<u64> {
        let pages = self.pages_for("reserve addresses")?;
        let is_on = self.books.lock().sampler.is_on();
        let source = is_on.then(|| self.look_at_caller());
        let gate = self.registry.gate();
        let mut books = self.books.lock();
        let ward = books.space.ward_of(label.tag);
        books
            .space
            .check_ward(ward)
            .and_then(|()| books.space.check_not_reset())?;
        drop(books);
        self.return_spent_ranges(&gate, pages)?;
        let range = pages
            .reserve_exactly(bytes.next_multiple_of(GRANULE))?
            .ok_or_else(|| {
                let message = format_args!(
                    "{self} cannot reserve {} of addresses; ask for fewer, or free other buffers",
                    Bytes(bytes)
                );
                Error::new(Kind::Unavailable, message)
            })?;
        let mut books = self.books.lock();
        let claim = books.space.add_buffer(range, ward);
        let block = books.blocks.add(0, label, source.as_ref(), User::NOBODY);
        books.space.commit(claim, block, Stream::ANY);
        books.meter.count_alloc(0);
        books.note_change(Action::Allocate, range.start, block, Keepers::default());
        drop((books, gate));
        self.write_log();
        Ok(range.start)
    }

    /// Otherwise each buffer that has ever lived would keep its addresses, and its pages there.
    fn return_spent_ranges(&self, gate: &Gate, pages: &PageBacking) -> Result<()> {
        loop {
            let mut books = self.books.lock();
            let Some((range, plan)) = books.space.take_spent_range()? else {
                drop(books);
                self.keep_minimum(gate);
                return Ok(());
            };
            let (books, emptied) = self.carry_out(gate, books, pages, &plan);
            drop(books);
            let returned = emptied
                .map_err(|(error, _)| error)
                .and_then(|()| pages.unreserve(range));
            let space = &mut self.books.lock().space;
            returned.inspect_err(|_| space.put_back(range, Zone::Large))?;
            space.forget_range(range);
        }
    }

    /// `bytes` of the buffer from `offset`, or all the rest of it.
    fn part_of(
        &self,
        books: &Books,
        address: u64,
        offset: u64,
        bytes: Option<u64>,
    ) -> Result<Extent> {
        let (range, _) = books.space.buffer(self.live(books, address)?)?;
        let bytes = bytes.unwrap_or(range.size().saturating_sub(offset));
        match offset
            .checked_add(bytes)
            .is_some_and(|end| end <= range.size())
        {
            true => Ok(Extent::at(address + offset, bytes)),
            false => Err(Error::invalid(format_args!(
                "{bytes} bytes from offset {offset} are past the end of a buffer of {} bytes; reserve the most that it will need",
                range.size()
            ))),
        }
    }

    pub fn commit(&self, address: u64, offset: u64, bytes: u64, stream: Stream) -> Result<()> {
        let mut books = self.books.lock();
        let (part, live) = (
            self.part_of(&books, address, offset, Some(bytes))?,
            self.live(&books, address)?,
        );
        let gaps = (bytes > 0).then(|| {
            books
                .space
                .buffer(live)
                .map(|(_, it)| it.hull_of_gaps(part.in_granules()))
        });
        let Some(extent) = gaps.transpose()?.filter(|gaps| !gaps.is_empty()) else {
            return Ok(());
        };
        let (user, tag) = (
            books.space.committer(stream)?,
            books.blocks.tags().name(live.block.tag).to_vec(),
        );
        drop(books);
        self.obtain(
            Target::Commit(address, extent),
            extent.size(),
            &tag,
            (stream, user),
        )
    }

    pub(super) fn finish_commit(
        &self,
        books: &mut Books,
        address: u64,
        extent: Extent,
    ) -> Result<()> {
        let live = self.live(books, address)?;
        let extent = extent.overlap(books.space.buffer(live)?.0);
        if !extent.is_empty() {
            let block = books.space.note_committed(live, extent);
            books.journal.note_committed(extent);
            note_resize(books, address, live.block, block);
        }
        Ok(())
    }

    /// With no `bytes`, all from `offset` on.
    pub fn decommit(
        &self,
        address: u64,
        offset: u64,
        bytes: Option<u64>,
        stream: Stream,
    ) -> Result<()> {
        let mut books = self.books.lock();
        let (part, live) = (
            self.part_of(&books, address, offset, bytes)?,
            self.live(&books, address)?,
        );
        let extent = Some(part.whole_granules())
            .filter(|it| !it.is_empty())
            .unwrap_or(Extent::at(address, 0));
        let block = books.space.decommit(live, extent, stream)?;
        note_resize(&mut books, address, live.block, block);
        drop(books);
        self.write_log();
        Ok(())
    }

    /// Whichever half fails, the buffer still has all that it had.
    pub fn resize(&self, address: u64, bytes: u64, stream: Stream) -> Result<()> {
        self.commit(address, 0, bytes, stream)?;
        let books = self.books.lock();
        let (rest, live) = (
            self.part_of(&books, address, bytes, None)?,
            self.live(&books, address)?,
        );
        let has_more = !books
            .space
            .buffer(live)?
            .1
            .within(rest.whole_granules())
            .is_empty();
        drop(books);
        if has_more {
            self.decommit(address, bytes, None, stream)
        } else {
            Ok(())
        }
    }
}

fn note_resize(books: &mut Books, address: u64, before: Block, after: Block) {
    let change = after.requested as i64 - before.requested as i64;
    if change != 0 {
        books.recount(after, change, 0);
        books.note_change(Action::Resize, address, after, Keepers::default());
    }
}
