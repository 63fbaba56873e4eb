//! Reserving ranges of addresses, and taking the steps of a plan.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::holdings::{Extents, Handles};
use crate::error::Result;
use crate::extent::{Extent, GRANULE};
use crate::os::lock::Lock;
use crate::source::{PageSource, Saved};
use crate::space::{Step, Zone};

/// Addresses reserved for each byte that a pool may hold. Holes cost addresses and no memory.
const ADDRESS_FACTOR: u64 = 2;
/// With each so many pools on a device, new ones reserve half as much, down to `MIN_RANGE`.
const POOLS_PER_HALVING: usize = 8;
const MIN_RANGE: u64 = 1 << 30;
/// Small blocks seldom fill much of a pool.
const MODEST_DIVISOR: u64 = 64;

#[derive(Default)]
struct Holdings {
    ranges: Extents,
    mappings: Extents,
    pages: Handles,
}

pub struct PageBacking {
    source: Box<dyn PageSource>,
    holdings: Lock<Holdings>,
    largest_range: AtomicU64,
}

/// What decides how many addresses are reserved ahead of need.
pub struct Appetite {
    /// The most that the pool could ever hold.
    pub capacity: u64,
    pub device_bytes: u64,
    pub pools_on_device: usize,
    /// The addresses that such blocks have had so far.
    pub reserved: u64,
    pub zone: Zone,
}

impl PageBacking {
    pub(super) fn new(source: Box<dyn PageSource>) -> Self {
        Self {
            source,
            holdings: Lock::default(),
            largest_range: AtomicU64::new(u64::MAX),
        }
    }

    pub fn can_alias(&self) -> bool {
        self.source.can_alias()
    }

    /// Unbounded until a larger one has been refused.
    pub fn largest_range(&self) -> u64 {
        self.largest_range.load(Relaxed)
    }

    pub fn mappings(&self) -> Vec<Extent> {
        self.holdings.lock().mappings.all()
    }

    /// At least `size` addresses, and far more if they are to be had.
    pub fn reserve(&self, size: u64, appetite: Appetite) -> Result<Option<Extent>> {
        let crowding = (appetite.pools_on_device / POOLS_PER_HALVING).min(32);
        let share = if appetite.zone == Zone::Small {
            MODEST_DIVISOR
        } else {
            1
        };
        let ample = ((ADDRESS_FACTOR * appetite.capacity / share) >> crowding).max(MIN_RANGE);
        let ample = ample.max(
            appetite
                .reserved
                .min(ADDRESS_FACTOR * appetite.device_bytes),
        );
        let ample = (ample.min(self.largest_range())).min(self.source.spare_addresses());

        if size > appetite.zone.largest_range() {
            return Ok(None);
        }
        let first = (ample.clamp(size, appetite.zone.largest_range())).next_multiple_of(GRANULE);
        let mut wanted = first;
        let range = loop {
            match self.source.reserve(wanted)? {
                Some(start) => break Extent::at(start, wanted),
                None if wanted == size => return Ok(None),
                None => wanted = (1 << (wanted - 1).ilog2()).max(size),
            }
        };
        self.holdings.lock().ranges.add(range);
        if wanted < first {
            self.largest_range.store(wanted, Relaxed);
        }
        Ok(Some(range))
    }

    pub fn reserve_exactly(&self, size: u64) -> Result<Option<Extent>> {
        let start = (size <= Zone::Large.largest_range()).then(|| self.source.reserve(size));
        let range = start
            .transpose()?
            .flatten()
            .map(|start| Extent::at(start, size));
        Ok(range.inspect(|&range| self.holdings.lock().ranges.add(range)))
    }

    pub fn save(&self, runs: &[Extent]) -> Result<Option<Arc<dyn Saved>>> {
        if runs.is_empty() {
            Ok(None)
        } else {
            self.source.save(runs)
        }
    }

    pub fn unreserve(&self, range: Extent) -> Result<()> {
        self.source.unreserve(range)?;
        self.holdings.lock().ranges.remove_within(range);
        Ok(())
    }

    /// Makes the step's one call. Gives the handle of the page that it made, if it made one.
    pub fn take(&self, step: Step) -> Result<Option<u64>> {
        match step {
            Step::Unmap(run) => self.unmap(run)?,
            Step::Release { handle, .. } => self.release(handle)?,
            Step::Create(_) | Step::Spare(_) => {
                let handle = self.source.create(step.size())?;
                self.holdings.lock().pages.add(handle);
                return Ok(Some(handle));
            }
            Step::Map { handle, at, .. } => {
                self.source.map(handle, at)?;
                self.holdings.lock().mappings.add(at);
            }
            Step::Grant(run) => self.source.grant(run)?,
        }
        Ok(None)
    }

    fn unmap(&self, run: Extent) -> Result<()> {
        self.source.unmap(run)?;
        self.holdings.lock().mappings.remove_within(run);
        Ok(())
    }

    fn release(&self, handle: u64) -> Result<()> {
        self.source.release(handle)?;
        self.holdings.lock().pages.remove(handle);
        Ok(())
    }

    pub(super) fn return_all(&self) -> Result<()> {
        (self.mappings().into_iter()).try_for_each(|at| self.unmap(at))?;
        let pages = self.holdings.lock().pages.all();
        pages.into_iter().try_for_each(|page| self.release(page))?;
        let ranges = self.holdings.lock().ranges.all();
        (ranges.into_iter()).try_for_each(|range| self.unreserve(range))
    }
}
