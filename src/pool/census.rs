//! Jobs that grow with the number of blocks. They take the lock in turns, so that no free waits.

use super::Pool;
use super::books::Books;
use crate::error::Result;
use crate::explain::Inventory;
use crate::os::poison::Locked;
use crate::space::{Block, Census, HeapCopy, Identity, Moment};

impl Pool {
    /// The moment is that of the lock's last hold, which goes on. Says whether there were others.
    pub(super) fn take_moment<'a>(
        &'a self,
        mut books: Locked<'a, Books>,
    ) -> (Locked<'a, Books>, Moment, bool) {
        let (mut copy, mut has_let_go) = (HeapCopy::default(), false);
        loop {
            let reserved = books.meter.reserved();
            match books.space.take_moment(&mut copy, reserved) {
                Some(moment) => return (books, moment, has_let_go),
                None => (books, has_let_go) = (self.books.take_turns(books), true),
            }
        }
    }

    pub(super) fn census(&self) -> Census {
        let (books, moment, _) = self.take_moment(self.books.lock());
        drop(books);
        moment.census()
    }

    /// Ends the hold in which `moment` was taken.
    pub(super) fn inventory(&self, books: Locked<Books>, moment: Moment) -> Inventory<'_> {
        let names = books.blocks.tags().names();
        let sources = books.blocks.sources().in_use().collect();
        drop(books);
        let tensor_of = |address, block: Block| {
            let books = self.books.lock();
            let now = books.space.live(address)?.block;
            let is_same = (now.tensor, now.requested) == (block.tensor, block.requested);
            let shape = books.blocks.shape(block).filter(|_| is_same)?;
            Some((shape.0, shape.1.into()))
        };
        Inventory::new(moment.census(), names, sources, Box::new(tensor_of))
    }

    /// Does the bulk of a recovery for `user` that would otherwise be long.
    pub(super) fn lock_for_recovery(&self, user: Identity) -> Result<Locked<'_, Books>> {
        self.make_postponed_frees();
        let mut books = self.books.lock();
        let mut turns = books.space.begin_long_recovery(user)?;
        while turns > 0 && books.space.recover_some(user) {
            (books, turns) = (self.books.take_turns(books), turns - 1);
        }
        Ok(books)
    }
}
