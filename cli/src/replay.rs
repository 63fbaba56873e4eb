//! Plays operations on a virtual pool, up to the first that fails.

use anyhow::Result;
use weir::weir_stats;

use crate::library::{self, Verdict, VirtualPool};
use crate::trace::{Holder, Op, Slot};

pub struct Failure {
    /// Counts from 1.
    pub operation: u64,
    pub holder: Holder,
    pub verdict: Verdict,
}

pub struct Replay {
    pool: VirtualPool,
    address_by_slot: Vec<Option<u64>>,
    /// The thread's tag. Replays follow one another, so none finds it changed.
    holder: Holder,
    operations: u64,
    pub failure: Option<Failure>,
}

impl Replay {
    pub fn new(options: &str) -> Result<Self> {
        library::set_tag(None)?;
        Ok(Self {
            pool: VirtualPool::new(options)?,
            address_by_slot: Vec::new(),
            holder: Holder::default(),
            operations: 0,
            failure: None,
        })
    }

    /// Returns whether everything has fitted so far. After a failure it does nothing.
    pub fn play(&mut self, op: Op, holder: &Holder) -> Result<bool> {
        if self.failure.is_some() {
            return Ok(false);
        }
        self.operations += 1;
        match op {
            Op::Allocate { slot, bytes } => self.allocate(slot, bytes, holder)?,
            Op::Free { slot } => {
                let address = self.address_by_slot[slot].take();
                self.pool
                    .free(address.expect("only live slots are freed"))?;
            }
        }
        Ok(self.failure.is_none())
    }

    pub fn address(&self, slot: Slot) -> Option<u64> {
        self.address_by_slot.get(slot).copied().flatten()
    }

    pub fn operations(&self) -> u64 {
        self.operations
    }

    pub fn stats(&self) -> Result<weir_stats> {
        self.pool.stats()
    }

    fn allocate(&mut self, slot: Slot, bytes: u64, holder: &Holder) -> Result<()> {
        if *holder != self.holder {
            library::set_tag(holder.tag())?;
            self.holder = holder.clone();
        }
        match self.pool.allocate(bytes)? {
            Ok(address) if slot == self.address_by_slot.len() => {
                self.address_by_slot.push(Some(address));
            }
            Ok(address) => self.address_by_slot[slot] = Some(address),
            Err(verdict) => {
                let (operation, holder) = (self.operations, holder.clone());
                self.failure = Some(Failure {
                    operation,
                    holder,
                    verdict,
                });
            }
        }
        Ok(())
    }
}

impl Drop for Replay {
    fn drop(&mut self) {
        for &address in self.address_by_slot.iter().flatten() {
            _ = self.pool.free(address);
        }
    }
}
