//! Self time: how much of a span is covered by the spans wholly inside it, however they overlap,
//! in memory that follows the open spans and not the finished ones.
//!
//! The open spans of a track form a list in the order of their begins, and those begins cut time
//! into *segments*, one after each span. While spans nest, each only adds up its children. When one
//! ends out of turn, the segments so far become pieces of the chain's [`Overlaps`].
//!
//! Only the open spans can tell two levels apart, so pieces are merged now and then. Pairs of level
//! and segment never cross, so at most three for each open span are left.

use super::overlaps::{BLOCK, Overlaps, Piece};

const NONE: u32 = u32::MAX;
/// The room that a chain may keep for each open span.
const PIECES_PER_SPAN: usize = 5;

/// The open spans of one stream or thread.
pub struct Chain {
    last: u32,
    count: u32,
    cut: Option<Box<Cut>>,
}

/// The part of a chain's time that is in pieces.
#[derive(Default)]
struct Cut {
    overlaps: Overlaps,
    reach_ns: i64,
    /// The last span's. The level between two spans' is that of the first one's children.
    level: u32,
}

impl Chain {
    pub const EMPTY: Self = Self {
        last: NONE,
        count: 0,
        cut: None,
    };

    pub fn is_empty(&self) -> bool {
        self.last == NONE
    }
}

#[derive(Clone, Copy, Default)]
struct Node {
    begin_ns: i64,
    /// What its children cover of its segment, beyond the chain's pieces.
    inner_ns: u64,
    /// Its segment's first piece, once that has any.
    first_piece: u32,
    /// From then on. It grows along a chain, and pieces above it are covered for this span.
    level: u32,
    previous: u32,
    next: u32,
}

pub struct Closed {
    pub begin_ns: i64,
    pub ns: u64,
    pub self_ns: u64,
}

/// The nodes of any number of chains. The caller numbers the spans, and its times never go back.
#[derive(Default)]
pub struct Nesting {
    nodes: Vec<Node>,
    /// Room for the spans of any chain.
    scratch: Vec<u32>,
}

impl Nesting {
    pub const BYTES_PER_SPAN: usize =
        size_of::<Node>() + size_of::<u32>() + PIECES_PER_SPAN * Overlaps::BYTES_PER_PIECE;

    /// Makes room for exactly the numbers below `spans`. No span above may be open.
    pub fn set_capacity(&mut self, spans: usize) {
        self.nodes.truncate(spans);
        self.nodes.shrink_to(spans);
        self.nodes.reserve_exact(spans - self.nodes.len());
        self.scratch.clear();
        self.scratch.shrink_to(spans);
        self.scratch.reserve_exact(spans);
    }

    /// Forgets every chain.
    pub fn clear(&mut self) {
        self.nodes.clear();
    }

    #[inline]
    pub fn open(&mut self, chain: &mut Chain, span: u32, begin_ns: i64) {
        if span as usize >= self.nodes.len() {
            self.nodes.resize_with(span as usize + 1, Node::default);
        }
        self.nodes[span as usize] = Node {
            level: 0,
            begin_ns,
            inner_ns: 0,
            first_piece: NONE,
            previous: chain.last,
            next: NONE,
        };
        chain.count += 1;
        if let Some(previous) = self.nodes.get_mut(chain.last as usize) {
            previous.next = span;
        }
        chain.last = span;
    }

    #[inline]
    pub fn close(&mut self, chain: &mut Chain, span: u32, end_ns: i64) -> Closed {
        let node = self.nodes[span as usize];
        let ns = (end_ns - node.begin_ns) as u64;
        let self_ns = if node.next == NONE && node.first_piece == NONE {
            self.unlink(chain, span, ns);
            ns - node.inner_ns
        } else {
            self.close_out_of_turn(chain, span, end_ns)
        };
        Closed {
            begin_ns: node.begin_ns,
            ns,
            self_ns,
        }
    }

    /// Takes out a span that has no end. What it covered goes to the span before it.
    pub fn cancel(&mut self, chain: &mut Chain, span: u32) {
        self.unlink(chain, span, self.nodes[span as usize].inner_ns);
    }

    #[cold]
    fn close_out_of_turn(&mut self, chain: &mut Chain, span: u32, end_ns: i64) -> u64 {
        self.cut_into_pieces(chain, end_ns);
        let (node, cut) = (
            self.nodes[span as usize],
            chain.cut.as_mut().expect("pieces"),
        );
        let self_ns = cut.overlaps.raise(node.first_piece as usize, node.level);
        self.unlink(chain, span, 0);
        self_ns
    }

    /// From the last back.
    fn spans(&self, chain: &Chain) -> impl Iterator<Item = u32> {
        let before = |&span: &u32| Some(self.nodes[span as usize].previous).filter(|&s| s != NONE);
        std::iter::successors(Some(chain.last), before)
    }

    /// Makes pieces of all the time up to `now_ns`.
    fn cut_into_pieces(&mut self, chain: &mut Chain, now_ns: i64) {
        let (mut span, mut count) = (NONE, 0);
        for earlier in self.spans(chain) {
            (span, count) = (earlier, count + 1);
            if self.nodes[span as usize].first_piece != NONE {
                break;
            }
        }
        let room = (chain.cut.as_ref()).map(|cut| cut.overlaps.capacity() - cut.overlaps.count());
        if room.is_none_or(|room| room < 2 * count) {
            self.merge_pieces(chain, 2 * count);
        }
        let cut = chain.cut.as_mut().expect("pieces");
        while span != NONE {
            let next = self.nodes[span as usize].next;
            let end_ns = self.nodes.get(next as usize).map_or(now_ns, |n| n.begin_ns);
            let node = &mut self.nodes[span as usize];
            let mut start_ns = cut.reach_ns;
            if node.first_piece == NONE {
                cut.level += 2;
                (node.first_piece, node.level) = (cut.overlaps.count() as u32, cut.level);
                start_ns = node.begin_ns;
            }
            let (level, ns) = (node.level + 1, std::mem::take(&mut node.inner_ns));
            cut.overlaps.push(Piece { level, ns });
            let (level, ns) = (0, (end_ns - start_ns) as u64 - ns);
            cut.overlaps.push(Piece { level, ns });
            span = next;
        }
        cut.reach_ns = now_ns;
    }

    /// Leaves the fewest pieces that will do, and room for at least `more`.
    #[cold]
    fn merge_pieces(&mut self, chain: &mut Chain, more: usize) {
        let mut spans = std::mem::take(&mut self.scratch);
        spans.clear();
        let is_cut = |&span: &u32| self.nodes[span as usize].first_piece != NONE;
        spans.extend(self.spans(chain).filter(is_cut));
        spans.reverse();
        let cut = chain.cut.get_or_insert_default();
        let (pieces, mut kept) = (cut.overlaps.flatten(), 0);
        for (at, &span) in spans.iter().enumerate() {
            let next = (spans.get(at + 1)).map(|&next| self.nodes[next as usize].first_piece);
            let end = next.map_or(pieces.len(), |next| next as usize);
            let (first, node) = (kept, &mut self.nodes[span as usize]);
            let start = std::mem::replace(&mut node.first_piece, first as u32) as usize;
            pieces[start..end].sort_unstable_by_key(|piece| piece.level);
            for index in start..end {
                let Piece { level, ns } = pieces[index];
                let below = spans.partition_point(|&span| self.nodes[span as usize].level < level);
                let level = 2 * below as u32 + 1;
                if kept > first && pieces[kept - 1].level == level {
                    pieces[kept - 1].ns += ns;
                } else if ns > 0 {
                    (pieces[kept], kept) = (Piece { level, ns }, kept + 1);
                }
            }
        }
        cut.level = 0;
        for &span in &spans {
            cut.level += 2;
            self.nodes[span as usize].level = cut.level;
        }
        (cut.overlaps).keep(kept, more.max(chain.count as usize / 2));
        self.scratch = spans;
    }

    /// The span leaves `covered_ns` to the one before it.
    #[inline]
    fn unlink(&mut self, chain: &mut Chain, span: u32, covered_ns: u64) {
        let Node { previous, next, .. } = self.nodes[span as usize];
        if let Some(node) = self.nodes.get_mut(previous as usize) {
            (node.next, node.inner_ns) = (next, node.inner_ns + covered_ns);
        }
        match self.nodes.get_mut(next as usize) {
            Some(node) => node.previous = previous,
            None => chain.last = previous,
        }
        chain.count -= 1;
        if let Some(cut) = &chain.cut {
            if chain.is_empty() {
                chain.cut = None;
            } else if cut.overlaps.capacity()
                > (2 * BLOCK).max(PIECES_PER_SPAN * chain.count as usize)
            {
                self.merge_pieces(chain, 0);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A span's begin, as the step at which it came and its time.
    type Begin = (usize, i64);

    /// Paints each nanosecond that a later span covers.
    fn naive_self_ns(begin: Begin, end_ns: i64, finished: &[(Begin, i64)]) -> u64 {
        let mut bare = vec![true; (end_ns - begin.1) as usize];
        for &((_, from), to) in finished.iter().filter(|(inner, _)| inner.0 > begin.0) {
            bare[(from - begin.1) as usize..(to - begin.1) as usize].fill(false);
        }
        bare.into_iter().filter(|&bare| bare).count() as u64
    }

    #[test]
    fn any_order_of_ends_matches_a_naive_union_in_bounded_memory() {
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut nesting, mut chain) = (Nesting::default(), Chain::EMPTY);
            let mut spans: Vec<Option<Begin>> =
                vec![None; random.usize(2..if seed % 8 == 0 { 120 } else { 24 })];
            let (mut finished, mut now) = (Vec::new(), -100);
            for step in 0..if seed % 8 == 0 { 1500 } else { 400 } {
                now += random.i64(0..6);
                let span = random.usize(..spans.len());
                match spans[span].take() {
                    None => {
                        nesting.open(&mut chain, span as u32, now);
                        spans[span] = Some((step, now));
                    }
                    Some(_) if random.u8(..8) == 0 => nesting.cancel(&mut chain, span as u32),
                    Some(begin) => {
                        let closed = nesting.close(&mut chain, span as u32, now);
                        let expected = naive_self_ns(begin, now, &finished);
                        assert_eq!(closed.self_ns, expected, "seed {seed}, step {step}");
                        assert_eq!(closed.ns as i64, now - begin.1);
                        finished.push((begin, now));
                    }
                }
                let open = spans.iter().flatten().count();
                let room = chain.cut.as_ref().map_or(0, |cut| cut.overlaps.capacity());
                assert!(
                    room <= (2 * BLOCK).max(PIECES_PER_SPAN * open),
                    "seed {seed}, step {step}"
                );
                assert_eq!(chain.is_empty(), open == 0);
            }
        }
    }
}
