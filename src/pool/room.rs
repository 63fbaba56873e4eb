//! Gathering the figures that say how much more a pool may take.

use super::Pool;
use super::books::Books;
use super::sharing::start_answering;
use crate::cuda::gpu::Gpu;
use crate::device_name::DeviceName;
use crate::error::Result;
use crate::limits::{Allowance, Cause, Ceiling, Room, UNLIMITED, free_on_unified_memory};
use crate::os::host_memory::{HostMemory, resident_bytes};

impl Pool {
    /// The bytes that the pools hold on the card. A virtual pool has a card to itself.
    pub(super) fn held_on_card(&self) -> u64 {
        match self.title.device {
            DeviceName::Virtual => self.books.lock().meter.reserved(),
            _ => self.registry.held(),
        }
    }

    /// To be called with the gate held.
    pub(super) fn room(&self, ceiling: Ceiling) -> Result<Room> {
        let held = self.held_on_card();
        let (free, total) = match (self.title.device, &self.context) {
            (DeviceName::Cuda(_), Some(context)) => match context.free_and_total_bytes()? {
                (free, total) if self.is_unified => {
                    let available = HostMemory::now().available;
                    (free_on_unified_memory(free, available, total, held), total)
                }
                figures => figures,
            },
            (DeviceName::Cuda(ordinal), None) if self.backend == "counted" => {
                let free = Gpu::open(ordinal)?.free_bytes_if_current()?;
                (
                    free.unwrap_or(self.device_bytes.saturating_sub(held)),
                    self.device_bytes,
                )
            }
            _ => (self.device_bytes.saturating_sub(held), self.device_bytes),
        };
        let used = total.saturating_sub(ceiling.believe(free, held));
        let budget = self.budget().allowance()?;
        if budget.limit != UNLIMITED {
            start_answering(self.title.device)?;
        }
        let books = self.books.lock();
        let own = books.meter.reserved();
        Ok(Room {
            pool: Allowance::new(Cause::PoolLimit, books.limit.in_force(), own),
            process: Allowance::new(Cause::ProcessLimit, self.registry.process_limit(), held),
            budget,
            device: Allowance::new(Cause::DeviceFull, total, used),
            sibling_bytes: held.saturating_sub(own),
            headroom: self.headroom,
            first_capacity: self.first_capacity,
        })
    }

    /// The host's memory that is taken, but not by this device's pools.
    pub(super) fn host_use(&self) -> u64 {
        let siblings = self.siblings();
        let in_memory = |pool: &Pool| match pool.backing.as_pages() {
            Some(pages) => pages.mappings().into_iter().map(resident_bytes).sum(),
            None => pool.books.lock_anyway().meter.reserved(),
        };
        // Under the gate, like every look at a backing's list, which a fork must find at rest.
        let gate = self.registry.gate();
        let ours = in_memory(self) + siblings.iter().map(|pool| in_memory(pool)).sum::<u64>();
        drop(gate);
        let host = HostMemory::now();
        (host.total - host.available).saturating_sub(ours)
    }

    /// The most that the pool could ever hold.
    pub(super) fn capacity(&self, books: &Books) -> u64 {
        let limit = books.limit.in_force().min(self.registry.process_limit());
        limit.min(self.budget().bytes()).min(self.device_bytes)
    }

    pub(super) fn count_taken(&self, books: &mut Books, bytes: u64) {
        books.meter.count_taken(bytes);
        let (held, capacity) = (books.meter.reserved(), self.capacity(books));
        books.space.note_growth(held, capacity);
        books.sampler.note_growth(held);
        self.registry.count_taken(bytes);
    }

    pub(super) fn count_returned(&self, books: &mut Books, bytes: u64) {
        books.meter.count_returned(bytes);
        self.registry.count_returned(bytes);
    }
}
