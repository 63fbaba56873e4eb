//! Taking and giving back whole segments.

use super::holdings::Handles;
use crate::error::Result;
use crate::extent::Extent;
use crate::os::lock::Lock;
use crate::source::SegmentSource;

pub struct SegmentBacking {
    source: Box<dyn SegmentSource>,
    starts: Lock<Handles>,
}

impl SegmentBacking {
    pub(super) fn new(source: Box<dyn SegmentSource>) -> Self {
        let starts = Lock::default();
        Self { source, starts }
    }

    pub fn allocate(&self, size: u64) -> Result<Extent> {
        let start = self.source.allocate(size)?;
        self.starts.lock().add(start);
        Ok(Extent::at(start, size))
    }

    pub fn free(&self, start: u64) -> Result<()> {
        self.source.free(start)?;
        self.starts.lock().remove(start);
        Ok(())
    }

    pub fn free_may_wait(&self) -> bool {
        self.source.free_may_wait()
    }

    pub(super) fn return_all(&self) -> Result<()> {
        let starts = self.starts.lock().all();
        starts.into_iter().try_for_each(|start| self.free(start))
    }
}
