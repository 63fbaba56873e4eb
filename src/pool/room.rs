//! How much more memory a pool may take, by each of the three things that can stop it.

use super::books::Books;
use super::verdict::Cause;
use super::{Pool, UNLIMITED};
use crate::device::host_memory::{HostMemory, resident_bytes};
use crate::device::memory::Source;
use crate::device::name::DeviceName;
use crate::error::Result;
use crate::span::GRANULE;

#[derive(Clone, Copy, Debug)]
pub struct Allowance {
    pub cause: Cause,
    pub limit: u64,
    used: u64,
}

impl Allowance {
    pub fn room(self) -> u64 {
        self.limit.saturating_sub(self.used)
    }

    /// By how much the limit is too low for `more` bytes.
    pub fn shortfall(self, more: u64) -> u64 {
        match more {
            0 => 0,
            _ => self.used.saturating_add(more).saturating_sub(self.limit),
        }
    }
}

/// True while the device's gate is held, but for what other libraries and processes do.
#[derive(Clone, Copy, Debug)]
pub struct Room {
    pub pool: Allowance,
    pub process: Allowance,
    pub device: Allowance,
    /// What the process's other pools hold.
    pub sibling_bytes: u64,
    headroom: u64,
    /// The pool's capacity when it was created, which bounds its pages for good.
    first_capacity: u64,
}

impl Room {
    /// In whole granules.
    pub fn hard(&self) -> u64 {
        self.with_headroom(0)
    }

    /// The same, leaving the headroom alone.
    pub fn easy(&self) -> u64 {
        self.with_headroom(self.headroom)
    }

    fn with_headroom(&self, headroom: u64) -> u64 {
        let device = self.device.room().saturating_sub(headroom);
        device.min(self.pool.room()).min(self.process.room()) / GRANULE * GRANULE
    }

    /// What the other pools would have to give up for `more` bytes.
    pub fn outside_shortfall(&self, more: u64) -> u64 {
        self.process
            .shortfall(more)
            .max(self.device.shortfall(more))
    }

    pub fn after_siblings_give(mut self, bytes: u64) -> Self {
        self.process.used = self.process.used.saturating_sub(bytes);
        self.device.used = self.device.used.saturating_sub(bytes);
        self
    }

    /// The allowance that is shortest of `more` bytes.
    pub fn tightest(&self, more: u64) -> Allowance {
        // Of equals `max_by_key` gives the last, and the pool's limit is the easiest to raise.
        let all = [self.device, self.process, self.pool].into_iter();
        all.max_by_key(|allowance| allowance.shortfall(more))
            .expect("three")
    }

    /// The most that the pool could ever hold.
    pub fn capacity(&self) -> u64 {
        self.pool
            .limit
            .min(self.process.limit)
            .min(self.device.limit)
    }

    /// The size for new pages, and for segments of small blocks, once `more` bytes are added.
    ///
    /// The driver's cost is per page, so pages grow with the pool. But a small block can pin a
    /// whole page, so they stay small beside what the pool holds, and tiny beside what it may.
    pub fn page_size(&self, more: u64) -> u64 {
        let held = self.pool.used.saturating_add(more);
        let size = (held / 8)
            .min((held / 128).max(32 << 20))
            .min(self.capacity().min(self.first_capacity) / 512);
        1 << size.max(GRANULE).ilog2()
    }

    /// The most memory to take ahead of need. What the last request took so is never used.
    pub fn overhang(&self, more: u64) -> u64 {
        (self.pool.used.saturating_add(more) / 512).max(16 << 20)
    }
}

impl Pool {
    /// The bytes that the pools hold on the card. A virtual pool has a card to itself.
    pub(super) fn held_on_card(&self) -> u64 {
        match self.device_name {
            DeviceName::Virtual => self.books.lock().stats.reserved.now,
            _ => self.device.held(),
        }
    }

    /// To be called with the gate held. `ceiling` is the most that the device is believed to give
    /// the pools together, whatever it says is free.
    pub(super) fn room(&self, ceiling: u64) -> Result<Room> {
        let held = self.held_on_card();
        let (free, total) = match (self.device_name, &self.context) {
            (DeviceName::Cuda(_), Some(context)) => context.free_and_total_bytes()?,
            _ => (self.device_bytes.saturating_sub(held), self.device_bytes),
        };
        let free = free.min(ceiling.saturating_sub(held));
        let books = self.books.lock();
        let allowance = |cause, limit, used| Allowance { cause, limit, used };
        let used = total.saturating_sub(free);
        Ok(Room {
            pool: allowance(Cause::PoolLimit, books.limit, books.stats.reserved.now),
            process: allowance(Cause::ProcessLimit, self.device.process_limit(), held),
            device: allowance(Cause::DeviceFull, total, used),
            sibling_bytes: held.saturating_sub(books.stats.reserved.now),
            headroom: self.headroom,
            first_capacity: self.first_capacity,
        })
    }

    pub(super) fn is_in_host_memory(&self) -> bool {
        matches!(self.device_name, DeviceName::Host | DeviceName::Pinned(_))
    }

    /// The host's memory that is taken, but not by this device's pools.
    pub(super) fn host_use(&self) -> u64 {
        let siblings = self.device.siblings(self);
        let in_memory = |pool: &Pool| match &pool.source {
            Source::Pages(pages) => pages.mappings().into_iter().map(resident_bytes).sum(),
            Source::Segments(_) => pool.books.lock_anyway().stats.reserved.now,
        };
        // Under the gate, like every look at a source's list, which a fork must find at rest.
        let gate = self.device.gate();
        let ours = in_memory(self) + siblings.iter().map(|pool| in_memory(pool)).sum::<u64>();
        drop(gate);
        let host = HostMemory::now();
        (host.total - host.available).saturating_sub(ours)
    }

    /// The most that the pool could ever hold.
    pub(super) fn capacity(&self, limit: u64) -> u64 {
        limit
            .min(self.device.process_limit())
            .min(self.device_bytes)
    }

    pub(super) fn count_taken(&self, books: &mut Books, bytes: u64) {
        books.stats.reserved.add(bytes);
        books.order.note_growth(self.capacity(books.limit));
        self.device.count_taken(bytes, books.ledger);
    }

    pub(super) fn count_returned(&self, books: &mut Books, bytes: u64) {
        books.stats.reserved.subtract(bytes);
        self.device.count_returned(bytes, books.ledger);
    }
}

/// For `room`: the device is taken at its word.
pub const NO_CEILING: u64 = UNLIMITED;
