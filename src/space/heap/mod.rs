//! Which address a block gets: exact best fit over the holes that its stream may use.
//!
//! Invariants, checked by `validate`:
//! - nodes tile each range;
//! - a hole is in its lane's bins, and a live block in the table;
//! - no two holes of one lane touch;
//! - a hole's dirty part lies within it, and a clean hole has none.
//!
//! A freed block swallows its clean neighbours, so a single stream sees plain best fit with full
//! merging. The dirty part remembers what was swallowed, and `lanes.rs` gives it back on demand.
#![forbid(unsafe_code)]

mod bins;
mod copy;
mod holes;
mod lanes;
mod node;
mod table;
#[cfg(test)]
mod tests;
mod zone;
mod zoning;

use std::collections::BTreeMap;
use std::ops::Index;

use bins::{Bins, bin_of};
pub use copy::HeapCopy;
use copy::Watchers;
use holes::{cut_front, merge};
pub use node::{Block, Hole, Node, NodeId, State};
use node::{Nodes, Side};
pub use table::Found;
use table::Table;
pub use zone::Zone;
use zoning::Zoning;

use crate::extent::Extent;
use crate::fence::{Fence, LaneId};

pub struct Heap {
    nodes: Nodes,
    /// By lane. A lane past the end has no holes.
    bins: Vec<Bins>,
    table: Table,
    /// The edge node of each range, whose extent is the range's.
    ranges: BTreeMap<u64, NodeId>,
    zoning: Zoning,
    watchers: Watchers,
    /// A hole from this bin up is taken to be the top of a range.
    vast: u16,
}

impl Index<NodeId> for Heap {
    type Output = Node;

    #[inline(always)]
    fn index(&self, id: NodeId) -> &Node {
        &self.nodes[id]
    }
}

impl Heap {
    /// The pool will hold at most `capacity`.
    pub fn new(capacity: u64) -> Self {
        Self {
            nodes: Nodes::new(),
            bins: vec![Bins::new()],
            table: Table::new(),
            ranges: BTreeMap::new(),
            zoning: Zoning::new(capacity),
            watchers: Watchers::new(),
            vast: bin_of((capacity / 4).clamp(1 << 30, 1 << 45), Zone::Large),
        }
    }

    /// Adds addresses that no block may straddle the ends of. Returns their one clean hole.
    pub fn add_range(&mut self, range: Extent, zone: Zone) -> NodeId {
        assert!(range.size() <= zone.largest_range());
        self.nodes[NodeId::NONE].prev = NodeId::NONE;
        let edge = self.add_before(NodeId::NONE, range, State::Edge(zone));
        (self.nodes[edge].prev, self.nodes[edge].next) = (edge, edge);
        self.ranges.insert(range.start, edge);
        let hole = self.add_before(edge, range, State::SetAside(zone));
        self.enter(hole, Hole::CLEAN);
        hole
    }

    /// `hole` must be all of its range.
    pub fn remove_range(&mut self, hole: NodeId) -> (Extent, Zone) {
        let edge = self.nodes[hole].next;
        assert!(edge == self.nodes[hole].prev, "the range is in use");
        self.withdraw(hole);
        self.nodes.ring().remove(hole);
        let (range, zone) = (self.nodes[edge].extent(), self.nodes[edge].zone());
        self.ranges.remove(&range.start);
        (self.nodes[edge].prev, self.nodes[edge].next) = (NodeId::NONE, NodeId::NONE);
        self.nodes.ring().remove(edge);
        (range, zone)
    }

    /// The zone's smallest hole of at least `size` that is clean or `user`'s, and of equals the
    /// lowest.
    #[inline]
    pub fn best_fit(&self, size: u64, zone: Zone, user: LaneId) -> Option<NodeId> {
        (size <= zone.largest_range()).then_some(())?;
        let fit = |lane: LaneId| {
            let bins = self.bins.get(lane.index())?;
            Some(bins.best_fit(&self.nodes, size, zone)?.0)
        };
        let own = fit(user);
        if user == LaneId::CLEAN || self.bins[0].is_empty() {
            return own;
        }
        match (own, fit(LaneId::CLEAN)) {
            // Of two tops, the pages are more likely under the one that the lane has been using.
            (Some(own), Some(clean)) if self.is_open_top(own) && self.is_open_top(clean) => {
                Some(own)
            }
            (Some(own), Some(clean)) if self[clean].key() < self[own].key() => Some(clean),
            (own, clean) => own.or(clean),
        }
    }

    /// `best_fit`, `claim_front` and `commit` in one, if the hole is plainly `user`'s own and
    /// `is_ready` agrees. Returns the block's address.
    #[inline(always)]
    pub fn try_take(
        &mut self,
        size: u64,
        user: LaneId,
        block: Block,
        is_ready: impl FnOnce(Extent, Zone) -> bool,
    ) -> Option<u64> {
        let mut zone = self.zoning.zone_for(size);
        let (mut hole, mut bin) = self.plain_fit(size, zone, user)?;
        if self.zoning.would_lie_alone(size, hole, &self.nodes) {
            (zone, (hole, bin)) = (Zone::Small, self.plain_fit_among_small(size, user)?);
        }
        let (bins, mut ring) = (&mut self.bins[user.index()], self.nodes.ring());
        let start = ring.all[hole].start;
        if !(ring.has_spare() && self.table.has_spare() && is_ready(Extent::at(start, size), zone))
        {
            return None;
        }
        let id = cut_front(
            &mut ring,
            bins,
            (hole, bin, zone),
            size,
            State::Live(zone, block),
        );
        self.table.insert(ring.all, id, start);
        Some(start)
    }

    /// The best of `user`'s own holes, with its bin, unless a clean one may be better.
    #[inline(always)]
    fn plain_fit(&self, size: u64, zone: Zone, user: LaneId) -> Option<(NodeId, u16)> {
        let (hole, bin) = self
            .bins
            .get(user.index())?
            .best_fit(&self.nodes, size, zone)?;
        let clean = &self.bins[0];
        let has_rival = !clean.is_empty()
            && user != LaneId::CLEAN
            && clean.may_hold(size, zone, bin.min(self.vast));
        (!has_rival).then_some((hole, bin))
    }

    #[cold]
    #[inline(never)]
    fn plain_fit_among_small(&self, size: u64, user: LaneId) -> Option<(NodeId, u16)> {
        self.plain_fit(size, Zone::Small, user)
    }

    /// Sets `extent`, a part of `hole`, aside. The second result undoes that, through `give`.
    pub fn claim(&mut self, hole: NodeId, extent: Extent) -> (NodeId, Hole) {
        let before = self.nodes[hole].hole().expect("a hole");
        let part = |extent: Extent| Hole {
            dirty: before.dirty.overlap(extent),
            ..before
        };
        if extent.start > self.nodes[hole].start {
            let front = self.claim_front(hole, extent.start - self.nodes[hole].start);
            self.enter(front, part(self.nodes[front].extent()));
        }
        (self.claim_front(hole, extent.size()), part(extent))
    }

    /// Sets `extent` aside, if it lies in holes alone. Gives the lane of the first as well.
    pub fn claim_at(&mut self, extent: Extent) -> Option<(NodeId, LaneId)> {
        let (_, nodes) = self.ranges().find(|(range, _)| range.covers(extent))?;
        let under = nodes.filter(|&id| !self[id].extent().overlap(extent).is_empty());
        let holes: Vec<_> =
            (under.map(|id| Some((id, self[id].hole()?.fence.lane)))).collect::<Option<_>>()?;
        let (mut claimed, lane) = (None, holes.first()?.1);
        for (hole, _) in holes {
            let (part, _) = self.claim(hole, self[hole].extent().overlap(extent));
            let whole = *claimed.get_or_insert(part);
            if whole != part {
                self.nodes.ring().absorb(whole, Side::After, part);
                self.touch(whole);
            }
        }
        Some((claimed?, lane))
    }

    /// Makes a claimed node a live block.
    pub fn commit(&mut self, claimed: NodeId, block: Block) {
        self.table.reserve(&mut self.nodes);
        self.set_block(claimed, block);
        let start = self.nodes[claimed].start;
        self.table.insert(&mut self.nodes, claimed, start);
    }

    #[inline(always)]
    pub fn find(&self, address: u64) -> Option<Found> {
        self.table.find(&self.nodes, address)
    }

    #[inline]
    pub fn set_block(&mut self, live: NodeId, block: Block) {
        self.nodes[live].state = State::Live(self.nodes[live].zone(), block);
        self.touch(live);
    }

    /// Ends a block's life, but keeps its addresses back until `give`.
    #[inline(always)]
    pub fn set_aside(&mut self, found: Found) -> NodeId {
        self.table.remove(&mut self.nodes, found);
        self.nodes[found.id].state = State::SetAside(self.nodes[found.id].zone());
        self.touch(found.id);
        found.id
    }

    /// Makes a set-aside node free after `fence`. Returns the hole that it is now part of.
    #[inline(always)]
    pub fn free(&mut self, aside: NodeId, fence: Fence) -> NodeId {
        self.give(aside, Hole::freed(self.nodes[aside].extent(), fence))
    }

    /// Makes a set-aside node a hole, merged with the neighbours that its lane may use.
    #[inline]
    pub fn give(&mut self, aside: NodeId, hole: Hole) -> NodeId {
        let lane = hole.fence.lane;
        if lane.index() >= self.bins.len() {
            self.bins.resize_with(lane.index() + 1, Bins::new);
        }
        if lane.has_a_user() && !self.bins[0].is_empty() {
            self.swallow_clean(aside);
        }
        let (zone, bins) = (self.nodes[aside].zone(), &mut self.bins[lane.index()]);
        merge::<false>(&mut self.nodes.ring(), bins, (aside, zone), hole);
        self.touch(aside);
        aside
    }

    /// `find`, `hold` and `free` in one, for a block that `admit` gives its lane's newest fence.
    /// It may do so only for one of the first so many lanes, which have bins.
    #[inline(always)]
    pub fn try_free(
        &mut self,
        address: u64,
        admit: impl FnOnce(Block, Extent, usize) -> Option<Fence>,
    ) -> Option<Block> {
        let mut ring = self.nodes.ring();
        let found = self.table.find(ring.all, address)?;
        let State::Live(zone, block) = ring.all[found.id].state else {
            return None;
        };
        let extent = ring.all[found.id].extent();
        let hole = Hole::freed(extent, admit(block, extent, self.bins.len())?);
        let bins = &mut self.bins[hole.fence.lane.index()];
        self.table.remove(ring.all, found);
        if merge::<true>(&mut ring, bins, (found.id, zone), hole) {
            self.merge_again(found.id);
        }
        Some(block)
    }

    /// Lets a hole swallow the clean holes beside it.
    #[inline(never)]
    fn merge_again(&mut self, id: NodeId) {
        let hole = self.withdraw(id);
        self.give(id, hole);
    }

    /// Adds the clean holes beside a set-aside node to it.
    #[inline]
    fn swallow_clean(&mut self, aside: NodeId) {
        let mut ring = self.nodes.ring();
        for side in [Side::After, Side::Before] {
            let neighbour = ring.all[aside].neighbour(side);
            if let State::Hole {
                bin,
                lane: LaneId::CLEAN,
                ..
            } = ring.all[neighbour].state
            {
                ring.absorb(aside, side, neighbour);
                self.bins[0].remove(ring.all, bin, neighbour);
            }
        }
    }

    /// Sets the first `size` bytes of a hole aside. Any rest keeps the hole's id.
    #[inline]
    pub fn claim_front(&mut self, id: NodeId, size: u64) -> NodeId {
        self.nodes.reserve();
        let State::Hole { bin, lane, .. } = self.nodes[id].state else {
            unreachable!("only holes are cut")
        };
        let (zone, bins) = (self.nodes[id].zone(), &mut self.bins[lane.index()]);
        let mut ring = self.nodes.ring();
        let front = cut_front(
            &mut ring,
            bins,
            (id, bin, zone),
            size,
            State::SetAside(zone),
        );
        self.touch(front);
        front
    }

    fn add_before(&mut self, next: NodeId, extent: Extent, state: State) -> NodeId {
        self.nodes.reserve();
        self.nodes.ring().add_before(next, extent, state)
    }

    /// Makes the node a hole, and puts it into the bins that its lane already has.
    fn enter(&mut self, id: NodeId, hole: Hole) {
        let bin = bin_of(self[id].size, self[id].zone());
        self.nodes[id].state = hole.in_bin(bin);
        self.bins[hole.fence.lane.index()].insert(&mut self.nodes, bin, id);
        self.touch(id);
    }

    /// Takes a hole out of its bins. The caller gives the node its next state.
    fn withdraw(&mut self, id: NodeId) -> Hole {
        let State::Hole {
            bin,
            lane,
            tick,
            dirty,
        } = self.nodes[id].state
        else {
            unreachable!("only holes are in bins")
        };
        self.bins[lane.index()].remove(&mut self.nodes, bin, id);
        let fence = Fence { lane, tick };
        Hole { fence, dirty }
    }

    /// Gives back the bins that a burst of streams or graphs has left behind.
    pub fn drop_unused_bins(&mut self) {
        let last_used = self.bins.iter().rposition(|bins| !bins.is_empty());
        self.bins.truncate(last_used.unwrap_or(0) + 1);
        self.bins.shrink_to_fit();
    }

    /// The holes of one lane and zone that have at least `size`, from the largest down.
    pub fn holes_in(&self, zone: Zone, lane: LaneId, size: u64) -> impl Iterator<Item = NodeId> {
        let bins = self.bins.get(lane.index()).into_iter();
        bins.flat_map(move |bins| bins.descending(&self.nodes, size, zone))
    }

    /// The same, of both zones.
    pub fn holes(&self, lane: LaneId, size: u64) -> impl Iterator<Item = NodeId> {
        let zones = [Zone::Large, Zone::Small].into_iter();
        zones.flat_map(move |zone| self.holes_in(zone, lane, size))
    }

    pub fn has_holes(&self, lane: LaneId) -> bool {
        self.bins
            .get(lane.index())
            .is_some_and(|bins| !bins.is_empty())
    }

    /// Each range, by address, with its nodes, by address.
    pub fn ranges(&self) -> impl Iterator<Item = (Extent, impl Iterator<Item = NodeId>)> {
        self.ranges.values().map(move |&edge| {
            let ring = std::iter::successors(Some(edge), move |&id| Some(self.nodes[id].next));
            let nodes = ring.skip(1).take_while(move |&id| id != edge);
            (self.nodes[edge].extent(), nodes)
        })
    }

    /// The last node of each range.
    pub fn tops(&self) -> impl Iterator<Item = NodeId> {
        self.ranges.values().map(|&edge| self.nodes[edge].prev)
    }

    /// The most blocks and holes that there have ever been.
    pub fn node_count(&self) -> usize {
        self.nodes.len()
    }

    fn is_open_top(&self, id: NodeId) -> bool {
        self.is_top(id) && bin_of(self[id].size, self[id].zone()) >= self.vast
    }

    pub fn is_top(&self, id: NodeId) -> bool {
        matches!(self[self[id].next].state, State::Edge(_))
    }

    pub fn is_whole_range(&self, id: NodeId) -> bool {
        self.nodes[id].prev == self.nodes[id].next
    }

    /// The live blocks, by address.
    pub fn blocks(&self) -> impl Iterator<Item = (u64, Block)> {
        let nodes = self.ranges().flat_map(|(_, nodes)| nodes);
        nodes.filter_map(|id| Some((self.nodes[id].start, self.nodes[id].block()?)))
    }
}
