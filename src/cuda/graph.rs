//! Learning when a captured graph, and every executable made from it, is gone.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use cudarc::driver::sys::{
    CUgraph, CUstreamCaptureStatus, CUuserObject_flags, CUuserObjectRetain_flags,
};

use super::context::Context;
use super::driver::insist;
use super::stream::Stream;
use crate::error::Result;

/// A capture in progress.
pub struct ActiveCapture {
    /// Unique for the life of the process.
    pub id: u64,
    graph: CUgraph,
}

#[derive(Clone)]
pub struct GraphLife(Arc<AtomicBool>);

impl GraphLife {
    /// Once true, every launch of the graph has finished, and there can be no more.
    pub fn is_over(&self) -> bool {
        self.0.load(Ordering::Acquire)
    }
}

/// Runs on a thread of the driver's, which must not block or call CUDA.
unsafe extern "C" fn graph_gone(flag: *mut c_void) {
    // SAFETY: `watch` gave the user object one reference, and the driver calls this once.
    unsafe { Arc::from_raw(flag.cast::<AtomicBool>()) }.store(true, Ordering::Release);
}

impl ActiveCapture {
    pub fn on(stream: Stream, context: &Context) -> Result<Option<Self>> {
        let (mut status, mut id, mut graph) = (0, 0, null_mut());
        // SAFETY: a live stream, and places for the results that are wanted.
        stream.within(context, || unsafe {
            let (cuda, stream) = (context.driver(), stream.raw());
            cuda.cuStreamGetCaptureInfo_v2(
                stream,
                &mut status,
                &mut id,
                &mut graph,
                null_mut(),
                null_mut(),
            )
        })?;
        let is_active = status == CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_ACTIVE as u32;
        Ok(is_active.then_some(Self { id, graph }))
    }

    /// Hands the graph a user object, whose destructor ends the returned life.
    pub fn watch(&self, context: &Context) -> Result<GraphLife> {
        const NO_SYNC: u32 = CUuserObject_flags::CU_USER_OBJECT_NO_DESTRUCTOR_SYNC as u32;
        const MOVE: u32 = CUuserObjectRetain_flags::CU_GRAPH_USER_OBJECT_MOVE as u32;
        let (_entered, cuda) = (context.enter()?, context.driver());
        let (life, mut object) = (GraphLife(Arc::default()), null_mut());
        let flag = Arc::into_raw(life.0.clone()).cast_mut();
        // SAFETY: a place for the result, and a destructor that takes `flag`.
        unsafe { cuda.cuUserObjectCreate(&mut object, flag.cast(), graph_gone, 1, NO_SYNC) }
            // SAFETY: there is no object, so the reference is still ours.
            .inspect_err(|_| drop(unsafe { Arc::from_raw(flag) }))?;
        // SAFETY: the graph of a capture in progress, and the one reference that we own.
        unsafe { cuda.cuGraphRetainUserObject(self.graph, object, 1, MOVE) }.inspect_err(|_| {
            // SAFETY: the reference did not move.
            insist(|| unsafe { cuda.cuUserObjectRelease(object, 1) });
        })?;
        Ok(life)
    }
}
