//! The caller's out-of-memory handler, which runs with no lock held.

use std::sync::Arc;

use super::Pool;
use crate::os::lock::Backoff;
use crate::os::process::thread_key;
use crate::stats::ledger;

/// Given the requested bytes, says whether to try again.
pub type Handler = Arc<dyn Fn(u64) -> bool + Send + Sync>;

#[derive(Default)]
pub struct Handlers {
    current: Option<Handler>,
    /// Counts the times that the handler was set.
    generation: u64,
    runs: Vec<Run>,
}

struct Run {
    thread: usize,
    generation: u64,
    /// The handler is itself inside `set_handler`, waiting for other runs to end.
    is_replacing: bool,
}

/// What the handler has done for one request so far.
pub struct Rescue {
    least_shortfall: u64,
    calls: u64,
    /// Whether its last call left fewer live bytes on the device.
    has_freed: bool,
    has_declined: bool,
}

impl Rescue {
    /// A retry walks all blocks. So that evicting many small ones does not take quadratic time,
    /// retries get rarer after so many calls, at the price of evicting that fraction too much.
    const CALLS_PER_SKIP: u64 = 64;

    pub fn new() -> Self {
        Self {
            least_shortfall: u64::MAX,
            calls: 0,
            has_freed: false,
            has_declined: false,
        }
    }
}

impl Handlers {
    pub fn is_running(&self) -> bool {
        !self.runs.is_empty()
    }

    pub fn forked(&mut self) {
        self.runs.retain(|run| run.thread == thread_key());
    }

    fn own_run(&mut self) -> Option<&mut Run> {
        self.runs.iter_mut().find(|run| run.thread == thread_key())
    }

    /// Says whether this thread is running the handler.
    fn mark_replacing(&mut self, is_replacing: bool) -> bool {
        self.own_run()
            .map(|run| run.is_replacing = is_replacing)
            .is_some()
    }
}

impl Pool {
    /// Returns once no other thread runs an older handler. Two handlers that replace themselves
    /// at once do not wait for each other, since neither could ever go on.
    pub fn set_handler(&self, handler: Option<Handler>) {
        let mut books = self.books.lock();
        books.handlers.current = handler;
        books.handlers.generation += 1;
        let generation = books.handlers.generation;
        let is_in_handler = books.handlers.mark_replacing(true);
        let is_awaited =
            |run: &Run| run.generation < generation && !(is_in_handler && run.is_replacing);
        let mut backoff = Backoff::default();
        while books.handlers.runs.iter().any(is_awaited) {
            drop(books);
            backoff.pause();
            books = self.books.lock();
        }
        books.handlers.mark_replacing(false);
    }

    /// Calls the handler, if it has made progress so far. Says whether to retry the request.
    pub(super) fn try_rescue(&self, rescue: &mut Rescue, bytes: u64, shortfall: u64) -> bool {
        if rescue.has_declined || !(rescue.has_freed || shortfall < rescue.least_shortfall) {
            return false;
        }
        rescue.least_shortfall = rescue.least_shortfall.min(shortfall);
        let live_bytes = || ledger(self.title.device).allocated.read().now;
        for skipped in 0..=rescue.calls / Rescue::CALLS_PER_SKIP {
            let before = live_bytes();
            rescue.has_declined = !self.ask_handler(bytes);
            if rescue.has_declined {
                // The calls before it did ask for a retry.
                return skipped > 0;
            }
            rescue.calls += 1;
            rescue.has_freed = live_bytes() < before;
            if !rescue.has_freed {
                break;
            }
        }
        true
    }

    fn ask_handler(&self, bytes: u64) -> bool {
        let mut books = self.books.lock();
        let handlers = &mut books.handlers;
        let (Some(handler), None) = (handlers.current.clone(), handlers.own_run()) else {
            return false;
        };
        handlers.runs.push(Run {
            thread: thread_key(),
            generation: handlers.generation,
            is_replacing: false,
        });
        drop(books);
        let retry = handler(bytes);
        self.books
            .lock()
            .handlers
            .runs
            .retain(|run| run.thread != thread_key());
        retry
    }
}
