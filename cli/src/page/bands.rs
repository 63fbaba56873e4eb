//! What the largest holders have in each column of the timeline, at its fullest moment.

use anyhow::Result;
use foldhash::HashMap;

use super::timeline::Timeline;
use crate::census::Peak;
use crate::tape::Tape;
use crate::trace::Op;

/// As many as style.css defines.
pub const COLOURS: usize = 8;

/// By column: the bytes of each coloured holder, and then of all the rest.
pub struct Bands(pub Vec<[u64; COLOURS + 1]>);

impl Bands {
    pub fn new(tape: &mut Tape, timeline: &Timeline, peak: &Peak) -> Result<Self> {
        let coloured = &peak.holdings[..peak.holdings.len().min(COLOURS)];
        let rank = |holder: &_| {
            coloured
                .iter()
                .position(|it| it.holder == *holder)
                .unwrap_or(COLOURS)
        };
        let ranks: Vec<_> = tape.names().iter().map(|who| rank(&who.holder)).collect();
        // Blocks with no holder go where those of their size went at the peak.
        let sampled = peak.blocks.iter().filter(|block| block.is_inferred);
        let by_size: HashMap<_, _> = sampled
            .map(|block| (block.bytes, rank(&block.holder)))
            .collect();

        let mut columns = vec![[0; COLOURS + 1]; timeline.columns.len()];
        let (mut now, mut by_slot, mut operations) = ([0; COLOURS + 1], Vec::new(), 0);
        for record in tape.rewind()? {
            match record? {
                (Op::Allocate { slot, request }, name) => {
                    let inferred = by_size.get(&request.bytes).filter(|_| name == 0);
                    let rank = *inferred.unwrap_or(&ranks[usize::from(name)]);
                    by_slot.resize(by_slot.len().max(slot + 1), (0, 0));
                    by_slot[slot] = (rank, request.bytes);
                    now[rank] += request.bytes;
                }
                (Op::Free { slot, .. }, _) => now[by_slot[slot].0] -= by_slot[slot].1,
                (Op::Refused(_), _) => continue,
            }
            let at = timeline.index_of(operations);
            if now.iter().sum::<u64>() == timeline.columns[at].most_allocated {
                columns[at] = now;
            }
            operations += 1;
        }
        Ok(Self(columns))
    }
}
