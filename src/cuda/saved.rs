//! A copy of some GPU memory in pinned memory.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::driver::sys::{CUstream, CUstream_flags};

use super::context::{Context, Owned};
use super::driver::insist;
use super::segments::PinnedSegments;
use crate::error::Result;
use crate::extent::Extent;
use crate::source::{Saved, SegmentSource, parts_of};

pub struct PinnedCopy {
    context: Arc<Context>,
    memory: PinnedSegments,
    start: u64,
    runs: Vec<Extent>,
}

impl PinnedCopy {
    pub fn of(runs: &[Extent], context: &Arc<Context>) -> Result<Self> {
        let memory = PinnedSegments::new(context)?;
        let start = memory.allocate(runs.iter().map(|run| run.size()).sum())?;
        let copy = Self {
            context: context.clone(),
            memory,
            start,
            runs: runs.into(),
        };
        // SAFETY: both sides are mapped for that many bytes, until the stream has finished.
        copy.transfer(runs, |host, part, stream| unsafe {
            (context.driver()).cuMemcpyDtoHAsync_v2(host, part.start, part.size() as usize, stream)
        })?;
        Ok(copy)
    }

    /// On a stream of its own, which waits for none of the program's.
    fn transfer(
        &self,
        runs: &[Extent],
        copy: impl Fn(*mut c_void, Extent, CUstream) -> Result<()>,
    ) -> Result<()> {
        let (_relaxed, cuda, mut stream) = (
            self.context.enter_relaxed()?,
            self.context.driver(),
            null_mut(),
        );
        // SAFETY: a place for the result.
        unsafe { cuda.cuStreamCreate(&mut stream, CUstream_flags::CU_STREAM_NON_BLOCKING as u32) }?;
        let mut parts = parts_of(&self.runs, runs).into_iter();
        let queued =
            parts.try_for_each(|(part, offset)| copy((self.start + offset) as _, part, stream));
        // SAFETY: a live stream.
        let wait = || unsafe { cuda.cuStreamSynchronize(stream) };
        // SAFETY: the context is current.
        let wait_for_all = |_| unsafe { cuda.cuCtxSynchronize() };
        // The caller unmaps one side after a failure, so copies must not be left running.
        let finished = wait().inspect_err(|_| _ = wait().or_else(wait_for_all));
        self.context.discard(Owned::Stream(stream as usize));
        queued.and(finished)
    }
}

impl Saved for PinnedCopy {
    fn restore(&self, runs: &[Extent]) -> Result<()> {
        // SAFETY: as for the other way.
        self.transfer(runs, |host, part, stream| unsafe {
            (self.context.driver()).cuMemcpyHtoDAsync_v2(
                part.start,
                host,
                part.size() as usize,
                stream,
            )
        })
    }
}

impl Drop for PinnedCopy {
    fn drop(&mut self) {
        insist(|| self.memory.free(self.start));
    }
}
