//! The lanes of attached streams, by handle.

use super::LaneId;
use crate::Map;
use crate::device::stream::Stream;

const SLOTS: usize = 64;
/// The legacy stream is never attached, and never looked up.
const VACANT: (Stream, LaneId) = (Stream::LEGACY, LaneId::CLEAN);

pub struct Attached {
    all: Map<Stream, LaneId>,
    /// In front of the map: of the streams that share a slot, the one that was attached last.
    slots: [(Stream, LaneId); SLOTS],
}

#[inline(always)]
fn slot_of(stream: Stream) -> usize {
    ((stream.handle() as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - SLOTS.ilog2())) as usize
}

impl Attached {
    pub fn new() -> Self {
        Self {
            all: Map::default(),
            slots: [VACANT; SLOTS],
        }
    }

    #[inline(always)]
    pub fn get(&self, stream: Stream) -> Option<LaneId> {
        match self.slots[slot_of(stream)] {
            (held, lane) if held == stream => Some(lane),
            _ => self.all.get(&stream).copied(),
        }
    }

    pub fn insert(&mut self, stream: Stream, lane: LaneId) {
        self.all.insert(stream, lane);
        self.slots[slot_of(stream)] = (stream, lane);
    }

    pub fn remove(&mut self, stream: Stream) {
        self.all.remove(&stream);
        self.slots[slot_of(stream)] = VACANT;
    }

    pub fn count(&self) -> usize {
        self.all.len()
    }

    pub fn streams(&self) -> Vec<Stream> {
        self.all.keys().copied().collect()
    }
}
