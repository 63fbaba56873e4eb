//! Frees on `Stream::IDLE`. They may come from a stream callback, which must not wait for the
//! books: their holder may be in the driver, behind that very callback.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use super::Pool;
use crate::error::{Error, Result};
use crate::os::lock::{Holdable, Lock};
use crate::space::Stream;

/// At the books' lock, which is nearly always free again by then.
const TRIES: usize = 64;

/// The frees that found the books in use, and the first of them that turned out to be wrong.
#[derive(Default)]
pub(super) struct Postponed {
    has_any: AtomicBool,
    queue: Lock<(Vec<u64>, Option<Error>)>,
}

impl Postponed {
    pub fn holdable(&self) -> &dyn Holdable {
        &self.queue
    }
}

impl Pool {
    pub(super) fn free_unused(&self, address: u64) -> Result<()> {
        for _ in 0..TRIES {
            if let Some(mut books) = self.books.try_lock() {
                return self.end_hold(&mut books, address, Stream::IDLE);
            }
            std::thread::yield_now();
        }
        self.postponed.queue.lock().0.push(address);
        self.postponed.has_any.store(true, SeqCst);
        Ok(())
    }

    /// Before anything counts the pool's memory, or lacks it. Says whether there were any.
    pub fn make_postponed_frees(&self) -> bool {
        if !self.postponed.has_any.load(SeqCst) {
            return false;
        }
        // First, so that a thread that finds the queue empty also finds the frees made.
        let mut books = self.books.lock();
        self.postponed.has_any.store(false, SeqCst);
        let addresses = std::mem::take(&mut self.postponed.queue.lock().0);
        for address in addresses {
            if let Err(error) = self.end_hold(&mut books, address, Stream::IDLE) {
                self.postponed.queue.lock().1.get_or_insert(error);
            }
        }
        true
    }

    pub fn report_postponed_error(&self) -> Result<()> {
        let error = self.postponed.queue.lock().1.take();
        error.map_or(Ok(()), |error| {
            Err(error.at("an earlier free on WEIR_STREAM_IDLE"))
        })
    }
}
