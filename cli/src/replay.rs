//! Plays operations on a virtual pool, up to the first that fails.

use anyhow::Result;
use weir::weir_stats;

use crate::library::{self, Verdict, VirtualPool};
use crate::trace::{Holder, Op, Request, Slot};

pub struct Failure {
    /// Counts from 1.
    pub operation: u64,
    pub holder: Holder,
    /// None where it is the recording that shows the card to be too small.
    pub verdict: Option<Verdict>,
}

pub struct Replay {
    pool: VirtualPool,
    address_by_slot: Vec<Option<u64>>,
    /// The thread's tag. Replays follow one another, so none finds it changed.
    holder: Holder,
    operations: u64,
    /// A request that the run died of is tried, but is no part of its peaks.
    stats_at_death: Option<weir_stats>,
    pub failure: Option<Failure>,
}

impl Replay {
    /// `options` override what the recorded pool had.
    pub fn new(is_plain: bool, options: &str) -> Result<Self> {
        library::set_tag(None)?;
        let backend = if is_plain { "plain" } else { "mapped" };
        Ok(Self {
            pool: VirtualPool::new(&format!(
                "streams=on,sources=off,backend={backend},{options}"
            ))?,
            address_by_slot: Vec::new(),
            holder: Holder::default(),
            operations: 0,
            stats_at_death: None,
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
            Op::Allocate { slot, request } => {
                let address = self.allocate(request, holder)?;
                match self.address_by_slot.get_mut(slot) {
                    Some(old) => *old = address,
                    None => self.address_by_slot.push(address),
                }
            }
            Op::Free { slot, stream } => {
                let address = self.address_by_slot[slot].take();
                (self.pool).free(address.expect("only live slots are freed"), stream)?;
            }
            Op::Refused(request) => {
                self.stats_at_death = Some(self.pool.stats()?);
                let address = self.allocate(request, holder)?;
                address.map_or(Ok(()), |address| self.pool.free(address, request.stream))?;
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

    pub fn capacity(&self) -> Result<u64> {
        self.pool.capacity()
    }

    pub fn stats(&self) -> Result<weir_stats> {
        self.stats_at_death.map_or_else(|| self.pool.stats(), Ok)
    }

    fn allocate(&mut self, request: Request, holder: &Holder) -> Result<Option<u64>> {
        if *holder != self.holder {
            library::set_tag(holder.tag())?;
            self.holder = holder.clone();
        }
        let address =
            (self.pool).allocate(request.bytes, request.stream, request.stays_on_stream)?;
        let fail = |verdict| {
            self.failure = Some(Failure {
                operation: self.operations,
                holder: holder.clone(),
                verdict: Some(verdict),
            });
        };
        Ok(address.map_err(fail).ok())
    }
}

impl Drop for Replay {
    fn drop(&mut self) {
        for &address in self.address_by_slot.iter().flatten() {
            _ = self.pool.free(address, 0);
        }
    }
}
