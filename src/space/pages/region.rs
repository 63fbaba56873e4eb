//! One reserved range of addresses, granule by granule. The tables reach only as far as pages
//! have ever been mapped.

use std::ops::Range;

use super::PageId;
use crate::extent::{Extent, GRANULE};

pub struct Region {
    pub extent: Extent,
    pages: Vec<Option<PageId>>,
    /// A bit for each granule.
    ready: Vec<u64>,
}

impl Region {
    pub fn new(extent: Extent) -> Self {
        Self {
            extent,
            pages: Vec::new(),
            ready: Vec::new(),
        }
    }

    fn granules(&self, extent: Extent) -> Range<usize> {
        let (start, end) = (
            extent.start - self.extent.start,
            extent.end - self.extent.start,
        );
        (start / GRANULE) as usize..end.div_ceil(GRANULE) as usize
    }

    /// Where a page of `size`, a power of two, would lie to back `address`.
    pub fn slot(&self, address: u64, size: u64) -> Extent {
        Extent::at(address - ((address - self.extent.start) & (size - 1)), size)
    }

    /// The first page that is mapped in `extent`, and an address within its mapping.
    pub fn first_page(&self, extent: Extent) -> Option<(PageId, u64)> {
        let granules = self.granules(extent);
        (granules.start..granules.end.min(self.pages.len()))
            .find_map(|at| Some((self.pages[at]?, self.extent.start + at as u64 * GRANULE)))
    }

    pub fn set_page(&mut self, mapping: Extent, page: Option<PageId>) {
        let granules = self.granules(mapping);
        if granules.end > self.pages.len() {
            self.pages.resize(granules.end, None);
            self.ready.resize(granules.end.div_ceil(64), 0);
        }
        self.pages[granules].fill(page);
    }

    /// Each word of `ready` that `extent` touches, with the extent's bits in it.
    fn words(&self, extent: Extent) -> impl Iterator<Item = (usize, u64)> + use<> {
        let Range { start, end } = self.granules(extent);
        (start / 64..end.div_ceil(64)).map(move |word| {
            let below = start.saturating_sub(word * 64);
            let above = (word * 64 + 64).saturating_sub(end);
            (word, (u64::MAX << below) & (u64::MAX >> above))
        })
    }

    #[inline]
    pub fn is_ready(&self, extent: Extent) -> bool {
        let is_set = |(word, bits)| self.ready.get(word).is_some_and(|w: &u64| w & bits == bits);
        self.words(extent).all(is_set)
    }

    pub fn set_ready(&mut self, mapping: Extent, ready: bool) {
        for (word, bits) in self.words(mapping) {
            self.ready[word] = self.ready[word] & !bits | if ready { bits } else { 0 };
        }
    }

    /// The end of the ready granules that start at `address`.
    pub fn ready_until(&self, address: u64) -> u64 {
        let mut at = ((address - self.extent.start) / GRANULE) as usize;
        while let Some(word) = self.ready.get(at / 64) {
            match (word >> (at % 64)).trailing_ones() {
                0 => break,
                run => at += run as usize,
            }
        }
        self.extent.start + at as u64 * GRANULE
    }
}
