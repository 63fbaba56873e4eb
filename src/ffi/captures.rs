//! Telling Weir of captures.

use std::ffi::c_char;

use super::arguments::string;
use super::guard::guard;
use super::status::weir_status;
use crate::cuda::captures;
use crate::cuda::gpu::find_device;
use crate::device_name::DeviceName;
use crate::error::{Error, Result};

/// # Safety
/// `device` is null or a C string.
unsafe fn gpu_of(device: *const c_char) -> Result<u32> {
    // SAFETY: the contract above.
    match find_device(&unsafe { string(device, "device") }?)? {
        DeviceName::Cuda(ordinal) => Ok(ordinal),
        other => Err(Error::invalid(format_args!(
            "nothing captures on {other}; name the GPU, as in \"cuda:0\""
        ))),
    }
}

/// Weir knows of a capture from the first request, free or span in it, and of any on a blocking
/// stream. Call this before one begins that it might not see in time: until the matching end,
/// nothing in Weir synchronises that GPU. It waits for a synchronisation that is in progress.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_device_capture_begin(device: *const c_char) -> weir_status {
    // SAFETY: the caller passes a C string, or NULL.
    guard(|| unsafe { gpu_of(device) }.map(captures::announce))
}

/// WRONG_STATE without a begin.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_device_capture_end(device: *const c_char) -> weir_status {
    // SAFETY: the caller passes a C string, or NULL.
    guard(|| unsafe { gpu_of(device) }.and_then(captures::announce_end))
}
