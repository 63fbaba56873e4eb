//! A copy of the heap at one moment, made a little at a time while the heap goes on changing.
//! Nodes that change after they were copied are listed, and copied again.

use slab::Slab;

use super::Heap;
use super::node::{Node, NodeId};
use crate::extent::Extent;

/// For each copy that is being made, the nodes that have changed since its last turn.
pub type Watchers = Slab<Vec<NodeId>>;

#[derive(Default)]
pub struct HeapCopy {
    nodes: Vec<Node>,
    edges: Vec<NodeId>,
    watcher: Option<usize>,
}

impl Heap {
    /// The warm paths list no changes, so they stand aside meanwhile.
    #[inline(always)]
    pub fn is_being_copied(&self) -> bool {
        !self.watchers.is_empty()
    }

    /// The node has changed, and perhaps its neighbours' links to it.
    #[inline(always)]
    pub(super) fn touch(&mut self, id: NodeId) {
        if self.is_being_copied() {
            let around = [self[id].prev, id, self[id].next];
            (self.watchers.iter_mut()).for_each(|(_, changed)| changed.extend(around));
        }
    }

    /// Copies `most` more nodes. Says whether `copy` is now the heap as it is; until then it must go on.
    pub fn copy_some(&mut self, copy: &mut HeapCopy, most: usize) -> bool {
        if let Some(watcher) = copy.watcher.take() {
            for id in self.watchers.remove(watcher) {
                if let Some(node) = copy.nodes.get_mut(id.0 as usize) {
                    *node = self[id];
                }
            }
        }
        let rest = &self.nodes[..][copy.nodes.len()..];
        copy.nodes.reserve(rest.len());
        (copy.nodes).extend_from_slice(&rest[..rest.len().min(most)]);
        if rest.len() > most {
            copy.watcher = Some(self.watchers.insert(Vec::new()));
            return false;
        }
        copy.edges = self.ranges.values().copied().collect();
        true
    }

    /// In a forked child, where the threads that were making them are gone.
    pub fn abandon_copies(&mut self) {
        self.watchers.clear();
    }
}

impl HeapCopy {
    /// Each range, by address, with its nodes, by address.
    pub fn ranges(&self) -> impl Iterator<Item = (Extent, impl Iterator<Item = (NodeId, &Node)>)> {
        let nodes = &self.nodes[..];
        self.edges.iter().map(move |&edge| {
            let ring = std::iter::successors(Some(edge), move |&id| Some(nodes[id].next));
            let ids = ring.skip(1).take_while(move |&id| id != edge);
            (nodes[edge].extent(), ids.map(move |id| (id, &nodes[id])))
        })
    }
}
