//! Finds the blocks that are live at the peak, in one pass and without copying at each new peak.

use std::cmp::Reverse;

use foldhash::HashMap;

use crate::inference::likely_holders;
use crate::trace::{Holder, Op, Step};

pub struct Block {
    /// 0 where no pool has placed it.
    pub address: u64,
    pub bytes: u64,
    pub holder: Holder,
    is_sampled: bool,
    /// The holder is that of other blocks of its size.
    pub is_inferred: bool,
    allocated_at: u64,
}

/// The blocks at the peak are `freed_since_peak` and the live ones that are older than the peak.
#[derive(Default)]
pub struct Census {
    live: Vec<Option<Block>>,
    freed_since_peak: Vec<Block>,
    peak_bytes: u64,
    peak_at: u64,
}

impl Census {
    pub fn record(&mut self, step: &Step, address: u64) {
        match step.op {
            Op::Allocate { slot, request } => {
                self.live
                    .resize_with(self.live.len().max(slot + 1), || None);
                let holder = step.who.holder.clone();
                self.live[slot] = Some(Block {
                    address,
                    bytes: request.bytes,
                    holder,
                    is_sampled: step.who.is_sampled,
                    is_inferred: false,
                    allocated_at: step.number,
                });
                if step.live_bytes > self.peak_bytes {
                    self.peak_bytes = step.live_bytes;
                    self.take_as_peak(step.number);
                }
            }
            Op::Refused(_) => {}
            Op::Free { slot, .. } => {
                let block = self.live[slot].take();
                self.freed_since_peak
                    .extend(block.filter(|b| b.allocated_at <= self.peak_at));
            }
        }
    }

    /// Describes the present, which is `operation`, instead of any earlier peak.
    pub fn take_as_peak(&mut self, operation: u64) {
        self.peak_at = operation;
        self.freed_since_peak.clear();
    }

    pub fn finish(self) -> Peak {
        let mut blocks = self.freed_since_peak;
        blocks.extend(
            self.live
                .into_iter()
                .flatten()
                .filter(|b| b.allocated_at <= self.peak_at),
        );
        blocks.sort_by_key(|block| block.address);
        let sampled = blocks.iter().filter(|block| block.is_sampled);
        let likely = likely_holders(sampled.map(|block| (block.bytes, block.holder.clone())));
        for block in blocks
            .iter_mut()
            .filter(|block| block.holder.tag().is_none())
        {
            block.holder = likely.get(&block.bytes).cloned().unwrap_or_default();
            block.is_inferred = block.holder.tag().is_some();
        }

        let mut by_holder: HashMap<&Holder, Holding> = HashMap::default();
        for block in &blocks {
            let holding = by_holder.entry(&block.holder).or_default();
            holding.holder = block.holder.clone();
            holding.bytes += block.bytes;
            holding.blocks += 1;
            holding.largest_bytes = holding.largest_bytes.max(block.bytes);
        }
        let mut holdings: Vec<Holding> = by_holder.into_values().collect();
        holdings.sort_by(|a, b| {
            (Reverse(a.bytes), a.holder.name()).cmp(&(Reverse(b.bytes), b.holder.name()))
        });
        let bytes = holdings.iter().map(|holding| holding.bytes).sum();
        Peak {
            operation: self.peak_at,
            bytes,
            blocks,
            holdings,
        }
    }
}

#[derive(Clone, Default)]
pub struct Holding {
    pub holder: Holder,
    pub bytes: u64,
    pub blocks: u64,
    pub largest_bytes: u64,
}

pub struct Peak {
    pub operation: u64,
    pub bytes: u64,
    /// By address.
    pub blocks: Vec<Block>,
    /// Largest first.
    pub holdings: Vec<Holding>,
}

impl Peak {
    /// At most `rows` holdings, which add up to the peak: the last may stand for several.
    pub fn largest(&self, rows: usize) -> Vec<Holding> {
        if self.holdings.len() <= rows {
            return self.holdings.clone();
        }
        let (shown, rest) = self.holdings.split_at(rows - 1);
        let name = format!("({} others)", crate::words::number(rest.len() as u64));
        let others = Holding {
            holder: Holder::new(name.as_bytes()),
            bytes: rest.iter().map(|holding| holding.bytes).sum(),
            blocks: rest.iter().map(|holding| holding.blocks).sum(),
            largest_bytes: rest
                .iter()
                .map(|holding| holding.largest_bytes)
                .max()
                .unwrap_or(0),
        };
        [shown, &[others]].concat()
    }
}
