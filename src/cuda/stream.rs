//! What the driver knows of a caller's stream.

use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::driver::sys::{CUstream, CUstreamCaptureStatus};

use super::context::{Context, Entered, Relaxed};
use super::driver::{CAPTURE_IMPLICIT, finished, wants_context};
use crate::error::{Kind, Result};

/// A stream handle, which the caller keeps alive during the call. It is not an identity.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Stream(usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Capture {
    None,
    Active,
    /// The capture has failed, but has not been ended.
    Invalidated,
    /// The legacy stream, which cannot be touched while a blocking stream captures.
    Implicit,
}

impl Stream {
    pub const LEGACY: Self = Self(0);
    pub const PER_THREAD: Self = Self(2);
    pub const ANY: Self = Self(usize::MAX);
    pub const OWN: Self = Self(usize::MAX - 1);
    pub const IDLE: Self = Self(usize::MAX - 2);
    /// The two default streams of the thread's context, where that is not the pool's.
    const CURRENT_LEGACY: Self = Self(1);
    const CURRENT_PER_THREAD: Self = Self(3);

    /// NULL and `cudaStreamLegacy` become the same stream.
    #[inline]
    pub fn from_handle(handle: usize) -> Self {
        Self(if handle == 1 { 0 } else { handle })
    }

    /// `OWN` or `IDLE`.
    #[inline(always)]
    pub fn is_for_frees(self) -> bool {
        self.0.wrapping_sub(Self::IDLE.0) < 2
    }

    pub fn handle(self) -> usize {
        self.0
    }

    pub(super) fn raw(self) -> CUstream {
        match self {
            Self::CURRENT_PER_THREAD => Self::PER_THREAD.0 as CUstream,
            _ => self.0 as CUstream,
        }
    }

    /// Whether the handle means a stream of whichever context Weir enters.
    #[inline]
    pub fn is_default(self) -> bool {
        self == Self::LEGACY || self == Self::PER_THREAD
    }

    /// That default stream, of the context that the caller has.
    pub fn in_current_context(self) -> Self {
        match self {
            Self::LEGACY => Self::CURRENT_LEGACY,
            _ => Self::CURRENT_PER_THREAD,
        }
    }

    pub fn is_in_current_context(self) -> bool {
        self == Self::CURRENT_LEGACY || self == Self::CURRENT_PER_THREAD
    }

    pub fn is_per_thread(self) -> bool {
        self == Self::PER_THREAD || self == Self::CURRENT_PER_THREAD
    }

    /// Whether it means the same stream in every thread and context.
    pub fn is_explicit(self) -> bool {
        (4..Self::OWN.0).contains(&self.0)
    }

    /// Runs `call` where a default stream's handle means `context`'s. For another stream, the
    /// context is entered only if the driver finds the thread without a live one. Most threads have
    /// one, so asking first would be a wasted call.
    #[inline]
    pub(super) fn within<T>(
        self,
        context: &Context,
        mut call: impl FnMut() -> Result<T>,
    ) -> Result<T> {
        if !self.is_default() {
            match call() {
                Err(error) if wants_context(&error) => {}
                result => return result,
            }
        }
        let _entered = context.enter()?;
        call()
    }

    #[inline]
    pub fn capture(self, context: &Context) -> Result<Capture> {
        self.within(context, || self.ask_capture(context))
    }

    /// [`Self::capture`], for a caller that has entered `context`.
    pub fn capture_in(self, context: &Context, _: &Entered) -> Result<Capture> {
        self.ask_capture(context)
    }

    #[inline]
    fn ask_capture(self, context: &Context) -> Result<Capture> {
        const NONE: u32 = CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE as u32;
        const ACTIVE: u32 = CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_ACTIVE as u32;
        let mut status = NONE;
        // SAFETY: a live stream, and a place for the result.
        match unsafe { (context.driver()).cuStreamIsCapturing(self.raw(), &mut status) } {
            Ok(()) if status == NONE => Ok(Capture::None),
            Ok(()) if status == ACTIVE => Ok(Capture::Active),
            Ok(()) => Ok(Capture::Invalidated),
            Err(error) if error.kind() == Kind::Driver(CAPTURE_IMPLICIT) => Ok(Capture::Implicit),
            Err(error) => Err(error),
        }
    }

    /// Unique for the life of the process. Asking invalidates a capture on the stream.
    #[inline]
    pub fn id(self, context: &Context) -> Result<u64> {
        let mut id = 0;
        // SAFETY: a live stream, and a place for the result.
        let ask = || unsafe { context.driver().cuStreamGetId(self.raw(), &mut id) };
        self.within(context, ask)?;
        Ok(id)
    }

    /// The context in which events for this stream must be made: one of `known`, whose first is
    /// the default streams', or else a new one.
    pub fn context(self, known: &[Arc<Context>]) -> Result<Arc<Context>> {
        let (home, mut handle) = (&known[0], null_mut());
        if self.is_default() {
            return Ok(home.clone());
        }
        // SAFETY: a live stream, and a place for the result.
        self.within(home, || unsafe {
            home.driver().cuStreamGetCtx(self.raw(), &mut handle)
        })?;
        Context::find(known, handle)
    }

    pub fn is_green(self, context: &Context) -> Result<bool> {
        self.within(context, || context.driver().is_of_green_context(self.raw()))
    }

    /// Whether all work queued so far is done. The stream must not be capturing.
    pub fn is_idle(self, context: &Context, _: &Relaxed) -> Result<bool> {
        // SAFETY: a live stream.
        finished(unsafe { context.driver().cuStreamQuery(self.raw()) })
    }
}
