//! A pool at one moment, for reports. The driver is not asked, so memory counts as pending until
//! some request has seen its fence pass.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::books::Books;
use super::census::Hold;
use super::{Pool, UNLIMITED};
use crate::heap::{Block, NodeId};
use crate::order::Outlook;
use crate::report::pool::{Layout, LiveBlock, Segment, Summary, Use};
use crate::span::{Span, runs};

const LARGEST_BLOCKS: usize = 100;

impl Pool {
    pub fn summary(&self) -> Summary {
        let books = self.books.lock();
        let mut tags: Vec<_> = books
            .tags
            .iter()
            .map(|(name, stats)| (name.to_vec(), stats))
            .collect();
        tags.sort_by(|a, b| {
            (b.1.allocated.now.cmp(&a.1.allocated.now)).then_with(|| a.0.cmp(&b.0))
        });
        Summary {
            title: self.to_string(),
            name: self.name.clone(),
            number: self.number,
            device: self.device_name,
            backend: if books.is_paged { "mapped" } else { "plain" },
            stats: books.stats,
            limit: Some(books.limit).filter(|&limit| limit != UNLIMITED),
            parts: books.census().parts(),
            tags,
            largest: books.largest_blocks(),
        }
    }

    pub fn layout(&self) -> Layout {
        let books = self.books.lock();
        let units: Vec<_> = books.census().spans().collect();
        let spans = if books.is_paged { runs(units) } else { units };
        let mut segments: Vec<_> = (spans.into_iter())
            .map(|span| Segment {
                span,
                pieces: Vec::new(),
            })
            .collect();
        let mut first = 0;
        for id in books.heap.ranges().flat_map(|(_, nodes)| nodes) {
            let node = books.heap[id].span();
            first += segments[first..]
                .iter()
                .take_while(|s| s.span.end <= node.start)
                .count();
            for segment in segments[first..]
                .iter_mut()
                .take_while(|s| s.span.start < node.end)
            {
                books.add_pieces(id, node.overlap(segment.span), &mut segment.pieces);
            }
        }
        Layout {
            device: self.device_name,
            segments,
        }
    }
}

impl Books {
    fn live_block(&self, address: u64, block: Block) -> LiveBlock {
        LiveBlock {
            address,
            bytes: block.requested,
            tag: self.tags.name(block.tag).into(),
            tensor: self
                .tensor(block)
                .map(|tensor| tensor.shape())
                .map(|shape| (shape.0, shape.1.into())),
        }
    }

    fn largest_blocks(&self) -> Vec<LiveBlock> {
        let mut largest = BinaryHeap::new();
        for (address, block) in self.heap.blocks() {
            largest.push((Reverse(block.requested), address));
            if largest.len() > LARGEST_BLOCKS {
                largest.pop();
            }
        }
        let describe = |(_, address)| {
            Some(self.live_block(address, self.heap[self.heap.find(address)?.id].block()?))
        };
        largest
            .into_sorted_vec()
            .into_iter()
            .filter_map(describe)
            .collect()
    }

    /// `part` is what one segment has of the node.
    fn add_pieces(&self, id: NodeId, part: Span, pieces: &mut Vec<(Span, Use)>) {
        if let Some(block) = self.heap[id].block() {
            return pieces.push((part, Use::Live(self.live_block(part.start, block))));
        }
        let (hold, held) = self.hold_on(id);
        let pending = held.overlap(part);
        if hold == Hold::Until(Outlook::Passed) || pending.is_empty() {
            return pieces.push((part, Use::Free));
        }
        let three = [
            (
                Span {
                    end: pending.start,
                    ..part
                },
                Use::Free,
            ),
            (pending, Use::Pending),
            (
                Span {
                    start: pending.end,
                    ..part
                },
                Use::Free,
            ),
        ];
        pieces.extend(three.into_iter().filter(|(span, _)| !span.is_empty()));
    }
}
