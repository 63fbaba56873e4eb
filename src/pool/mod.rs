//! The pool's policy: reuse, grow, wait or fail.
//!
//! Locks, outermost first:
//! 1. the device's gate, held by whoever changes how much memory a pool of that device holds;
//! 2. the device's list of pools;
//! 3. one pool's books.
//!
//! A request that the books can serve takes only the last. Memory calls are made with only the
//! gate held, and whatever can wait for the device is done with no lock at all.
#![forbid(unsafe_code)]

mod books;
mod census;
mod config;
mod create;
mod destroy;
mod frees;
mod grow;
mod handler;
mod labels;
mod log;
mod message;
mod query;
mod recover;
mod release;
mod request;
mod room;
#[cfg(test)]
mod schedules;
mod segments;
mod siblings;
mod snapshot;
mod tags;
mod verdict;

use std::ffi::CString;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use books::Books;
pub use config::{Backend, Config};
pub use destroy::{destroy, reap};
pub use handler::Handler;
pub use labels::Label;
pub use query::find_block;
pub use request::Wishes;
pub use siblings::Device;
pub use tags::MAX_TAG_BYTES;
pub use verdict::{Cause, Verdict};

use crate::device::context::Context;
use crate::device::memory::Source;
use crate::device::name::DeviceName;
use crate::device::poison::Poisonable;
use crate::device::process;
use crate::device::stream::Stream;
use crate::error::{Error, Kind, Result};
use crate::text::printable;

/// No limit.
pub const UNLIMITED: u64 = u64::MAX;

pub struct Pool {
    books: Poisonable<Books>,
    ended_in_dead_context: AtomicBool,
    device_name: DeviceName,
    device_text: CString,
    device: &'static Device,
    /// Counts the process's pools, from 0.
    number: u64,
    name: Option<String>,
    source: Source,
    context: Option<Arc<Context>>,
    device_bytes: u64,
    /// The least of the device and the limits, at creation.
    first_capacity: u64,
    headroom: u64,
    wait: Option<Duration>,
}

impl Pool {
    pub fn device_text(&self) -> &CString {
        &self.device_text
    }

    pub fn device_bytes(&self) -> u64 {
        self.device_bytes
    }

    /// Whether this is a GPU pool in a forked child, where not even its lock may be touched.
    #[inline(always)]
    pub fn is_inherited(&self) -> bool {
        process::inherited_driver() && self.context.is_some()
    }

    #[inline(always)]
    pub fn is_usable(&self) -> bool {
        !self.is_inherited() && !self.books.is_poisoned()
    }

    #[cold]
    pub fn why_unusable(&self) -> Error {
        match process::check_driver() {
            Err(error) if self.is_inherited() => error,
            _ => Error::new(
                Kind::Internal,
                format_args!(
                    "{self} was stopped by an earlier bug in Weir; destroy it, and create another"
                ),
            ),
        }
    }

    pub fn poison(&self) {
        self.books.poison();
    }

    /// Runs `call` on behalf of another pool, which must go on even if this one stops. Gives
    /// nothing if it has.
    fn contain<T>(&self, call: impl FnOnce(&Self) -> T) -> Option<T> {
        let result = catch_unwind(AssertUnwindSafe(|| call(self)));
        result.inspect_err(|_| self.poison()).ok()
    }

    pub fn attach(&self, stream: Stream) -> Result<()> {
        self.books.lock().order.attach(stream)
    }

    pub fn detach(&self, stream: Stream) -> Result<()> {
        let mut books = self.books.lock();
        books.order.detach(stream)?;
        books.forget_finished_streams();
        Ok(())
    }
}

impl fmt::Display for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.name {
            Some(name) => write!(
                f,
                "pool \"{}\" on {}",
                printable(name.as_bytes()),
                self.device_name
            ),
            None => write!(f, "the pool on {}", self.device_name),
        }
    }
}
