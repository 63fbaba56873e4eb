//! One budget for several processes.

use std::ffi::{OsStr, c_char};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::arguments::{bytes as text_of, cleared, string, write_text};
use super::guard::{guard, silence_panics};
use super::status::weir_status;
use super::types::{WEIR_FORMAT_JSON, WEIR_FORMAT_PROMETHEUS, WEIR_FORMAT_TEXT, weir_format};
use crate::budget;
use crate::cuda::gpu::find_device;
use crate::error::Error;
use crate::pool;
use crate::report::budget as report;

/// From now until the process ends, what its pools hold on `device` ("cuda:N" or "host") counts in
/// the budget at `path`: a file, which is made for its owner alone if it is not there. The members
/// never hold more than `bytes` together. A thread of Weir's gives back idle memory when another
/// member is short. $WEIR_BUDGET=PATH:SIZE joins for every GPU that gets a pool.
/// WRONG_STATE if the members have chosen another size, if the process is in another budget
/// there, or if it holds more than is left.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_budget_join(
    device: *const c_char,
    path: *const c_char,
    bytes: usize,
) -> weir_status {
    guard(|| {
        silence_panics();
        // SAFETY: the caller passes C strings, or NULLs.
        let (device, path) = unsafe { (string(device, "device")?, text_of(path, "path")?) };
        pool::join_budget(
            find_device(&device)?,
            Path::new(OsStr::from_bytes(path)),
            bytes as u64,
        )
    })
}

/// The budget's members, as TEXT, JSON or PROMETHEUS. It needs no driver, and waits for nobody.
/// Release `text` with weir_string_free.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_budget_report(
    path: *const c_char,
    format: weir_format,
    text: *mut *mut c_char,
) -> weir_status {
    guard(|| {
        // SAFETY: the caller passes a place for the result and a C string, or NULLs.
        let (text, path) = unsafe { (cleared(text, "text")?, text_of(path, "path")?) };
        let render = match format {
            WEIR_FORMAT_TEXT => report::text,
            WEIR_FORMAT_JSON => report::json,
            WEIR_FORMAT_PROMETHEUS => report::metrics,
            _ => {
                return Err(Error::invalid(format_args!(
                    "format {format} is not a budget's; use WEIR_FORMAT_TEXT, WEIR_FORMAT_JSON or \
                     WEIR_FORMAT_PROMETHEUS"
                )));
            }
        };
        write_text(
            &render(&budget::holders_at(Path::new(OsStr::from_bytes(path)))?),
            text,
        )
    })
}
