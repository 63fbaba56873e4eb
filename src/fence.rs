//! The names by which the heap and the pages know unfinished device work.

/// Work that runs in one order: a stream, a stream within one capture, or the whole device.
/// Memory that a lane freed is at once its own to reuse, at the same address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LaneId(pub u32);

impl LaneId {
    /// The lane of memory that no work can touch any more, and of users who may take no other.
    pub const CLEAN: Self = Self(0);
    /// The lane of frees on no particular stream.
    pub const ANY: Self = Self(1);

    /// Whether a request could ever reuse its holes as they are.
    #[inline]
    pub fn has_a_user(self) -> bool {
        self.0 > Self::ANY.0
    }

    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// The work that a lane had been given by `tick` of the pool's clock. All lanes share that clock,
/// so a fence that has passed stays passed when its lane's number is given out again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fence {
    pub lane: LaneId,
    pub tick: u64,
}

impl Fence {
    pub const PASSED: Self = Self {
        lane: LaneId::CLEAN,
        tick: 0,
    };
}

/// The stream that made a block, and that alone gets it back, under `reuse=stream`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct OwnerId(pub u32);

impl OwnerId {
    /// The block goes to the stream that frees it, and to anybody once that has got there.
    pub const NONE: Self = Self(0);
}

/// Memory that graphs share, by its place in its pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ArenaId(pub u32);

/// The stream on which a block was made, whatever its rule of reuse. 0 is the NULL stream.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Maker(pub u32);

/// The memory of a tag that is set apart, by its place in its pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct WardId(pub u32);
