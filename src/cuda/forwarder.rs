//! Under `weir run`, `libcuda.so.1` is a forwarder that counts what goes through it.

use std::ffi::c_void;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

static IS_COUNTED_THERE: AtomicBool = AtomicBool::new(false);

/// The library to call. The forwarder lets its own copy of Weir past, which counts for itself.
pub(super) fn behind(library: *mut c_void) -> *mut c_void {
    type Passage = unsafe extern "C" fn(address_in_weir: *const c_void) -> *mut c_void;
    // SAFETY: an open library and a C string. Only the forwarder has this symbol, with this type.
    let real = unsafe {
        let passage = libc::dlsym(library, c"weir_run_driver".as_ptr());
        match std::mem::transmute::<*mut c_void, Option<Passage>>(passage) {
            Some(passage) => passage(behind as *const c_void),
            None => {
                libc::dlerror();
                library
            }
        }
    };
    IS_COUNTED_THERE.store(real.is_null(), Relaxed);
    if real.is_null() { library } else { real }
}

/// Whether this is another copy, linked statically, whose memory the forwarder counts.
pub fn counts_our_memory() -> bool {
    IS_COUNTED_THERE.load(Relaxed)
}
