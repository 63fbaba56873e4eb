//! Addresses without memory.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::error::Result;
use crate::extent::Extent;
use crate::source::{PageSource, Saved, SegmentSource};

/// Above every real pointer, so that none is mistaken for one, and a dereference faults.
const FIRST_ADDRESS: u64 = 1 << 48;
/// Reservations go round this many addresses, which takes a million pools.
const ADDRESSES: u64 = 1 << 62;

pub struct VirtualCard;

impl SegmentSource for VirtualCard {
    fn allocate(&self, size: u64) -> Result<u64> {
        static TAKEN: AtomicU64 = AtomicU64::new(0);
        Ok(FIRST_ADDRESS + TAKEN.fetch_add(size, Relaxed) % ADDRESSES)
    }

    fn free(&self, _: u64) -> Result<()> {
        Ok(())
    }

    fn free_may_wait(&self) -> bool {
        false
    }
}

impl PageSource for VirtualCard {
    fn save(&self, _: &[Extent]) -> Result<Option<Arc<dyn Saved>>> {
        Ok(None)
    }

    fn can_alias(&self) -> bool {
        true
    }

    fn reserve(&self, size: u64) -> Result<Option<u64>> {
        self.allocate(size).map(Some)
    }

    fn unreserve(&self, _: Extent) -> Result<()> {
        Ok(())
    }

    fn create(&self, _: u64) -> Result<u64> {
        Ok(0)
    }

    fn release(&self, _: u64) -> Result<()> {
        Ok(())
    }

    fn map(&self, _: u64, _: Extent) -> Result<()> {
        Ok(())
    }

    fn grant(&self, _: Extent) -> Result<()> {
        Ok(())
    }

    fn unmap(&self, _: Extent) -> Result<()> {
        Ok(())
    }
}
