//! The calls of the C API that `weir run` and `weir top` make, made safe.

use std::ffi::{CStr, CString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr;

use anyhow::{Result, bail};
use weir::{WEIR_OK, weir_format, weir_status};

fn check(status: weir_status) -> Result<()> {
    if status != WEIR_OK {
        // SAFETY: never NULL, and valid until this thread's next failure.
        let message = unsafe { CStr::from_ptr(weir::weir_last_error()) };
        bail!(message.to_string_lossy().into_owned());
    }
    Ok(())
}

pub fn report(path: &Path, format: weir_format) -> Result<String> {
    let (path, mut text) = (CString::new(path.as_os_str().as_bytes())?, ptr::null_mut());
    // SAFETY: a C string and a place for the result, which is copied and then released once.
    unsafe {
        check(weir::weir_budget_report(path.as_ptr(), format, &mut text))?;
        let report = CStr::from_ptr(text).to_string_lossy().into_owned();
        weir::weir_string_free(text);
        Ok(report)
    }
}

/// A share is of a card of 2^40 bytes.
pub fn parse_size(text: &str) -> Result<u64> {
    let (text, mut pool, mut bytes) = (CString::new(text)?, ptr::null_mut(), 0);
    let (device, options) = (c"virtual".as_ptr(), c"capacity=1TiB".as_ptr());
    // SAFETY: C strings and places for the results. The pool is not used once it is destroyed.
    unsafe {
        check(weir::weir_pool_create(device, options, &mut pool))?;
        let parsed = check(weir::weir_pool_parse_size(pool, text.as_ptr(), &mut bytes));
        weir::weir_pool_destroy(pool);
        parsed.map(|()| bytes as u64)
    }
}
