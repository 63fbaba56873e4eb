//! A list of what a pool has taken from its source, kept apart from its books, so that the memory
//! can still be given back when those are not to be trusted.

use std::collections::BTreeMap;

use super::{PageSource, SegmentSource};
use crate::device::lock::Lock;
use crate::error::Result;
use crate::span::Span;

#[derive(Default)]
struct Holdings {
    /// Starts and ends.
    ranges: BTreeMap<u64, u64>,
    mappings: BTreeMap<u64, u64>,
    /// Of pages, or the starts of segments. Counted, since a thread may be given one again before
    /// the thread that freed it has come here.
    handles: BTreeMap<u64, u64>,
}

pub struct Listed<S: ?Sized> {
    holdings: Lock<Holdings>,
    source: Box<S>,
}

fn spans(map: &BTreeMap<u64, u64>) -> Vec<Span> {
    map.iter()
        .map(|(&start, &end)| Span { start, end })
        .collect()
}

impl<S: ?Sized> Listed<S> {
    pub(super) fn new(source: Box<S>) -> Self {
        Self {
            holdings: Lock::default(),
            source,
        }
    }

    pub fn mappings(&self) -> Vec<Span> {
        spans(&self.holdings.lock().mappings)
    }

    fn handles(&self) -> Vec<u64> {
        self.holdings.lock().handles.keys().copied().collect()
    }

    fn note(&self, handle: u64) -> u64 {
        *self.holdings.lock().handles.entry(handle).or_default() += 1;
        handle
    }

    fn forget(&self, handle: u64) {
        let handles = &mut self.holdings.lock().handles;
        if let Some(count @ 2..) = handles.remove(&handle) {
            handles.insert(handle, count - 1);
        }
    }
}

impl Listed<dyn PageSource> {
    pub(super) fn return_all(&self) -> Result<()> {
        self.mappings()
            .into_iter()
            .try_for_each(|at| self.unmap(at))?;
        self.handles()
            .into_iter()
            .try_for_each(|page| self.release(page))?;
        let ranges = spans(&self.holdings.lock().ranges);
        ranges
            .into_iter()
            .try_for_each(|range| self.unreserve(range))
    }
}

impl Listed<dyn SegmentSource> {
    pub(super) fn return_all(&self) -> Result<()> {
        self.handles()
            .into_iter()
            .try_for_each(|start| self.free(start))
    }
}

impl PageSource for Listed<dyn PageSource> {
    fn can_alias(&self) -> bool {
        self.source.can_alias()
    }

    fn refuses_at_grant(&self) -> bool {
        self.source.refuses_at_grant()
    }

    fn spare_addresses(&self) -> u64 {
        self.source.spare_addresses()
    }

    fn reserve(&self, size: u64) -> Result<Option<u64>> {
        let start = self.source.reserve(size)?;
        (self.holdings.lock().ranges).extend(start.map(|start| (start, start + size)));
        Ok(start)
    }

    fn unreserve(&self, range: Span) -> Result<()> {
        self.source.unreserve(range)?;
        self.holdings.lock().ranges.remove(&range.start);
        Ok(())
    }

    fn create(&self, size: u64) -> Result<u64> {
        Ok(self.note(self.source.create(size)?))
    }

    fn release(&self, handle: u64) -> Result<()> {
        self.source.release(handle)?;
        self.forget(handle);
        Ok(())
    }

    fn map(&self, handle: u64, at: Span) -> Result<()> {
        self.source.map(handle, at)?;
        self.holdings.lock().mappings.insert(at.start, at.end);
        Ok(())
    }

    fn grant(&self, run: Span) -> Result<()> {
        self.source.grant(run)
    }

    fn unmap(&self, run: Span) -> Result<()> {
        self.source.unmap(run)?;
        let mappings = &mut self.holdings.lock().mappings;
        while let Some((&start, _)) = mappings.range(run.start..run.end).next() {
            mappings.remove(&start);
        }
        Ok(())
    }
}

impl SegmentSource for Listed<dyn SegmentSource> {
    fn allocate(&self, size: u64) -> Result<u64> {
        Ok(self.note(self.source.allocate(size)?))
    }

    fn free(&self, start: u64) -> Result<()> {
        self.source.free(start)?;
        self.forget(start);
        Ok(())
    }

    fn free_may_wait(&self) -> bool {
        self.source.free_may_wait()
    }
}
