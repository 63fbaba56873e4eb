//! The edge of the library: errors and panics become a status and this thread's last error.

use std::any::Any;
use std::panic::{self, AssertUnwindSafe};

use super::last_error::set_last_error;
use super::status::{WEIR_OK, status_of, weir_status};
use crate::error::{Error, Kind, Result};
use crate::os::cancel;
use crate::os::poison::Poisoned;
use crate::os::process::{self, Once};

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
