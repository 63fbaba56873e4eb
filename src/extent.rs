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

/// A set of addresses, as runs that neither overlap nor touch: each end, by its start.
#[derive(Clone, Default)]
pub struct Runs(std::collections::BTreeMap<u64, u64>);

impl Runs {
    /// Those that overlap or touch `extent`, from the highest down.
    fn near(&self, extent: Extent) -> impl Iterator<Item = Extent> {
        let below = self.0.range(..=extent.end).rev();
        let below = below.map(|(&start, &end)| Extent { start, end });
        below.take_while(move |run| run.end >= extent.start)
    }

    /// From the highest down.
    pub fn within(&self, extent: Extent) -> Vec<Extent> {
        let parts = self.near(extent).map(|run| run.overlap(extent));
        parts.filter(|part| !part.is_empty()).collect()
    }

    /// The least extent that has all of `extent` that is not in the set.
    pub fn hull_of_gaps(&self, extent: Extent) -> Extent {
        let parts = self.within(extent);
        let start = parts
            .last()
            .filter(|part| part.start == extent.start)
            .map_or(extent.start, |part| part.end);
        let end = parts
            .first()
            .filter(|part| part.end == extent.end)
            .map_or(extent.end, |part| part.start);
        if start < end {
            Extent { start, end }
        } else {
            Extent::EMPTY
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = Extent> {
        self.0.iter().map(|(&start, &end)| Extent { start, end })
    }

    /// Says how many bytes are new.
    pub fn add(&mut self, extent: Extent) -> u64 {
        let (mut whole, mut known) = (extent, 0);
        for run in Vec::from_iter(self.near(extent)) {
            self.0.remove(&run.start);
            (whole, known) = (whole.hull(run), known + run.size());
        }
        self.0.insert(whole.start, whole.end);
        whole.size() - known
    }

    pub fn remove(&mut self, extent: Extent) {
        for run in Vec::from_iter(self.near(extent)) {
            self.0.remove(&run.start);
            let ends = [(run.start, extent.start), (extent.end, run.end)];
            self.0
                .extend(ends.into_iter().filter(|(start, end)| start < end));
        }
    }
}
