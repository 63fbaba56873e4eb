//! Which context a caller means, and what becomes of the lanes when a context turns out to be
//! another than was thought, or is gone.

use std::sync::Arc;

use super::by_handle::ByHandle;
use super::lane::{Identity, Kind};
use super::legacy::Legacy;
use super::{LaneId, Order};
use crate::device::barrier::Barrier;
use crate::device::context::Context;
use crate::device::stream::Stream;
use crate::device::threads;
use crate::error::Result;

/// What the NULL stream is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Null {
    /// Like every stream.
    Ignored,
    /// The pool's own context's, for a thread that has been vetted.
    AtHome,
    /// The program has several contexts that use the pool, so each call asks.
    Asked,
    /// The pool's context was reset.
    Gone,
}

#[derive(Default)]
pub struct Contexts {
    /// Retained ones, the pool's own first. Empty where streams are ignored.
    known: Vec<Arc<Context>>,
    /// Other GPUs', whose streams have made blocks under `reuse=stream`.
    of_owners: Vec<Arc<Context>>,
    serves_all_gpus: bool,
}

impl Contexts {
    pub fn new(home: &Arc<Context>, serves_all_gpus: bool) -> Self {
        Self {
            known: vec![home.clone()],
            of_owners: Vec::new(),
            serves_all_gpus,
        }
    }

    #[inline]
    pub fn home(&self) -> &Arc<Context> {
        &self.known[0]
    }

    pub fn known(&self) -> &[Arc<Context>] {
        &self.known
    }

    fn serves(&self, context: &Context) -> bool {
        self.serves_all_gpus || context.gpu().ordinal() == self.home().gpu().ordinal()
    }

    fn keep(&mut self, context: &Arc<Context>) {
        if context.is_retained() && !self.known.iter().any(|c| Arc::ptr_eq(c, context)) {
            self.known.push(context.clone());
        }
    }

    /// Only the device-wide fence will tell when that context's work on a block is done.
    pub fn add_owner(&mut self, context: Arc<Context>) {
        if !self.serves(&context) && !self.of_owners.iter().any(|c| Arc::ptr_eq(c, &context)) {
            self.of_owners.retain(|old| !old.is_gone().unwrap_or(false));
            self.of_owners.push(context);
        }
    }
}

impl Order {
    /// What `stream`, a default one, is to this caller.
    pub fn meaning_of(&mut self, stream: Stream) -> Result<Stream> {
        let is_plain =
            stream == Stream::LEGACY && self.null == Null::AtHome && threads::is_vetted();
        match !is_plain && self.is_thread_elsewhere()? {
            true => Ok(stream.in_current_context()),
            false => Ok(stream),
        }
    }

    /// Whether the thread's context is one that the pool serves, but not its own.
    pub fn is_thread_elsewhere(&mut self) -> Result<bool> {
        if self.ignores_streams() {
            return Ok(false);
        }
        let current = Context::current(&self.contexts.known)?;
        if current.as_ref().is_none_or(|&(_, is_primary)| is_primary) {
            threads::mark_vetted();
        }
        let is_elsewhere = |(context, is_primary): &(Arc<Context>, bool)| {
            self.contexts.serves(context)
                && !(*is_primary && Arc::ptr_eq(context, self.contexts.home()))
        };
        let Some((context, _)) = current.filter(is_elsewhere) else {
            return Ok(false);
        };
        self.contexts.keep(&context);
        self.doubt_null();
        Ok(true)
    }

    /// The program has another context on the pool's GPU. Any NULL so far may have been that
    /// one's, so only the device-wide fence will do for those frees.
    fn doubt_null(&mut self) {
        if self.null != Null::AtHome {
            return;
        }
        self.null = Null::Asked;
        self.abandon_owner_of(Identity::Legacy);
        self.leave_to_barrier(self.legacy.lane);
        let kind = Kind::Lazy(self.contexts.home().clone(), Stream::LEGACY);
        self.legacy = Legacy::new(self.add_lane(Identity::Legacy, kind));
    }

    /// The context in which events for `stream` are made.
    pub(super) fn context_of(&mut self, stream: Stream) -> Result<Arc<Context>> {
        let context = stream.context(&self.contexts.known)?;
        // A context that was reset keeps its handle, but the events that were made in it are gone.
        match (self.contexts.known.iter()).position(|c| Arc::ptr_eq(c, &context)) {
            Some(0) => self.check_not_reset()?,
            Some(at) if context.was_reset() => {
                self.contexts.known.remove(at);
                return self.context_of(stream);
            }
            _ if !context.is_retained() && self.contexts.serves(&context) => self.doubt_null(),
            _ => self.contexts.keep(&context),
        }
        Ok(context)
    }

    /// Says whether the pool's context has been reset. From then on it serves no request. Mapped
    /// memory outlives a reset and may have been used since, so its frees wait for the device.
    pub fn notice_reset(&mut self) -> bool {
        if matches!(self.null, Null::AtHome | Null::Asked) && self.contexts.home().was_reset() {
            self.null = Null::Gone;
            self.attached = ByHandle::new();
            self.abandon_all_owners();
            for id in (1..self.lanes.len() as u32).map(LaneId) {
                let (lane, home) = (&self.lanes[id.index()], self.contexts.home());
                let is_elsewhere = lane.context().is_some_and(|c| !Arc::ptr_eq(c, home));
                if !is_elsewhere && !matches!(lane.kind, Kind::Finished) {
                    self.leave_to_barrier(id);
                }
            }
        }
        self.null == Null::Gone
    }

    pub fn check_not_reset(&mut self) -> Result<()> {
        match self.notice_reset() {
            true => Err(self.contexts.home().reset_error()),
            false => Ok(()),
        }
    }

    /// What has to be synchronised for the frees that no event stands for.
    pub fn barrier(&mut self) -> Result<Option<Barrier>> {
        self.is_thread_elsewhere()?;
        let Contexts {
            known,
            of_owners,
            serves_all_gpus,
        } = &self.contexts;
        let barrier = |home| Barrier::new(home, *serves_all_gpus, of_owners);
        known.first().map(barrier).transpose()
    }
}
