//! Where a test that explores schedules may switch threads. Its threads take turns on one of the
//! system's, so they must never spin or sleep without coming here.

use std::cell::Cell;

thread_local! {
    static IS_EXPLORING: Cell<bool> = const { Cell::new(false) };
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
