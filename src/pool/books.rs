//! Everything under a pool's lock, and the two operations that have to be fast.

use slab::Slab;

use super::frees::Sharing;
use super::handler::Handlers;
use super::labels::{Label, Tensor};
use super::log::{Action, Logging};
use super::tags::Tags;
use crate::Map;
use crate::device::memcheck;
use crate::device::stream::Stream;
use crate::heap::{Block, Heap, NodeId};
use crate::order::{Fence, LaneId, Order, Terms, User};
use crate::pages::Pages;
use crate::span::Span;
use crate::stats::{Ledger, Stats, Writers};

pub struct Books {
    pub heap: Heap,
    pub pages: Pages,
    pub order: Order,
    pub stats: Stats,
    pub ledger: &'static Ledger,
    pub writers: Writers,
    pub limit: u64,
    /// The same, but for a lower limit that a trim has yet to make true.
    pub settled_limit: u64,
    /// Whether memory comes in pages, not segments.
    pub is_paged: bool,
    pub tracking: Tracking,
    /// Whether the log or memcheck wants to hear of every block.
    pub observed: bool,
    pub memcheck: bool,
    /// Added to every block, so that memcheck sees an overrun.
    pub red_zone: u64,
    /// One less than the blocks' alignment.
    pub alignment_mask: u64,
    pub logging: Logging,
    pub tags: Tags,
    pub tensors: Slab<Tensor>,
    pub sharing: Slab<Sharing>,
    /// Freed blocks that wait for several fences: those still to pass, the next last.
    pub limbo: Map<NodeId, Vec<Fence>>,
    /// Listed lanes at which a free looks for streams to forget.
    pub sweep_at: usize,
    /// The pool's clock when a request last searched the other lanes.
    pub searched_at: u64,
    /// The largest range that was granted, once the driver has refused a larger one.
    pub range_cap: u64,
    pub handlers: Handlers,
}

/// A pool with room to spare does not look at its pages when a block is freed. Under pressure it
/// does, so that each idle page has its own age and fence.
#[derive(Default)]
pub struct Tracking {
    /// Frees that are still to be looked at.
    pub frees_left: u32,
    /// Whether every page that lies wholly in a hole is marked idle.
    pub is_complete: bool,
    /// Fences that may still be recorded ahead of need, since the device was seen to lag.
    pub early_records: u32,
}

impl Books {
    /// The addresses that a request for `bytes`, at most `isize::MAX`, takes up.
    #[inline(always)]
    pub fn size_for(&self, bytes: u64) -> u64 {
        self.aligned(bytes + self.red_zone)
    }

    #[inline(always)]
    fn aligned(&self, bytes: u64) -> u64 {
        ((bytes - 1) | self.alignment_mask) + 1
    }

    /// The best fit, if it has memory under it.
    #[inline(always)]
    pub fn ready_fit(&self, size: u64, user: LaneId) -> Option<NodeId> {
        let hole = self.heap.best_fit(size, user)?;
        let span = Span::at(self.heap[hole].span().start, size);
        self.pages.is_ready(span).then_some(hole)
    }

    /// Serves a request with no label, on a stream that needs no driver call, from ready memory.
    #[inline(always)]
    pub fn try_alloc(&mut self, bytes: u64, stream: Stream, terms: Terms) -> Option<u64> {
        let (lane, owner) = self.order.warm_user(stream, terms)?;
        if self.observed {
            return None;
        }
        let block = Block {
            requested: bytes,
            owner,
            ..Block::default()
        };
        // No red zone, since memcheck observes.
        let size = self.aligned(bytes);
        let is_ready = |span| self.pages.is_ready(span);
        let start = self.heap.try_take(size, lane, block, is_ready)?;
        self.order.note_taken(lane, owner, size);
        self.add_allocated(bytes);
        Some(start)
    }

    /// Frees a block with no label and one holder, on a stream that needs no driver call.
    #[inline(always)]
    pub fn try_free(&mut self, address: u64, stream: Stream) -> Option<()> {
        let freer = self.order.warm_freer(stream)?;
        if self.observed || self.tracking.frees_left > 0 {
            return None;
        }
        let block = self.heap.try_free(address, |block, span, lanes| {
            (block.tag | block.tensor | block.sharing == 0).then_some(())?;
            let lane = self.order.warm_lane(stream, freer, block.owner)?;
            (lane.index() < lanes).then(|| self.order.try_stamp(lane, span))?
        })?;
        self.order.disown(block.owner);
        self.subtract_allocated(block.requested);
        Some(())
    }

    #[inline(always)]
    pub fn return_to_heap(&mut self, held: NodeId, fence: Fence) {
        let span = self.heap[held].span();
        self.order.note_free(span, fence);
        let hole = self.heap.free(held, fence);
        if self.tracking.frees_left > 0 {
            self.track_free(hole, span);
        }
    }

    /// Makes the record of a block, whose `count_alloc` must follow.
    pub fn describe(&mut self, bytes: u64, label: Label, user: User) -> Block {
        let tag = self.tags.intern(label.tag);
        self.tags.count_alloc(tag, bytes);
        Block {
            requested: bytes,
            tag,
            tensor: label.tensor.map_or(0, |(dtype, shape)| {
                key(self.tensors.insert(Tensor::new(dtype, shape)))
            }),
            owner: user.owner,
            sharing: user.graph.map_or(0, |graph| {
                key(self.sharing.insert(Sharing::for_graph(graph)))
            }),
        }
    }

    pub fn tensor(&self, block: Block) -> Option<&Tensor> {
        self.tensors.get(index(block.tensor)?)
    }

    #[inline(always)]
    pub fn count_alloc(&mut self, start: u64, block: Block, stream: Stream) {
        self.add_allocated(block.requested);
        if self.observed {
            self.observe(Action::Allocate, start, block.requested, block.tag, stream);
        }
    }

    #[inline(always)]
    pub fn count_free(&mut self, start: u64, block: Block, stream: Stream) {
        self.subtract_allocated(block.requested);
        if self.observed {
            self.observe(Action::Free, start, block.requested, block.tag, stream);
        }
    }

    #[inline(always)]
    fn add_allocated(&mut self, bytes: u64) {
        self.stats.count_alloc(bytes);
        self.ledger.allocated.add(bytes, self.writers);
    }

    #[inline(always)]
    fn subtract_allocated(&mut self, bytes: u64) {
        self.stats.count_free(bytes);
        self.ledger.allocated.subtract(bytes, self.writers);
    }

    #[inline(never)]
    pub fn observe(&mut self, action: Action, start: u64, bytes: u64, tag: u32, stream: Stream) {
        match action {
            Action::Allocate if self.memcheck => memcheck::allocated(start, bytes),
            Action::Free if self.memcheck => memcheck::freed(start),
            _ => {}
        }
        self.log(action, start, bytes, tag, stream);
    }
}

/// A block's keys count from 1, so that 0 is none.
pub fn key(index: usize) -> u32 {
    index as u32 + 1
}

pub fn index(key: u32) -> Option<usize> {
    (key as usize).checked_sub(1)
}
