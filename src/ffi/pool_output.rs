//! A pool's reports and log.

use std::ffi::{OsStr, c_char};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::arguments::optional_bytes;
use super::pool::{weir_pool, with_pool};
use super::status::weir_status;

/// Logs the live blocks, then every allocation and free, in RMM's CSV format plus a Tag column.
/// NULL stops and flushes. $WEIR_LOG_DIR logs every pool there, a file per process and pool.
/// A log that cannot be written fails no request; the next call of this function returns IO, and
/// does nothing else. Logs are flushed at an out-of-memory, at destroy and at exit.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_pool_log_to(
    pool: *mut weir_pool,
    path: *const c_char,
) -> weir_status {
    // SAFETY: the caller passes a live pool and a C string, or NULLs.
    unsafe {
        let path = optional_bytes(path).map(|path| Path::new(OsStr::from_bytes(path)));
        with_pool(pool, |pool| pool.log_to(path))
    }
}
