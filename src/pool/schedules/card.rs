//! A card without memory that checks every call, and lets other threads run inside each.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use shuttle::rand::{Rng, thread_rng};

use crate::error::{Error, Kind, Result};
use crate::extent::{Extent, GRANULE};
use crate::os::schedule;
use crate::source::{PageSource, SegmentSource};
use crate::space::model::{Device, Work};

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
    ranges: Vec<Extent>,
    /// For each live block, where it lies in which page.
    blocks: BTreeMap<Extent, Vec<(u64, Extent)>>,
    device: Device,
    /// Blocks that were freed with a kernel queued on them.
    in_use: Vec<InUse>,
}

struct InUse {
    block: Extent,
    pieces: Vec<(u64, Extent)>,
    work: Work,
}

struct Mapping {
    extent: Extent,
    handle: u64,
    is_granted: bool,
}

fn overlap(a: Extent, b: Extent) -> bool {
    !a.overlap(b).is_empty()
}

impl State {
    pub fn used(&self) -> u64 {
        self.pages.values().sum()
    }

    pub fn is_empty(&self) -> bool {
        self.pages.is_empty() && self.mappings.is_empty() && self.ranges.is_empty()
    }

    fn unfinished(&self) -> impl Iterator<Item = &InUse> {
        (self.in_use.iter()).filter(|old| !self.device.is_finished(old.work))
    }

    /// The block must have memory under all of it, which no other live block has. Kernels that
    /// still use that memory must be of its own `queue`, and use it at the same addresses.
    pub fn note_live(&mut self, block: Extent, queue: usize) {
        let under = self.mappings.values().filter(|m| overlap(m.extent, block));
        let pieces: Vec<_> = (under.filter(|m| m.is_granted))
            .map(|m| {
                let part = m.extent.overlap(block);
                (
                    m.handle,
                    Extent::at(part.start - m.extent.start, part.size()),
                )
            })
            .collect();
        let backed: u64 = pieces.iter().map(|(_, piece)| piece.size()).sum();
        assert_eq!(backed, block.size(), "a block without memory");
        for &(handle, piece) in self.blocks.values().flatten() {
            let is_shared = |&(h, p): &(u64, Extent)| h == handle && overlap(p, piece);
            assert!(!pieces.iter().any(is_shared), "two blocks share memory");
        }
        for old in self.unfinished() {
            let shared = old.pieces.iter().flat_map(|&(handle, piece)| {
                let same_page = pieces.iter().filter(move |&&(h, _)| h == handle);
                same_page.map(move |&(_, p)| p.overlap(piece).size())
            });
            let allowed = u64::from(old.work.queue == queue) * old.block.overlap(block).size();
            assert!(shared.sum::<u64>() <= allowed, "memory that a kernel uses");
        }
        self.blocks.insert(block, pieces);
    }

    pub fn note_dead(&mut self, block: Extent, work: Option<Work>) {
        let pieces = self.blocks.remove(&block).expect("a live block");
        self.in_use.extend(work.map(|work| InUse {
            block,
            pieces,
            work,
        }));
    }

    fn number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number << 40
    }

    fn create(&mut self, size: u64) -> Result<u64> {
        if self.used() + size > self.capacity {
            return Err(Error::new(Kind::Refused, "the card is full"));
        }
        let handle = self.number();
        self.pages.insert(handle, size);
        Ok(handle)
    }

    fn release(&mut self, handle: u64) {
        assert!(self.mappings.values().all(|m| m.handle != handle));
        self.pages.remove(&handle).expect("a live handle");
    }

    fn map(&mut self, handle: u64, extent: Extent, is_granted: bool) {
        assert_eq!(self.pages[&handle], extent.size());
        assert!(!self.mappings.values().any(|m| overlap(m.extent, extent)));
        let mapping = Mapping {
            extent,
            handle,
            is_granted,
        };
        self.mappings.insert(extent.start, mapping);
    }

    fn whole_mappings(&mut self, run: Extent) -> Vec<&mut Mapping> {
        let mappings = self.mappings.range_mut(run.start..run.end);
        let mappings: Vec<_> = mappings.map(|(_, mapping)| mapping).collect();
        let size: u64 = mappings.iter().map(|m| m.extent.size()).sum();
        assert!(size == run.size() && mappings.iter().all(|m| run.covers(m.extent)));
        mappings
    }

    fn unmap(&mut self, run: Extent) {
        let is_in_use = self.blocks.keys().any(|&block| overlap(block, run));
        assert!(!is_in_use, "a live block was unmapped");
        let is_in_use = self.unfinished().any(|old| overlap(old.block, run));
        assert!(!is_in_use, "unmapped under a kernel");
        self.whole_mappings(run);
        self.mappings.retain(|_, m| !run.covers(m.extent));
    }
}

impl Card {
    pub fn new(granules: u64) -> Self {
        let card = Self::default();
        card.state().capacity = granules * GRANULE;
        card
    }

    pub fn device(&self) -> Device {
        self.state().device.clone()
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
    fn save(&self, _: &[Extent]) -> Result<Option<std::sync::Arc<dyn crate::source::Saved>>> {
        Ok(None)
    }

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
            card.ranges.push(Extent::at(start, size));
            Some(start)
        })
    }

    fn unreserve(&self, range: Extent) -> Result<()> {
        self.call(|card| {
            assert!(!card.mappings.values().any(|m| overlap(m.extent, range)));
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

    fn map(&self, handle: u64, at: Extent) -> Result<()> {
        self.call(|card| {
            assert!(card.ranges.iter().any(|range| range.covers(at)));
            card.map(handle, at, false);
        })
    }

    fn grant(&self, run: Extent) -> Result<()> {
        self.call(|card| (card.whole_mappings(run).into_iter()).for_each(|m| m.is_granted = true))
    }

    fn unmap(&self, run: Extent) -> Result<()> {
        self.call(|card| card.unmap(run))
    }
}

impl SegmentSource for Card {
    fn allocate(&self, size: u64) -> Result<u64> {
        self.call(|card| {
            let start = card.create(size)?;
            card.map(start, Extent::at(start, size), true);
            Ok(start)
        })?
    }

    fn free(&self, start: u64) -> Result<()> {
        self.call(|card| {
            card.unmap(Extent::at(start, card.pages[&start]));
            card.release(start);
        })
    }
}
