//! Who holds a pool's memory.

use std::cmp::Reverse;
use std::sync::Arc;

use super::Inventory;
use crate::Map;
use crate::attribution::Source;
use crate::report::pool::{LiveBlock, SourceTotal};
use crate::space::Block;
use crate::text::{Bytes, printable, quoted};

const HOLDERS_SHOWN: usize = 4;
/// Many stacks may come to the same words, which is known only once they have been read.
const SHARES_KEPT: usize = 256;

pub fn in_blocks(count: u64) -> String {
    format!("{count} block{}", if count == 1 { "" } else { "s" })
}

/// The blocks of one tag and source, or the nameless ones of one size.
#[derive(Clone, Copy, Default)]
struct Share {
    bytes: u64,
    count: u64,
    /// Of blocks that were not looked at, and have the size of some that were.
    inferred_bytes: u64,
    largest: (u64, Reverse<u64>, Block),
}

impl Share {
    fn add(&mut self, other: Self) {
        self.bytes += other.bytes;
        self.count += other.count;
        self.inferred_bytes += other.inferred_bytes;
        self.largest = self.largest.max(other.largest);
    }
}

/// For each tag and size, the commonest source among the live blocks that have one.
fn likely_sources(inventory: &Inventory) -> Map<(u16, u64), (u64, u16)> {
    let mut counts = Map::<_, u64>::default();
    for (_, block) in inventory.census.blocks().filter(|(_, b)| b.source != 0) {
        *counts
            .entry(((block.tag, block.requested), block.source))
            .or_default() += 1;
    }
    let mut likely = Map::<_, (u64, u16)>::default();
    for ((kind, source), count) in counts {
        let best = likely.entry(kind).or_default();
        *best = (count, source).max(*best);
    }
    likely
}

/// Each with its source, the largest first. `key` is given a block that has its likely source.
fn shares<Key: Eq + std::hash::Hash>(
    inventory: &Inventory,
    key: impl Fn(Block) -> Key,
) -> Vec<Share> {
    let (likely, mut shares) = (likely_sources(inventory), Map::<_, Share>::default());
    for (address, mut block) in inventory.census.blocks() {
        let bytes = block.requested;
        let inferred = (block.source == 0)
            .then(|| likely.get(&(block.tag, bytes)))
            .flatten();
        block.source = inferred.map_or(block.source, |&(_, source)| source);
        shares.entry(key(block)).or_default().add(Share {
            bytes,
            count: 1,
            inferred_bytes: inferred.map_or(0, |_| bytes),
            largest: (bytes, Reverse(address), block),
        });
    }
    let mut shares: Vec<_> = shares.into_values().collect();
    shares.sort_unstable_by_key(|share| (Reverse(share.bytes), share.largest.1.0));
    shares
}

/// The largest first. This reads debug information, so no lock may be held.
pub fn by_source(inventory: &Inventory) -> Vec<SourceTotal> {
    let mut totals = Map::<_, Share>::default();
    for share in shares(inventory, |block| block.source) {
        if let Some(source) = inventory.source(share.largest.2.source) {
            totals.entry(source.text().to_vec()).or_default().add(share);
        }
    }
    let total = |(text, share): (Vec<u8>, Share)| SourceTotal {
        text,
        bytes: share.bytes,
        blocks: share.count,
        inferred_bytes: share.inferred_bytes,
    };
    let mut totals: Vec<_> = totals.into_iter().map(total).collect();
    totals.sort_unstable_by(|a, b| (b.bytes, &a.text).cmp(&(a.bytes, &b.text)));
    totals
}

/// A tag, or an untagged source.
struct Holder {
    share: Share,
    largest: LiveBlock,
    /// The one that has the most of it, and that one's share.
    source: Option<(Arc<Source>, Share)>,
}

pub struct Holders {
    pub live_blocks: u64,
    kept: Vec<Holder>,
}

impl Holders {
    pub fn of(inventory: &Inventory) -> Self {
        let size_if_nameless = |b: Block| u64::from(b.tag | b.source == 0) * b.requested;
        let shares = shares(inventory, |b| (b.tag, b.source, size_if_nameless(b)));
        let (mut all, mut place_of_tag) = (Vec::<(Share, Share)>::new(), Map::default());
        for share in shares {
            let tag = share.largest.2.tag;
            match *place_of_tag.entry(tag).or_insert(all.len()) {
                at if tag != 0 && at < all.len() => all[at].0.add(share),
                _ => all.push((share, share)),
            }
        }
        all.sort_by_key(|(share, _)| Reverse(share.bytes));
        let holder = |&(share, chief): &(Share, Share)| Holder {
            share,
            largest: inventory.outline(share.largest.1.0, share.largest.2),
            source: (inventory.source(chief.largest.2.source)).map(|source| (source, chief)),
        };
        Self {
            live_blocks: all.iter().map(|(share, _)| share.count).sum(),
            kept: all.iter().take(SHARES_KEPT).map(holder).collect(),
        }
    }

    /// In words, and empty if there are no live blocks. No lock may be held.
    pub fn largest(&self) -> String {
        let mut merged = Vec::<(&Holder, Share, &LiveBlock)>::new();
        for holder in &self.kept {
            let is_same = |(other, ..): &&mut (&Holder, _, _)| {
                holder
                    .untagged_source()
                    .is_some_and(|text| other.untagged_source() == Some(text))
            };
            match merged.iter_mut().find(is_same) {
                Some((_, share, largest)) => {
                    share.add(holder.share);
                    *largest = std::cmp::max_by_key(&holder.largest, *largest, |block| block.bytes);
                }
                None => merged.push((holder, holder.share, &holder.largest)),
            }
        }
        merged.sort_by_key(|(_, share, _)| Reverse(share.bytes));
        let shown = merged.into_iter().take(HOLDERS_SHOWN);
        let shown = shown.map(|(holder, share, largest)| holder.describe(share, largest));
        shown.collect::<Vec<_>>().join("; ")
    }
}

impl Holder {
    fn untagged_source(&self) -> Option<&[u8]> {
        let (source, _) = self.source.as_ref()?;
        self.largest.tag.is_empty().then(|| source.text())
    }

    fn describe(&self, share: Share, block: &LiveBlock) -> String {
        let what = match (block.shape(), share.count) {
            (Some(tensor), 1) => tensor.to_string(),
            (Some(tensor), count) => format!("{}, up to {tensor}", in_blocks(count)),
            (None, 1) => format!("1 block at {:#x}", block.address),
            (None, count) => format!("{}, up to {}", in_blocks(count), Bytes(block.bytes)),
        };
        let who = match &block.tag[..] {
            [] => "untagged".into(),
            tag => quoted(tag),
        };
        let from = match &self.source {
            Some((source, chief)) if !source.text().is_empty() => {
                let how = match chief {
                    _ if chief.bytes < self.share.bytes => ", the most of it",
                    _ if share.inferred_bytes > share.bytes / 2 => ", going by a sample,",
                    _ => "",
                };
                format!("{how} from {}", printable(source.text()))
            }
            _ => String::new(),
        };
        format!("{who} {} ({what}){from}", Bytes(share.bytes))
    }
}
