//! Which addresses and pages a stream may have now. The [`heap`] has the addresses, [`pages`] the
//! memory under them, and [`order`] knows which frees the device has got past. This module keeps
//! the three in step. It makes no memory call: it hands out plans, and is told what was done.
//!
//! Invariants, checked by `validate` with those of the three parts:
//! - a live block has ready pages under it;
//! - a hole or a set-aside block whose fence has not passed has a listed lane, so it will be seen;
//! - while idle tracking is complete, no page that lies wholly in a hole is ready.
#![forbid(unsafe_code)]

mod apart;
mod arena;
mod arenas;
mod branches;
mod buffers;
mod census;
mod filling;
mod frees;
mod headroom;
mod heap;
mod idle;
mod keepers;
mod makers;
mod moment;
mod order;
mod pages;
mod placing;
mod ranges;
mod recover;
mod scratch;
mod streams;
#[cfg(test)]
mod validate;
mod wards;

use apart::Borrowings;
pub use apart::Usage;
use arenas::Arenas;
pub use census::{AfterWaiting, Census};
pub use filling::Wanted;
pub use frees::Live;
use headroom::Debt;
pub use heap::{Block, HeapCopy, Zone};
use heap::{Heap, NodeId};
use idle::IdleTracking;
pub use keepers::{GraphName, Keepers};
use makers::Makers;
pub use moment::{Hold, Moment, Seen};
#[cfg(test)]
pub use order::model;
pub use order::{
    CudaStreams, Fences, Identity, Memory, NamedStreams, Order, Stream, Streams, Terms, User, Wait,
    Waits,
};
use pages::Pages;
pub use pages::{Plan, Step, Supply};
pub use placing::Placing;
pub use wards::Rest;
use wards::Wards;

use crate::Map;
use crate::extent::Extent;
use crate::fence::{ArenaId, Fence, LaneId, OwnerId};

pub struct Space {
    heap: Heap,
    pages: Pages,
    order: Order,
    arenas: Arenas,
    wards: Wards,
    makers: Makers,
    /// Whether memory comes in pages, not segments.
    is_paged: bool,
    /// One less than the blocks' alignment.
    alignment_mask: u64,
    tracking: IdleTracking,
    /// Freed blocks that wait for several fences: those still to pass, the next last.
    awaiting_fences: Map<NodeId, Vec<Fence>>,
    scratch: scratch::Scratch,
    /// Listed lanes at which a free looks for streams to forget.
    sweep_at: usize,
    /// The pool's clock when a request last searched the other lanes.
    searched_at: u64,
    borrowings: Borrowings,
    debt: Debt,
    /// The most that the pool could hold, when it last grew.
    capacity: u64,
}

/// Addresses that have been set aside for a request, with ready pages under them.
#[must_use]
pub struct Claim(Option<ArenaId>, NodeId);

impl Space {
    /// The pool will hold at most `capacity`.
    pub fn new(order: Order, is_paged: bool, alignment: u64, capacity: u64) -> Self {
        Self {
            heap: Heap::new(capacity),
            pages: match is_paged {
                true => Pages::new(),
                false => Pages::always_ready(),
            },
            order,
            arenas: Arenas::default(),
            wards: Wards::default(),
            makers: Makers::new(),
            is_paged,
            alignment_mask: alignment - 1,
            tracking: IdleTracking::default(),
            awaiting_fences: Map::default(),
            scratch: Default::default(),
            sweep_at: 0,
            searched_at: 0,
            borrowings: Borrowings::default(),
            debt: Debt::NONE,
            capacity,
        }
    }

    /// The addresses that `bytes`, from 1 to about `isize::MAX`, take up.
    #[inline(always)]
    pub fn aligned(&self, bytes: u64) -> u64 {
        ((bytes - 1) | self.alignment_mask) + 1
    }

    /// Serves a request with no shape, on a stream that needs no driver call, from ready memory.
    #[inline(always)]
    pub fn try_take<const OWNED_TOO: bool>(
        &mut self,
        (bytes, tag): (u64, u16),
        stream: Stream,
        terms: Terms,
    ) -> Option<u64> {
        if self.heap.is_being_copied() {
            return None;
        }
        let (lane, owner) = self.order.warm_user::<OWNED_TOO>(stream, terms)?;
        let start = self.try_take_in(lane, (bytes, tag), (stream, owner))?;
        self.order.note_taken(lane, owner, self.aligned(bytes));
        Some(start)
    }

    /// The same for a stream that the driver has been asked about. A capture's blocks must all come
    /// through `commit`.
    #[inline(always)]
    pub fn try_take_for(&mut self, user: User, bytes: u64, stream: Stream) -> Option<u64> {
        (!user.is_capturing && user.arena.is_none() && !self.heap.is_being_copied())
            .then_some(())?;
        let lane = self.order.lane_of(user.identity);
        let start = self.try_take_in(lane, (bytes, 0), (stream, user.owner))?;
        (self.order).note_taken(lane, OwnerId::NONE, self.aligned(bytes));
        Some(start)
    }

    #[inline(always)]
    fn try_take_in(
        &mut self,
        lane: LaneId,
        (bytes, tag): (u64, u16),
        (stream, owner): (Stream, OwnerId),
    ) -> Option<u64> {
        let block = Block {
            maker: self.makers.of(stream),
            requested: bytes,
            tag,
            owner,
            ..Block::default()
        };
        let size = self.aligned(bytes);
        let is_ready = |extent, zone| self.pages.is_ready_for(extent, lane, zone == Zone::Small);
        self.heap.try_take(size, lane, block, is_ready)
    }

    /// Frees a block with no shape and one holder, on a stream that needs no driver call.
    #[inline(always)]
    pub fn try_free<const OWNED_TOO: bool>(
        &mut self,
        address: u64,
        stream: Stream,
    ) -> Option<Block> {
        let freer = self.order.warm_freer(stream)?;
        if self.tracking.is_on() | self.heap.is_being_copied() | self.is_headroom_due() {
            return None;
        }
        let block = self.heap.try_free(
            address,
            #[inline(always)]
            |block, extent, lanes| {
                (block.tensor | block.sharing == 0).then_some(())?;
                let lane = match OWNED_TOO {
                    true => self.order.warm_lane(stream, freer, block.owner)?,
                    false => freer.filter(|_| block.owner == OwnerId::NONE)?,
                };
                (lane.index() < lanes).then(|| self.order.try_stamp(lane, extent))?
            },
        )?;
        if OWNED_TOO {
            self.order.disown(block.owner);
        }
        Some(block)
    }

    /// Makes the claim a live block, and gives its address.
    #[inline]
    pub fn commit(&mut self, claim: Claim, block: Block, stream: Stream) -> u64 {
        let maker = self.makers.of(stream);
        let heap = self.heap_of_mut(claim.0);
        heap.commit(claim.1, Block { maker, ..block });
        let extent = heap[claim.1].extent();
        self.scratch.note_block(extent);
        if let Some(arena) = claim.0 {
            self.note_arena_block(arena, extent);
        }
        extent.start
    }

    /// Where a block of `size` would go.
    pub fn zone_for(&self, size: u64, user: User) -> Zone {
        match user.arena {
            Some(_) => Zone::Large,
            None => self.heap.choose(size, self.order.lane_of(user.identity)).0,
        }
    }

    /// The best fit of `size` for `user`, and its front, whatever lies under it.
    #[inline]
    fn best_fit(&self, size: u64, user: Identity) -> Option<(NodeId, Extent)> {
        let hole = self.heap.place_for(size, self.order.lane_of(user))?;
        Some((hole, Extent::at(self.heap[hole].extent().start, size)))
    }
}
