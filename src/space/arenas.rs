//! A pool's arenas: their lives, and their requests and frees.
//!
//! An arena takes whole ranges, or segments, out of the pool's heap. They come back once it is
//! destroyed and has no block, behind the fences of all its graphs and frees.

use std::collections::BTreeMap;

use slab::Slab;

use super::arena::{Arena, Key, Purpose};
use super::heap::{Block, Heap, NodeId, Zone};
use super::order::{Fences, Origin, Stream, Terms, User, Wait};
use super::{Claim, Space};
use crate::Map;
use crate::error::{Error, Result};
use crate::extent::{Extent, GRANULE};
use crate::fence::{ArenaId, Fence, LaneId, OwnerId};

#[derive(Default)]
pub struct Arenas {
    all: Slab<Arena>,
    created: u64,
    /// By the start of each range.
    by_address: BTreeMap<u64, ArenaId>,
    /// By capture: those in progress, and some that have ended.
    joined: Map<u64, ArenaId>,
    /// One has ended that a graph may outlive by a moment only.
    pub has_just_ended: bool,
    /// The ranges of buffers that have been freed.
    pub spent: Vec<Extent>,
}

impl Arenas {
    pub fn get(&self, id: ArenaId) -> &Arena {
        &self.all[id.0 as usize]
    }

    pub fn get_mut(&mut self, id: ArenaId) -> &mut Arena {
        &mut self.all[id.0 as usize]
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arena> {
        self.all.iter().map(|(_, arena)| arena)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Arena> {
        self.all.iter_mut().map(|(_, arena)| arena)
    }

    /// The only one that could have a block at `address`.
    pub fn near(&self, address: u64) -> Option<ArenaId> {
        Some(*self.by_address.range(..=address).next_back()?.1)
    }

    #[inline]
    pub fn joined_by(&self, capture: Option<u64>) -> Option<ArenaId> {
        self.joined.get(&capture?).copied()
    }
}

impl Space {
    pub(super) fn heap_of(&self, arena: Option<ArenaId>) -> &Heap {
        arena.map_or(&self.heap, |id| &self.arenas.get(id).heap)
    }

    #[inline]
    pub(super) fn heap_of_mut(&mut self, arena: Option<ArenaId>) -> &mut Heap {
        arena.map_or(&mut self.heap, |id| &mut self.arenas.get_mut(id).heap)
    }

    pub fn add_arena(&mut self, name: &str, handle: usize) -> ArenaId {
        self.add_arena_for(Purpose::Shared, name, Some(handle))
    }

    pub(super) fn add_arena_for(
        &mut self,
        purpose: Purpose,
        name: &str,
        handle: Option<usize>,
    ) -> ArenaId {
        self.arenas.created += 1;
        let arena = Arena::new(purpose, name, self.arenas.created, handle);
        ArenaId(self.arenas.all.insert(arena) as u32)
    }

    pub fn ended_arenas(&self) -> u64 {
        self.arenas.created - self.arenas.all.len() as u64
    }

    pub fn arena_numbers(&self) -> impl Iterator<Item = u64> {
        self.arenas.iter().map(|arena| arena.number)
    }

    /// Those that take ample ranges.
    pub fn arena_count(&self) -> usize {
        let is_buffer = |arena: &&Arena| matches!(arena.purpose, Purpose::Buffer(_));
        self.arenas.all.len() - self.arenas.iter().filter(is_buffer).count()
    }

    pub fn has_arena(&self, handle: usize) -> bool {
        self.arenas.iter().any(|arena| arena.handle == Some(handle))
    }

    /// The name of one that has yet to be destroyed.
    pub fn open_arena(&self) -> Option<&str> {
        let open = self.arenas.iter().find(|arena| arena.handle.is_some());
        open.map(|arena| &*arena.name)
    }

    pub fn destroy_arena(&mut self, id: ArenaId) {
        self.arenas.joined.retain(|_, joined| *joined != id);
        for twin in self.wards.take_twins_of(id) {
            self.destroy_arena(twin);
        }
        let arena = self.arenas.get_mut(id);
        (arena.handle, arena.blocks) = (None, arena.blocks + 1);
        self.leave_arena(id);
    }

    /// Whether an arena has ended since this was last asked.
    pub fn take_news_of_arenas(&mut self) -> bool {
        std::mem::take(&mut self.arenas.has_just_ended)
    }

    /// A block's life has ended, or a request has failed.
    pub(super) fn leave_arena(&mut self, id: ArenaId) {
        let arena = self.arenas.get_mut(id);
        arena.blocks -= 1;
        if arena.blocks > 0 || arena.handle.is_some() {
            return;
        }
        // Back in the pool's heap, its graphs' memory could not sleep with their tag.
        let has_graphs = arena
            .touched()
            .any(|fence| self.order.wait(fence) == Wait::Graph);
        if has_graphs && arena.is_shared() && arena.ward.is_some() {
            self.arenas.has_just_ended = true;
            return self.wards.keep_for_graphs(id);
        }
        let arena = self.arenas.all.remove(id.0 as usize);
        let mut fences: Vec<_> = [Fence::PASSED].into_iter().chain(arena.touched()).collect();
        if arena.owners().next().is_some() {
            fences.push(self.order.orphan_fence(arena.size()));
        }
        // The graphs are waited for first, so that not even a capture gets the memory again.
        fences.sort_by_key(|&fence| self.order.wait(fence));
        self.arenas.has_just_ended |= fences.iter().any(|&f| self.order.wait(f) == Wait::Graph);
        for (range, _) in arena.heap.ranges() {
            self.arenas.by_address.remove(&range.start);
            if let Purpose::Buffer(_) = arena.purpose {
                self.arenas.spent.push(range);
            }
            let hole = self.heap.add_range(range, Zone::Large);
            let aside = self.heap.claim_front(hole, range.size());
            self.await_fences(aside, fences.clone());
        }
    }

    pub fn join_arena(&mut self, id: ArenaId, stream: Stream) -> Result<()> {
        let Some(capture) = self.order.capture_on(stream)? else {
            return Err(Error::wrong_state(
                "the stream is not capturing; begin the capture, and then join the arena",
            ));
        };
        if self.order.has_met(capture) && self.arenas.joined_by(Some(capture)) != Some(id) {
            return Err(Error::wrong_state(
                "the capture has already used this pool, or joined another arena; join before it \
                 allocates or frees",
            ));
        }
        // From here on the capture is known, and so is its end.
        self.order.user_without_owner(stream)?;
        (self.arenas.joined).retain(|&capture, _| self.order.has_met(capture));
        self.arenas.joined.insert(capture, id);
        Ok(())
    }

    /// Who a request in an arena is for. `forget_user` must follow if it fails.
    pub fn arena_user(&mut self, id: ArenaId, stream: Stream, terms: Terms) -> Result<User> {
        let (mut user, arena) = (
            self.order.user_without_owner(stream)?,
            self.arenas.get_mut(id),
        );
        if let Some(graph) = user.graph.take() {
            arena.note_touched(graph, &self.order);
        }
        if self.order.has_owner_for(terms) && (stream == Stream::LEGACY || stream.is_explicit()) {
            user.owner = OwnerId(arena.lane(Key::Owner(stream)).0);
        }
        (user.arena, arena.blocks) = (Some(id), arena.blocks + 1);
        Ok(user)
    }

    /// The best fit for `user` in its arena, and its front, whatever lies under it.
    pub(super) fn fit_in_arena(&mut self, size: u64, user: User) -> Option<(NodeId, Extent)> {
        let arena = self.arenas.get_mut(user.arena?);
        let lane = arena.lane_of(user, &self.order);
        let hole = arena.heap.place_for(size, lane)?;
        Some((hole, Extent::at(arena.heap[hole].extent().start, size)))
    }

    pub(super) fn claim_in_arena(&mut self, size: u64, user: User) -> Result<Option<Claim>> {
        let id = user.arena.expect("a request in an arena");
        self.check_awake(id)?;
        let mut fit = self.fit_in_arena(size, user);
        if !fit.is_some_and(|(_, extent)| self.pages.is_ready(extent)) {
            let has_pending = self.pages.is_planned();
            let branches = self.reach_of_branch(user.identity)?;
            (self.arenas.get_mut(id)).recover(user, branches, &mut self.order, has_pending)?;
            fit = self.fit_in_arena(size, user);
        }
        if fit.is_none() && self.adopt_range(id, size)? {
            fit = self.fit_in_arena(size, user);
        }
        let ready = fit
            .filter(|&(_, extent)| self.pages.is_ready(extent) || self.make_ready(extent).is_ok());
        let heap = &mut self.arenas.get_mut(id).heap;
        Ok(ready.map(|(hole, _)| Claim(Some(id), heap.claim_front(hole, size))))
    }

    /// Gives the arena an empty range of the pool's that has room for `size`, if there is one.
    pub(super) fn adopt_range(&mut self, id: ArenaId, size: u64) -> Result<bool> {
        // This also marks the pages idle, so those that the arena never uses can go elsewhere.
        self.recover_idle()?;
        let Some(range) = self.take_range_for_arena(size) else {
            return Ok(false);
        };
        self.give_range(id, range);
        Ok(true)
    }

    /// Returns its one hole.
    pub(super) fn give_range(&mut self, id: ArenaId, range: Extent) -> NodeId {
        self.arenas.by_address.insert(range.start, id);
        let arena = self.arenas.get_mut(id);
        (arena.reaches).insert(range.start, if self.is_paged { 0 } else { range.size() });
        arena.heap.add_range(range, Zone::Large)
    }

    /// The start of the range that `extent` is in, and how much of that it would have used.
    fn reach_of(&self, extent: Extent) -> (u64, u64) {
        let range = self.arenas.by_address.range(..=extent.start).next_back();
        let start = *range.expect("an arena's range").0;
        (start, (extent.end - start).next_multiple_of(GRANULE))
    }

    /// The arena's size with a block at `extent`, roughly.
    pub(super) fn arena_size_with(&self, id: ArenaId, extent: Extent) -> u64 {
        self.arenas.get(id).size().max(self.reach_of(extent).1)
    }

    pub(super) fn note_arena_block(&mut self, id: ArenaId, extent: Extent) {
        let (start, reach) = self.reach_of(extent);
        let known = self.arenas.get_mut(id).reaches.entry(start).or_default();
        *known = reach.max(*known);
    }

    pub fn arena_size(&self, id: ArenaId) -> u64 {
        let all = self.wards.twins_of(id).chain([id]);
        all.map(|id| self.arenas.get(id).size()).sum()
    }

    /// Whether the device has only to go on for `user` to find more in its arena.
    pub fn arena_awaits_work(&mut self, user: User) -> Result<bool> {
        let own = self.order.lane_of(user.identity);
        let awaits = |id| self.arenas.get(id).awaits_queued_work(own, &self.order);
        match !user.is_capturing && user.arena.is_some_and(awaits) {
            true => self.order.fence_legacy().map(|()| true),
            false => Ok(false),
        }
    }

    /// Claims free addresses that have been a block's before, for the owner that last had them.
    pub fn claim_again(&mut self, id: ArenaId, extent: Extent) -> Option<(Claim, OwnerId)> {
        let is_there = |&twin: &ArenaId| self.arenas.near(extent.start) == Some(twin);
        let id = self.wards.twins_of(id).find(is_there).unwrap_or(id);
        let arena = self.arenas.get_mut(id);
        let is_inside = arena.heap.ranges().any(|(range, _)| range.covers(extent));
        (is_inside && self.pages.is_ready(extent)).then_some(())?;
        arena.forget_awaited();
        let (claimed, lane) = arena.heap.claim_at(extent)?;
        arena.blocks += 1;
        let owner = Some(OwnerId(lane.0)).filter(|&owner| arena.stream_of(owner).is_some());
        let owner = owner.or_else(|| arena.owners().next().map(|(owner, _)| owner));
        Some((Claim(Some(id), claimed), owner.unwrap_or(OwnerId::NONE)))
    }

    /// What a block of the arena waits for when it is freed on `stream`, or was also used there.
    pub(super) fn arena_fences(
        &mut self,
        id: ArenaId,
        block: Block,
        stream: Stream,
        origin: Origin,
    ) -> Result<Fences> {
        let owner = self.arenas.get(id).stream_of(block.owner);
        if owner.is_some_and(|owner| stream == Stream::OWN || stream == owner) {
            let (first, more) = (Fence::PASSED, [None; 2]);
            return Ok(Fences { first, more });
        }
        self.order.fences(stream, origin)
    }

    /// `last` is the fence of the stream that freed the set-aside block, and among `fences`.
    pub(super) fn free_to_arena(
        &mut self,
        id: ArenaId,
        (aside, block): (NodeId, Block),
        last: Fence,
        mut fences: Vec<Fence>,
    ) {
        let arena = self.arenas.get_mut(id);
        fences.retain(|&fence| !self.order.has_passed(fence));
        (fences.iter()).for_each(|&fence| arena.note_touched(fence, &self.order));
        let key = match arena.stream_of(block.owner) {
            Some(stream) => Key::Owner(stream),
            None if self.order.has_passed(last) => Key::Freed(LaneId::CLEAN),
            None => Key::Freed(last.lane),
        };
        fences.retain(|fence| key != Key::Freed(fence.lane));
        (fences.iter()).for_each(|&fence| self.order.record_wanted(fence));
        arena.free(aside, (key, last.tick), fences);
        self.leave_arena(id);
    }
}
