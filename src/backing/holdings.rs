//! A list of what a pool has taken from its source. It is kept apart from the books, so that the
//! memory can still be given back when those are not to be trusted.

use std::collections::BTreeMap;

use crate::extent::Extent;

#[derive(Default)]
pub struct Extents(BTreeMap<u64, u64>);

impl Extents {
    pub fn add(&mut self, extent: Extent) {
        self.0.insert(extent.start, extent.end);
    }

    pub fn remove_within(&mut self, run: Extent) {
        while let Some((&start, _)) = self.0.range(run.start..run.end).next() {
            self.0.remove(&start);
        }
    }

    pub fn all(&self) -> Vec<Extent> {
        let extent = |(&start, &end)| Extent { start, end };
        self.0.iter().map(extent).collect()
    }
}

/// Of pages, or the starts of segments. Counted, since a thread may be given one again before the
/// thread that freed it has said so.
#[derive(Default)]
pub struct Handles(BTreeMap<u64, u64>);

impl Handles {
    pub fn add(&mut self, handle: u64) {
        *self.0.entry(handle).or_default() += 1;
    }

    pub fn remove(&mut self, handle: u64) {
        if let Some(count @ 2..) = self.0.remove(&handle) {
            self.0.insert(handle, count - 1);
        }
    }

    pub fn all(&self) -> Vec<u64> {
        self.0.keys().copied().collect()
    }
}
