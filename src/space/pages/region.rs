//! One reserved range of addresses, granule by granule. The tables reach only as far as pages
//! have ever been mapped.

use std::ops::Range;

use super::PageId;
use crate::extent::{Extent, GRANULE};

pub struct Region {
    pub extent: Extent,
    pub is_small: bool,
    pages: Vec<Option<PageId>>,
    /// A bit for each granule.
    ready: Vec<u64>,
}

impl Region {
    pub fn new(extent: Extent, is_small: bool) -> Self {
        Self {
            extent,
            is_small,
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

    /// Each granule of `extent` that has a page, with its address.
    pub fn pages_in(&self, extent: Extent) -> impl DoubleEndedIterator<Item = (PageId, u64)> {
        let granules = self.granules(extent);
        (granules.start..granules.end.min(self.pages.len()))
            .filter_map(|at| Some((self.pages[at]?, self.extent.start + at as u64 * GRANULE)))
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

    /// The ready granules around `address`, which is ready.
    pub fn ready_run(&self, address: u64) -> Extent {
        let at = ((address - self.extent.start) / GRANULE) as usize;
        let (mut start, mut end) = (at, at);
        while let Some(word) = self.ready.get(end / 64) {
            match (word >> (end % 64)).trailing_ones() {
                0 => break,
                run => end += run as usize,
            }
        }
        while let Some(below) = start.checked_sub(1) {
            match (self.ready[below / 64] << (63 - below % 64)).leading_ones() {
                0 => break,
                run => start -= run as usize,
            }
        }
        let first = self.extent.start + start as u64 * GRANULE;
        Extent::at(first, (end - start) as u64 * GRANULE)
    }
}
