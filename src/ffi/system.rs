//! What this machine has.

use super::arguments::place;
use super::guard::guard;
use super::status::weir_status;
use crate::device::driver::Driver;

/// 0, and WEIR_OK, on a machine without a driver.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_gpu_count(count: *mut u32) -> weir_status {
    guard(|| {
        // SAFETY: the caller passes a place for the result, or NULL.
        let count = unsafe { place(count, "count") }?.write(0);
        if let Ok(driver) = Driver::find()? {
            *count = driver.gpu_count()?;
        }
        Ok(())
    })
}
