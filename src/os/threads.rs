//! The threads that were in a primary context, or in none, when they first called a GPU pool.
//!
//! What the NULL stream means depends on the thread's context, and a warm pool does not ask the
//! driver. So each thread is looked at once. A thread-local flag would cost a function call in a
//! shared library, hence the table in front of it.

use std::ffi::c_void;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed};

use super::process::Once;

const SLOTS: usize = 256;
const NO_KEY: u32 = u32::MAX;

static RECENT: [AtomicUsize; SLOTS] = [const { AtomicUsize::new(0) }; SLOTS];
/// Set in each such thread. Its destructor clears the slot, since a new thread may get the pointer.
static KEY: AtomicU32 = AtomicU32::new(NO_KEY);

#[inline(always)]
fn thread_pointer() -> usize {
    let pointer;
    #[cfg(target_arch = "x86_64")]
    // SAFETY: the ABI keeps the thread's own pointer in the first word of that segment.
    unsafe {
        std::arch::asm!("mov {}, fs:0", out(reg) pointer, options(pure, readonly, nostack, preserves_flags));
    }
    #[cfg(not(target_arch = "x86_64"))]
    {
        pointer = super::process::thread_key();
    }
    pointer
}

#[inline(always)]
fn slot_of(thread: usize) -> &'static AtomicUsize {
    &RECENT[(thread as u32).wrapping_mul(0x9e37_79b1) as usize >> (32 - SLOTS.ilog2())]
}

/// May say no where [`is_vetted`] says yes.
#[inline(always)]
pub fn is_recently_vetted() -> bool {
    let thread = thread_pointer();
    slot_of(thread).load(Relaxed) == thread
}

pub fn is_vetted() -> bool {
    let key = KEY.load(Relaxed);
    // SAFETY: a key that is never deleted.
    let is_vetted = key != NO_KEY && !unsafe { libc::pthread_getspecific(key) }.is_null();
    if is_vetted {
        slot_of(thread_pointer()).store(thread_pointer(), Relaxed);
    }
    is_vetted
}

/// Without a key, which the process may have run out of, every call asks the driver.
pub fn mark_vetted() {
    static ONCE: Once = Once::new();
    extern "C" fn create_key() {
        let mut key = 0;
        // SAFETY: a place for the result. The library is never unloaded, so the code stays.
        if unsafe { libc::pthread_key_create(&mut key, Some(thread_ends)) } == 0 {
            KEY.store(key, Relaxed);
        }
    }
    unsafe extern "C" fn thread_ends(thread: *mut c_void) {
        let _ = slot_of(thread as usize).compare_exchange(thread as usize, 0, Relaxed, Relaxed);
    }
    ONCE.run(create_key);
    let key = KEY.load(Relaxed);
    if key != NO_KEY {
        // SAFETY: a key that is never deleted.
        unsafe { libc::pthread_setspecific(key, thread_pointer() as *const c_void) };
        is_vetted();
    }
}

/// Starts a thread of Weir's own, which takes none of the program's signals.
pub fn spawn_unsignalled(name: &str, run: impl FnOnce() + Send + 'static) -> std::io::Result<()> {
    // SAFETY: zeroes are a valid set, and each call gets valid ones. A thread inherits the mask.
    unsafe {
        let (mut all, mut old): (libc::sigset_t, libc::sigset_t) = std::mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut old);
        let spawned = std::thread::Builder::new().name(name.into()).spawn(run);
        libc::pthread_sigmask(libc::SIG_SETMASK, &old, std::ptr::null_mut());
        spawned.map(drop)
    }
}
