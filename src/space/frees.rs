//! A free that the warm path could not take: which fences it waits for, and where it waits.

use std::cmp::Reverse;

use super::Space;
use super::heap::{Block, Found, NodeId};
use super::order::{Fences, Origin, Stream, Wait};
use crate::error::Result;
use crate::fence::{ArenaId, Fence, OwnerId};

/// A live block, good until the space is next changed.
#[derive(Clone, Copy)]
pub struct Live {
    pub(super) arena: Option<ArenaId>,
    pub(super) found: Found,
    pub block: Block,
}

/// A free that has its own stream's fences. Dropping it leaves the block live.
pub struct Free {
    live: Live,
    origin: Origin,
    pub fences: Fences,
}

impl Space {
    #[inline]
    pub fn live(&self, address: u64) -> Option<Live> {
        let (arena, found) = match self.heap.find(address) {
            Some(found) => (None, found),
            None => {
                let arena = Some(self.arenas.near(address)?);
                (arena, self.heap_of(arena).find(address)?)
            }
        };
        let block = self.heap_of(arena)[found.id].block()?;
        Some(Live {
            arena,
            found,
            block,
        })
    }

    pub fn update(&mut self, live: Live) {
        (self.heap_of_mut(live.arena)).set_block(live.found.id, live.block);
    }

    /// What `stream` means for a free of `block`.
    #[inline]
    pub fn freeing_stream(&self, block: Block, stream: Stream) -> Stream {
        if stream != Stream::OWN || { block.owner } != OwnerId::NONE {
            return stream;
        }
        match self.makers.stream(block.maker) {
            Stream::LEGACY if !self.order.has_one_null() => Stream::ANY,
            maker => maker,
        }
    }

    /// `graph` is the fence of the capture that the block was made in.
    #[inline]
    pub fn begin_free(&mut self, live: Live, stream: Stream, graph: Option<Fence>) -> Result<Free> {
        let is_in_arena = live.arena.is_some_and(|id| self.arenas.get(id).is_shared());
        let origin = Origin {
            extent: self.heap_of(live.arena)[live.found.id].extent(),
            owner: if is_in_arena {
                OwnerId::NONE
            } else {
                live.block.owner
            },
            graph,
            is_in_arena,
        };
        let fences = match stream {
            Stream::IDLE => self.order.fences_of_unused(origin),
            _ => self.fences(live, stream, origin)?,
        };
        if live.arena.is_none() && (fences.all()).any(|fence| self.order.wait(fence) == Wait::Graph)
        {
            // Idle pages beside the block keep their own fences, and so stay out of the graph's.
            self.track();
        }
        Ok(Free {
            live,
            origin,
            fences,
        })
    }

    #[inline]
    fn fences(&mut self, live: Live, stream: Stream, origin: Origin) -> Result<Fences> {
        match live.arena {
            Some(arena) => self.arena_fences(arena, live.block, stream, origin),
            None => self.order.fences(stream, origin),
        }
    }

    /// `other_uses` are a shared block's recorded streams, and the fences of its earlier frees.
    /// A failure leaves the block live.
    #[inline]
    pub fn finish_free(
        &mut self,
        free: Free,
        other_uses: Option<(&[Stream], &[Fence])>,
    ) -> Result<()> {
        match (other_uses, free.fences.single()) {
            (None, Some(fence)) if free.live.arena.is_none() => {
                self.note_scratch(free.origin.extent, &[fence]);
                let aside = self.heap.set_aside(free.live.found);
                self.return_to_heap(aside, fence);
            }
            _ => self.free_shared(&free, other_uses.unwrap_or_default())?,
        }
        self.order.disown(free.origin.owner);
        Ok(())
    }

    fn free_shared(
        &mut self,
        free: &Free,
        (streams, earlier): (&[Stream], &[Fence]),
    ) -> Result<()> {
        let (last, graph) = (free.fences.first, free.origin.graph);
        let mut fences = Vec::from_iter(free.fences.all());
        for &stream in streams {
            fences.extend(self.fences(free.live, stream, free.origin)?.all());
        }
        fences.extend(earlier);
        // One fence for each lane, the latest; the freeing stream's is waited for last.
        fences.sort_by_key(|f| (f.lane != last.lane, f.lane, Reverse(f.tick)));
        fences.dedup_by_key(|fence| fence.lane);
        // Within its own capture the caller orders the free after the allocation. Outside it,
        // the graph is waited for first, so that not even the capture gets the block again.
        let graph =
            graph.filter(|&g| !self.order.has_passed(g) && !self.order.same_capture(g, last));
        fences.extend(graph);
        self.note_scratch(free.origin.extent, &fences);
        if let Some(arena) = free.live.arena {
            let aside = self.heap_of_mut(Some(arena)).set_aside(free.live.found);
            self.free_to_arena(arena, (aside, free.live.block), last, fences);
            return Ok(());
        }
        // Not even its own stream can reuse such a block, so its fences are sure to be wanted.
        if fences.len() > 1 {
            for &fence in &fences {
                self.order.record_wanted(fence);
            }
        }
        let aside = self.heap.set_aside(free.live.found);
        self.await_fences(aside, fences);
        Ok(())
    }

    /// Puts a freed block into the heap, which knows one fence for a hole, or else keeps it
    /// set aside.
    pub(super) fn await_fences(&mut self, aside: NodeId, mut fences: Vec<Fence>) {
        let is_next_a_graph =
            fences.len() > 1 && self.order.wait(fences[fences.len() - 1]) == Wait::Graph;
        fences.retain(|&fence| !self.order.has_passed(fence));
        match fences[..] {
            [] => self.return_to_heap(aside, Fence::PASSED),
            [only] if !is_next_a_graph => self.return_to_heap(aside, only),
            [.., next] => {
                self.order.wait_for(next, aside.0);
                self.awaiting_fences.insert(aside, fences);
            }
        }
    }

    #[inline(always)]
    fn return_to_heap(&mut self, aside: NodeId, fence: Fence) {
        let extent = self.heap[aside].extent();
        self.order.note_free(extent, fence);
        let hole = self.heap.free(aside, fence);
        if self.tracking.is_on() {
            self.track_free(hole, extent);
        }
    }
}
