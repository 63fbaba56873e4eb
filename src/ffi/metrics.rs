//! One scrape for the process.

use std::ffi::c_char;

use super::arguments::{cleared, write_text};
use super::guard::guard;
use super::status::weir_status;
use crate::pool;
use crate::profiler::roster;
use crate::report::process_metrics;

/// All pools and profilers of the process, as one Prometheus text. It never waits for a GPU, so a
/// span counts once the device has finished it. Release `text` with weir_string_free.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_metrics(text: *mut *mut c_char) -> weir_status {
    guard(|| {
        // SAFETY: the caller passes a place for the result, or NULL.
        let text = unsafe { cleared(text, "text") }?;
        let page = process_metrics::render(&pool::all_figures(), &roster::profiles_so_far());
        write_text(&page, text)
    })
}
