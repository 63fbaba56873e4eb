//! A lock that knows when a panic has left its data half written.
//!
//! The flag is set while unwinding, before the lock is let go, and read after the lock is taken,
//! so no thread ever sees such data. One that would unwinds instead, with [`Poisoned`].

use std::ops::{Deref, DerefMut};
use std::panic::resume_unwind;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::lock::{Guard, Holdable, Lock, let_waiters_in};

/// What a thread unwinds with when it meets the remains of an earlier panic.
pub struct Poisoned;

pub struct Poisonable<T> {
    lock: Lock<T>,
    is_poisoned: AtomicBool,
}

/// Poisons if a panic drops it.
pub struct Alarm<'a> {
    is_poisoned: &'a AtomicBool,
    /// A Rust host may call Weir from its own destructors, during a panic of its own.
    was_panicking: bool,
}

pub struct Locked<'a, T> {
    /// First, so that it is dropped while the lock is still held.
    _alarm: Alarm<'a>,
    guard: Guard<'a, T>,
}

/// The lock after a `try_first` that gave nothing.
pub struct StillLocked<'a, T>(&'a Poisonable<T>, Guard<'a, T>);

impl<T> Poisonable<T> {
    pub fn new(data: T) -> Self {
        Self {
            lock: Lock::new(data),
            is_poisoned: AtomicBool::new(false),
        }
    }

    #[inline]
    pub fn lock(&self) -> Locked<'_, T> {
        StillLocked(self, self.lock_sound()).go_on()
    }

    pub fn try_lock(&self) -> Option<Locked<'_, T>> {
        let guard = self.lock.try_lock()?;
        if self.is_poisoned() {
            refuse();
        }
        Some(StillLocked(self, guard).go_on())
    }

    /// Lets other threads have the lock, in the middle of a long job.
    pub fn take_turns<'a>(&'a self, locked: Locked<'a, T>) -> Locked<'a, T> {
        drop(locked);
        let_waiters_in(&self.lock);
        self.lock()
    }

    /// For what reads only counters, or has to clean up whatever happened.
    pub fn lock_anyway(&self) -> Guard<'_, T> {
        self.lock.lock()
    }

    /// Runs `quick` under the lock, which is kept if it gives nothing. Unlike `lock`, this does
    /// not ask whether the thread is panicking.
    #[inline(always)]
    pub fn try_first<R>(
        &self,
        quick: impl FnOnce(&mut T) -> Option<R>,
    ) -> Result<R, StillLocked<'_, T>> {
        let mut guard = self.lock_sound();
        let alarm = Alarm {
            is_poisoned: &self.is_poisoned,
            was_panicking: false,
        };
        let result = quick(&mut guard);
        std::mem::forget(alarm);
        result.ok_or_else(|| StillLocked(self, guard))
    }

    #[inline(always)]
    fn lock_sound(&self) -> Guard<'_, T> {
        let guard = self.lock.lock();
        if self.is_poisoned() {
            refuse();
        }
        guard
    }

    /// For a change that lets go of the lock halfway.
    #[inline]
    pub fn alarm(&self) -> Alarm<'_> {
        Alarm {
            is_poisoned: &self.is_poisoned,
            was_panicking: std::thread::panicking(),
        }
    }

    #[inline(always)]
    pub fn is_poisoned(&self) -> bool {
        self.is_poisoned.load(Relaxed)
    }

    pub fn poison(&self) {
        self.is_poisoned.store(true, Relaxed);
    }

    pub fn holdable(&self) -> &dyn Holdable {
        &self.lock
    }
}

#[cold]
fn refuse() -> ! {
    resume_unwind(Box::new(Poisoned))
}

impl<'a, T> StillLocked<'a, T> {
    #[inline]
    pub fn go_on(self) -> Locked<'a, T> {
        Locked {
            _alarm: self.0.alarm(),
            guard: self.1,
        }
    }
}

impl Drop for Alarm<'_> {
    #[inline]
    fn drop(&mut self) {
        if std::thread::panicking() && !self.was_panicking {
            self.is_poisoned.store(true, Relaxed);
        }
    }
}

impl<T> Deref for Locked<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.guard
    }
}

impl<T> DerefMut for Locked<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        &mut self.guard
    }
}

#[cfg(test)]
mod tests {
    use std::panic::{AssertUnwindSafe, catch_unwind};

    use super::*;

    fn meets_poison(lock: &Poisonable<u32>) -> bool {
        catch_unwind(AssertUnwindSafe(|| *lock.lock())).is_err_and(|why| why.is::<Poisoned>())
    }

    #[test]
    fn a_thread_that_waited_for_the_lock_never_sees_half_a_change() {
        for is_quick in [false, true] {
            let lock = Poisonable::new(0);
            std::thread::scope(|scope| {
                let mut waiter = None;
                let mut bug = |data: &mut u32| -> Option<()> {
                    *data = 1;
                    waiter = Some(scope.spawn(|| meets_poison(&lock)));
                    resume_unwind(Box::new("a planted bug"))
                };
                let _ = catch_unwind(AssertUnwindSafe(|| match is_quick {
                    true => lock.try_first(&mut bug).ok(),
                    false => bug(&mut lock.lock()),
                }));
                assert!(waiter.unwrap().join().unwrap());
            });
        }
    }

    #[test]
    fn a_hosts_own_panic_poisons_nothing() {
        struct Destructor<'a>(&'a Poisonable<u32>);
        impl Drop for Destructor<'_> {
            fn drop(&mut self) {
                *self.0.lock() += 1;
                assert!(self.0.try_first(|_| Some(())).is_ok());
            }
        }
        let lock = Poisonable::new(0);
        let _ = catch_unwind(AssertUnwindSafe(|| {
            let _destructor = Destructor(&lock);
            resume_unwind(Box::new("the host's"))
        }));
        assert!(!meets_poison(&lock));
    }
}
