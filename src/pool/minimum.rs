//! `min=`: memory that a pool takes at creation, and that nobody takes away.

use super::Pool;
use super::attempt::{Attempt, Growth, Request, Target};
use crate::backing::Backing;
use crate::error::{Error, Result};
use crate::extent::GRANULE;
use crate::limits::{Ceiling, Room};
use crate::registry::Gate;
use crate::space::{Step, Stream, User};
use crate::text::Bytes;

impl Pool {
    pub(super) fn take_minimum(&self, bytes: u64) -> Result<()> {
        let (mut books, bytes) = (
            self.books.lock(),
            bytes.min(1 << 62).next_multiple_of(GRANULE),
        );
        if bytes > books.limit.in_force() {
            return Err(Error::invalid(format_args!(
                "{}, in whole pages, is more than the pool's limit of {}",
                Bytes(bytes),
                Bytes(books.limit.in_force())
            )));
        }
        books.limit.set_minimum(bytes);
        drop(books);
        self.obtain(Target::Minimum, bytes, b"", (Stream::ANY, User::NOBODY))
    }

    fn below_minimum(&self) -> u64 {
        let books = self.books.lock();
        books.limit.minimum().saturating_sub(books.meter.reserved())
    }

    pub(super) fn grow_to_minimum(
        &self,
        gate: &Gate,
        request: &Request,
        room: &Room,
        attempt: &Attempt,
    ) -> Result<Growth> {
        match self.below_minimum() {
            lack if lack > room.hard() => {
                self.short(self.books.lock(), request, Some(lack), true, |_| Ok(false))
            }
            lack => match self.take_spares(gate, room, lack) {
                Ok(()) => Ok(Growth::Served(0)),
                Err(error) => attempt.classify(error, lack),
            },
        }
    }

    /// After idle memory was traded for other sizes. What cannot be had now is tried for next time.
    pub(super) fn keep_minimum(&self, gate: &Gate) {
        let lack = self.below_minimum();
        if lack > 0
            && !self.books.lock().space.has_sleepers()
            && let Ok(room) = self.room(Ceiling::default())
        {
            let _ = self.take_spares(gate, &room, lack.min(room.hard()));
        }
    }

    fn take_spares(&self, _: &Gate, room: &Room, mut bytes: u64) -> Result<()> {
        let page_size = room.page_size(bytes);
        while bytes > 0 {
            let size = match &self.backing {
                Backing::Pages(pages) => {
                    let size = page_size.min(1 << bytes.ilog2());
                    self.take_step(pages, Step::Spare(size)).map(|()| size)?
                }
                Backing::Segments(segments) => {
                    let segment = self.budget().paying(bytes, || segments.allocate(bytes))?;
                    let mut books = self.books.lock();
                    self.count_taken(&mut books, bytes);
                    books.space.add_spare_segment(segment);
                    bytes
                }
            };
            bytes -= size;
        }
        Ok(())
    }

    /// The idle memory that the other pools keep as their `min=`.
    pub(super) fn siblings_guarantees(&self) -> u64 {
        let kept = |pool: &Pool| {
            let books = pool.books.lock();
            let usage = books.usage();
            books
                .limit
                .minimum()
                .min(usage.reserved)
                .saturating_sub(usage.live)
        };
        self.siblings()
            .iter()
            .filter_map(|pool| pool.contain(kept))
            .sum()
    }
}
