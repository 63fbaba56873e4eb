//! GPU memory from `cuMemAlloc`, and page-locked host memory.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::driver::sys::{CU_MEMHOSTALLOC_DEVICEMAP, CU_MEMHOSTALLOC_PORTABLE, CUresult};

use super::context::Context;
use crate::error::{Kind, Result};
use crate::source::SegmentSource;

pub struct GpuSegments {
    context: Arc<Context>,
    /// Peer access belongs to the peer's context, and lasts as long as that does.
    _peers: Vec<Arc<Context>>,
}

impl GpuSegments {
    pub fn new(context: &Arc<Context>, peers: bool) -> Result<Self> {
        const ALREADY_ENABLED: u32 = CUresult::CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED as u32;
        let (gpu, mut contexts) = (context.gpu(), Vec::new());
        gpu.driver.require(&["cuMemAlloc_v2", "cuMemFree_v2"])?;
        for peer in if peers { gpu.peers()? } else { Vec::new() } {
            let peer = Context::primary(peer)?;
            let _relaxed = peer.enter_relaxed()?;
            // SAFETY: a retained context, and the flags must be 0.
            match unsafe { gpu.driver.cuCtxEnablePeerAccess(context.handle(), 0) } {
                Err(error) if error.kind() != Kind::Driver(ALREADY_ENABLED) => return Err(error),
                _ => contexts.push(peer.clone()),
            }
        }
        Ok(Self {
            context: context.clone(),
            _peers: contexts,
        })
    }
}

impl SegmentSource for GpuSegments {
    fn allocate(&self, size: u64) -> Result<u64> {
        let (_relaxed, mut start) = (self.context.enter_relaxed()?, 0);
        // SAFETY: a place for the result.
        unsafe {
            self.context
                .driver()
                .cuMemAlloc_v2(&mut start, size as usize)
        }?;
        Ok(start)
    }

    fn free(&self, start: u64) -> Result<()> {
        if self.context.was_reset() {
            return Ok(());
        }
        let _relaxed = self.context.enter_relaxed()?;
        // SAFETY: a live allocation, that no work can touch any more.
        unsafe { self.context.driver().cuMemFree_v2(start) }
    }
}

pub struct PinnedSegments(Arc<Context>);

impl PinnedSegments {
    pub fn new(context: &Arc<Context>) -> Result<Self> {
        context
            .driver()
            .require(&["cuMemHostAlloc", "cuMemFreeHost"])?;
        Ok(Self(context.clone()))
    }
}

impl SegmentSource for PinnedSegments {
    fn allocate(&self, size: u64) -> Result<u64> {
        let (_relaxed, mut start) = (self.0.enter_relaxed()?, null_mut());
        let flags = CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP;
        // SAFETY: a place for the result.
        unsafe {
            self.0
                .driver()
                .cuMemHostAlloc(&mut start, size as usize, flags)
        }?;
        Ok(start as u64)
    }

    fn free(&self, start: u64) -> Result<()> {
        if self.0.was_reset() {
            return Ok(());
        }
        let _relaxed = self.0.enter_relaxed()?;
        // SAFETY: a live allocation, that no work can touch any more.
        unsafe { self.0.driver().cuMemFreeHost(start as *mut c_void) }
    }
}
