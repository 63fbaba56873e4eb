//! Who holds a pool's memory.

use std::cmp::Reverse;

use super::Inventory;
use crate::Map;
use crate::space::Block;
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
    pub fn of(inventory: &Inventory) -> Self {
        let mut holders = Map::<_, Holder>::default();
        for (address, block) in inventory.census.blocks() {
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
                (holder.largest, holder.address) = (block, address);
            }
        }
        let mut holders: Vec<_> = holders.into_values().collect();
        holders.sort_unstable_by_key(|holder| (Reverse(holder.bytes), holder.address));
        let shown = holders
            .iter()
            .take(HOLDERS_SHOWN)
            .map(|holder| describe(holder, inventory));
        Self {
            live_blocks: holders.iter().map(|holder| holder.count).sum(),
            largest: shown.collect::<Vec<_>>().join("; "),
        }
    }
}

fn describe(holder: &Holder, inventory: &Inventory) -> String {
    let (block, count) = (
        inventory.describe(holder.address, holder.largest),
        holder.count,
    );
    let what = match (block.shape(), count) {
        (Some(tensor), 1) => tensor.to_string(),
        (Some(tensor), _) => format!("{}, up to {tensor}", in_blocks(count)),
        (None, 1) => format!("1 block at {:#x}", holder.address),
        (None, _) => format!("{}, up to {}", in_blocks(count), Bytes(block.bytes)),
    };
    let who = match &block.tag[..] {
        [] => "untagged".into(),
        tag => quoted(tag),
    };
    format!("{who} {} ({what})", Bytes(holder.bytes))
}
