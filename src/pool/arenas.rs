//! The calls on an arena.

use std::sync::Arc;
use std::time::Duration;

use super::Pool;
use super::attempt::{Request, Target};
use super::devices::REGISTRIES;
use super::request::Wishes;
use crate::blocks::Label;
use crate::error::{Error, Result};
use crate::extent::Extent;
use crate::fence::ArenaId;
use crate::space::{Stream, User};

/// Its address is its handle. The pool cannot be destroyed before it.
pub struct Arena {
    pub pool: Arc<Pool>,
    id: ArenaId,
}

/// Whether `handle`, which is only compared, is that of an arena.
pub fn is_arena(handle: usize) -> bool {
    let has_it = |pool: &Arc<Pool>| {
        pool.books
            .lock_anyway()
            .space
            .has_arena(handle)
            .then_some(())
    };
    REGISTRIES.find_open(has_it).is_some()
}

impl Arena {
    pub fn create(pool: &Pool, name: &str) -> Result<Box<Self>> {
        let is_it = |open: &Arc<Pool>| std::ptr::eq(&**open, pool).then(|| open.clone());
        let pool = (REGISTRIES.find_open(is_it))
            .ok_or_else(|| Error::invalid(format_args!("{pool} has been destroyed")))?;
        let mut arena = Box::new(Self {
            pool,
            id: ArenaId(0),
        });
        let handle = std::ptr::from_ref(&*arena) as usize;
        let id = arena.pool.books.lock().space.add_arena(name, handle);
        arena.id = id;
        Ok(arena)
    }

    pub fn destroy(&self) {
        self.pool.books.lock().space.destroy_arena(self.id);
    }

    pub fn size(&self) -> u64 {
        self.pool.books.lock().space.arena_size(self.id)
    }

    pub fn join(&self, stream: Stream) -> Result<()> {
        self.pool.books.lock().space.join_arena(self.id, stream)
    }

    pub fn alloc(&self, bytes: u64, stream: Stream, wishes: Wishes, label: &Label) -> Result<u64> {
        let mut books = self.pool.books.lock();
        let id = books.space.twin_for(self.id, label.tag);
        let user = books.space.arena_user(id, stream, wishes.terms)?;
        (self.pool).alloc_for(books, user, (bytes, stream), wishes, label)
    }

    pub fn claim(&self, address: u64, bytes: u64, label: &Label) -> Result<()> {
        let mut books = self.pool.books.lock();
        let size = books.space.aligned(bytes + books.journal.red_zone());
        let is_aligned =
            address > 0 && address <= u64::MAX / 2 && books.space.aligned(address) == address;
        let claim = is_aligned.then(|| books.space.claim_again(self.id, Extent::at(address, size)));
        let Some((claim, owner)) = claim.flatten() else {
            return Err(Error::invalid(format_args!(
                "the {bytes} bytes at {address:#x} are not free memory of the arena; give the address \
                 and size of a block that it once had, and free what has taken its place"
            )));
        };
        let user = User {
            owner,
            arena: Some(self.id),
            ..User::NOBODY
        };
        let (stream, label, wait) = (Stream::ANY, *label, Duration::ZERO);
        books.serve(
            claim,
            &Request {
                bytes,
                size,
                stream,
                label,
                source: None,
                target: Target::Block,
                user,
                wait,
            },
        );
        drop(books);
        self.pool.write_log();
        Ok(())
    }
}
