//! A pool's memory calls, and a list of what they have taken. Each may block, so none is made
//! under the pool's lock.
#![forbid(unsafe_code)]

mod holdings;
mod pages;
mod segments;
mod virtual_card;

pub use pages::{Appetite, PageBacking};
pub use segments::SegmentBacking;
pub use virtual_card::VirtualCard;

use crate::error::Result;
use crate::source::{PageSource, SegmentSource};

pub enum Backing {
    Pages(PageBacking),
    Segments(SegmentBacking),
}

impl Backing {
    pub fn pages(source: impl PageSource + 'static) -> Self {
        Self::Pages(PageBacking::new(Box::new(source)))
    }

    pub fn segments(source: impl SegmentSource + 'static) -> Self {
        Self::Segments(SegmentBacking::new(Box::new(source)))
    }

    pub fn as_pages(&self) -> Option<&PageBacking> {
        match self {
            Self::Pages(pages) => Some(pages),
            Self::Segments(_) => None,
        }
    }

    /// Whether giving memory back may wait for all the work of the device.
    pub fn may_wait(&self) -> bool {
        matches!(self, Self::Segments(segments) if segments.free_may_wait())
    }

    /// Gives back everything that was taken, in use or not. After a failure it can be repeated.
    pub fn return_all(&self) -> Result<()> {
        match self {
            Self::Pages(pages) => pages.return_all(),
            Self::Segments(segments) => segments.return_all(),
        }
    }
}
