//! Running short of host memory is an error like any other, and not an abort.

use std::alloc::{GlobalAlloc, Layout, System};

struct Checked;

#[global_allocator]
static ALLOCATOR: Checked = Checked;

fn checked(block: *mut u8) -> *mut u8 {
    const MESSAGE: &str = "weir: this machine has no more memory for the command; raise `ulimit -v` \
        or the container's limit, or record fewer events\n";
    if block.is_null() {
        // SAFETY: a buffer and its length. Neither call allocates.
        unsafe {
            libc::write(libc::STDERR_FILENO, MESSAGE.as_ptr().cast(), MESSAGE.len());
            libc::_exit(2);
        }
    }
    block
}

// SAFETY: every call goes to `System` as it is.
unsafe impl GlobalAlloc for Checked {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises.
        checked(unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises.
        checked(unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's promises.
        checked(unsafe { System.realloc(block, layout, size) })
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promises.
        unsafe { System.dealloc(block, layout) }
    }
}
