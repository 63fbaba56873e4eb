//! Who holds a pool's memory.

use std::cmp::Reverse;

use crate::Map;
use crate::blocks::Blocks;
use crate::space::{Block, Space};
use crate::text::{Bytes, quoted};

const HOLDERS_SHOWN: usize = 4;

pub fn in_blocks(count: u64) -> String {
    format!("{count} block{}", if count == 1 { "" } else { "s" })
}

/// The blocks of one tag, or the untagged ones of one size.
struct Holder {
    bytes: u64,
    count: u64,
    largest: Block,
    address: u64,
}

pub struct Holders {
    pub live_blocks: u64,
    /// The largest, in words. Empty if there are no live blocks.
    pub largest: String,
}

impl Holders {
    pub fn of(space: &Space, blocks: &Blocks) -> Self {
        let mut holders = Map::<_, Holder>::default();
        for (address, block) in space.blocks() {
            let kind = (block.tag, if block.tag == 0 { block.requested } else { 0 });
            let first = Holder {
                bytes: 0,
                count: 0,
                largest: block,
                address,
            };
            let holder = holders.entry(kind).or_insert(first);
            holder.bytes += block.requested;
            holder.count += 1;
            if block.requested > holder.largest.requested {
                holder.largest = block;
            }
        }
        let mut holders: Vec<_> = holders.into_values().collect();
        holders.sort_unstable_by_key(|holder| (Reverse(holder.bytes), holder.address));
        let shown = holders
            .iter()
            .take(HOLDERS_SHOWN)
            .map(|holder| describe(holder, blocks));
        Self {
            live_blocks: holders.iter().map(|holder| holder.count).sum(),
            largest: shown.collect::<Vec<_>>().join("; "),
        }
    }
}

fn describe(holder: &Holder, blocks: &Blocks) -> String {
    let (block, count) = (holder.largest, holder.count);
    let what = match (blocks.shape(block), count) {
        (Some(tensor), 1) => tensor.to_string(),
        (Some(tensor), _) => format!("{}, up to {tensor}", in_blocks(count)),
        (None, 1) => format!("1 block at {:#x}", holder.address),
        (None, _) => format!("{}, up to {}", in_blocks(count), Bytes(block.requested)),
    };
    let who = match block.tag {
        0 => "untagged".into(),
        tag => quoted(blocks.tags().name(tag)),
    };
    format!("{who} {} ({what})", Bytes(holder.bytes))
}
