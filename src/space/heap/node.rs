//! The pieces that tile an address range, kept in one array and linked by index.

use std::ops::{Deref, DerefMut, Index, IndexMut};

use super::zone::Zone;
use crate::extent::Extent;
use crate::fence::{Fence, LaneId, Maker, OwnerId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(pub u32);

impl NodeId {
    pub(super) const NONE: Self = Self(0);
}

/// What the pool keeps with a live block. The keys are 0 where it has no such thing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
// So that it fills the node, and `requested` is still aligned there.
#[repr(C, packed(4))]
pub struct Block {
    pub maker: Maker,
    /// Of a buffer, what is committed.
    pub requested: u64,
    pub tag: u16,
    pub source: u16,
    pub tensor: u32,
    pub sharing: u32,
    pub owner: OwnerId,
}

/// Free addresses. Work before `fence` may still touch the `dirty` part, and none the rest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hole {
    pub fence: Fence,
    pub dirty: Extent,
}

impl Hole {
    pub const CLEAN: Self = Self {
        fence: Fence::PASSED,
        dirty: Extent::EMPTY,
    };

    /// What `extent` becomes when it is freed behind `fence`.
    #[inline(always)]
    pub(super) fn freed(extent: Extent, fence: Fence) -> Self {
        let dirty = if fence.lane == LaneId::CLEAN {
            Extent::EMPTY
        } else {
            extent
        };
        Self { fence, dirty }
    }

    #[inline(always)]
    pub(super) fn in_bin(self, bin: u16) -> State {
        let (Fence { lane, tick }, dirty) = (self.fence, self.dirty);
        State::Hole {
            bin,
            lane,
            tick,
            dirty,
        }
    }
}

/// A hole's fields are spelled out so that the discriminant fits beside them, in one cache line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Hole {
        bin: u16,
        lane: LaneId,
        tick: u64,
        dirty: Extent,
    },
    Live(Zone, Block),
    /// Neither live nor free: claimed by a request in progress, or freed and waiting for fences.
    SetAside(Zone),
    /// The head of a range's ring, or an unused node.
    Edge(Zone),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Side {
    Before,
    After,
}

#[derive(Clone, Copy, Debug)]
pub struct Node {
    pub(super) start: u64,
    pub(super) size: u64,
    /// The neighbours by address, in a ring through the range's edge.
    pub(super) prev: NodeId,
    pub(super) next: NodeId,
    /// A hole's subtrees in its bin. The first also chains live blocks in their hash bucket.
    pub(super) child: [NodeId; 2],
    pub(super) state: State,
}

const _: () = assert!(size_of::<Node>() == 64);

impl Node {
    pub(super) const UNUSED: Self = Self {
        start: 0,
        size: 0,
        prev: NodeId::NONE,
        next: NodeId::NONE,
        child: [NodeId::NONE; 2],
        state: State::Edge(Zone::Large),
    };

    #[inline]
    pub fn extent(&self) -> Extent {
        Extent::at(self.start, self.size)
    }

    #[inline]
    pub fn state(&self) -> State {
        self.state
    }

    #[inline(always)]
    pub fn zone(&self) -> Zone {
        match self.state {
            State::Hole { bin, .. } => Zone::of_bin(bin),
            State::Live(zone, _) | State::SetAside(zone) | State::Edge(zone) => zone,
        }
    }

    #[inline]
    pub fn hole(&self) -> Option<Hole> {
        match self.state {
            State::Hole {
                lane, tick, dirty, ..
            } => Some(Hole {
                fence: Fence { lane, tick },
                dirty,
            }),
            _ => None,
        }
    }

    #[inline]
    pub fn block(&self) -> Option<Block> {
        match self.state {
            State::Live(_, block) => Some(block),
            _ => None,
        }
    }

    #[inline(always)]
    pub(super) fn neighbour(&self, side: Side) -> NodeId {
        match side {
            Side::Before => self.prev,
            Side::After => self.next,
        }
    }

    /// Whether this is a hole that `user` may take.
    #[inline]
    pub fn is_open_to(&self, user: LaneId) -> bool {
        matches!(self.state, State::Hole { lane, .. } if lane == user || lane == LaneId::CLEAN)
    }

    /// Best fit's order: the smallest, and of equals the lowest.
    #[inline(always)]
    pub(super) fn key(&self) -> u128 {
        u128::from(self.size) << 64 | u128::from(self.start)
    }
}

pub(super) struct Nodes {
    all: Vec<Node>,
    /// Unused nodes, chained through `next`.
    unused: NodeId,
}

impl Nodes {
    pub fn new() -> Self {
        Self {
            all: vec![Node::UNUSED],
            unused: NodeId::NONE,
        }
    }

    /// Makes sure of an unused node, after which the array stays where it is.
    #[inline(always)]
    pub fn reserve(&mut self) {
        if self.unused == NodeId::NONE {
            self.grow();
        }
    }

    #[cold]
    fn grow(&mut self) {
        self.unused = NodeId(
            self.all
                .len()
                .try_into()
                .expect("under 2^32 blocks and holes"),
        );
        self.all.push(Node::UNUSED);
    }

    #[inline(always)]
    pub fn ring(&mut self) -> Ring<'_> {
        Ring {
            all: &mut self.all,
            unused: &mut self.unused,
        }
    }

    #[cfg(test)]
    pub fn in_use(&self) -> usize {
        let chain = std::iter::successors(Some(self.unused), |&id| Some(self[id].next));
        self.all.len() - 1 - chain.take_while(|&id| id != NodeId::NONE).count()
    }
}

/// The nodes, borrowed for one operation. As a slice their place and number stay in registers,
/// where those of a `Vec` would be read again after every write.
pub(super) struct Ring<'a> {
    pub all: &'a mut [Node],
    unused: &'a mut NodeId,
}

impl Ring<'_> {
    #[inline(always)]
    pub fn has_spare(&self) -> bool {
        *self.unused != NodeId::NONE
    }

    /// Takes the node that `reserve` made sure of.
    #[inline(always)]
    pub fn add_before(&mut self, next: NodeId, extent: Extent, state: State) -> NodeId {
        let id = *self.unused;
        let prev = std::mem::replace(&mut self.all[next].prev, id);
        let node = &mut self.all[id];
        *self.unused = std::mem::replace(&mut node.next, next);
        (node.start, node.size) = (extent.start, extent.end - extent.start);
        (node.prev, node.state) = (prev, state);
        self.all[prev].next = id;
        id
    }

    /// Adds to a node the addresses of its `neighbour` on that side. The neighbour keeps its key and
    /// its subtrees until it is reused, so it can still be taken out of its bin.
    #[inline(always)]
    pub fn absorb(&mut self, id: NodeId, side: Side, neighbour: NodeId) {
        let gone = &mut self.all[neighbour];
        let (start, size, beyond) = (gone.start, gone.size, gone.neighbour(side));
        gone.next = std::mem::replace(self.unused, neighbour);
        let node = &mut self.all[id];
        node.size += size;
        match side {
            Side::Before => {
                (node.start, node.prev) = (start, beyond);
                self.all[beyond].next = id;
            }
            Side::After => {
                node.next = beyond;
                self.all[beyond].prev = id;
            }
        }
    }

    /// Takes the node out of its ring, for reuse.
    #[inline(always)]
    pub fn remove(&mut self, id: NodeId) {
        let node = &mut self.all[id];
        let (prev, next) = (node.prev, node.next);
        node.next = std::mem::replace(self.unused, id);
        self.all[prev].next = next;
        self.all[next].prev = prev;
    }
}

impl Index<NodeId> for [Node] {
    type Output = Node;

    #[inline(always)]
    fn index(&self, id: NodeId) -> &Node {
        &self[id.0 as usize]
    }
}

impl IndexMut<NodeId> for [Node] {
    #[inline(always)]
    fn index_mut(&mut self, id: NodeId) -> &mut Node {
        &mut self[id.0 as usize]
    }
}

impl Deref for Nodes {
    type Target = [Node];

    #[inline(always)]
    fn deref(&self) -> &[Node] {
        &self.all
    }
}

impl DerefMut for Nodes {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [Node] {
        &mut self.all
    }
}
