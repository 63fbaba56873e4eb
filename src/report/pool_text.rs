//! A pool as a person reads it.

use super::pool::{LiveBlock, SourceTotal, Summary};
use super::table::table;
use crate::stats::Stats;
use crate::text::{Bytes, printable};

const BLOCKS_SHOWN: usize = 10;

pub fn render(pool: &Summary) -> String {
    let Stats {
        allocated,
        reserved,
        counts,
        asleep,
    } = pool.stats;
    let limit = pool
        .limit
        .map_or("no limit".into(), |limit| format!("limit {}", Bytes(limit)));
    let parts = pool
        .parts
        .named()
        .map(|(name, bytes)| format!("{} {name}", Bytes(bytes)));
    let mut out = format!(
        "Memory of {} ({}, {limit})\n\
         allocated {}, peak {}\n\
         reserved  {}, peak {}: {}\n\
         blocks    {} live, {} allocated, {} freed, {} refused\n",
        pool.title,
        pool.backend,
        Bytes(allocated.now),
        Bytes(allocated.peak),
        Bytes(reserved.now),
        Bytes(reserved.peak),
        parts.join(", "),
        counts.live_blocks(),
        counts.allocs,
        counts.frees,
        counts.ooms
    );
    if asleep > 0 {
        out += &format!("asleep    {}\n", Bytes(asleep));
    }
    if !pool.tags.is_empty() {
        let row = |(name, stats): &(Vec<u8>, Stats)| {
            let [now, peak] =
                [stats.allocated.now, stats.allocated.peak].map(|n| Bytes(n).to_string());
            [
                now,
                peak,
                stats.counts.live_blocks().to_string(),
                printable(name),
            ]
        };
        out += "\nTags, each with those under it\n";
        out += &table(
            ["allocated", "peak", "blocks", "tag"],
            pool.tags.iter().map(row),
        );
    }
    if !pool.sources.is_empty() {
        let row = |total: &SourceTotal| {
            let about = if total.inferred_bytes > 0 {
                "about "
            } else {
                ""
            };
            let bytes = format!("{about}{}", Bytes(total.bytes));
            [bytes, total.blocks.to_string(), printable(&total.text)]
        };
        let rows = pool.sources.iter().take(BLOCKS_SHOWN).map(row);
        out += "\nLargest sources\n";
        out += &table(["allocated", "blocks", "source"], rows);
    }
    if !pool.largest.is_empty() {
        let row = |block: &LiveBlock| {
            let shape = block.shape().map_or("-".into(), |shape| shape.to_string());
            let tag = if block.tag.is_empty() {
                "-".into()
            } else {
                printable(&block.tag)
            };
            [
                Bytes(block.bytes).to_string(),
                format!("{:#x}", block.address),
                shape,
                tag,
            ]
        };
        let rows = pool.largest.iter().take(BLOCKS_SHOWN).map(row);
        out += "\nLargest blocks\n";
        out += &table(["size", "address", "type and shape", "tag"], rows);
    }
    out
}
