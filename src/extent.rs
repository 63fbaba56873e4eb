//! Runs of addresses.

/// Blocks start at, and take up, multiples of this.
pub const ALIGNMENT: u64 = 256;
/// The same where a GPU may use them: what `cudaMalloc` gives, and textures need.
pub const GPU_ALIGNMENT: u64 = 512;
/// The smallest page, and the unit in which any memory is taken from a device.
pub const GRANULE: u64 = 2 << 20;

/// The addresses from `start` up to, but without, `end`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Extent {
    pub start: u64,
    pub end: u64,
}

impl Extent {
    /// Changes no `hull` that it is part of.
    pub const EMPTY: Self = Self {
        start: u64::MAX,
        end: 0,
    };

    #[inline]
    pub fn at(start: u64, size: u64) -> Self {
        let end = start + size;
        Self { start, end }
    }

    #[inline]
    pub fn size(self) -> u64 {
        self.end.saturating_sub(self.start)
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.start >= self.end
    }

    #[inline]
    pub fn covers(self, other: Self) -> bool {
        self.start <= other.start && other.end <= self.end
    }

    /// The smallest extent that covers both.
    #[inline]
    pub fn hull(self, other: Self) -> Self {
        Self {
            start: self.start.min(other.start),
            end: self.end.max(other.end),
        }
    }

    /// What both cover, or [`Self::EMPTY`].
    #[inline]
    pub fn overlap(self, other: Self) -> Self {
        let start = self.start.max(other.start);
        let end = self.end.min(other.end);
        if start < end {
            Self { start, end }
        } else {
            Self::EMPTY
        }
    }

    /// The granules that it covers, which may be none.
    pub fn whole_granules(self) -> Self {
        Self {
            start: self.start.next_multiple_of(GRANULE),
            end: self.end / GRANULE * GRANULE,
        }
    }

    /// The granules that it touches.
    pub fn in_granules(self) -> Self {
        Self {
            start: self.start / GRANULE * GRANULE,
            end: self.end.next_multiple_of(GRANULE),
        }
    }
}

/// Sorts disjoint extents, and joins those that touch.
pub fn runs(mut extents: Vec<Extent>) -> Vec<Extent> {
    extents.sort_unstable();
    extents.dedup_by(|next, run| {
        let touches = run.end == next.start;
        if touches {
            run.end = next.end;
        }
        touches
    });
    extents
}
