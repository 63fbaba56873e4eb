//! The time of one track whose spans overlap, in pieces. Each has a *level*: that of the latest
//! begun of the finished spans that cover it. Ending a span raises the pieces since its begin to
//! its own level, and those that were lower are its self time.
//!
//! A tree over blocks of pieces keeps the two lowest levels under each node. Where only the lowest
//! has to rise, the node alone is changed, so an end takes a logarithm of steps on average.

pub const BLOCK: usize = 8;

#[derive(Clone, Copy)]
#[repr(Rust, packed(4))]
pub struct Piece {
    pub level: u32,
    pub ns: u64,
}

#[derive(Clone, Copy)]
struct Summary {
    /// What is below may not have heard that it has risen.
    lowest: u32,
    second: u32,
    /// At the lowest level.
    ns: u64,
}

impl Summary {
    const EMPTY: Self = Self::of(Piece {
        level: u32::MAX,
        ns: 0,
    });

    const fn of(piece: Piece) -> Self {
        Self {
            lowest: piece.level,
            second: u32::MAX,
            ns: piece.ns,
        }
    }

    fn with(self, other: Self) -> Self {
        let lowest = self.lowest.min(other.lowest);
        let part = |of: Self| match of.lowest == lowest {
            true => (of.second, of.ns),
            false => (of.lowest, 0),
        };
        let (own, others) = (part(self), part(other));
        Self {
            lowest,
            second: own.0.min(others.0),
            ns: own.1 + others.1,
        }
    }
}

#[derive(Default)]
pub struct Overlaps {
    /// In the order of time. Only `keep` makes room.
    pieces: Vec<Piece>,
    /// The children of node `n` are `2n` and `2n + 1`.
    tree: Vec<Summary>,
    /// The pieces from here on are not in the tree yet.
    fresh: usize,
}

impl Overlaps {
    /// The tree may have half again the leaves that it needs.
    pub const BYTES_PER_PIECE: usize = size_of::<Piece>() + 3 * size_of::<Summary>() / BLOCK;

    /// The pieces with their true levels, to be rewritten. `keep` must follow.
    pub fn flatten(&mut self) -> &mut [Piece] {
        let leaves = self.tree.len() / 2;
        (1..2 * leaves).for_each(|at| self.pass_down(at, at.saturating_sub(leaves) * BLOCK));
        &mut self.pieces
    }

    /// Leaves the first `count` pieces, and room for `more`.
    pub fn keep(&mut self, count: usize, more: usize) {
        // Of few different sizes, which malloc would each keep a cache of.
        let step = ((count + more).next_power_of_two() / 8).max(BLOCK);
        let capacity = (count + more).next_multiple_of(step);
        let leaves = (capacity / BLOCK).next_power_of_two();
        self.pieces.truncate(count);
        if self.pieces.capacity() != capacity {
            let old = std::mem::replace(&mut self.pieces, Vec::with_capacity(capacity));
            self.pieces.extend(old);
            self.tree = vec![Summary::EMPTY; 2 * leaves];
        }
        self.tree.fill(Summary::EMPTY);
        self.fresh = 0;
    }

    pub fn count(&self) -> usize {
        self.pieces.len()
    }

    pub fn capacity(&self) -> usize {
        self.pieces.capacity()
    }

    pub fn push(&mut self, piece: Piece) {
        self.pieces.push(piece);
    }

    /// Raises the pieces from `first` on to `level`, which none has. Gives the time that rose.
    pub fn raise(&mut self, first: usize, level: u32) -> u64 {
        let ns = self.raise_under(1, (0, self.tree.len() / 2 * BLOCK), (first, level));
        self.fresh = self.pieces.len();
        ns
    }

    fn raise_under(&mut self, at: usize, (start, end): (usize, usize), to: (usize, u32)) -> u64 {
        let (node, (first, level)) = (self.tree[at], to);
        if start >= self.pieces.len() {
            return 0;
        }
        if end <= self.fresh {
            if end <= first || node.lowest > level {
                return 0;
            }
            if start >= first && node.second > level {
                self.tree[at].lowest = level;
                return node.ns;
            }
        }
        self.pass_down(at, start);
        if end - start > BLOCK {
            let middle = (start + end) / 2;
            let ns = self.raise_under(2 * at, (start, middle), to)
                + self.raise_under(2 * at + 1, (middle, end), to);
            self.tree[at] = self.tree[2 * at].with(self.tree[2 * at + 1]);
            return ns;
        }
        let (mut summary, mut ns) = (Summary::EMPTY, 0);
        for (index, piece) in (start..end).zip(&mut self.pieces[start..]) {
            if index >= first && piece.level < level {
                (piece.level, ns) = (level, ns + piece.ns);
            }
            summary = summary.with(Summary::of(*piece));
        }
        self.tree[at] = summary;
        ns
    }

    /// `start` is the node's first piece, if it is a leaf.
    fn pass_down(&mut self, at: usize, start: usize) {
        let lowest = self.tree[at].lowest;
        if let Some(children) = self.tree.get_mut(2 * at..2 * at + 2) {
            (children.iter_mut()).for_each(|child| child.lowest = child.lowest.max(lowest));
        } else if let Some(known) = self.pieces.get_mut(start..self.fresh.min(start + BLOCK)) {
            (known.iter_mut()).for_each(|piece| piece.level = piece.level.max(lowest));
        }
    }
}
