//! Reading a GPU's clock through events.

use std::ptr::null_mut;
use std::time::{Duration, Instant};

use cudarc::driver::sys::{CUresult, CUstream_flags};

use super::context::{Context, Owned, Relaxed};
use super::driver::finished;
use super::event::Event;
use super::stream::Stream;
use crate::error::Result;

pub const CAPTURED_EVENT: u32 = CUresult::CUDA_ERROR_CAPTURED_EVENT as u32;

/// Fails unless the driver can time events.
pub fn require(context: &Context) -> Result<()> {
    context.driver().require(&["cuEventElapsedTime"])
}

impl Event {
    /// From `start` to this event, once both have passed. Both are timed, and of one context.
    pub fn nanoseconds_since(&self, start: &Self, _: &Relaxed) -> Result<Option<i64>> {
        let (driver, mut milliseconds) = (self.context().driver(), 0.0);
        // SAFETY: live events, and a place for the result.
        let asked =
            unsafe { driver.cuEventElapsedTime(&mut milliseconds, start.raw(), self.raw()) };
        Ok(finished(asked)?.then(|| (f64::from(milliseconds) * 1e6).round() as i64))
    }
}

/// The present, in nanoseconds since `earlier` passed and on `other_clock`. It is read on a stream
/// of its own. Nothing if the device is too busy to answer.
pub fn now_on_both_clocks(
    earlier: &Event,
    other_clock: impl Fn() -> u64,
) -> Result<Option<(i64, u64)>> {
    const PATIENCE: Duration = Duration::from_millis(100);
    let context = earlier.context();
    let (driver, mode, mut stream) = (context.driver(), context.enter_relaxed()?, null_mut());
    let event = Event::timed(context)?;
    let flags = CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
    // SAFETY: a place for the result.
    unsafe { driver.cuStreamCreate(&mut stream, flags) }?;
    let read = || {
        event.record(Stream::from_handle(stream as usize))?;
        let started = Instant::now();
        while !event.has_passed(&mode)? && started.elapsed() < PATIENCE {}
        let other_ns = other_clock();
        Ok((event.nanoseconds_since(earlier, &mode)?).map(|ns| (ns, other_ns)))
    };
    let now = read();
    context.discard(Owned::Stream(stream as usize));
    now
}
