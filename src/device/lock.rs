//! A mutex that survives `fork`.
//!
//! `parking_lot` queues blocked threads in a global table, which a child would inherit locked or
//! full of threads that no longer exist. So only its `try_lock` is used, and waiters back off by
//! themselves. Leaving the holder alone also lets it keep the guarded data in its own cache.

use std::time::Duration;

pub type Guard<'a, T> = parking_lot::MutexGuard<'a, T>;

#[derive(Default)]
pub struct Lock<T>(parking_lot::Mutex<T>);

impl<T> Lock<T> {
    pub const fn new(value: T) -> Self {
        Self(parking_lot::Mutex::new(value))
    }

    #[inline]
    pub fn lock(&self) -> Guard<'_, T> {
        self.try_lock().unwrap_or_else(|| self.lock_contended())
    }

    #[inline]
    pub fn try_lock(&self) -> Option<Guard<'_, T>> {
        self.0.try_lock()
    }

    #[cold]
    fn lock_contended(&self) -> Guard<'_, T> {
        let mut backoff = Backoff::default();
        loop {
            backoff.pause();
            if let Some(guard) = self.try_lock() {
                return guard;
            }
        }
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
        unsafe { self.0.force_unlock() }
    }
}

/// Pauses between looks at something that another thread or the device will change: spinning at
/// first, then yielding, then sleeping.
#[derive(Default)]
pub struct Backoff(u32);

impl Backoff {
    pub fn pause(&mut self) {
        match self.0 {
            round @ 0..8 => (0..16 << round.min(4)).for_each(|_| std::hint::spin_loop()),
            8..16 => std::thread::yield_now(),
            round => std::thread::sleep(Duration::from_micros(u64::from(round.min(250)))),
        }
        self.0 = self.0.saturating_add(1);
    }
}
