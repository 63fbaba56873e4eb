//! A pool's reports and log.

use std::ffi::{OsStr, c_char};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::arguments::{cleared, optional_bytes, write_text};
use super::guard::fail;
use super::pool::{weir_pool, with_pool};
use super::status::weir_status;
use super::types::*;
use crate::error::Error;
use crate::pool::Pool;
use crate::report::{pool_json, pool_metrics, pool_text, torch_snapshot};

/// The pool at one moment, as TEXT, JSON, PROMETHEUS or TORCH_SNAPSHOT, in valid UTF-8 whatever
/// bytes its tags have. It waits for nothing. Release `text` with weir_string_free.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_pool_report(
    pool: *const weir_pool,
    format: weir_format,
    text: *mut *mut c_char,
) -> weir_status {
    // SAFETY: the caller passes a place for the result, or NULL.
    let text = match unsafe { cleared(text, "text") } {
        Ok(text) => text,
        Err(error) => return fail(error),
    };
    let report = |pool: &Pool| {
        let report = match format {
            WEIR_FORMAT_TEXT => pool_text::render(&pool.summary()),
            WEIR_FORMAT_JSON => pool_json::render(&pool.summary()),
            WEIR_FORMAT_PROMETHEUS => pool_metrics::render(&pool.figures()),
            WEIR_FORMAT_TORCH_SNAPSHOT => torch_snapshot::render(&pool.layout()),
            _ => {
                return Err(Error::invalid(format_args!(
                    "format {format} is not a pool's; use WEIR_FORMAT_TEXT, WEIR_FORMAT_JSON, \
                     WEIR_FORMAT_PROMETHEUS or WEIR_FORMAT_TORCH_SNAPSHOT"
                )));
            }
        };
        write_text(&report, text)
    };
    // SAFETY: the caller passes a live pool, or NULL.
    unsafe { with_pool(pool, report) }
}

/// Logs the live blocks, then every allocation and free, in RMM's CSV format with more columns.
/// NULL stops and flushes. $WEIR_LOG_DIR logs every pool there, a file per process and pool.
/// A log that cannot be written fails no request; the next call of this function returns IO, and
/// does nothing else. Logs are flushed at an out-of-memory, at destroy and at exit, and in a
/// forked child after every row. One whose reader stalls holds nobody up for more than 3 s.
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
