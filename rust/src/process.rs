//! What belongs to no one pool or profiler.

use crate::call::{c_string, copy, output, text_output};
use crate::{Result, Stats, sys};

/// The form of a report.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[repr(u32)]
pub enum Format {
    /// For people.
    Text = sys::WEIR_FORMAT_TEXT,
    /// For programs.
    Json = sys::WEIR_FORMAT_JSON,
    /// Prometheus's text format.
    Prometheus = sys::WEIR_FORMAT_PROMETHEUS,
    /// Profilers: the most recent spans, with memory counters.
    ChromeTrace = sys::WEIR_FORMAT_CHROME_TRACE,
    /// Pools: for PyTorch's memory viewer.
    TorchSnapshot = sys::WEIR_FORMAT_TORCH_SNAPSHOT,
}

/// All pools and profilers of the process, as one Prometheus text. It never waits for a GPU.
pub fn metrics() -> Result<String> {
    // SAFETY: a place for the text.
    unsafe { text_output(|text| sys::weir_metrics(text)) }
}

/// All pools of the process on one device, destroyed ones included in peaks and counts.
pub fn device_stats(device: &str) -> Result<Stats> {
    let device = c_string(device, "device")?;
    // SAFETY: a C string, a struct and its size.
    unsafe { output(|stats| sys::weir_device_stats(device.as_ptr(), stats, size_of::<Stats>())) }
}

/// 0 on a machine without a driver.
pub fn gpu_count() -> Result<u32> {
    // SAFETY: a place for the result.
    unsafe { output(|count| sys::weir_gpu_count(count)) }
}

/// The driver, the GPUs and the options in force, as text or JSON.
pub fn system_report(format: Format) -> Result<String> {
    // SAFETY: a place for the text.
    unsafe { text_output(|text| sys::weir_system_report(format as u32, text)) }
}

/// "MAJOR.MINOR.PATCH".
pub fn version() -> String {
    // SAFETY: a static C string.
    unsafe { copy(sys::weir_version()) }
}
