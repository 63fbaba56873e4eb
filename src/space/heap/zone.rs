//! The two kinds of range.

/// What a range is for. The value is the first of its bins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u16)]
pub enum Zone {
    Small = 0,
    Large = 768,
}

impl Zone {
    /// What its bins reach to.
    pub fn largest_range(self) -> u64 {
        match self {
            Self::Small => 1 << 31,
            Self::Large => 1 << 47,
        }
    }

    pub fn other(self) -> Self {
        match self {
            Self::Small => Self::Large,
            Self::Large => Self::Small,
        }
    }

    #[inline(always)]
    pub(super) fn of_bin(bin: u16) -> Self {
        if bin < Self::Large as u16 {
            Self::Small
        } else {
            Self::Large
        }
    }
}
