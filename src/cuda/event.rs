//! CUDA events.

use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::driver::sys::{CUevent, CUevent_flags};

use super::context::{Context, Entered, Owned, Relaxed};
use super::driver::finished;
use super::stream::Stream;
use crate::error::Result;

pub struct Event {
    context: Arc<Context>,
    handle: usize,
}

impl Event {
    /// An event that only marks a place in a stream, and is cheap to record.
    pub fn untimed(context: &Arc<Context>) -> Result<Self> {
        Self::new(context, CUevent_flags::CU_EVENT_DISABLE_TIMING)
    }

    pub fn timed(context: &Arc<Context>) -> Result<Self> {
        Self::new(context, CUevent_flags::CU_EVENT_DEFAULT)
    }

    fn new(context: &Arc<Context>, flags: CUevent_flags) -> Result<Self> {
        let (_entered, mut handle) = (context.enter()?, null_mut());
        // SAFETY: a place for the result.
        unsafe { context.driver().cuEventCreate(&mut handle, flags as u32) }?;
        Ok(Self {
            context: context.clone(),
            handle: handle as usize,
        })
    }

    pub(super) fn raw(&self) -> CUevent {
        self.handle as CUevent
    }

    pub fn context(&self) -> &Arc<Context> {
        &self.context
    }

    /// `stream` must be of the event's context, and not capturing.
    #[inline]
    pub fn record(&self, stream: Stream) -> Result<()> {
        // SAFETY: a live event and a live stream.
        let record = || unsafe { (self.context.driver()).cuEventRecord(self.raw(), stream.raw()) };
        stream.within(&self.context, record)
    }

    /// [`Self::record`], for a caller that has entered the event's context.
    pub fn record_in(&self, stream: Stream, _: &Entered) -> Result<()> {
        // SAFETY: a live event and a live stream.
        unsafe { (self.context.driver()).cuEventRecord(self.raw(), stream.raw()) }
    }

    /// Makes what `stream` is given from now on wait for the event.
    pub(super) fn hold_back(&self, stream: Stream) -> Result<()> {
        let driver = self.context.driver();
        // SAFETY: a live stream and a live event, and the default flags.
        stream.within(&self.context, || unsafe {
            driver.cuStreamWaitEvent(stream.raw(), self.raw(), 0)
        })
    }

    pub fn has_passed(&self, _: &Relaxed) -> Result<bool> {
        // SAFETY: a live event.
        finished(unsafe { self.context.driver().cuEventQuery(self.raw()) })
    }

    /// For a thread that waits with no lock held. Whatever keeps the event from being asked is
    /// the next poll's to report.
    pub fn is_worth_waiting_for(&self) -> bool {
        let ask = |relaxed| self.has_passed(&relaxed);
        !self.context.was_reset() && matches!(self.context.enter_relaxed().and_then(ask), Ok(false))
    }

    /// Blocks until the event has passed.
    pub fn wait(&self) -> Result<()> {
        if self.context.was_reset() {
            return Ok(());
        }
        let _relaxed = self.context.enter_relaxed()?;
        // SAFETY: a live event.
        unsafe { self.context.driver().cuEventSynchronize(self.raw()) }
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        self.context.discard(Owned::Event(self.handle));
    }
}
