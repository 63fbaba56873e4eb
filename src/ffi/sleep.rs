//! Sleep and wake, by tag.

use std::ffi::c_char;

use super::arguments::bytes;
use super::pool::{tidy_with_pool, weir_pool};
use super::status::weir_status;
use crate::error::Error;

pub type weir_sleep_mode = u32;
/// The contents wait in pinned memory.
pub const WEIR_SLEEP_KEEP: weir_sleep_mode = 0;
/// The contents are undefined after waking.
pub const WEIR_SLEEP_DISCARD: weir_sleep_mode = 1;

/// Later blocks of `tag` and of the tags below it share pages with no others, so that they can
/// sleep: those of graphs, arenas and buffers too. Twice does nothing. UNAVAILABLE unless the pool
/// is mapped.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_pool_set_apart(
    pool: *mut weir_pool,
    tag: *const c_char,
) -> weir_status {
    // SAFETY: the caller passes a live pool and a C string, or NULLs.
    unsafe { tidy_with_pool(pool, |pool| pool.set_apart(bytes(tag, "tag")?)) }
}

/// Synchronises the device, and gives the tag's pages back to it. Addresses and graphs stay valid,
/// but nothing may touch them until the wake. A sleeping block can be freed; a request under the
/// tag is WRONG_STATE. Twice does nothing. NOT_FOUND unless the tag, or one below it, is set apart.
/// WRONG_STATE while a capture is known. If the contents cannot be kept, the tag stays awake; if the
/// driver fails after that, it sleeps. End NCCL's registrations of the memory first.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_pool_sleep(
    pool: *mut weir_pool,
    tag: *const c_char,
    mode: weir_sleep_mode,
) -> weir_status {
    // SAFETY: the caller passes a live pool and a C string, or NULLs.
    unsafe {
        tidy_with_pool(pool, |pool| match mode {
            WEIR_SLEEP_KEEP | WEIR_SLEEP_DISCARD => {
                pool.sleep(bytes(tag, "tag")?, mode == WEIR_SLEEP_KEEP)
            }
            _ => Err(Error::invalid(format_args!(
                "`mode` is {mode}; give WEIR_SLEEP_KEEP or WEIR_SLEEP_DISCARD"
            ))),
        })
    }
}

/// Puts pages back at the same addresses, getting them as a request would. All or nothing: after a
/// failure the tag still sleeps, with its contents. Copies are done on return. Twice does nothing.
/// Kept contents need the device, so with them it is WRONG_STATE while a capture is known.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_pool_wake(pool: *mut weir_pool, tag: *const c_char) -> weir_status {
    // SAFETY: the caller passes a live pool and a C string, or NULLs.
    unsafe { tidy_with_pool(pool, |pool| pool.wake(bytes(tag, "tag")?)) }
}
