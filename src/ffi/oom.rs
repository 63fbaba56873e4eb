//! Verdicts, and the handler that can make room.

use std::ffi::c_void;
use std::sync::Arc;

use super::arguments::write_struct;
use super::guard::guard;
use super::pool::{weir_pool, with_pool};
use super::status::weir_status;
use crate::error::Error;
use crate::explain::Verdict;
use crate::limits::Cause;
use crate::pool::Handler;

/// Where several limits bind, the cause is the one with the largest shortfall.
pub type weir_oom_cause = u64;
/// The pool's own limit.
pub const WEIR_OOM_POOL_LIMIT: weir_oom_cause = 1;
/// $WEIR_GPU_LIMIT.
pub const WEIR_OOM_PROCESS_LIMIT: weir_oom_cause = 2;
pub const WEIR_OOM_DEVICE_FULL: weir_oom_cause = 3;
pub const WEIR_OOM_ADDRESS_SPACE: weir_oom_cause = 4;
/// The budget that the process shares with others.
pub const WEIR_OOM_SHARED_BUDGET: weir_oom_cause = 5;

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct weir_oom {
    pub cause: weir_oom_cause,
    pub requested_bytes: u64,
    /// The limit that was hit, or the device's size.
    pub limit_bytes: u64,
    /// Raise that limit by this much and it no longer refuses.
    pub shortfall_bytes: u64,
    /// The sum of the seven below.
    pub device_bytes: u64,
    /// This pool's live blocks.
    pub allocated_bytes: u64,
    /// Rounding, and free space in pages that live blocks share.
    pub stranded_bytes: u64,
    /// Freed, but the device has not finished with it.
    pub pending_bytes: u64,
    /// Freed, but held for captured graphs.
    pub graph_bytes: u64,
    /// The process's other pools.
    pub sibling_bytes: u64,
    /// Other libraries and processes. On the host, this process's other memory too.
    pub foreign_bytes: u64,
    /// Free on the device, or idle in this pool.
    pub free_bytes: u64,
}

/// This thread's last OUT_OF_MEMORY, or NOT_FOUND. Its message also names the largest holders, by
/// tag and source, and a remedy.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_last_oom(oom: *mut weir_oom, oom_size: usize) -> weir_status {
    guard(|| {
        if oom.is_null() {
            return Err(super::arguments::null("oom"));
        }
        let verdict = Verdict::last()
            .ok_or_else(|| Error::not_found("no request of this thread has run out of memory"))?;
        let figures = weir_oom {
            cause: match verdict.cause {
                Cause::PoolLimit => WEIR_OOM_POOL_LIMIT,
                Cause::ProcessLimit => WEIR_OOM_PROCESS_LIMIT,
                Cause::SharedBudget => WEIR_OOM_SHARED_BUDGET,
                Cause::DeviceFull => WEIR_OOM_DEVICE_FULL,
                Cause::AddressSpace => WEIR_OOM_ADDRESS_SPACE,
            },
            requested_bytes: verdict.requested,
            limit_bytes: verdict.limit,
            shortfall_bytes: verdict.shortfall,
            device_bytes: verdict.device_bytes(),
            allocated_bytes: verdict.allocated,
            stranded_bytes: verdict.stranded,
            pending_bytes: verdict.pending,
            graph_bytes: verdict.graph,
            sibling_bytes: verdict.sibling,
            foreign_bytes: verdict.foreign,
            free_bytes: verdict.free,
        };
        // SAFETY: the caller passes a struct of that size.
        unsafe { write_struct(&figures, oom, oom_size, "oom") }
    })
}

/// Called before a request fails, with weir_last_oom() set. Make room and return true to retry.
/// It is called again while it makes progress: while the device's live bytes, or the shortfall,
/// fall. It is not called from within itself, and must not unwind.
/// A request that it rescues is not counted in oom_count.
pub type weir_oom_handler = Option<
    unsafe extern "C" fn(pool: *mut weir_pool, requested_bytes: usize, user: *mut c_void) -> bool,
>;

/// NULL removes it. Returns once no other thread is running the old handler.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_pool_on_oom(
    pool: *mut weir_pool,
    handler: weir_oom_handler,
    user: *mut c_void,
) -> weir_status {
    let (handle, user) = (pool as usize, user as usize);
    let handler = handler.map(|handler| -> Handler {
        // SAFETY: the caller keeps the function and its data alive until it is replaced.
        Arc::new(move |bytes| unsafe { handler(handle as _, bytes as usize, user as _) })
    });
    // SAFETY: the caller passes a live pool, or NULL.
    unsafe {
        with_pool(pool, |pool| {
            pool.set_handler(handler);
            Ok(())
        })
    }
}
