//! One lane's holes, in best fit's order.
//!
//! Bins find the best hole; they never skip it. A bitmap leads to the first bin that can serve a
//! size, and each bin is a treap, so even a bin with a million holes is a few steps deep. Most
//! bins hold one hole or none, and that case is inlined.

use super::node::{Node, NodeId};
use super::zone::Zone;
use crate::extent::ALIGNMENT;

const NONE: NodeId = NodeId::NONE;
const BINS_PER_DOUBLING: u64 = 32;
/// A power of two, so that a mask takes the place of a bounds check.
const BINS: usize = 2048;
const WORDS: usize = BINS / 64;
const STEP_OF_ALIGNMENT: u64 =
    (ALIGNMENT / BINS_PER_DOUBLING * 2).ilog2() as u64 * BINS_PER_DOUBLING;

/// A logarithmic scale: the size's power of two, and then its leading bits. `size` is at most
/// `Zone::largest_range`.
#[inline(always)]
pub fn bin_of(size: u64, zone: Zone) -> u16 {
    let dropped = (size | ALIGNMENT).ilog2() - BINS_PER_DOUBLING.ilog2();
    (u64::from(dropped) * BINS_PER_DOUBLING + (size >> dropped) + zone as u64 - STEP_OF_ALIGNMENT)
        as u16
}

#[inline(always)]
fn last_bin(zone: Zone) -> u64 {
    match zone {
        Zone::Small => Zone::Large as u64 - 1,
        Zone::Large => BINS as u64 - 1,
    }
}

pub struct Bins {
    /// A bit for each word of `occupied` that is not 0.
    summary: u64,
    /// A bit for each bin that is not empty.
    occupied: [u64; WORDS],
    roots: [NodeId; BINS],
}

impl Bins {
    pub fn new() -> Self {
        Self {
            summary: 0,
            occupied: [0; WORDS],
            roots: [NONE; BINS],
        }
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.summary == 0
    }

    #[inline(always)]
    pub fn insert(&mut self, nodes: &mut [Node], bin: u16, id: NodeId) {
        let bin = usize::from(bin) % BINS;
        nodes[id].child = [NONE; 2];
        if self.roots[bin] == NONE {
            self.roots[bin] = id;
            self.occupied[bin / 64] |= 1 << (bin % 64);
            self.summary |= 1 << (bin / 64);
        } else {
            self.roots[bin] = insert(nodes, self.roots[bin], id);
        }
    }

    #[inline(always)]
    pub fn remove(&mut self, nodes: &mut [Node], bin: u16, id: NodeId) {
        let bin = usize::from(bin) % BINS;
        if self.roots[bin] == id && nodes[id].child[0].0 | nodes[id].child[1].0 == 0 {
            self.roots[bin] = NONE;
            let rest = self.occupied[bin / 64] & !(1 << (bin % 64));
            self.occupied[bin / 64] = rest;
            self.summary ^= u64::from(rest == 0) << (bin / 64);
        } else {
            self.roots[bin] = remove(nodes, self.roots[bin], id);
        }
    }

    /// False if there is surely no hole from `size` up to the sizes of the bin `last`.
    #[inline(always)]
    pub fn may_hold(&self, size: u64, zone: Zone, last: u16) -> bool {
        let first = bin_of(size, zone) / 64;
        self.summary >> first << first << (63 - last / 64) != 0
    }

    /// The zone's smallest hole of at least `size`, and of equals the lowest, with its bin.
    #[inline(always)]
    pub fn best_fit(&self, nodes: &[Node], size: u64, zone: Zone) -> Option<(NodeId, u16)> {
        let mut bin = usize::from(bin_of(size, zone)).min(BINS - 1);
        let (mut at, mut best) = (self.roots[bin], NONE);
        while at != NONE {
            let fits = nodes[at].size >= size;
            best = if fits { at } else { best };
            at = nodes[at].child[usize::from(!fits)];
        }
        if best == NONE {
            bin = (self.first_after(bin)).filter(|&bin| bin as u64 <= last_bin(zone))?;
            best = self.roots[bin];
            while nodes[best].child[0] != NONE {
                best = nodes[best].child[0];
            }
        }
        Some((best, bin as u16))
    }

    #[inline(always)]
    fn first_after(&self, bin: usize) -> Option<usize> {
        let mut word = bin / 64;
        let mut bits = self.occupied[word] & (!1 << (bin % 64));
        if bits == 0 {
            word = (self.summary & (!1 << word)).trailing_zeros() as usize;
            bits = *self.occupied.get(word)?;
        }
        Some(word * 64 + bits.trailing_zeros() as usize)
    }

    /// The zone's holes of at least `size`, from the largest down.
    pub fn descending<'a>(
        &'a self,
        nodes: &'a [Node],
        size: u64,
        zone: Zone,
    ) -> impl Iterator<Item = NodeId> {
        let words = (u64::MAX << (zone as u64 / 64)) & (u64::MAX >> (63 - last_bin(zone) / 64));
        let (mut summary, mut word, mut bits) = (self.summary & words, 0, 0);
        let (mut at, mut path) = (NONE, Vec::new());
        let next = move || {
            if at == NONE && path.is_empty() {
                if bits == 0 {
                    word = summary.checked_ilog2()? as usize;
                    summary ^= 1 << word;
                    bits = self.occupied[word];
                }
                let bit = bits.ilog2() as usize;
                bits ^= 1 << bit;
                at = self.roots[word * 64 + bit];
            }
            while at != NONE {
                path.push(at);
                at = nodes[at].child[1];
            }
            let id = path.pop()?;
            at = nodes[id].child[0];
            Some(id)
        };
        std::iter::from_fn(next).take_while(move |&id| nodes[id].size >= size)
    }

    #[cfg(test)]
    pub fn validate(&self, nodes: &[Node]) {
        for (word, &bits) in self.occupied.iter().enumerate() {
            assert_eq!(self.summary >> word & 1 == 1, bits != 0);
        }
        for (bin, &root) in self.roots.iter().enumerate() {
            assert_eq!(self.occupied[bin / 64] >> (bin % 64) & 1 == 1, root != NONE);
        }
        for zone in [Zone::Small, Zone::Large] {
            let holes: Vec<_> = self.descending(nodes, 0, zone).collect();
            assert!(holes.is_sorted_by(|&a, &b| nodes[a].key() > nodes[b].key()));
            for id in holes {
                let below = |child| child == NONE || priority(nodes, child) < priority(nodes, id);
                assert!(nodes[id].child.into_iter().all(below) && nodes[id].zone() == zone);
            }
        }
    }
}

/// Scrambles the address, one to one. A treap's shape then depends on its holes alone, so a
/// program that repeats its steps repeats its branches, and the processor learns them.
#[inline]
fn priority(nodes: &[Node], id: NodeId) -> u64 {
    let mixed = nodes[id].start.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    mixed.swap_bytes().wrapping_mul(0xd6e8_feb8_6659_fd93)
}

#[inline]
fn side(nodes: &[Node], id: NodeId, of: NodeId) -> usize {
    usize::from(nodes[id].key() > nodes[of].key())
}

/// Returns the tree's new root. `id` has no children yet.
fn insert(nodes: &mut [Node], root: NodeId, id: NodeId) -> NodeId {
    let (mut parent, mut at) = (None, root);
    while at != NONE && priority(nodes, at) > priority(nodes, id) {
        let side = side(nodes, id, at);
        parent = Some((at, side));
        at = nodes[at].child[side];
    }
    // What hung here is dealt out to the two sides of `id`; `open` is each side's free link.
    let mut open = [(id, 0), (id, 1)];
    while at != NONE {
        let side = side(nodes, at, id);
        let (holder, link) = std::mem::replace(&mut open[side], (at, 1 - side));
        nodes[holder].child[link] = at;
        at = std::mem::replace(&mut nodes[at].child[1 - side], NONE);
    }
    attach(nodes, root, parent, id)
}

/// Returns the tree's new root.
fn remove(nodes: &mut [Node], mut root: NodeId, id: NodeId) -> NodeId {
    let (mut parent, mut at) = (None, root);
    while at != id {
        let side = side(nodes, id, at);
        parent = Some((at, side));
        at = nodes[at].child[side];
    }
    // The two subtrees are zipped together by priority.
    let mut rest = nodes[id].child;
    while rest[0] != NONE && rest[1] != NONE {
        let side = usize::from(priority(nodes, rest[1]) > priority(nodes, rest[0]));
        let top = rest[side];
        root = attach(nodes, root, parent, top);
        parent = Some((top, 1 - side));
        rest[side] = nodes[top].child[1 - side];
    }
    attach(nodes, root, parent, rest[0].max(rest[1]))
}

/// Hangs `id` under `parent`, or makes it the root. Returns the root.
#[inline]
fn attach(nodes: &mut [Node], root: NodeId, parent: Option<(NodeId, usize)>, id: NodeId) -> NodeId {
    match parent {
        Some((parent, side)) => {
            nodes[parent].child[side] = id;
            root
        }
        None => id,
    }
}
