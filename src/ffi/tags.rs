//! The thread's tag.

use std::cell::{Cell, RefCell};
use std::ffi::c_char;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::arguments::optional_bytes;
use super::guard::{bug, hot_guard};
use super::status::weir_status;
use crate::blocks::MAX_TAG_BYTES;
use crate::text::cut;

/// Until some thread sets a tag, no allocation looks for one.
static IN_USE: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy)]
struct Tag {
    length: usize,
    /// With a NUL.
    bytes: [u8; MAX_TAG_BYTES + 1],
}

impl Tag {
    const NONE: Self = Self {
        length: 0,
        bytes: [0; MAX_TAG_BYTES + 1],
    };
}

thread_local! {
    // Plain bytes need no destructor, so they outlast those that call Weir as a thread exits.
    static TAG: RefCell<Tag> = const { RefCell::new(Tag::NONE) };
    static IS_CUT: Cell<bool> = const { Cell::new(false) };
    // A tag that was cut, with a NUL. It is touched only for such a tag, since it has a destructor.
    static WHOLE: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

#[inline(always)]
pub(super) fn are_in_use() -> bool {
    IN_USE.load(Relaxed)
}

/// Lends `call` a copy, since an out-of-memory handler may set another tag meanwhile.
pub(super) fn with_tag<T>(call: impl FnOnce(&[u8]) -> T) -> T {
    let tag = TAG.with_borrow(|tag| *tag);
    call(&tag.bytes[..tag.length])
}

/// For a `call` that runs none of the program's code.
#[inline(always)]
pub(super) fn peek<T>(call: impl FnOnce(&[u8]) -> T) -> T {
    TAG.with_borrow(|tag| call(&tag.bytes[..tag.length]))
}

/// What this thread allocates from now on is charged to `tag`, such as "model/kv". NULL: none.
/// A pool cuts a tag at 255 bytes, and keeps it distinct. It keeps 4096: past that, the tag that
/// has been longest without a live block is forgotten, or if there is none "(other)" is charged.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_tag_set(tag: *const c_char) -> weir_status {
    let set = || {
        // SAFETY: the caller passes a C string, or NULL.
        let whole = unsafe { optional_bytes(tag) }.unwrap_or_default();
        let tag = cut(whole, MAX_TAG_BYTES);
        // By way of a copy, since the caller may pass what `weir_tag_get` gave.
        let (mut copy, length) = ([0; MAX_TAG_BYTES + 1], tag.len());
        copy[..length].copy_from_slice(&tag);
        IS_CUT.set(whole.len() > MAX_TAG_BYTES);
        if IS_CUT.get() {
            let whole = [whole, b"\0"].concat();
            // In an exiting thread it may be gone, and the cut tag stands in.
            let _ = WHOLE.try_with(|kept| kept.replace(whole));
        }
        TAG.set(Tag {
            length,
            bytes: copy,
        });
        if length > 0 && !are_in_use() {
            IN_USE.store(true, Relaxed);
        }
        Ok(())
    };
    hot_guard(set, bug)
}

/// "" if none. Valid until this thread's next weir_tag_set.
#[unsafe(no_mangle)]
pub extern "C" fn weir_tag_get() -> *const c_char {
    if IS_CUT.get()
        && let Ok(whole) = WHOLE.try_with(|whole| whole.borrow().as_ptr())
    {
        return whole.cast();
    }
    TAG.with_borrow(|tag| tag.bytes.as_ptr().cast())
}
