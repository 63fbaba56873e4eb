//! Where a pool's memory comes from. Every call here may block, so none is made under a pool's
//! lock. Spans and handles must be ones that the same object gave out.

mod host;
mod listed;
mod mapped;
mod segments;
mod virtual_card;

pub use host::HostPages;
use listed::Listed;
pub use mapped::GpuPages;
pub use segments::{GpuSegments, PinnedSegments};
pub use virtual_card::VirtualCard;

use super::driver::OUT_OF_MEMORY;
use crate::error::{Error, Kind, Result};
use crate::span::Span;

/// Whether the device or the system said that it has no more memory or addresses.
pub fn is_refusal(error: &Error) -> bool {
    error.kind() == Kind::Driver(OUT_OF_MEMORY)
}

/// Addresses and memory, to be had separately.
pub trait PageSource: Send + Sync {
    /// Whether a page may be mapped at several addresses at once.
    fn can_alias(&self) -> bool;
    /// Whether it is `grant`, and not `create`, that finds out if there is memory.
    fn refuses_at_grant(&self) -> bool {
        false
    }
    /// The most addresses to reserve ahead of need.
    fn spare_addresses(&self) -> u64 {
        u64::MAX
    }
    /// Addresses aligned to a granule, or `None` if so many are not to be had.
    fn reserve(&self, size: u64) -> Result<Option<u64>>;
    fn unreserve(&self, range: Span) -> Result<()>;
    /// Returns the new page's handle.
    fn create(&self, size: u64) -> Result<u64>;
    fn release(&self, handle: u64) -> Result<()>;
    fn map(&self, handle: u64, at: Span) -> Result<()>;
    /// Makes a run of new mappings usable.
    fn grant(&self, run: Span) -> Result<()>;
    fn unmap(&self, run: Span) -> Result<()>;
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

pub enum Source {
    Pages(Listed<dyn PageSource>),
    Segments(Listed<dyn SegmentSource>),
}

impl Source {
    pub fn pages(source: impl PageSource + 'static) -> Self {
        Self::Pages(Listed::new(Box::new(source)))
    }

    pub fn segments(source: impl SegmentSource + 'static) -> Self {
        Self::Segments(Listed::new(Box::new(source)))
    }

    /// Gives back everything that was taken, in use or not. After a failure it can be repeated.
    pub fn return_all(&self) -> Result<()> {
        match self {
            Self::Pages(source) => source.return_all(),
            Self::Segments(source) => source.return_all(),
        }
    }
}
