//! Spans on the host's clock.
//!
//! Each thread keeps its spans in one of several tables, which has a lock of its own and which it
//! shares only when there are more threads than tables. Tables are locked before the results.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::budget::Budget;
use super::nesting::{Chain, Nesting};
use super::recorder::Recorder;
use super::results::{NameId, Results};
use super::slots::{Handle, Slots, TABLES};
use super::thread::Thread;
use super::watch::MemoryWatch;
use crate::error::Result;
use crate::os::lock::Holdable;
use crate::os::poison::{Locked, Poisonable};
use crate::os::process::{self, ForkSafe};
use crate::os::system::monotonic_ns;
use crate::report::profile::Memory;

/// What a table starts with, and what its thread can always have.
const LEAST_SLOTS: usize = 16;

struct Span {
    name: NameId,
    thread: Thread,
    memory: Memory,
}

struct Table {
    slots: Slots<Span>,
    nesting: Nesting,
    /// Each thread that has open spans here, and some that have had.
    chains: Vec<(Thread, Chain)>,
    recorder: Recorder,
    /// The last begin or end. An end reads the clock before it locks, and may be overtaken.
    latest_ns: i64,
}

/// Neighbouring tables share no cache line, nor the pair of lines that is prefetched together.
#[repr(align(128))]
struct Padded(Poisonable<Table>);

pub struct HostClock {
    tables: [Padded; TABLES],
    results: Arc<Poisonable<Results>>,
    watch: MemoryWatch,
    origin_ns: i64,
    /// Slots that no table has.
    spare: AtomicUsize,
    most_per_table: usize,
}

impl HostClock {
    pub const BYTES: usize = size_of::<Self>() + TABLES * Recorder::BYTES;
    pub const BYTES_PER_NAME: usize = TABLES * Recorder::BYTES_PER_NAME;
    /// With a quarter more for the old copy of a table that is growing.
    pub const BYTES_PER_SPAN: usize =
        (Slots::<Span>::BYTES_PER_SPAN + Nesting::BYTES_PER_SPAN + size_of::<(Thread, Chain)>())
            * 5
            / 4;

    pub fn new(
        budget: &Budget,
        results: Arc<Poisonable<Results>>,
        watch: MemoryWatch,
    ) -> Arc<Self> {
        let table = |number| Table {
            slots: Slots::new(number),
            nesting: Nesting::default(),
            chains: Vec::new(),
            recorder: Recorder::default(),
            latest_ns: 0,
        };
        let clock = Arc::new(Self {
            tables: std::array::from_fn(|number| Padded(Poisonable::new(table(number)))),
            results,
            watch,
            origin_ns: monotonic_ns(),
            spare: AtomicUsize::new(budget.spans),
            most_per_table: budget.spans_per_track,
        });
        process::watch(Arc::<Self>::downgrade(&clock));
        clock
    }

    #[inline]
    pub fn begin(&self, name: &[u8]) -> Handle {
        let thread = Thread::current();
        let mut guard = self.tables[thread.table()].0.lock();
        if guard.slots.room() == 0 {
            guard = self.make_room(guard, thread);
            if guard.slots.room() == 0 {
                guard.recorder.count_dropped(name, &self.results);
                return Handle::NONE;
            }
        }
        let table = &mut *guard;
        let (slot, handle) = table.slots.insert(Span {
            name: table.recorder.id(name, &self.results),
            thread,
            memory: self.watch.sample(),
        });
        let chain = table
            .chain_of(thread)
            .unwrap_or_else(|| table.admit(thread));
        table.latest_ns = table.latest_ns.max(self.now_ns());
        (table.nesting).open(&mut table.chains[chain].1, slot, table.latest_ns);
        handle
    }

    #[inline]
    pub fn end(&self, handle: Handle) -> Result<()> {
        let now_ns = self.now_ns();
        let mut guard = self.tables[handle.table()].0.lock();
        let table = &mut *guard;
        let Some(slot) = table.slots.end(handle)? else {
            return Ok(());
        };
        let span = table.slots.remove(slot);
        let chain = table.chain_of(span.thread).expect("an open span's thread");
        table.latest_ns = table.latest_ns.max(now_ns);
        let closed = (table.nesting).close(&mut table.chains[chain].1, slot, table.latest_ns);
        let memory = [span.memory, self.watch.sample()];
        let place = (span.name, span.thread.number());
        table.recorder.add(place, closed, memory, &self.results);
        self.watch.unlock_and_log(guard, span.name, &self.results);
        Ok(())
    }

    /// Brings the results up to date.
    pub fn flush(&self) {
        for table in &self.tables {
            table.0.lock().recorder.flush(&self.results);
        }
    }

    pub fn clear(&self) {
        let mut tables = self.tables.each_ref().map(|table| table.0.lock());
        for table in &mut tables {
            table.slots.drain(drop);
            table.nesting.clear();
            table.chains.clear();
            table.recorder = Recorder::default();
        }
        self.results.lock().clear();
    }

    #[inline]
    fn now_ns(&self) -> i64 {
        monotonic_ns() - self.origin_ns
    }

    /// Tries to, for the thread's table, which it may unlock meanwhile.
    #[cold]
    fn make_room<'a>(&'a self, mut table: Locked<'a, Table>, thread: Thread) -> Locked<'a, Table> {
        if !self.grow(&mut table) && table.slots.capacity() < self.most_per_table {
            drop(table);
            self.shrink_all();
            table = self.tables[thread.table()].0.lock();
            if table.slots.room() == 0 {
                self.grow(&mut table);
            }
        }
        if table.slots.room() == 0 && table.slots.capacity() < LEAST_SLOTS {
            drop(table);
            self.shrink_largest();
            table = self.tables[thread.table()].0.lock();
            self.grow(&mut table);
        }
        if table.slots.room() == 0 {
            let leaks = table.slots.likely_leaks(&|span| Some(span.name));
            table.evict(leaks, &self.results);
        }
        table
    }

    /// Other threads' spans, which may never end, have taken nearly all the room.
    fn shrink_largest(&self) {
        let capacity = |table: &&Padded| table.0.lock().slots.capacity();
        let mut table = self
            .tables
            .iter()
            .max_by_key(capacity)
            .expect("a table")
            .0
            .lock();
        let topmost = table.slots.topmost();
        table.evict(topmost, &self.results);
        drop(table);
        self.shrink_all();
    }

    /// Says whether the table has room now.
    fn grow(&self, table: &mut Table) -> bool {
        let capacity = table.slots.capacity();
        let wanted = capacity
            .max(LEAST_SLOTS)
            .min(self.most_per_table - capacity);
        let take = |spare: usize| Some(spare.saturating_sub(wanted));
        let spare = self.spare.fetch_update(Relaxed, Relaxed, take);
        table.slots.grow(wanted.min(spare.unwrap_or(0)));
        table.nesting.set_capacity(table.slots.capacity());
        if table.slots.room() == 0 {
            table.slots.reclaim_void();
        }
        table.slots.room() > 0
    }

    /// Takes back what tables keep from busier times.
    fn shrink_all(&self) {
        for table in &self.tables {
            let table = &mut *table.0.lock();
            let freed = table.slots.shrink();
            table.nesting.set_capacity(table.slots.capacity());
            table.chains.shrink_to(table.slots.capacity());
            self.spare.fetch_add(freed, Relaxed);
        }
    }
}

impl Table {
    /// Counts open spans as dropped, and frees their slots. They may still be ended.
    fn evict(&mut self, slots: impl Iterator<Item = u32>, results: &Poisonable<Results>) {
        let mut results = results.lock();
        for slot in slots {
            if !self.slots.has_span(slot) {
                continue;
            }
            let span = self.slots.remove(slot);
            let chain = self.chain_of(span.thread).expect("an open span's thread");
            self.nesting.cancel(&mut self.chains[chain].1, slot);
            results.count_dropped(span.name, 1);
        }
        self.slots.reclaim_void();
    }

    #[inline]
    fn chain_of(&self, thread: Thread) -> Option<usize> {
        self.chains.iter().position(|chain| chain.0 == thread)
    }

    /// Gives a thread a chain, in place of those that have no open span.
    #[cold]
    fn admit(&mut self, thread: Thread) -> usize {
        self.chains.retain(|chain| !chain.1.is_empty());
        self.chains.push((thread, Chain::EMPTY));
        self.chains.len() - 1
    }
}

impl ForkSafe for HostClock {
    fn locks(&self, visit: &mut dyn FnMut(&dyn Holdable)) {
        self.tables
            .iter()
            .for_each(|table| visit(table.0.holdable()));
        visit(self.results.holdable());
    }
}
