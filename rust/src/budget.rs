//! One budget for several processes.

use std::path::Path;

use crate::call::{c_path, c_string, check, text_output};
use crate::{Format, Result, sys};

/// Until the process ends, what its pools hold on `device` counts in the budget at `path`, whose
/// members never hold more than `bytes` together.
pub fn join_budget(device: &str, path: impl AsRef<Path>, bytes: usize) -> Result<()> {
    let (device, path) = (c_string(device, "device")?, c_path(path.as_ref())?);
    // SAFETY: two C strings.
    check(unsafe { sys::weir_budget_join(device.as_ptr(), path.as_ptr(), bytes) })
}

/// The budget's members, as text, JSON or Prometheus. It needs no driver, and waits for nobody.
pub fn budget_report(path: impl AsRef<Path>, format: Format) -> Result<String> {
    let path = c_path(path.as_ref())?;
    // SAFETY: a C string and a place for the text.
    unsafe { text_output(|text| sys::weir_budget_report(path.as_ptr(), format as u32, text)) }
}
