//! The end of a pool. One whose memory a graph or a dead context still holds lingers, counted in
//! its device's figures, until a later call can give that memory back.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::Pool;
use super::devices::REGISTRIES;
use crate::cuda::barrier::Barrier;
use crate::cuda::captures;
use crate::cuda::context::release_leftovers;
use crate::cuda::driver::is_fatal;
use crate::cuda::{graph, state, trial};
use crate::device_name::DeviceName;
use crate::error::{Error, Result};
use crate::explain::Holders;
use crate::space::Wait;
use crate::text::{Bytes, quoted};

/// `graph::ends` when all lingering pools were last seen to wait for nothing but graphs.
static RESTING_AT: AtomicU64 = AtomicU64::new(RESTLESS);
const RESTLESS: u64 = u64::MAX;

/// `handle` is only compared, so a pool that is already gone is refused rather than entered.
pub fn destroy(handle: *const Pool) -> Result<()> {
    let is_it = |pool: &Arc<Pool>| (Arc::as_ptr(pool) == handle).then(|| pool.clone());
    match REGISTRIES.find_open(is_it) {
        Some(pool) => {
            let _alarm = pool.books.alarm();
            pool.close()
        }
        // The parent's GPU pools cannot even be looked up. Their memory is the parent's.
        None if state::inherited_driver() => Ok(()),
        None => Err(Error::invalid(format_args!(
            "{handle:p} is not a pool, or was already destroyed; pass what weir_pool_create gave"
        ))),
    }
}

/// Gives back whatever destroyed pools can now let go of. Errors leave it for the next time.
pub fn reap() {
    let ends = graph::ends();
    if RESTING_AT.load(SeqCst) != ends {
        RESTING_AT.store(ends, SeqCst);
        for pool in REGISTRIES.lingering() {
            let is_resting = pool.contain(|_| {
                if pool.books.lock().space.has_news_of_graphs() || !pool.has_only_graphs() {
                    pool.try_to_vanish();
                }
                pool.has_only_graphs()
            });
            if is_resting != Some(true) {
                RESTING_AT.store(RESTLESS, SeqCst);
            }
        }
    }
    captures::forget_ended();
    trial::release_leftovers();
    release_leftovers();
}

impl Pool {
    fn close(self: &Arc<Self>) -> Result<()> {
        if !self.is_usable() {
            return self.salvage();
        }
        self.make_postponed_frees();
        self.check_unused()?;
        self.end_wards();
        self.books.lock().limit.set_minimum(0);
        self.flush_log();
        let emptied = self
            .trim_as_is(0)
            .and_then(|()| self.return_empty_ranges(0));
        // Nobody will wait for the device on the pool's behalf once those graphs are gone.
        let has_graph_owners = self.books.lock().space.order().has_graph_owners();
        let emptied = emptied.and_then(|()| {
            if has_graph_owners {
                self.synchronize()
            } else {
                Ok(())
            }
        });
        match emptied.and_then(|()| self.books.lock().space.detach_all()) {
            Err(error) if !is_fatal(&error) => return Err(error),
            Err(_) => {
                self.ended_in_dead_context.store(true, Relaxed);
                self.books.lock().space.detach_all()?;
            }
            Ok(()) => {}
        }
        self.abandon();
        Ok(())
    }

    /// Ends a pool whose books a panic has left half written, by its source's own list.
    fn salvage(self: &Arc<Self>) -> Result<()> {
        if let Some(context) = &self.context {
            let is_pinned = matches!(self.title.device, DeviceName::Pinned(_));
            match Barrier::new(context, is_pinned, &[]).and_then(|barrier| barrier.wait()) {
                Ok(false) => {
                    return Err(Error::wrong_state(format_args!(
                        "{self} has to wait for the device, which would end a capture; destroy \
                         it once that has ended"
                    )));
                }
                waited => waited.map(drop).or_else(unless_fatal)?,
            }
        }
        self.close_log();
        let saved = std::mem::take(&mut self.books.lock_anyway().saved);
        drop(saved);
        let gate = self.registry.gate();
        self.backing.return_all().or_else(unless_fatal)?;
        let mut books = self.books.lock_anyway();
        books.meter.write_off();
        let reserved = books.meter.reserved();
        self.count_returned(&mut books, reserved);
        drop(books);
        self.budget().give_back(reserved);
        drop(gate);
        self.registry.leave(self);
        self.registry.forget(self);
        Ok(())
    }

    fn check_unused(&self) -> Result<()> {
        let books = self.books.lock();
        let stats = books.meter.stats();
        let (blocks, bytes) = (
            stats.counts.live_blocks(),
            stats.allocated.now + stats.asleep,
        );
        if blocks > 0 {
            let (books, moment, _) = self.take_moment(books);
            return Err(Error::wrong_state(format_args!(
                "{self} still has {blocks} live block{} of {}; free them first. The largest: {}",
                if blocks == 1 { "" } else { "s" },
                Bytes(bytes),
                Holders::of(&self.inventory(books, moment)).largest()
            )));
        }
        if let Some(name) = books.space.open_arena() {
            return Err(Error::wrong_state(format_args!(
                "{self} still has the arena {}; call weir_arena_destroy first",
                quoted(name.as_bytes())
            )));
        }
        if books.handlers.is_running() {
            return Err(Error::wrong_state(format_args!(
                "{self} is running its out-of-memory handler; destroy it once that request returns"
            )));
        }
        Ok(())
    }

    /// Takes the pool out of use, whatever it still holds.
    pub(super) fn abandon(self: &Arc<Self>) {
        self.close_log();
        self.books.lock().limit.set_minimum(0);
        if self.registry.leave(self) {
            self.try_to_vanish();
            RESTING_AT.store(RESTLESS, SeqCst);
        }
    }

    /// Whether nothing more can go until a graph does.
    fn has_only_graphs(&self) -> bool {
        let books = self.books.lock();
        let is_dead = self.ended_in_dead_context.load(Relaxed);
        !is_dead
            && books.space.order().waits().is_only(Wait::Graph)
            && books.space.movable_bytes() == 0
    }

    /// Frees in a dead context have no events. Its work is over once it is reset, or works again.
    fn outlive_dead_context(&self) -> Result<()> {
        if !self.ended_in_dead_context.load(Relaxed) {
            return Ok(());
        }
        self.books.lock().space.pass_all_if_reset();
        self.synchronize_alone()
    }

    fn try_to_vanish(self: &Arc<Self>) {
        // This runs inside calls on other pools, beside captures that nobody knows of, so it does
        // not synchronise. A request that needs the memory does.
        let is_capturing = (self.context.as_ref()).is_some_and(|c| captures::is_known_on(c.gpu()));
        if is_capturing && self.backing.may_wait() {
            return;
        }
        let emptied = self
            .outlive_dead_context()
            .and_then(|()| self.shrink_to(0))
            .and_then(|_| self.return_empty_ranges(0));
        let books = self.books.lock();
        let is_empty = books.meter.reserved() == 0 && !books.space.has_ranges();
        drop(books);
        if emptied.is_ok() && is_empty {
            self.registry.forget(self);
        }
    }
}

/// A dead context runs nothing more, and holds nothing that could be given back.
fn unless_fatal(error: Error) -> Result<()> {
    if is_fatal(&error) { Ok(()) } else { Err(error) }
}
