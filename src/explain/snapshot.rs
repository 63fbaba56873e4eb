//! A pool at one moment, for reports. The driver is not asked, so memory counts as pending until
//! some request has seen its fence pass.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::Title;
use crate::blocks::Blocks;
use crate::extent::Extent;
use crate::limits::UNLIMITED;
use crate::report::pool::{Layout, LiveBlock, Segment, Summary, Use};
use crate::space::{Block, Piece, Space};
use crate::stats::Stats;

const LARGEST_BLOCKS: usize = 100;

pub fn summary(pool: &Title, space: &Space, blocks: &Blocks, stats: Stats, limit: u64) -> Summary {
    let tags = blocks.tags().iter();
    let mut tags: Vec<_> = tags.map(|(name, stats)| (name.to_vec(), stats)).collect();
    tags.sort_by(|a, b| (b.1.allocated.now.cmp(&a.1.allocated.now)).then_with(|| a.0.cmp(&b.0)));
    Summary {
        title: pool.to_string(),
        name: pool.name.clone(),
        number: pool.number,
        device: pool.device,
        backend: if space.is_paged() { "mapped" } else { "plain" },
        stats,
        limit: Some(limit).filter(|&limit| limit != UNLIMITED),
        parts: space.census(stats.reserved.now).parts(),
        tags,
        largest: largest_blocks(space, blocks),
    }
}

pub fn layout(pool: &Title, space: &Space, blocks: &Blocks, reserved: u64) -> Layout {
    let describe = |(extent, piece): (Extent, Piece)| match piece {
        Piece::Live(block) => (extent, Use::Live(live_block(extent.start, block, blocks))),
        Piece::Pending => (extent, Use::Pending),
        Piece::Free => (extent, Use::Free),
    };
    let segments = space
        .layout(reserved)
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

fn live_block(address: u64, block: Block, blocks: &Blocks) -> LiveBlock {
    LiveBlock {
        address,
        bytes: block.requested,
        tag: blocks.tags().name(block.tag).into(),
        tensor: (blocks.shape(block)).map(|shape| (shape.0, shape.1.into())),
    }
}

fn largest_blocks(space: &Space, blocks: &Blocks) -> Vec<LiveBlock> {
    let mut largest = BinaryHeap::new();
    for (address, block) in space.blocks() {
        largest.push((Reverse(block.requested), address));
        if largest.len() > LARGEST_BLOCKS {
            largest.pop();
        }
    }
    let describe = |(_, address)| Some(live_block(address, space.live(address)?.block, blocks));
    let largest = largest.into_sorted_vec().into_iter();
    largest.filter_map(describe).collect()
}
