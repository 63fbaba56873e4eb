//! A mutex that survives `fork`, for whatever a child goes on using. `cuda/` has no need of it.
//!
//! `parking_lot`'s own mutex queues blocked threads in a global table, which a child would inherit
//! locked or full of threads that no longer exist. So its wrapper goes round a bare flag, and
//! waiters back off by themselves. With nobody to wake, unlocking is a plain store, and a busy
//! holder keeps the guarded data in its own cache.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use parking_lot::lock_api::{GuardNoSend, Mutex, MutexGuard, RawMutex};

const SPINS: u32 = 8;
const LONGEST_SLEEP_US: u64 = 250;

pub type Lock<T> = Mutex<Flag, T>;
pub type Guard<'a, T> = MutexGuard<'a, Flag, T>;

/// Whether it is held, and whether a thread has gone to sleep waiting for it.
pub struct Flag(AtomicBool, AtomicBool);

// SAFETY: only the thread whose swap set the flag gets in, and it acquires what the last released.
unsafe impl RawMutex for Flag {
    const INIT: Self = Self(AtomicBool::new(false), AtomicBool::new(false));
    type GuardMarker = GuardNoSend;

    #[inline(always)]
    fn lock(&self) {
        if !self.try_lock() {
            self.lock_contended();
        }
    }

    #[inline(always)]
    fn try_lock(&self) -> bool {
        #[cfg(test)]
        super::schedule::switch();
        !self.0.swap(true, Acquire)
    }

    #[inline(always)]
    unsafe fn unlock(&self) {
        self.0.store(false, Release);
        #[cfg(test)]
        super::schedule::switch();
    }
}

impl Flag {
    #[cold]
    fn lock_contended(&self) {
        let mut backoff = Backoff::default();
        loop {
            if backoff.0 >= SPINS {
                self.1.store(true, Relaxed);
            }
            backoff.pause();
            if !self.0.load(Relaxed) && self.try_lock() {
                return;
            }
        }
    }
}

/// For a long job between two holds. The lock is not fair, so without this a sleeping waiter would
/// hardly ever find it free.
pub fn let_waiters_in<T>(lock: &Lock<T>) {
    // SAFETY: only the second flag is touched, which has no part in the locking.
    if unsafe { lock.raw() }.1.swap(false, Relaxed) {
        let _deferred = super::cancel::defer();
        std::thread::sleep(Duration::from_micros(LONGEST_SLEEP_US));
    }
}

/// A lock, whatever it guards, that the fork handlers can hold from before a fork until after it.
pub trait Holdable {
    fn hold(&self);

    /// # Safety
    /// This thread called `hold`, and has not released the lock since.
    unsafe fn release(&self);
}

impl<T> Holdable for Lock<T> {
    fn hold(&self) {
        std::mem::forget(self.lock());
    }

    unsafe fn release(&self) {
        // SAFETY: `hold` forgot the guard, so nothing else will unlock it.
        unsafe { self.force_unlock() }
    }
}

/// Pauses between looks at something that another thread or the device will change: spinning at
/// first, then yielding, then sleeping.
#[derive(Default)]
pub struct Backoff(u32);

impl Backoff {
    pub fn pause(&mut self) {
        #[cfg(test)]
        if super::schedule::pause() {
            return;
        }
        match self.0 {
            round @ 0..SPINS => (0..16 << round.min(4)).for_each(|_| std::hint::spin_loop()),
            SPINS..16 => std::thread::yield_now(),
            round => {
                let _deferred = super::cancel::defer();
                std::thread::sleep(Duration::from_micros(LONGEST_SLEEP_US.min(round.into())));
            }
        }
        self.0 = self.0.saturating_add(1);
    }
}
