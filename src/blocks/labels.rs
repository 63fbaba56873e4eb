//! What a caller can say about a block, for messages and reports.

use crate::dtype::{Dtype, Shape};

#[derive(Clone, Copy, Default)]
pub struct Label<'a> {
    /// Empty: none.
    pub tag: &'a [u8],
    pub tensor: Option<(Dtype, &'a [i64])>,
}

impl Label<'_> {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.tag.is_empty() && self.tensor.is_none()
    }
}

const INLINE: usize = 4;

/// The usual ranks need no allocation of their own.
pub enum Tensor {
    Short(Dtype, u8, [i64; INLINE]),
    Long(Dtype, Box<[i64]>),
}

impl Tensor {
    pub fn new(dtype: Dtype, shape: &[i64]) -> Self {
        let mut extents = [0; INLINE];
        match extents.get_mut(..shape.len()) {
            Some(used) => used.copy_from_slice(shape),
            None => return Self::Long(dtype, shape.into()),
        }
        Self::Short(dtype, shape.len() as u8, extents)
    }

    pub fn shape(&self) -> Shape<'_> {
        match self {
            Self::Short(dtype, rank, extents) => Shape(*dtype, &extents[..usize::from(*rank)]),
            Self::Long(dtype, extents) => Shape(*dtype, extents),
        }
    }
}
