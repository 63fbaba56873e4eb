//! A closure as a pool's out-of-memory handler.

use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;

use crate::call::check;
use crate::error::last_figures;
use crate::sys::{self, weir_pool};
use crate::{Figures, Pool, Result};

pub struct Handler(Box<dyn Fn(&Figures) -> bool + Send + Sync>);

impl Pool {
    /// As [`Pool::new`], but `make_room` is called before a request fails, on its thread. It drops
    /// blocks and returns true to have the request tried again. A panic counts as false.
    // Only at creation: a handler that could be replaced could drop itself while it runs.
    pub fn with_oom_handler(
        device: &str,
        options: &str,
        make_room: impl Fn(&Figures) -> bool + Send + Sync + 'static,
    ) -> Result<Self> {
        let handler = Box::new(Handler(Box::new(make_room)));
        Self::create(device, options, Some(handler))
    }
}

impl Handler {
    /// # Safety
    /// `pool` is live, and `self` stays where it is for as long as the pool takes requests.
    pub unsafe fn install(&self, pool: *mut weir_pool) -> Result<()> {
        let user = ptr::from_ref(self).cast_mut().cast();
        // SAFETY: the contract above.
        check(unsafe { sys::weir_pool_on_oom(pool, Some(run), user) })
    }
}

unsafe extern "C" fn run(_pool: *mut weir_pool, _bytes: usize, user: *mut c_void) -> bool {
    // SAFETY: `user` is the handler that `install` was given.
    let handler = unsafe { &*user.cast::<Handler>() };
    catch_unwind(AssertUnwindSafe(|| handler.0(&last_figures()))).unwrap_or(false)
}
