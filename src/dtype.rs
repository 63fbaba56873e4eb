//! Element types, and the size of a dense tensor.

use std::fmt;

use crate::error::{Error, Result};

/// Name and bits of each type, in the order of the C API's numbers.
const TYPES: [(&str, u8); 20] = [
    ("float32", 32),
    ("float64", 64),
    ("float16", 16),
    ("uint8", 8),
    ("int32", 32),
    ("int8", 8),
    ("int64", 64),
    ("bool", 8),
    ("int16", 16),
    ("uint16", 16),
    ("uint32", 32),
    ("uint64", 64),
    ("bfloat16", 16),
    ("complex64", 64),
    ("complex128", 128),
    ("float8_e4m3fn", 8),
    ("float8_e5m2", 8),
    ("float4_e2m1fn", 4),
    ("int4", 4),
    ("uint4", 4),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dtype(u8);

impl Dtype {
    pub fn from_number(number: u32) -> Result<Self> {
        if (number as usize) < TYPES.len() {
            return Ok(Self(number as u8));
        }
        Err(Error::invalid(format_args!(
            "dtype {number} is unknown; use WEIR_FLOAT32 (0) to WEIR_UINT4 ({})",
            TYPES.len() - 1
        )))
    }

    pub fn name(self) -> &'static str {
        TYPES[usize::from(self.0)].0
    }

    pub fn tensor_bytes(self, shape: &[i64]) -> Result<usize> {
        if let Some(axis) = shape.iter().position(|&extent| extent < 0) {
            return Err(Error::invalid(format_args!(
                "shape[{axis}] is {}; a dimension cannot be negative",
                shape[axis]
            )));
        }
        // Saturating, so that a 0 after an overflow still gives an empty tensor.
        let element = u128::from(TYPES[usize::from(self.0)].1);
        let bits = (shape.iter()).fold(element, |bits, &n| bits.saturating_mul(n as u128));
        match isize::try_from(bits.div_ceil(8)) {
            Ok(bytes) => Ok(bytes as usize),
            Err(_) => Err(Error::invalid(format_args!(
                "the shape {shape:?} overflows: a {} tensor may have at most PTRDIFF_MAX bytes",
                self.name()
            ))),
        }
    }
}

pub struct Shape<'a>(pub Dtype, pub &'a [i64]);

impl fmt::Display for Shape<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 12;
        match self.1.len() {
            ..=SHOWN => write!(f, "{} {:?}", self.0.name(), self.1),
            rank => write!(f, "{} of {rank} dimensions", self.0.name()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bytes(dtype: u32, shape: &[i64]) -> Option<usize> {
        Dtype::from_number(dtype).ok()?.tensor_bytes(shape).ok()
    }

    #[test]
    fn sizes() {
        assert_eq!(bytes(14, &[]), Some(16));
        assert_eq!(bytes(18, &[3, 3]), Some(5));
        assert_eq!(bytes(0, &[i64::MAX, i64::MAX, i64::MAX, 0]), Some(0));
        assert_eq!(bytes(3, &[i64::MAX]), Some(isize::MAX as usize));
    }

    #[test]
    fn refusals() {
        assert_eq!(bytes(20, &[1]), None);
        assert_eq!(bytes(0, &[0, -1]), None);
        assert_eq!(bytes(8, &[1 << 62]), None);
    }
}
