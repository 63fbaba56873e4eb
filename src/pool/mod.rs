//! The steps of each call on a pool, in order, and the locks. The state and the policy are in the
//! modules that [`books::Books`] is made of.
//!
//! Locks, outermost first:
//! 1. the device's gate, held by whoever changes how much memory a pool of that device holds;
//! 2. the device's list of pools;
//! 3. one pool's books.
//!
//! A request that the books can serve takes only the last. Memory calls are made with only the
//! gate held, and whatever can wait for the device is done with no lock at all.
#![forbid(unsafe_code)]

mod arenas;
mod attempt;
mod books;
mod buffers;
mod census;
mod config;
mod create;
mod destroy;
mod devices;
mod filling;
mod frees;
mod graphs;
mod grow;
mod handler;
mod headroom;
mod log;
mod minimum;
mod query;
mod release;
mod request;
mod room;
#[cfg(test)]
mod schedules;
mod segments;
mod sharing;
mod sleep;
mod sources;
mod unused;
mod waiting;

use std::ffi::CString;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

pub use arenas::{Arena, is_arena};
use books::Books;
pub use config::Config;
pub use destroy::{destroy, reap};
pub use devices::{all_figures, device_stats, find_block, registries};
pub use handler::Handler;
pub use request::Wishes;
pub use sharing::join_budget;

use crate::backing::Backing;
use crate::cuda::context::Context;
use crate::cuda::state;
use crate::error::{Error, Kind, Result};
use crate::explain::Title;
use crate::os::poison::Poisonable;
use crate::registry::Registry;
use crate::space::Stream;

pub struct Pool {
    books: Poisonable<Books>,
    postponed: unused::Postponed,
    backing: Backing,
    /// As the option is written.
    backend: &'static str,
    registry: &'static Registry<Self>,
    context: Option<Arc<Context>>,
    ended_in_dead_context: AtomicBool,
    title: Title,
    device_text: CString,
    device_bytes: u64,
    /// A GPU whose memory is the host's.
    is_unified: bool,
    /// The least of the device and the limits, at creation.
    first_capacity: u64,
    headroom: u64,
    wait: Option<Duration>,
    /// `reuse=stream`, which chooses the warm code before the lock is taken.
    stays_on_stream: bool,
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
        state::inherited_driver() && self.title.device.gpu().is_some()
    }

    #[inline(always)]
    pub fn is_usable(&self) -> bool {
        !self.is_inherited() && !self.books.is_poisoned()
    }

    #[cold]
    pub fn why_unusable(&self) -> Error {
        match state::check_driver() {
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
        self.books.lock().space.attach(stream)
    }

    pub fn detach(&self, stream: Stream) -> Result<()> {
        self.books.lock().space.detach(stream)
    }
}

impl fmt::Display for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.title.fmt(f)
    }
}
