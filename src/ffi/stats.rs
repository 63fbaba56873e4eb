//! Statistics of pools, tags and devices, and the owners of blocks.

use std::ffi::{c_char, c_void};

use super::arguments::{bytes, string, write_struct};
use super::guard::guard;
use super::pool::{tidy_with_pool, weir_pool, with_pool};
use super::status::weir_status;
use crate::cuda::gpu::find_device;
use crate::device_name::DeviceName;
use crate::error::{Error, Result};
use crate::pool::{self, registries};
use crate::stats::Stats;

/// A pool's figures are of one moment. Peaks are exact, whatever threads did.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct weir_stats {
    /// The sum of the live blocks, as requested. A buffer counts for what is committed.
    pub allocated_bytes: u64,
    pub peak_allocated_bytes: u64,
    /// Held from the device.
    pub reserved_bytes: u64,
    pub peak_reserved_bytes: u64,
    /// UINT64_MAX: none.
    pub limit_bytes: u64,
    pub live_blocks: u64,
    pub alloc_count: u64,
    pub free_count: u64,
    pub oom_count: u64,
    /// The live blocks that sleep. They are not among `allocated_bytes`.
    pub asleep_bytes: u64,
}

/// # Safety
/// `out` is null or has room for `size` bytes.
unsafe fn write_stats(
    (stats, limit): (Stats, u64),
    out: *mut weir_stats,
    size: usize,
) -> Result<()> {
    let stats = weir_stats {
        allocated_bytes: stats.allocated.now,
        peak_allocated_bytes: stats.allocated.peak,
        reserved_bytes: stats.reserved.now,
        peak_reserved_bytes: stats.reserved.peak,
        limit_bytes: limit,
        live_blocks: stats.counts.live_blocks(),
        alloc_count: stats.counts.allocs,
        free_count: stats.counts.frees,
        oom_count: stats.counts.ooms,
        asleep_bytes: stats.asleep,
    };
    // SAFETY: the contract above.
    unsafe { write_struct(&stats, out, size, "stats") }
}

/// # Safety
/// `device` is null or a C string.
unsafe fn device_of(device: *const c_char) -> Result<DeviceName> {
    pool::reap();
    // SAFETY: the contract above.
    find_device(&unsafe { string(device, "device") }?)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_pool_stats(
    pool: *const weir_pool,
    stats: *mut weir_stats,
    stats_size: usize,
) -> weir_status {
    // SAFETY: the caller passes a live pool and a struct of that size, or NULLs.
    unsafe { tidy_with_pool(pool, |pool| write_stats(pool.stats(), stats, stats_size)) }
}

/// The peaks of the pool and its tags restart from the current values.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_pool_reset_peaks(pool: *mut weir_pool) -> weir_status {
    // SAFETY: the caller passes a live pool, or NULL.
    unsafe {
        with_pool(pool, |pool| {
            pool.reset_peaks();
            Ok(())
        })
    }
}

/// "model" includes "model/kv". The reserved and limit fields are 0. NOT_FOUND for a tag that the
/// pool has never seen, or has forgotten.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_pool_tag_stats(
    pool: *const weir_pool,
    tag: *const c_char,
    stats: *mut weir_stats,
    stats_size: usize,
) -> weir_status {
    // SAFETY: the caller passes a live pool, a C string and a struct of that size, or NULLs.
    unsafe {
        with_pool(pool, |pool| {
            write_stats((pool.tag_stats(bytes(tag, "tag")?)?, 0), stats, stats_size)
        })
    }
}

/// All pools of the process on one device, destroyed ones included in peaks and counts. The limit
/// is $WEIR_GPU_LIMIT.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_device_stats(
    device: *const c_char,
    stats: *mut weir_stats,
    stats_size: usize,
) -> weir_status {
    // SAFETY: the caller passes a C string and a struct of that size, or NULLs.
    guard(|| unsafe { write_stats(pool::device_stats(device_of(device)?)?, stats, stats_size) })
}

/// The device's peaks restart from the current values. Its pools' peaks stay.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_device_reset_peaks(device: *const c_char) -> weir_status {
    // SAFETY: the caller passes a C string, or NULL.
    guard(|| unsafe { device_of(device) }.map(|device| registries().reset_peaks(device)))
}

/// Adds memory that another allocator took (or, negative, gave back) to the device's figures.
/// Giving back more than was added is INVALID_ARGUMENT.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_device_account(
    device: *const c_char,
    allocated_bytes: i64,
    reserved_bytes: i64,
) -> weir_status {
    guard(|| {
        // SAFETY: the caller passes a C string, or NULL.
        let device = unsafe { device_of(device) }?;
        registries().account(device, [allocated_bytes, reserved_bytes])
    })
}

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct weir_block {
    pub pool: *mut weir_pool,
    /// As requested. Of a buffer, what is committed.
    pub bytes: u64,
    /// The same, but of a buffer all that it may grow to.
    pub capacity: u64,
}

/// Which pool a live block belongs to; NOT_FOUND for any other pointer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_block_query(
    ptr: *const c_void,
    block: *mut weir_block,
    block_size: usize,
) -> weir_status {
    guard(|| {
        let found = pool::find_block(ptr as u64);
        let (pool, [bytes, capacity]) = found.unwrap_or((std::ptr::null(), [0; 2]));
        let pool = pool.cast_mut().cast();
        // SAFETY: the caller passes a struct of that size, or NULL.
        unsafe {
            write_struct(
                &weir_block {
                    pool,
                    bytes,
                    capacity,
                },
                block,
                block_size,
                "block",
            )
        }?;
        let unknown = || {
            Error::not_found(format_args!(
                "{ptr:p} is not the start of a live block of any pool"
            ))
        };
        found.map(drop).ok_or_else(unknown)
    })
}
