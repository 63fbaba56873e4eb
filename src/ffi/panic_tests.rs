//! A bug in Weir must cost its caller no more than the one pool.

use std::ffi::CStr;
use std::ptr::null_mut;
use std::sync::Arc;

use super::guard::install_panic_hook;
use super::pool::with_pool;
use super::*;
use crate::own_process;

fn host_pool() -> *mut weir_pool {
    let mut pool = null_mut();
    // SAFETY: C strings, and a place for the result.
    let status = unsafe { weir_pool_create(c"host".as_ptr(), c"limit=4MiB".as_ptr(), &mut pool) };
    assert_eq!(status, WEIR_OK);
    pool
}

/// The status and the message of a request, whose block is freed again.
fn request(pool: *mut weir_pool, bytes: usize) -> (weir_status, String) {
    let mut block = null_mut();
    // SAFETY: a live pool, a place for the result, and a message that is a C string.
    unsafe {
        let status = weir_pool_alloc(pool, bytes, null_mut(), &mut block);
        let message = CStr::from_ptr(weir_last_error()).to_string_lossy();
        assert_eq!(block.is_null(), status != WEIR_OK);
        assert_eq!(weir_pool_free(pool, block, null_mut()), WEIR_OK);
        (status, message.into_owned())
    }
}

/// `bug` runs deep inside a request.
fn check_contained(bug: fn(), message: &str) {
    let (broken, sibling) = (host_pool(), host_pool());
    // SAFETY: a live pool.
    unsafe {
        with_pool(broken, |pool| {
            pool.set_handler(Some(Arc::new(move |_| (bug(), true).1)));
            Ok(())
        })
    };
    let (status, text) = request(broken, 5 << 20);
    assert_eq!(status, WEIR_ERROR_INTERNAL);
    assert!(text.contains(message), "{text}");

    let (status, text) = request(broken, 1);
    assert_eq!(status, WEIR_ERROR_INTERNAL);
    assert!(text.contains("create another"), "{text}");
    for pool in [sibling, host_pool()] {
        assert_eq!(request(pool, 4 << 20).0, WEIR_OK);
        // SAFETY: a live pool, which is not used again.
        assert_eq!(unsafe { weir_pool_destroy(pool) }, WEIR_OK);
    }
}

#[test]
fn a_panic_is_a_silent_error_of_one_pool() {
    let name = "a_panic_is_a_silent_error_of_one_pool";
    let stderr = own_process::run(module_path!(), name, || {
        install_panic_hook(true);
        check_contained(|| panic!("a planted bug"), "a planted bug");
        check_contained(|| slab::Slab::<()>::new().remove(7), "invalid key");
        check_contained(|| drop(Vec::<u8>::with_capacity(usize::MAX)), "overflow");
    });
    assert_eq!(stderr.unwrap_or_default(), "");
}
