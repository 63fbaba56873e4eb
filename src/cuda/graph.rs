//! A captured graph: what its nodes depend on, and when it and all its executables are gone.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use cudarc::driver::sys::{
    CUgraph, CUresult, CUstreamCaptureStatus, CUuserObject_flags, CUuserObjectRetain_flags,
};

use super::context::Context;
use super::driver::insist;
use super::stream::Stream;
use crate::error::{Kind, Result};

/// A capture in progress.
pub struct ActiveCapture {
    /// Unique for the life of the process.
    pub id: u64,
    graph: CUgraph,
}

/// A node of a capture in progress.
pub type Node = usize;

#[derive(Clone)]
pub struct GraphLife(Arc<Watch>);

struct Watch {
    is_over: AtomicBool,
    tell: Box<dyn Fn() + Send + Sync>,
}

static ENDS: AtomicU64 = AtomicU64::new(0);

/// How many lives are over, in the whole process.
pub fn ends() -> u64 {
    ENDS.load(Ordering::Acquire)
}

impl GraphLife {
    /// Once true, every launch of the graph has finished, and there can be no more.
    pub fn is_over(&self) -> bool {
        self.0.is_over.load(Ordering::Acquire)
    }
}

/// Runs on a thread of the driver's, which must not block or call CUDA.
unsafe extern "C" fn graph_gone(watch: *mut c_void) {
    // SAFETY: `watch` gave the user object one reference, and the driver calls this once.
    let watch = unsafe { Arc::from_raw(watch.cast::<Watch>()) };
    watch.is_over.store(true, Ordering::Release);
    (watch.tell)();
    ENDS.fetch_add(1, Ordering::Release);
}

/// The nodes that what is next captured on `stream` will come after. The driver refuses to list
/// edges that are less than a full dependency, and then none are given.
pub fn tail_of(stream: Stream, context: &Context) -> Result<Vec<Node>> {
    let (mut status, mut nodes, mut count) = (0, std::ptr::null(), 0);
    // SAFETY: a live stream, and places for the results that are wanted.
    let asked = stream.within(context, || unsafe {
        let (cuda, stream) = (context.driver(), stream.raw());
        cuda.cuStreamGetCaptureInfo_v2(
            stream,
            &mut status,
            null_mut(),
            null_mut(),
            &mut nodes,
            &mut count,
        )
    });
    let is_active = status == CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_ACTIVE as u32;
    if !unless_lossy(asked)? || !is_active || count == 0 {
        return Ok(Vec::new());
    }
    // SAFETY: the driver's list of `count` nodes, which is good until the next call on the stream.
    Ok(unsafe { std::slice::from_raw_parts(nodes.cast::<Node>(), count) }.to_vec())
}

/// The same, for a node of a capture that is in progress.
pub fn dependencies_of(node: Node, context: &Context) -> Result<Vec<Node>> {
    let (_entered, cuda, mut count) = (context.enter()?, context.driver(), 0);
    // SAFETY: a live node, and a place for the count alone.
    if !unless_lossy(unsafe { cuda.cuGraphNodeGetDependencies(node as _, null_mut(), &mut count) })?
    {
        count = 0;
    }
    let mut nodes: Vec<Node> = vec![0; count];
    // SAFETY: room for `count` nodes.
    let is_whole = count > 0
        && unless_lossy(unsafe {
            cuda.cuGraphNodeGetDependencies(node as _, nodes.as_mut_ptr().cast(), &mut count)
        })?;
    nodes.truncate(if is_whole { count } else { 0 });
    Ok(nodes)
}

/// Says whether the query was answered.
fn unless_lossy(result: Result<()>) -> Result<bool> {
    match result {
        Err(error) if error.kind() == Kind::Driver(CUresult::CUDA_ERROR_LOSSY_QUERY as u32) => {
            Ok(false)
        }
        result => result.map(|()| true),
    }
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

    /// Hands the graph a user object, whose destructor ends the returned life and calls `tell`.
    pub fn watch(&self, context: &Context, tell: Box<dyn Fn() + Send + Sync>) -> Result<GraphLife> {
        const NO_SYNC: u32 = CUuserObject_flags::CU_USER_OBJECT_NO_DESTRUCTOR_SYNC as u32;
        const MOVE: u32 = CUuserObjectRetain_flags::CU_GRAPH_USER_OBJECT_MOVE as u32;
        let (_entered, cuda) = (context.enter()?, context.driver());
        let is_over = AtomicBool::new(false);
        let (life, mut object) = (GraphLife(Arc::new(Watch { is_over, tell })), null_mut());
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
