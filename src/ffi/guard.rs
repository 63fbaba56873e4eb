//! The edge of the library: errors and panics become a status and this thread's last error.

use std::any::Any;
use std::cell::Cell;
use std::ffi::c_char;
use std::panic::{self, AssertUnwindSafe};

use super::status::{WEIR_OK, status_of, weir_status};
use crate::device::cancel;
use crate::device::poison::Poisoned;
use crate::device::process::{self, Once};
use crate::error::{Error, Kind, Result};
use crate::text::character_start;

const MESSAGE_BYTES: usize = 4096;

thread_local! {
    // Plain bytes need no destructor, so they outlast those that call Weir as a thread exits.
    static LAST_ERROR: Cell<[u8; MESSAGE_BYTES]> = const { Cell::new([0; MESSAGE_BYTES]) };
}

pub fn last_error() -> *const c_char {
    LAST_ERROR.with(|message| message.as_ptr().cast_const().cast())
}

pub type Panic = Box<dyn Any + Send>;

#[inline(always)]
pub fn guard(call: impl FnOnce() -> Result<()>) -> weir_status {
    let _deferred = cancel::defer();
    hot_guard(call, bug)
}

/// For calls on a hot path, which defer cancellation only where they may block.
#[inline(always)]
pub fn hot_guard(
    call: impl FnOnce() -> Result<()>,
    on_panic: impl FnOnce(Panic) -> weir_status,
) -> weir_status {
    match panic::catch_unwind(AssertUnwindSafe(call)) {
        Ok(Ok(())) => WEIR_OK,
        Ok(Err(error)) => fail(error),
        Err(panic) => on_panic(panic),
    }
}

#[cold]
pub fn fail(error: Error) -> weir_status {
    set_last_error(error.to_string().as_bytes());
    status_of(error.kind())
}

pub fn set_last_error(text: &[u8]) {
    let length = character_start(text, MESSAGE_BYTES - 1);
    let mut message = [0; MESSAGE_BYTES];
    message[..length].copy_from_slice(&text[..length]);
    LAST_ERROR.set(message);
}

#[cold]
pub fn bug(panic: Panic) -> weir_status {
    let what = (panic.downcast_ref::<&str>().copied())
        .or_else(|| panic.downcast_ref::<String>().map(String::as_str))
        .unwrap_or("a panic");
    fail(match panic.is::<Poisoned>() {
        true => Error::new(
            Kind::Internal,
            "this handle was stopped by an earlier bug in Weir; destroy it, and create another",
        ),
        false => Error::new(Kind::Internal, format_args!("a bug in Weir: {what}")),
    })
}

/// Keeps Weir's own panics, which `guard` reports, off the program's stderr. Called wherever a
/// handle is made. Only the shared library has a panic hook to itself: linked statically, it may
/// be a Rust program's.
pub fn silence_panics() {
    static ONCE: Once = Once::new();
    extern "C" fn install() {
        if process::is_shared_library() {
            panic::set_hook(Box::new(|_| {}));
        }
    }
    ONCE.run(install);
}
