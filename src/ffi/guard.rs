//! The edge of the library: errors and panics become a status and this thread's last error.

use std::any::Any;
use std::cell::Cell;
use std::ffi::c_char;
use std::panic::{self, AssertUnwindSafe};

use super::status::{WEIR_OK, status_of, weir_status};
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

#[inline(always)]
pub fn guard(call: impl FnOnce() -> Result<()>) -> weir_status {
    match catch(call) {
        Ok(()) => WEIR_OK,
        Err(error) => fail(error),
    }
}

/// Turns a panic into an error of [`Kind::Internal`].
#[inline(always)]
pub fn catch<T>(call: impl FnOnce() -> Result<T>) -> Result<T> {
    panic::catch_unwind(AssertUnwindSafe(call)).unwrap_or_else(|panic| Err(from_panic(panic)))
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
fn from_panic(panic: Box<dyn Any + Send>) -> Error {
    let what = (panic.downcast_ref::<&str>().copied())
        .or_else(|| panic.downcast_ref::<String>().map(String::as_str))
        .unwrap_or("a panic");
    Error::new(Kind::Internal, format_args!("a bug in Weir: {what}"))
}

/// Keeps Weir's own panics, which `guard` reports, off the program's stderr. Called wherever a
/// handle is made.
pub fn silence_panics() {
    static ONCE: Once = Once::new();
    extern "C" fn install() {
        install_panic_hook(process::is_shared_library());
    }
    if !cfg!(test) {
        ONCE.run(install);
    }
}

/// The shared library has a Rust runtime to itself, so every panic there is Weir's, even one raised
/// in a dependency. Linked statically, it may share the hook with a Rust program.
pub fn install_panic_hook(has_own_runtime: bool) {
    let theirs = panic::take_hook();
    let our_source = file!().trim_end_matches("ffi/guard.rs");
    panic::set_hook(Box::new(move |info| {
        let is_in_our_source = |place: &panic::Location| place.file().starts_with(our_source);
        if !(has_own_runtime || info.location().is_some_and(is_in_our_source)) {
            theirs(info);
        }
    }));
}
