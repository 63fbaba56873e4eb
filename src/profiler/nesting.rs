//! Self time: how much of a span is covered by the spans wholly inside it, however they overlap,
//! in memory that follows the open spans and not the finished ones.
//!
//! The open spans of a track form a list in the order of their begins, and those begins cut time
//! into *segments*, one after each span. A finished span is inside every open span that began
//! before it. So a covered moment is described by one *owner*, the last open span that began before
//! a span covering it: the moment is covered for the owner and for all spans before the owner. A
//! segment only keeps how long each owner has of it.
//!
//! Pairs of owner and segment never cross, so a track has fewer than two per open span. Closing a
//! span costs a step for each open span that began after it: none, when spans nest.

const NONE: u32 = u32::MAX;

/// The open spans of one stream or thread.
#[derive(Clone, Copy)]
pub struct Chain {
    last: u32,
}

impl Chain {
    pub const EMPTY: Self = Self { last: NONE };

    pub fn is_empty(self) -> bool {
        self.last == NONE
    }
}

/// Time in a segment whose owner began before the segment's span.
#[derive(Clone, Copy)]
struct Cover {
    owner: u64,
    ns: u64,
}

#[derive(Default)]
struct Node {
    /// Grows along a chain, and names the span as an owner.
    order: u64,
    begin_ns: i64,
    /// The time in this span's segment that it owns itself.
    own_ns: u64,
    covers: Vec<Cover>,
    /// Whether a later segment may have a cover that this span owns.
    owns_covers: bool,
    previous: u32,
    next: u32,
}

impl Node {
    fn cover(&mut self, owner: u64, ns: u64) {
        if owner == self.order {
            self.own_ns += ns;
        } else if let Some(cover) = self.covers.iter_mut().find(|cover| cover.owner == owner) {
            cover.ns += ns;
        } else if ns > 0 {
            self.covers.reserve_exact(1);
            self.covers.push(Cover { owner, ns });
        }
    }

    /// Removes the covers whose owner `goes`, and returns their time.
    fn uncover(&mut self, goes: impl Fn(u64) -> bool) -> u64 {
        let gone = self.covers.extract_if(.., |cover| goes(cover.owner));
        let ns = gone.map(|cover| cover.ns).sum();
        self.covers.shrink_to(self.covers.len() + 1);
        ns
    }

    /// The time in this segment that is covered for the span `order`.
    fn covered_for(&self, order: u64) -> u64 {
        let covers = self.covers.iter().filter(|cover| cover.owner >= order);
        self.own_ns + covers.map(|cover| cover.ns).sum::<u64>()
    }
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
    opened: u64,
}

impl Nesting {
    /// At worst: a node, and a heap block of two covers, a spare one and malloc's header.
    pub const BYTES_PER_SPAN: usize = size_of::<Node>() + 4 * size_of::<Cover>();

    /// Makes room for exactly the numbers below `spans`. No span above may be open.
    pub fn set_capacity(&mut self, spans: usize) {
        self.nodes.truncate(spans);
        self.nodes.shrink_to(spans);
        self.nodes.reserve_exact(spans - self.nodes.len());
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
        self.opened += 1;
        let node = &mut self.nodes[span as usize];
        (node.order, node.begin_ns, node.own_ns) = (self.opened, begin_ns, 0);
        (node.previous, node.next, node.owns_covers) = (chain.last, NONE, false);
        if let Some(previous) = self.nodes.get_mut(chain.last as usize) {
            previous.next = span;
        }
        chain.last = span;
    }

    #[inline]
    pub fn close(&mut self, chain: &mut Chain, span: u32, end_ns: i64) -> Closed {
        let node = &mut self.nodes[span as usize];
        node.covers = Vec::new();
        let (begin_ns, previous, next) = (node.begin_ns, node.previous, node.next);
        let mut covered_ns = node.own_ns;
        if next != NONE {
            covered_ns += self.cover_later_segments(span, end_ns);
        }
        let segment_ns = self.segment_ns(span, end_ns);
        if let Some(previous) = self.nodes.get_mut(previous as usize) {
            previous.own_ns += segment_ns;
        }
        self.unlink(chain, previous, next);
        let ns = (end_ns - begin_ns) as u64;
        Closed {
            begin_ns,
            ns,
            self_ns: ns - covered_ns,
        }
    }

    /// Takes out a span that has no end. What it covered goes to the span before it.
    pub fn cancel(&mut self, chain: &mut Chain, span: u32) {
        let node = std::mem::take(&mut self.nodes[span as usize]);
        let heir = self.order_of(node.previous);
        let mut later = if node.owns_covers { node.next } else { NONE };
        while let Some(segment) = self.nodes.get_mut(later as usize) {
            let ns = segment.uncover(|owner| owner == node.order);
            if let Some(heir) = heir {
                segment.cover(heir, ns);
            }
            later = segment.next;
        }
        if let Some(previous) = self.nodes.get_mut(node.previous as usize) {
            previous.own_ns += node.own_ns;
            previous.owns_covers |= node.owns_covers;
            for cover in node.covers {
                previous.cover(cover.owner, cover.ns);
            }
        }
        self.unlink(chain, node.previous, node.next);
    }

    /// Lays `span` over the segments after its own, and returns what was covered for it there.
    #[cold]
    fn cover_later_segments(&mut self, span: u32, end_ns: i64) -> u64 {
        let node = &self.nodes[span as usize];
        let (order, heir, mut later) = (node.order, self.order_of(node.previous), node.next);
        let (previous, mut covered_ns) = (node.previous, 0);
        if let Some(previous) = self.nodes.get_mut(previous as usize) {
            previous.owns_covers = true;
        }
        while later != NONE {
            let segment_ns = self.segment_ns(later, end_ns);
            let segment = &mut self.nodes[later as usize];
            covered_ns += segment.covered_for(order);
            segment.uncover(|owner| owner <= order);
            if let Some(heir) = heir {
                segment.cover(heir, segment_ns - segment.covered_for(order));
            }
            later = segment.next;
        }
        covered_ns
    }

    fn order_of(&self, span: u32) -> Option<u64> {
        self.nodes.get(span as usize).map(|node| node.order)
    }

    #[inline]
    fn segment_ns(&self, span: u32, now_ns: i64) -> u64 {
        let node = &self.nodes[span as usize];
        let next = self.nodes.get(node.next as usize);
        (next.map_or(now_ns, |next| next.begin_ns) - node.begin_ns) as u64
    }

    #[inline]
    fn unlink(&mut self, chain: &mut Chain, previous: u32, next: u32) {
        if let Some(node) = self.nodes.get_mut(previous as usize) {
            node.next = next;
        }
        match self.nodes.get_mut(next as usize) {
            Some(node) => node.previous = previous,
            None => chain.last = previous,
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
            let mut spans: Vec<Option<Begin>> = vec![None; random.usize(2..24)];
            let (mut finished, mut now) = (Vec::new(), -100);
            for step in 0..400 {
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
                let covers: usize = nesting.nodes.iter().map(|n| n.covers.capacity()).sum();
                assert!(covers <= 3 * open, "seed {seed}, step {step}");
                assert_eq!(chain.is_empty(), open == 0);
            }
        }
    }
}
