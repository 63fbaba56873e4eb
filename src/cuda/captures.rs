//! The captures that are known to be in progress. Synchronising their GPU would end them.
//!
//! The driver does not list captures, and the stream on which one was seen may be destroyed at
//! any time afterwards. So a stream of Weir's own joins each as a *witness*. It gets no work, and
//! adds nothing to the graph, but it captures for exactly as long as the others do.

use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use cudarc::driver::sys::CUstream_flags;
use parking_lot::Mutex;

use super::context::{Context, Owned};
use super::driver::is_fatal;
use super::event::Event;
use super::gpu::Gpu;
use super::graph::ActiveCapture;
use super::state;
use super::stream::{Capture, Stream};
use crate::device_name::MAX_GPUS;
use crate::error::{Error, Result};
use crate::os::lock::Backoff;

struct Witness {
    capture: u64,
    context: Arc<Context>,
    stream: Stream,
}

/// Locked only while the driver runs, so a forked child never meets it.
static WITNESSES: Mutex<Vec<Witness>> = Mutex::new(Vec::new());
/// For each GPU: the captures that callers have announced, and the threads that synchronise it.
/// Each side counts itself before it looks at the other.
static ANNOUNCED: [AtomicU32; MAX_GPUS] = [const { AtomicU32::new(0) }; MAX_GPUS];
static SYNCHRONIZING: [AtomicU32; MAX_GPUS] = [const { AtomicU32::new(0) }; MAX_GPUS];

fn slot(gpu: u32) -> usize {
    gpu as usize % MAX_GPUS
}

impl Witness {
    fn new(capture: u64, context: Arc<Context>) -> Result<Self> {
        let (relaxed, mut handle) = (context.enter_relaxed()?, null_mut());
        let flags = CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        // SAFETY: a place for the result.
        unsafe { context.driver().cuStreamCreate(&mut handle, flags) }?;
        drop(relaxed);
        Ok(Self {
            capture,
            context,
            stream: Stream::from_handle(handle as usize),
        })
    }

    fn has_ended(&self) -> bool {
        let ask =
            || Ok(self.context.is_gone()? || self.stream.capture(&self.context)? == Capture::None);
        ask().unwrap_or_else(|error| is_fatal(&error))
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        self.context.discard(Owned::Stream(self.stream.handle()));
    }
}

/// Registers the capture that `stream` is part of. `known` is as for [`Stream::context`].
pub fn note(capture: &ActiveCapture, stream: Stream, known: &[Arc<Context>]) -> Result<()> {
    let mut witnesses = WITNESSES.lock();
    if witnesses
        .iter()
        .any(|witness| witness.capture == capture.id)
    {
        return Ok(());
    }
    witnesses.retain(|witness| !witness.has_ended());
    let witness = Witness::new(capture.id, stream.context(known)?)?;
    let (event, ours) = (Event::untimed(&witness.context)?, witness.stream);
    event.record(stream)?;
    event.hold_back(ours)?;
    // It is capturing now, and so must not be destroyed whatever happens next.
    witnesses.push(witness);
    event.record(ours)?;
    event.hold_back(stream)
}

/// Lets go of the witnesses whose captures have ended.
pub fn forget_ended() {
    if state::is_driver_running() {
        WITNESSES.lock().retain(|witness| !witness.has_ended());
    }
}

/// For a capture that has been noted.
pub fn is_in_progress(capture: u64) -> bool {
    forget_ended();
    state::is_driver_running()
        && WITNESSES
            .lock()
            .iter()
            .any(|witness| witness.capture == capture)
}

pub fn is_known_on(gpu: Gpu) -> bool {
    forget_ended();
    let is_there = |witness: &Witness| witness.context.gpu().ordinal() == gpu.ordinal();
    ANNOUNCED[slot(gpu.ordinal())].load(SeqCst) > 0
        || state::is_driver_running() && WITNESSES.lock().iter().any(is_there)
}

/// Returns once no thread of Weir's is synchronising the GPU.
pub fn announce(gpu: u32) {
    ANNOUNCED[slot(gpu)].fetch_add(1, SeqCst);
    let mut backoff = Backoff::default();
    while SYNCHRONIZING[slot(gpu)].load(SeqCst) > 0 {
        backoff.pause();
    }
}

pub fn announce_end(gpu: u32) -> Result<()> {
    let ended = ANNOUNCED[slot(gpu)].fetch_update(SeqCst, SeqCst, |count| count.checked_sub(1));
    ended.map(drop).map_err(|_| {
        Error::wrong_state(format_args!(
            "no capture has been announced on GPU {gpu}; call weir_device_capture_begin first"
        ))
    })
}

/// Holds back announcements for one GPU while it lives.
pub struct Synchronizing(usize);

impl Synchronizing {
    pub fn begin(gpu: Gpu) -> Self {
        SYNCHRONIZING[slot(gpu.ordinal())].fetch_add(1, SeqCst);
        Self(slot(gpu.ordinal()))
    }
}

impl Drop for Synchronizing {
    fn drop(&mut self) {
        SYNCHRONIZING[self.0].fetch_sub(1, SeqCst);
    }
}
