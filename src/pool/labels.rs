//! What a caller can say about a block, for messages and reports.

use std::fmt;

use crate::dtype::Dtype;

#[derive(Clone, Copy, Default)]
pub struct Label<'a> {
    /// Empty: none.
    pub tag: &'a [u8],
    pub tensor: Option<(Dtype, &'a [i64])>,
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

    pub fn parts(&self) -> (Dtype, &[i64]) {
        match self {
            Self::Short(dtype, rank, extents) => (*dtype, &extents[..usize::from(*rank)]),
            Self::Long(dtype, extents) => (*dtype, extents),
        }
    }
}

impl fmt::Display for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 12;
        match self.parts() {
            (dtype, shape) if shape.len() > SHOWN => {
                write!(f, "{} of {} dimensions", dtype.name(), shape.len())
            }
            (dtype, shape) => write!(f, "{} {shape:?}", dtype.name()),
        }
    }
}
