//! A card without memory that checks every call, and lets other threads run inside each.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use shuttle::rand::{Rng, thread_rng};

use crate::device::driver::OUT_OF_MEMORY;
use crate::device::memory::{PageSource, SegmentSource};
use crate::device::schedule;
use crate::error::{Error, Kind, Result};
use crate::span::{GRANULE, Span};

#[derive(Clone, Default)]
pub struct Card(Arc<Mutex<State>>);

#[derive(Default)]
pub struct State {
    pub capacity: u64,
    /// The next call meets a bug.
    pub has_bug: bool,
    /// One call in so many fails.
    pub fails_one_in: Option<u32>,
    /// Calls do not return while this is set.
    pub is_stalled: bool,
    pub stalled_calls: u32,
    last_number: u64,
    /// Sizes by handle. A segment's handle is its address.
    pages: BTreeMap<u64, u64>,
    mappings: BTreeMap<u64, Mapping>,
    ranges: Vec<Span>,
    /// For each live block, where it lies in which page.
    blocks: BTreeMap<Span, Vec<(u64, Span)>>,
}

struct Mapping {
    span: Span,
    handle: u64,
    is_granted: bool,
}

fn overlap(a: Span, b: Span) -> bool {
    !a.overlap(b).is_empty()
}

impl State {
    pub fn used(&self) -> u64 {
        self.pages.values().sum()
    }

    pub fn is_empty(&self) -> bool {
        self.pages.is_empty() && self.mappings.is_empty() && self.ranges.is_empty()
    }

    /// The block must have memory under all of it, which no other live block has.
    pub fn note_live(&mut self, block: Span) {
        let under = self.mappings.values().filter(|m| overlap(m.span, block));
        let pieces: Vec<_> = (under.filter(|m| m.is_granted))
            .map(|m| {
                let part = m.span.overlap(block);
                (m.handle, Span::at(part.start - m.span.start, part.size()))
            })
            .collect();
        let backed: u64 = pieces.iter().map(|(_, piece)| piece.size()).sum();
        assert_eq!(backed, block.size(), "a block without memory");
        for &(handle, piece) in self.blocks.values().flatten() {
            let is_shared = |&(h, p): &(u64, Span)| h == handle && overlap(p, piece);
            assert!(!pieces.iter().any(is_shared), "two blocks share memory");
        }
        self.blocks.insert(block, pieces);
    }

    pub fn note_dead(&mut self, block: Span) {
        self.blocks.remove(&block).expect("a live block");
    }

    fn number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number << 40
    }

    fn create(&mut self, size: u64) -> Result<u64> {
        if self.used() + size > self.capacity {
            return Err(Error::new(Kind::Driver(OUT_OF_MEMORY), "the card is full"));
        }
        let handle = self.number();
        self.pages.insert(handle, size);
        Ok(handle)
    }

    fn release(&mut self, handle: u64) {
        assert!(self.mappings.values().all(|m| m.handle != handle));
        self.pages.remove(&handle).expect("a live handle");
    }

    fn map(&mut self, handle: u64, span: Span, is_granted: bool) {
        assert_eq!(self.pages[&handle], span.size());
        assert!(!self.mappings.values().any(|m| overlap(m.span, span)));
        let mapping = Mapping {
            span,
            handle,
            is_granted,
        };
        self.mappings.insert(span.start, mapping);
    }

    fn whole_mappings(&mut self, run: Span) -> Vec<&mut Mapping> {
        let mappings = self.mappings.range_mut(run.start..run.end);
        let mappings: Vec<_> = mappings.map(|(_, mapping)| mapping).collect();
        let size: u64 = mappings.iter().map(|m| m.span.size()).sum();
        assert!(size == run.size() && mappings.iter().all(|m| run.covers(m.span)));
        mappings
    }

    fn unmap(&mut self, run: Span) {
        let is_in_use = self.blocks.keys().any(|&block| overlap(block, run));
        assert!(!is_in_use, "a live block was unmapped");
        self.whole_mappings(run);
        self.mappings.retain(|_, m| !run.covers(m.span));
    }
}

impl Card {
    pub fn new(granules: u64) -> Self {
        let card = Self::default();
        card.state().capacity = granules * GRANULE;
        card
    }

    /// Never held while threads switch.
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    fn call<T>(&self, effect: impl FnOnce(&mut State) -> T) -> Result<T> {
        schedule::switch();
        while self.state().is_stalled {
            self.state().stalled_calls += 1;
            schedule::pause();
        }
        if std::mem::take(&mut self.state().has_bug) {
            std::panic::resume_unwind(Box::new("a planted bug"));
        }
        let fails_one_in = self.state().fails_one_in;
        if fails_one_in.is_some_and(|calls| thread_rng().gen_ratio(1, calls)) {
            return Err(Error::new(Kind::Driver(999), "the card failed"));
        }
        let result = effect(&mut self.state());
        schedule::switch();
        Ok(result)
    }
}

impl PageSource for Card {
    fn can_alias(&self) -> bool {
        true
    }

    /// So few that requests also race to add ranges.
    fn spare_addresses(&self) -> u64 {
        8 * GRANULE
    }

    fn reserve(&self, size: u64) -> Result<Option<u64>> {
        self.call(|card| {
            let start = card.number();
            card.ranges.push(Span::at(start, size));
            Some(start)
        })
    }

    fn unreserve(&self, range: Span) -> Result<()> {
        self.call(|card| {
            assert!(!card.mappings.values().any(|m| overlap(m.span, range)));
            let at = card.ranges.iter().position(|&other| other == range);
            card.ranges.remove(at.expect("a reservation"));
        })
    }

    fn create(&self, size: u64) -> Result<u64> {
        self.call(|card| card.create(size))?
    }

    fn release(&self, handle: u64) -> Result<()> {
        self.call(|card| card.release(handle))
    }

    fn map(&self, handle: u64, at: Span) -> Result<()> {
        self.call(|card| {
            assert!(card.ranges.iter().any(|range| range.covers(at)));
            card.map(handle, at, false);
        })
    }

    fn grant(&self, run: Span) -> Result<()> {
        self.call(|card| (card.whole_mappings(run).into_iter()).for_each(|m| m.is_granted = true))
    }

    fn unmap(&self, run: Span) -> Result<()> {
        self.call(|card| card.unmap(run))
    }
}

impl SegmentSource for Card {
    fn allocate(&self, size: u64) -> Result<u64> {
        self.call(|card| {
            let start = card.create(size)?;
            card.map(start, Span::at(start, size), true);
            Ok(start)
        })?
    }

    fn free(&self, start: u64) -> Result<()> {
        self.call(|card| {
            card.unmap(Span::at(start, card.pages[&start]));
            card.release(start);
        })
    }
}
