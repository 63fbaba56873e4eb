//! Element types.

use super::arguments::{null, place};
use super::guard::guard;
use super::status::weir_status;
use crate::dtype::Dtype;
use crate::error::{Error, Result};

/// An element type. 0 to 12 are MXNet's numbers. The 4-bit types pack two to a byte.
pub type weir_dtype = u32;
pub const WEIR_FLOAT32: weir_dtype = 0;
pub const WEIR_FLOAT64: weir_dtype = 1;
pub const WEIR_FLOAT16: weir_dtype = 2;
pub const WEIR_UINT8: weir_dtype = 3;
pub const WEIR_INT32: weir_dtype = 4;
pub const WEIR_INT8: weir_dtype = 5;
pub const WEIR_INT64: weir_dtype = 6;
pub const WEIR_BOOL: weir_dtype = 7;
pub const WEIR_INT16: weir_dtype = 8;
pub const WEIR_UINT16: weir_dtype = 9;
pub const WEIR_UINT32: weir_dtype = 10;
pub const WEIR_UINT64: weir_dtype = 11;
pub const WEIR_BFLOAT16: weir_dtype = 12;
pub const WEIR_COMPLEX64: weir_dtype = 13;
pub const WEIR_COMPLEX128: weir_dtype = 14;
pub const WEIR_FLOAT8_E4M3FN: weir_dtype = 15;
pub const WEIR_FLOAT8_E5M2: weir_dtype = 16;
pub const WEIR_FLOAT4_E2M1FN: weir_dtype = 17;
pub const WEIR_INT4: weir_dtype = 18;
pub const WEIR_UINT4: weir_dtype = 19;

/// # Safety
/// `shape` is null or has `ndim` elements.
pub(super) unsafe fn shape_of<'a>(shape: *const i64, ndim: usize) -> Result<&'a [i64]> {
    const MAX_DIMENSIONS: usize = 1024;
    match ndim {
        0 => Ok(&[]),
        _ if shape.is_null() => Err(null("shape")),
        // SAFETY: the contract above.
        1..=MAX_DIMENSIONS => Ok(unsafe { std::slice::from_raw_parts(shape, ndim) }),
        _ => Err(Error::invalid(format_args!(
            "`ndim` is {ndim}; a shape has at most {MAX_DIMENSIONS} dimensions"
        ))),
    }
}

/// Bytes of a dense tensor. No dimensions: one element. Negative or overflowing extents, and more
/// than 1024 dimensions, are invalid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_tensor_bytes(
    dtype: weir_dtype,
    shape: *const i64,
    ndim: usize,
    bytes: *mut usize,
) -> weir_status {
    guard(|| {
        // SAFETY: the caller passes `ndim` extents and a place for the result, or NULLs.
        let (shape, bytes) = unsafe { (shape_of(shape, ndim)?, place(bytes, "bytes")?) };
        bytes.write(Dtype::from_number(dtype)?.tensor_bytes(shape)?);
        Ok(())
    })
}
