//! Buffers: blocks that grow and shrink in place.

use std::ffi::c_void;

use super::arguments::cleared;
use super::guard::fail;
use super::pool::{unusual_size, weir_pool, with_pool};
use super::status::weir_status;
use super::tags;
use super::types::{stream_of, weir_stream};
use crate::blocks::Label;
use crate::pool::Pool;

/// A buffer: a block with addresses, rounded up to 2 MiB, and no memory yet. It counts for what is
/// committed, under the thread's tag. weir_pool_free ends it. 0 bytes gives NULL and WEIR_OK.
/// UNAVAILABLE unless the pool is mapped, and if there are not so many addresses.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_pool_reserve(
    pool: *mut weir_pool,
    bytes: usize,
    ptr: *mut *mut c_void,
) -> weir_status {
    // SAFETY: the caller passes a place for the result, or NULL.
    let ptr = match unsafe { cleared(ptr, "ptr") } {
        Ok(ptr) => ptr,
        Err(error) => return fail(error),
    };
    let reserve = |pool: &Pool| {
        if bytes as isize <= 0 {
            return unusual_size(bytes);
        }
        *ptr = tags::with_tag(|tag| pool.reserve(bytes as u64, Label { tag, tensor: None }))? as _;
        Ok(())
    };
    // SAFETY: the caller passes a live pool, or NULL.
    unsafe { with_pool(pool, reserve) }
}

/// Puts memory under a part of a buffer, rounded out to 2 MiB, for work that follows on `stream`.
/// All or nothing. What was committed keeps its contents, and the rest is undefined.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_pool_commit(
    pool: *mut weir_pool,
    ptr: *mut c_void,
    offset: usize,
    bytes: usize,
    stream: weir_stream,
) -> weir_status {
    // SAFETY: the caller passes a live pool, or NULL.
    unsafe {
        with_pool(pool, |pool| {
            pool.commit(ptr as u64, offset as u64, bytes as u64, stream_of(stream))
        })
    }
}

/// Gives up the whole 2 MiB pages inside that part, once the work queued on `stream` is done. It
/// does not wait. WRONG_STATE on a capturing stream. A graph must not be replayed on those pages.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_pool_decommit(
    pool: *mut weir_pool,
    ptr: *mut c_void,
    offset: usize,
    bytes: usize,
    stream: weir_stream,
) -> weir_status {
    // SAFETY: the caller passes a live pool, or NULL.
    unsafe {
        with_pool(pool, |pool| {
            pool.decommit(
                ptr as u64,
                offset as u64,
                Some(bytes as u64),
                stream_of(stream),
            )
        })
    }
}

/// Commits the first `bytes` of a buffer, and decommits the rest. The address never changes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_pool_resize(
    pool: *mut weir_pool,
    ptr: *mut c_void,
    bytes: usize,
    stream: weir_stream,
) -> weir_status {
    // SAFETY: the caller passes a live pool, or NULL.
    unsafe {
        with_pool(pool, |pool| {
            pool.resize(ptr as u64, bytes as u64, stream_of(stream))
        })
    }
}
