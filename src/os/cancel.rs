//! Keeping `pthread_cancel` out of Weir. It unwinds from wherever the thread blocks, which would
//! abort the process here, and leave locks held. The request stays pending for the caller's own
//! next cancellation point.

use std::ffi::c_int;
use std::marker::PhantomData;

const PTHREAD_CANCEL_DISABLE: c_int = 1;

unsafe extern "C" {
    fn pthread_setcancelstate(state: c_int, old: *mut c_int) -> c_int;
}

pub struct Deferred {
    old_state: c_int,
    thread_bound: PhantomData<*const ()>,
}

/// The thread cannot be cancelled until the result is dropped.
#[must_use]
pub fn defer() -> Deferred {
    let mut old_state = 0;
    // SAFETY: a valid state, and a place for the old one.
    unsafe { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &mut old_state) };
    Deferred {
        old_state,
        thread_bound: PhantomData,
    }
}

impl Drop for Deferred {
    fn drop(&mut self) {
        // SAFETY: the state that this thread had, and a place for the result.
        unsafe { pthread_setcancelstate(self.old_state, &mut 0) };
    }
}
