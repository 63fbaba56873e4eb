//! The C API's conventions for statuses, strings and results.

use std::ffi::{CStr, CString, c_char};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::sys::{self, weir_status};
use crate::{Error, Result};

#[inline]
pub fn check(status: weir_status) -> Result<()> {
    match status {
        sys::WEIR_OK => Ok(()),
        _ => Err(Error::last(status)),
    }
}

pub fn c_string(text: impl Into<Vec<u8>>, what: &str) -> Result<CString> {
    CString::new(text).map_err(|_| Error::InvalidArgument(format!("a NUL byte in the {what}")))
}

pub fn c_path(path: &Path) -> Result<CString> {
    c_string(path.as_os_str().as_bytes(), "path")
}

/// # Safety
/// `text` is a C string.
pub unsafe fn copy(text: *const c_char) -> String {
    // SAFETY: the contract above.
    let text = unsafe { CStr::from_ptr(text) };
    text.to_string_lossy().into_owned()
}

/// What `call` writes to its out-parameter.
///
/// # Safety
/// `call` writes a whole `T` whenever it succeeds.
#[inline]
pub unsafe fn output<T>(call: impl FnOnce(*mut T) -> weir_status) -> Result<T> {
    let mut place = MaybeUninit::uninit();
    check(call(place.as_mut_ptr()))?;
    // SAFETY: the contract above.
    Ok(unsafe { place.assume_init() })
}

/// # Safety
/// Whenever it succeeds, `call` writes a string that is for `weir_string_free`.
pub unsafe fn text_output(call: impl FnOnce(*mut *mut c_char) -> weir_status) -> Result<String> {
    // SAFETY: the contract above. The string is copied, and then released once.
    unsafe {
        let text = output(call)?;
        let copied = copy(text);
        sys::weir_string_free(text);
        Ok(copied)
    }
}

/// The size of `len` elements.
pub fn bytes_of<T>(len: usize) -> Result<usize> {
    let size = size_of::<T>();
    len.checked_mul(size).ok_or_else(|| {
        Error::InvalidArgument(format!("{len} elements of {size} bytes overflow a size"))
    })
}
