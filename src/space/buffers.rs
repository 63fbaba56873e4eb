//! Reserved blocks. Each has a range and an arena to itself, and pages only where it is committed.

use super::arena::Purpose;
use super::frees::Live;
use super::heap::Block;
use super::order::{Origin, Stream, User, only_for_frees};
use super::pages::{Idle, Plan};
use super::{Claim, Space};
use crate::error::{Error, Result};
use crate::extent::{Extent, Runs};
use crate::fence::{Fence, OwnerId, WardId};

impl Space {
    /// `range` is newly reserved.
    pub fn add_buffer(&mut self, range: Extent, ward: Option<WardId>) -> Claim {
        self.pages.add_region(range, false);
        let id = self.add_arena_for(Purpose::Buffer(Runs::default()), "", None);
        let hole = self.give_range(id, range);
        let arena = self.arenas.get_mut(id);
        (arena.ward, arena.blocks) = (ward, 1);
        Claim(Some(id), arena.heap.claim_front(hole, range.size()))
    }

    /// Its range and its committed parts, if it is a buffer and awake.
    pub fn buffer(&self, live: Live) -> Result<(Extent, &Runs)> {
        match live.arena.map(|id| (id, &self.arenas.get(id).purpose)) {
            Some((id, Purpose::Buffer(committed))) => {
                self.check_awake(id)?;
                Ok((self.heap_of(live.arena)[live.found.id].extent(), committed))
            }
            _ => Err(Error::invalid(
                "the block has all its memory for good; only one from weir_pool_reserve can change",
            )),
        }
    }

    pub fn capacity_of(&self, live: Live) -> u64 {
        match live.arena.map(|id| &self.arenas.get(id).purpose) {
            Some(Purpose::Buffer(_)) => self.heap_of(live.arena)[live.found.id].extent().size(),
            _ => live.block.requested,
        }
    }

    /// Gives the block as it now is.
    fn change_buffer(&mut self, live: Live, change: impl FnOnce(&mut Runs) -> i64) -> Block {
        let Purpose::Buffer(committed) =
            &mut self.arenas.get_mut(live.arena.expect("a buffer")).purpose
        else {
            unreachable!("a buffer")
        };
        let requested = live.block.requested.wrapping_add_signed(change(committed));
        let block = Block {
            requested,
            ..live.block
        };
        self.update(Live { block, ..live });
        block
    }

    /// `extent` has ready pages.
    pub fn note_committed(&mut self, live: Live, extent: Extent) -> Block {
        self.change_buffer(live, |committed| committed.add(extent) as i64)
    }

    /// Who a commit on `stream` is for.
    pub fn committer(&mut self, stream: Stream) -> Result<User> {
        match stream.is_for_frees() {
            true => Err(only_for_frees(
                stream,
                "the stream that will use the memory",
            )),
            false => self.order.user_without_owner(stream),
        }
    }

    /// The pages fall idle behind the work that `stream` has queued.
    pub fn decommit(&mut self, live: Live, extent: Extent, stream: Stream) -> Result<Block> {
        let (parts, stream) = (
            self.buffer(live)?.1.within(extent),
            self.freeing_stream(live.block, stream),
        );
        if stream != Stream::IDLE && self.order.capture_on(stream)?.is_some() {
            return Err(Error::wrong_state(
                "the stream is capturing, and a graph cannot give pages up; decommit once the capture has ended",
            ));
        }
        let bytes: u64 = parts.iter().map(|part| part.size()).sum();
        if bytes == 0 {
            return Ok(live.block);
        }
        let origin = Origin {
            extent: Extent::at(extent.start, bytes),
            owner: OwnerId::NONE,
            graph: None,
            is_in_arena: false,
        };
        let fence = match stream {
            Stream::IDLE => Fence::PASSED,
            _ => match self.order.fences(stream, origin)?.single() {
                Some(fence) => fence,
                None => self.order.fences(Stream::ANY, origin)?.first,
            },
        };
        self.order.record_wanted(fence);
        (self.arenas.get_mut(live.arena.expect("a buffer"))).note_touched(fence, &self.order);
        let idle = Idle {
            fence,
            since: self.order.now(),
        };
        parts
            .into_iter()
            .for_each(|part| _ = self.pages.mark_idle(part, part, |_| idle));
        Ok(self.change_buffer(live, |committed| {
            committed.remove(extent);
            -(bytes as i64)
        }))
    }

    /// Takes out the range of a buffer that was freed and is finished with, and plans to empty it.
    /// `forget_range` or `put_back` must follow.
    pub fn take_spent_range(&mut self) -> Result<Option<(Extent, Plan)>> {
        if self.arenas.spent.is_empty() {
            return Ok(None);
        }
        self.recover_idle()?;
        let spent = self
            .empty_ranges()
            .find(|&id| self.arenas.spent.contains(&self.heap[id].extent()));
        Ok(spent.map(|id| {
            let (range, _) = self.heap.remove_range(id);
            (range, self.pages.plan_clearing(&[range]))
        }))
    }
}
