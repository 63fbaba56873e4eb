//! The streams on which blocks were made, for frees on `Stream::OWN`. A block has room only for a
//! small number, and the warm path time only for one look.

use super::order::Stream;
use crate::fence::Maker;

const SLOTS: usize = 256;
const UNKNOWN: Maker = Maker(u32::MAX);

/// A handle keeps its slot for good. Once all are taken, new handles count as `Stream::ANY`.
pub struct Makers([Stream; SLOTS]);

impl Makers {
    pub fn new() -> Self {
        Self([Stream::LEGACY; SLOTS])
    }

    #[inline(always)]
    pub fn of(&mut self, stream: Stream) -> Maker {
        if stream == Stream::LEGACY {
            return Maker(0);
        }
        let slot = (stream.handle() as u32).wrapping_mul(0x9e37_79b1) >> (32 - SLOTS.ilog2());
        match self.0[slot as usize] == stream {
            true => Maker(slot + 1),
            false => self.search(stream, slot as usize),
        }
    }

    #[cold]
    #[inline(never)]
    fn search(&mut self, stream: Stream, first: usize) -> Maker {
        const TRIES: usize = 16;
        // The thread that frees may have another per-thread stream.
        let mut slots = (first..first + TRIES)
            .map(|at| at % SLOTS)
            .take_while(|_| stream.is_explicit());
        slots
            .find(|&at| [stream, Stream::LEGACY].contains(&self.0[at]))
            .map_or(UNKNOWN, |at| {
                self.0[at] = stream;
                Maker(at as u32 + 1)
            })
    }

    pub fn stream(&self, maker: Maker) -> Stream {
        match maker {
            Maker(0) => Stream::LEGACY,
            UNKNOWN => Stream::ANY,
            Maker(number) => self.0[number as usize - 1],
        }
    }
}
