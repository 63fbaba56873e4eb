//! Types that pools and profilers share.

use crate::cuda::stream::Stream;

/// CUDA's own stream type.
pub struct CUstream_st;

/// A CUstream or cudaStream_t, as is, cudaStreamPerThread included. NULL is what it is to the
/// caller's kernels: the default stream of the thread's context, if that is on the pool's GPU or
/// the pool is pinned, and otherwise of the GPU's primary context. A warm "cuda" pool asks for the
/// context only at a thread's first call, until it has met a second one on its GPU.
pub type weir_stream = *mut CUstream_st;

#[inline]
pub(super) fn stream_of(stream: weir_stream) -> Stream {
    Stream::from_handle(stream as usize)
}

/// The form of a report. One meant for the other kind of handle is INVALID_ARGUMENT.
pub type weir_format = u32;
pub const WEIR_FORMAT_TEXT: weir_format = 0;
pub const WEIR_FORMAT_JSON: weir_format = 1;
pub const WEIR_FORMAT_PROMETHEUS: weir_format = 2;
/// Profilers: the most recent spans, with memory counters.
pub const WEIR_FORMAT_CHROME_TRACE: weir_format = 3;
/// Pools: for PyTorch's memory viewer.
pub const WEIR_FORMAT_TORCH_SNAPSHOT: weir_format = 4;
