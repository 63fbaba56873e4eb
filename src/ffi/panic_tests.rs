//! A bug in Weir must cost its caller no more than the one pool.

use std::ffi::{CStr, c_void};
use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::pool::with_pool;
use super::*;
use crate::error::{Error, Kind};
use crate::own_process;

fn host_pool() -> *mut weir_pool {
    let mut pool = null_mut();
    // SAFETY: C strings, and a place for the result.
    let status = unsafe { weir_pool_create(c"host".as_ptr(), c"limit=4MiB".as_ptr(), &mut pool) };
    assert_eq!(status, WEIR_OK);
    pool
}

fn request(pool: *mut weir_pool, bytes: usize) -> Result<*mut c_void, (weir_status, String)> {
    let mut block = null_mut();
    // SAFETY: a live pool, a place for the result, and a message that is a C string.
    unsafe {
        match weir_pool_alloc(pool, bytes, null_mut(), &mut block) {
            WEIR_OK => Ok(block),
            status => Err((
                status,
                CStr::from_ptr(weir_last_error()).to_string_lossy().into(),
            )),
        }
    }
}

fn free_and_destroy(pool: *mut weir_pool, block: *mut c_void) {
    // SAFETY: a live pool, which is not used again.
    unsafe {
        assert_eq!(weir_pool_free(pool, block, null_mut()), WEIR_OK);
        assert_eq!(weir_pool_destroy(pool), WEIR_OK);
    }
}

/// `bug` runs deep inside a request.
fn check_contained(bug: fn(), message: &str) {
    let (broken, sibling) = (host_pool(), host_pool());
    let block = request(broken, 1 << 20).unwrap();
    // SAFETY: a live pool.
    unsafe {
        with_pool(broken, |pool| {
            pool.set_handler(Some(Arc::new(move |_| (bug(), true).1)));
            Ok(())
        })
    };
    for (bytes, part) in [(5 << 20, message), (1, "create another")] {
        let (status, text) = request(broken, bytes).unwrap_err();
        assert_eq!(status, WEIR_ERROR_INTERNAL);
        assert!(text.contains(part), "{text}");
    }
    for pool in [sibling, host_pool()] {
        free_and_destroy(pool, request(pool, 4 << 20).unwrap());
    }
    free_and_destroy(broken, block);

    let mut host = weir_stats::default();
    // SAFETY: a C string, and a struct of that size.
    unsafe { weir_device_stats(c"host".as_ptr(), &mut host, size_of_val(&host)) };
    let left = (host.allocated_bytes, host.reserved_bytes, host.live_blocks);
    assert_eq!(left, (0, 0, 0));
    // SAFETY: the call only asks whether the page is mapped.
    assert_eq!(unsafe { libc::msync(block, 1, libc::MS_ASYNC) }, -1);
}

#[test]
fn a_panic_stops_one_pool_which_can_still_be_destroyed() {
    let name = "a_panic_stops_one_pool_which_can_still_be_destroyed";
    own_process::run(module_path!(), name, || {
        check_contained(|| panic!("a planted bug"), "a planted bug");
        check_contained(|| slab::Slab::<()>::new().remove(7), "invalid key");
        check_contained(|| drop(Vec::<u8>::with_capacity(usize::MAX)), "overflow");
    });
}

#[test]
fn an_error_of_any_kind_stops_nothing() {
    let name = "an_error_of_any_kind_stops_nothing";
    own_process::run(module_path!(), name, || {
        let pool = host_pool();
        // SAFETY: a live pool.
        let status = unsafe { with_pool(pool, |_| Err(Error::new(Kind::Internal, "no malloc"))) };
        assert_eq!(status, WEIR_ERROR_INTERNAL);
        free_and_destroy(pool, request(pool, 1).unwrap());
    });
}

/// This test is such a program, and its source is under `src/` as theirs is.
#[test]
fn a_program_that_links_weir_statically_keeps_its_panic_hook() {
    static HEARD: AtomicUsize = AtomicUsize::new(0);
    let name = "a_program_that_links_weir_statically_keeps_its_panic_hook";
    own_process::run(module_path!(), name, || {
        std::panic::set_hook(Box::new(|_| _ = HEARD.fetch_add(1, Relaxed)));
        free_and_destroy(host_pool(), null_mut());
        assert!(std::panic::catch_unwind(|| panic!("the program's own")).is_err());
        assert_eq!(HEARD.load(Relaxed), 1);
    });
}
