//! Naming the caller of a request, in a program that has an interpreter.

use std::ffi::c_char;
use std::sync::atomic::{AtomicPtr, Ordering::SeqCst};

use super::status::{WEIR_OK, weir_status};
use crate::attribution::{self, MAX_SOURCE_BYTES};

/// Writes who is calling, such as "forward (model.py:14)", to `text`, and returns its length, as
/// snprintf does. 0 means the native stack. It runs on the thread of a request that Weir has chosen
/// to look at (see `sources=`), and must not unwind.
pub type weir_source_finder = Option<unsafe extern "C" fn(text: *mut c_char, size: usize) -> usize>;

static FINDER: AtomicPtr<()> = AtomicPtr::new(std::ptr::null_mut());

fn find() -> Option<Vec<u8>> {
    // SAFETY: null, or the function that `weir_set_source_finder` was given.
    let finder =
        unsafe { std::mem::transmute::<*mut (), weir_source_finder>(FINDER.load(SeqCst)) }?;
    let mut text = [0u8; MAX_SOURCE_BYTES + 1];
    // SAFETY: a buffer and its size; the caller keeps the function's code loaded.
    let length = unsafe { finder(text.as_mut_ptr().cast(), text.len()) };
    (length > 0).then(|| text[..length.min(MAX_SOURCE_BYTES)].into())
}

/// For all pools of the process. NULL removes it, though another thread may still be running it.
#[unsafe(no_mangle)]
pub extern "C" fn weir_set_source_finder(finder: weir_source_finder) -> weir_status {
    attribution::set_finder(find);
    FINDER.store(
        finder.map_or(std::ptr::null_mut(), |finder| finder as _),
        SeqCst,
    );
    WEIR_OK
}
