//! Where a test that explores schedules may switch threads. Its threads take turns on one of the
//! system's, so they must never spin or sleep without coming here.

use std::cell::{Cell, RefCell};

thread_local! {
    static IS_EXPLORING: Cell<bool> = const { Cell::new(false) };
    static ENTERED: RefCell<Vec<usize>> = const { RefCell::new(Vec::new()) };
}

pub fn explore(run: impl FnOnce()) {
    IS_EXPLORING.set(true);
    run();
    IS_EXPLORING.set(false);
}

fn is_exploring() -> bool {
    IS_EXPLORING.get() && !std::thread::panicking()
}

/// Any thread may run next.
pub fn switch() {
    if is_exploring() {
        shuttle::thread::sleep(std::time::Duration::ZERO);
    }
}

/// Another thread has to run before this one can go on. False if no test is exploring.
pub fn pause() -> bool {
    is_exploring().then(shuttle::thread::yield_now).is_some()
}

pub fn thread() -> Option<usize> {
    is_exploring().then(|| shuttle::thread::current().id().into())
}

/// For a call of the system's in which a second thread with the same `key` would sleep.
pub fn one_at_a_time(key: usize, call: impl FnOnce()) {
    if !is_exploring() {
        return call();
    }
    while ENTERED.with_borrow(|keys| keys.contains(&key)) {
        pause();
    }
    ENTERED.with_borrow_mut(|keys| keys.push(key));
    call();
    ENTERED.with_borrow_mut(|keys| keys.retain(|&other| other != key));
}
