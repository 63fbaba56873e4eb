//! Statuses, the last error and versions.

use std::ffi::c_char;

use super::arguments::optional_bytes;
use super::last_error::{last_error, set_last_error};
use crate::error::Kind;

/// What every call that can fail returns: WEIR_OK, or one of WEIR_ERROR_*.
pub type weir_status = u32;
pub const WEIR_OK: weir_status = 0;
/// NULL, an unknown pointer or option, a size past PTRDIFF_MAX.
pub const WEIR_ERROR_INVALID_ARGUMENT: weir_status = 1;
/// weir_last_oom() says why. The pool stays usable.
pub const WEIR_ERROR_OUT_OF_MEMORY: weir_status = 2;
/// Nothing under that name.
pub const WEIR_ERROR_NOT_FOUND: weir_status = 3;
/// No driver, or no such device.
pub const WEIR_ERROR_UNAVAILABLE: weir_status = 4;
/// Such as destroying a pool that has live blocks.
pub const WEIR_ERROR_WRONG_STATE: weir_status = 5;
/// The message names the CUDA call and its error.
pub const WEIR_ERROR_DRIVER: weir_status = 6;
/// A file could not be written.
pub const WEIR_ERROR_IO: weir_status = 7;
/// A bug in Weir.
pub const WEIR_ERROR_INTERNAL: weir_status = 8;

/// Goes up by one whenever something is added. A library at or above the header's number fits.
pub const WEIR_API_VERSION: u32 = 3;

pub(super) fn status_of(kind: Kind) -> weir_status {
    match kind {
        Kind::InvalidArgument => WEIR_ERROR_INVALID_ARGUMENT,
        Kind::OutOfMemory | Kind::Outbid => WEIR_ERROR_OUT_OF_MEMORY,
        Kind::NotFound => WEIR_ERROR_NOT_FOUND,
        Kind::Unavailable => WEIR_ERROR_UNAVAILABLE,
        Kind::WrongState => WEIR_ERROR_WRONG_STATE,
        Kind::Driver(_) | Kind::Refused => WEIR_ERROR_DRIVER,
        Kind::Io => WEIR_ERROR_IO,
        Kind::Internal => WEIR_ERROR_INTERNAL,
    }
}

/// This thread's last failure, "" if none. Valid until this thread's next failure.
#[unsafe(no_mangle)]
pub extern "C" fn weir_last_error() -> *const c_char {
    last_error()
}

/// For layers on top of this API: makes `message` this thread's last failure. Returns `status`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_last_error_set(
    status: weir_status,
    message: *const c_char,
) -> weir_status {
    // SAFETY: the caller passes a C string, or NULL.
    set_last_error(unsafe { optional_bytes(message) }.unwrap_or_default());
    status
}

/// "MAJOR.MINOR.PATCH".
#[unsafe(no_mangle)]
pub extern "C" fn weir_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// The library's WEIR_API_VERSION.
#[unsafe(no_mangle)]
pub extern "C" fn weir_api_version() -> u32 {
    WEIR_API_VERSION
}

/// Releases a string that Weir returned through a char **. NULL is fine.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_string_free(text: *mut c_char) {
    if !text.is_null() {
        // SAFETY: `write_text` took it from malloc.
        unsafe { libc::free(text.cast()) };
    }
}
