//! Whether the driver may be called: not once the process is exiting, nor in a forked child.

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use crate::error::{Error, Result};
use crate::os::process::{self, Once};

const UNTOUCHED: u8 = 0;
const STARTED: u8 = 1;
const EXITING: u8 = 2;
const FORKED: u8 = 3;

static DRIVER_STATE: AtomicU8 = AtomicU8::new(UNTOUCHED);

/// Whether this is the child of a process that had started the driver. The locks of GPU handles
/// may then be held by threads that no longer exist, so those handles must not be entered.
#[inline]
pub fn inherited_driver() -> bool {
    DRIVER_STATE.load(Relaxed) == FORKED
}

pub(super) fn is_driver_running() -> bool {
    DRIVER_STATE.load(Relaxed) == STARTED
}

/// Fails once the process is exiting, and in the child of a process that had started the driver.
#[inline]
pub fn check_driver() -> Result<()> {
    match DRIVER_STATE.load(Relaxed) {
        UNTOUCHED | STARTED => Ok(()),
        state => Err(driver_gone(state)),
    }
}

#[cold]
fn driver_gone(state: u8) -> Error {
    Error::unavailable(match state {
        FORKED => {
            "CUDA cannot be used in a child that was forked after it had started; \
                   use a host pool there, or start the child with exec"
        }
        _ => "CUDA cannot be used any more: the process is exiting",
    })
}

/// To be called before the first call of the driver.
pub(super) fn driver_starting() {
    static ONCE: Once = Once::new();
    extern "C" fn forked() {
        if DRIVER_STATE.load(Relaxed) != UNTOUCHED {
            DRIVER_STATE.store(FORKED, Relaxed);
        }
    }
    extern "C" fn register() {
        process::in_forked_child(forked);
    }
    ONCE.run(register);
    let _ = DRIVER_STATE.compare_exchange(UNTOUCHED, STARTED, Relaxed, Relaxed);
}

/// To be called after `cuInit`: exit handlers run last to first, so ours precedes the driver's.
pub(super) fn driver_started() {
    extern "C" fn exiting() {
        let _ = DRIVER_STATE.compare_exchange(STARTED, EXITING, Relaxed, Relaxed);
    }
    process::at_exit(exiting);
}
