//! Which context a caller means, and what becomes of the lanes when a context turns out to be
//! another than was thought, or is gone.

use std::sync::Arc;

use super::Order;
use super::by_handle::ByHandle;
use super::driver::{Barrier, Context, Stream, Streams};
use super::identity::Identity;
use super::lane::LaneKind;
use super::legacy::Legacy;
use crate::error::Result;
use crate::fence::LaneId;
use crate::os::threads;

/// What the NULL stream is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Null {
    /// Like every stream.
    Ignored,
    /// The pool's own context's, for a thread that has been vetted.
    AtHome,
    /// The same for every thread.
    Always,
    /// The program has several contexts that use the pool, so each call asks.
    Asked,
    /// The pool's context was reset.
    Gone,
}

/// There is none where streams are ignored, and nothing then asks for it.
pub struct Driver(Option<(Box<dyn Streams>, Arc<dyn Context>)>);

impl Driver {
    pub fn new(streams: Option<Box<dyn Streams>>) -> Self {
        Self(streams.map(|streams| {
            let home = streams.home();
            (streams, home)
        }))
    }

    #[inline]
    pub fn streams(&mut self) -> &mut dyn Streams {
        &mut *self.0.as_mut().expect("streams").0
    }

    #[inline]
    pub fn home(&self) -> &Arc<dyn Context> {
        &self.0.as_ref().expect("streams").1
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
        let is_elsewhere =
            !self.ignores_streams() && self.driver.streams().is_thread_elsewhere()?;
        if is_elsewhere {
            self.doubt_null();
        }
        Ok(is_elsewhere)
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
        let kind = LaneKind::Lazy(self.driver.home().clone(), Stream::LEGACY);
        self.legacy = Legacy::new(self.add_lane(Identity::Legacy, kind));
    }

    /// The context in which events for `stream` are made.
    pub(super) fn meet(&mut self, stream: Stream, owns_blocks: bool) -> Result<Arc<dyn Context>> {
        let met = self.driver.streams().meet(stream, owns_blocks)?;
        if Arc::ptr_eq(&met.context, self.driver.home()) {
            self.check_not_reset()?;
        } else if met.is_second {
            self.doubt_null();
        }
        Ok(met.context)
    }

    /// Says whether the pool's context has been reset. From then on it serves no request. Mapped
    /// memory outlives a reset and may have been used since, so its frees wait for the device.
    pub fn notice_reset(&mut self) -> bool {
        if matches!(self.null, Null::AtHome | Null::Asked)
            && self.driver.home().check_alive().is_err()
        {
            self.null = Null::Gone;
            self.attached = ByHandle::new();
            self.abandon_all_owners();
            for id in (1..self.lanes.len() as u32).map(LaneId) {
                let (lane, home) = (&self.lanes[id.index()], self.driver.home());
                let is_elsewhere = lane.context().is_some_and(|c| !Arc::ptr_eq(c, home));
                if !is_elsewhere && !matches!(lane.kind, LaneKind::Finished) {
                    self.leave_to_barrier(id);
                }
            }
        }
        self.null == Null::Gone
    }

    pub fn check_not_reset(&mut self) -> Result<()> {
        match self.notice_reset() {
            true => Err(self.driver.home().reset_error()),
            false => Ok(()),
        }
    }

    /// What has to be synchronised for the frees that no event stands for.
    pub fn barrier(&mut self) -> Result<Option<Box<dyn Barrier>>> {
        self.is_thread_elsewhere()?;
        let has_streams = !self.ignores_streams();
        (has_streams.then(|| self.driver.streams().barrier())).transpose()
    }
}
