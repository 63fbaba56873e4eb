//! Where a pool's memory comes from. Every call here may block, so none is made under a pool's
//! lock. Extents and handles must be ones that the same object gave out.

use std::sync::Arc;

use crate::error::Result;
use crate::extent::{Extent, Runs};

/// Addresses and memory, to be had separately.
pub trait PageSource: Send + Sync {
    /// Whether a page may be mapped at several addresses at once.
    fn can_alias(&self) -> bool;
    /// The most addresses to reserve ahead of need.
    fn spare_addresses(&self) -> u64 {
        u64::MAX
    }
    /// Addresses aligned to a granule, or `None` if so many are not to be had.
    fn reserve(&self, size: u64) -> Result<Option<u64>>;
    fn unreserve(&self, range: Extent) -> Result<()>;
    /// Returns the new page's handle.
    fn create(&self, size: u64) -> Result<u64>;
    fn release(&self, handle: u64) -> Result<()>;
    fn map(&self, handle: u64, at: Extent) -> Result<()>;
    /// Makes a run of new mappings usable.
    fn grant(&self, run: Extent) -> Result<()>;
    fn unmap(&self, run: Extent) -> Result<()>;
    /// Copies mapped `runs` that no work touches. A source without memory has nothing to copy.
    fn save(&self, runs: &[Extent]) -> Result<Option<Arc<dyn Saved>>>;
}

/// The contents of some runs, in host memory. Dropping them may wait for the device.
pub trait Saved: Send + Sync {
    /// Copies back what it has of `runs`, which are mapped again. That is done on return.
    fn restore(&self, runs: &[Extent]) -> Result<()>;
}

/// Each part that `wanted` has of `saved`, with its offset when those are laid end to end.
pub fn parts_of(saved: &[Extent], wanted: &[Extent]) -> Vec<(Extent, u64)> {
    let (mut all, mut parts, mut offset) = (Runs::default(), Vec::new(), 0);
    wanted.iter().for_each(|&run| _ = all.add(run));
    for run in saved {
        parts.extend(
            all.within(*run)
                .into_iter()
                .map(|part| (part, offset + part.start - run.start)),
        );
        offset += run.size();
    }
    parts
}

/// Memory that comes with its addresses, and can be neither split nor moved.
pub trait SegmentSource: Send + Sync {
    fn allocate(&self, size: u64) -> Result<u64>;
    fn free(&self, start: u64) -> Result<()>;
    /// Whether `free` may wait for all the work of the device.
    fn free_may_wait(&self) -> bool {
        true
    }
}
