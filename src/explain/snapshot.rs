//! A pool at one moment, for reports. The driver is not asked, so memory counts as pending until
//! some request has seen its fence pass.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::holders::by_source;
use super::{Inventory, Title};
use crate::limits::UNLIMITED;
use crate::report::pool::{Layout, LiveBlock, Segment, Summary, Use};
use crate::space::{Hold, Seen, Wait};
use crate::stats::Stats;

const LARGEST_BLOCKS: usize = 100;

/// Without the sources and the largest blocks, whose names may have to be read from files.
pub fn figures(
    (pool, backend): (&Title, &'static str),
    inventory: &Inventory,
    (stats, limit): (Stats, u64),
    mut tags: Vec<(Vec<u8>, Stats)>,
) -> Summary {
    tags.sort_by(|a, b| (b.1.allocated.now.cmp(&a.1.allocated.now)).then_with(|| a.0.cmp(&b.0)));
    Summary {
        title: pool.to_string(),
        name: pool.name.clone(),
        number: pool.number,
        device: pool.device,
        backend,
        stats,
        limit: Some(limit).filter(|&limit| limit != UNLIMITED),
        parts: inventory.census.parts(),
        tags,
        sources: Vec::new(),
        largest: Vec::new(),
    }
}

pub fn with_holders(figures: Summary, inventory: &Inventory) -> Summary {
    Summary {
        sources: by_source(inventory),
        largest: largest_blocks(inventory),
        ..figures
    }
}

pub fn layout(pool: &Title, inventory: &Inventory) -> Layout {
    let describe = |piece: Seen| match (piece.block, piece.hold) {
        (Some(block), _) => (
            piece.extent,
            Use::Live(inventory.describe(piece.extent.start, block)),
        ),
        (None, Hold::Until(Wait::Passed)) => (piece.extent, Use::Free),
        (None, _) => (piece.extent, Use::Pending),
    };
    let segments = (inventory.census.layout())
        .into_iter()
        .map(|(extent, pieces)| Segment {
            extent,
            pieces: pieces.into_iter().map(describe).collect(),
        });
    Layout {
        device: pool.device,
        segments: segments.collect(),
    }
}

fn largest_blocks(inventory: &Inventory) -> Vec<LiveBlock> {
    let mut largest = BinaryHeap::new();
    for (address, block) in inventory.census.blocks() {
        largest.push((Reverse(block.requested), address, block));
        if largest.len() > LARGEST_BLOCKS {
            largest.pop();
        }
    }
    let largest = largest.into_sorted_vec().into_iter();
    (largest.map(|(_, address, block)| inventory.describe(address, block))).collect()
}
