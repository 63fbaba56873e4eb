//! Which thread is calling, and which of a host profiler's tables it uses.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use super::slots::TABLES;

/// A thread's number, which no other thread ever has, times [`TABLES`], plus its table.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Thread(u64);

/// How many live threads use each table.
static SEATED: [AtomicUsize; TABLES] = [const { AtomicUsize::new(0) }; TABLES];

struct Seat(usize);

impl Drop for Seat {
    fn drop(&mut self) {
        SEATED[self.0].fetch_sub(1, Relaxed);
    }
}

thread_local! {
    // Has no destructor, so it outlasts those that end spans as a thread exits.
    static CURRENT: Cell<u64> = const { Cell::new(0) };
    static SEAT: Seat = Seat::take();
}

impl Seat {
    fn take() -> Self {
        loop {
            let tables = SEATED.iter().map(|threads| threads.load(Relaxed));
            let (threads, table) = tables.zip(0..).min().expect("a table");
            if (SEATED[table].compare_exchange(threads, threads + 1, Relaxed, Relaxed)).is_ok() {
                return Self(table);
            }
        }
    }
}

impl Thread {
    #[inline]
    pub fn current() -> Self {
        match CURRENT.get() {
            0 => Self::arrive(),
            thread => Self(thread),
        }
    }

    #[cold]
    fn arrive() -> Self {
        static ARRIVED: AtomicU64 = AtomicU64::new(0);
        let number = ARRIVED.fetch_add(1, Relaxed) + 1;
        let table = SEAT.try_with(|seat| seat.0).unwrap_or(0);
        CURRENT.set(number * TABLES as u64 + table as u64);
        Self(CURRENT.get())
    }

    #[inline]
    pub fn number(self) -> u64 {
        self.0 / TABLES as u64
    }

    #[inline]
    pub fn table(self) -> usize {
        self.0 as usize % TABLES
    }
}
