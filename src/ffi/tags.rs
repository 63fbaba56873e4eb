//! The thread's tag.

use std::cell::Cell;
use std::ffi::c_char;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::arguments::optional_bytes;
use super::guard::guard;
use super::status::weir_status;
use crate::pool::MAX_TAG_BYTES;
use crate::text::cut;

/// Until some thread sets a tag, no allocation looks for one.
static IN_USE: AtomicBool = AtomicBool::new(false);

thread_local! {
    // Plain bytes need no destructor, so they outlast those that call Weir as a thread exits.
    static TAG: Cell<[u8; MAX_TAG_BYTES + 1]> = const { Cell::new([0; MAX_TAG_BYTES + 1]) };
    static LENGTH: Cell<usize> = const { Cell::new(0) };
}

#[inline(always)]
pub(super) fn are_in_use() -> bool {
    IN_USE.load(Relaxed)
}

/// Lends `call` a copy, since an out-of-memory handler may set another tag meanwhile.
pub(super) fn with_tag<T>(call: impl FnOnce(&[u8]) -> T) -> T {
    match LENGTH.get() {
        0 => call(&[]),
        length => call(&TAG.get()[..length]),
    }
}

/// What this thread allocates from now on is charged to `tag`, such as "model/kv". NULL: none.
/// A tag is cut at 255 bytes, and stays distinct. Past 4096 tags, a pool charges "(other)".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_tag_set(tag: *const c_char) -> weir_status {
    guard(|| {
        // SAFETY: the caller passes a C string, or NULL.
        let tag = cut(
            unsafe { optional_bytes(tag) }.unwrap_or_default(),
            MAX_TAG_BYTES,
        );
        // By way of a copy, since the caller may pass what `weir_tag_get` gave.
        let (mut copy, length) = ([0; MAX_TAG_BYTES + 1], tag.len());
        copy[..length].copy_from_slice(&tag);
        TAG.set(copy);
        LENGTH.set(length);
        if length > 0 && !are_in_use() {
            IN_USE.store(true, Relaxed);
        }
        Ok(())
    })
}

/// "" if none. Valid until this thread's next weir_tag_set.
#[unsafe(no_mangle)]
pub extern "C" fn weir_tag_get() -> *const c_char {
    TAG.with(|tag| tag.as_ptr().cast_const().cast())
}
