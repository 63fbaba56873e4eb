//! A table by stream handle, for the streams that a warm pool knows without the driver.

use super::driver::Stream;
use crate::Map;

const SLOTS: usize = 64;

pub struct ByHandle<T> {
    all: Map<Stream, T>,
    /// In front of the map: of the streams that share a slot, the one that was added last.
    slots: [Option<(Stream, T)>; SLOTS],
}

#[inline(always)]
fn slot_of(stream: Stream) -> usize {
    ((stream.handle() as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - SLOTS.ilog2())) as usize
}

impl<T: Copy> ByHandle<T> {
    pub fn new() -> Self {
        Self {
            all: Map::default(),
            slots: [None; SLOTS],
        }
    }

    #[inline(always)]
    pub fn get(&self, stream: Stream) -> Option<T> {
        match self.slots[slot_of(stream)] {
            Some((held, value)) if held == stream => Some(value),
            _ => self.all.get(&stream).copied(),
        }
    }

    pub fn insert(&mut self, stream: Stream, value: T) {
        self.all.insert(stream, value);
        self.slots[slot_of(stream)] = Some((stream, value));
    }

    pub fn remove(&mut self, stream: Stream) {
        if self.all.remove(&stream).is_some() {
            self.slots[slot_of(stream)] = None;
        }
    }

    pub fn count(&self) -> usize {
        self.all.len()
    }

    pub fn streams(&self) -> Vec<Stream> {
        self.all.keys().copied().collect()
    }
}
