//! One reserved range of addresses, granule by granule. The tables reach only as far as pages
//! have ever been mapped.

use std::ops::Range;

use super::PageId;
use crate::span::{GRANULE, Span};

pub struct Region {
    pub span: Span,
    pages: Vec<Option<PageId>>,
    /// A bit for each granule.
    ready: Vec<u64>,
}

impl Region {
    pub fn new(span: Span) -> Self {
        Self {
            span,
            pages: Vec::new(),
            ready: Vec::new(),
        }
    }

    fn granules(&self, span: Span) -> Range<usize> {
        let (start, end) = (span.start - self.span.start, span.end - self.span.start);
        (start / GRANULE) as usize..end.div_ceil(GRANULE) as usize
    }

    /// Where a page of `size`, a power of two, would lie to back `address`.
    pub fn slot(&self, address: u64, size: u64) -> Span {
        Span::at(address - ((address - self.span.start) & (size - 1)), size)
    }

    /// The first page that is mapped in `span`, and an address within its mapping.
    pub fn first_page(&self, span: Span) -> Option<(PageId, u64)> {
        let granules = self.granules(span);
        (granules.start..granules.end.min(self.pages.len()))
            .find_map(|at| Some((self.pages[at]?, self.span.start + at as u64 * GRANULE)))
    }

    pub fn set_page(&mut self, mapping: Span, page: Option<PageId>) {
        let granules = self.granules(mapping);
        if granules.end > self.pages.len() {
            self.pages.resize(granules.end, None);
            self.ready.resize(granules.end.div_ceil(64), 0);
        }
        self.pages[granules].fill(page);
    }

    /// Each word of `ready` that `span` touches, with the span's bits in it.
    fn words(&self, span: Span) -> impl Iterator<Item = (usize, u64)> + use<> {
        let Range { start, end } = self.granules(span);
        (start / 64..end.div_ceil(64)).map(move |word| {
            let below = start.saturating_sub(word * 64);
            let above = (word * 64 + 64).saturating_sub(end);
            (word, (u64::MAX << below) & (u64::MAX >> above))
        })
    }

    #[inline]
    pub fn is_ready(&self, span: Span) -> bool {
        let is_set = |(word, bits)| self.ready.get(word).is_some_and(|w: &u64| w & bits == bits);
        self.words(span).all(is_set)
    }

    pub fn set_ready(&mut self, mapping: Span, ready: bool) {
        for (word, bits) in self.words(mapping) {
            self.ready[word] = self.ready[word] & !bits | if ready { bits } else { 0 };
        }
    }

    /// The end of the ready granules that start at `address`.
    pub fn ready_until(&self, address: u64) -> u64 {
        let mut at = ((address - self.span.start) / GRANULE) as usize;
        while let Some(word) = self.ready.get(at / 64) {
            match (word >> (at % 64)).trailing_ones() {
                0 => break,
                run => at += run as usize,
            }
        }
        self.span.start + at as u64 * GRANULE
    }
}
