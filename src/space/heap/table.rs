//! Live blocks by address: a hash table whose chains run through the nodes, so that a block costs
//! it a few bytes and a lookup touches nothing that a free would not.

use super::node::{Node, NodeId};

const NONE: NodeId = NodeId::NONE;

pub struct Table {
    /// A power of two, and at least twice the blocks.
    buckets: Vec<NodeId>,
    /// Blocks that may still be added before the buckets double.
    room: usize,
}

/// A live block's place in the table. Good until the heap next changes.
#[derive(Clone, Copy)]
pub struct Found {
    pub id: NodeId,
    before: NodeId,
    bucket: usize,
}

impl Table {
    pub fn new() -> Self {
        Self::with_buckets(1024)
    }

    fn with_buckets(count: usize) -> Self {
        Self {
            buckets: vec![NONE; count],
            room: count / 2,
        }
    }

    #[inline(always)]
    fn bucket(&self, address: u64) -> usize {
        // The fold keeps blocks of any one size from lining up in a few buckets.
        let product = u128::from(address) * 0x9e37_79b9_7f4a_7c15;
        ((product >> 64) as usize ^ (product as usize >> 32)) & (self.buckets.len() - 1)
    }

    #[inline(always)]
    pub fn has_spare(&self) -> bool {
        self.room > 0
    }

    #[inline(always)]
    pub fn reserve(&mut self, nodes: &mut [Node]) {
        if !self.has_spare() {
            self.grow(nodes);
        }
    }

    /// Uses the room that `reserve` made sure of.
    #[inline(always)]
    pub fn insert(&mut self, nodes: &mut [Node], id: NodeId, address: u64) {
        self.room -= 1;
        let bucket = self.bucket(address);
        nodes[id].child[0] = std::mem::replace(&mut self.buckets[bucket], id);
    }

    #[cold]
    fn grow(&mut self, nodes: &mut [Node]) {
        let old = std::mem::replace(self, Self::with_buckets(2 * self.buckets.len()));
        for mut id in old.buckets {
            while id != NONE {
                let next = nodes[id].child[0];
                self.insert(nodes, id, nodes[id].start);
                id = next;
            }
        }
    }

    #[inline(always)]
    pub fn find(&self, nodes: &[Node], address: u64) -> Option<Found> {
        let bucket = self.bucket(address);
        let (mut before, mut id) = (NONE, self.buckets[bucket]);
        while id != NONE {
            if nodes[id].start == address {
                return Some(Found { id, before, bucket });
            }
            (before, id) = (id, nodes[id].child[0]);
        }
        None
    }

    #[inline(always)]
    pub fn remove(&mut self, nodes: &mut [Node], found: Found) {
        let after = nodes[found.id].child[0];
        match found.before {
            NONE => self.buckets[found.bucket] = after,
            before => nodes[before].child[0] = after,
        }
        self.room += 1;
    }

    #[cfg(test)]
    pub fn len(&self) -> usize {
        self.buckets.len() / 2 - self.room
    }
}
