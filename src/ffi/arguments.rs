//! Reading the caller's arguments, and writing its results.

use std::borrow::Cow;
use std::ffi::{CStr, c_char};
use std::mem::MaybeUninit;
use std::ptr::null_mut;

use crate::error::{Error, Kind, Result};

#[cold]
pub fn null(name: &str) -> Error {
    Error::invalid(format_args!("`{name}` is NULL; pass a valid pointer"))
}

/// # Safety
/// `pointer` is null or a live `T`.
#[inline]
pub unsafe fn reference<'a, T>(pointer: *const T, name: &str) -> Result<&'a T> {
    // SAFETY: the contract above.
    unsafe { pointer.as_ref() }.ok_or_else(|| null(name))
}

/// # Safety
/// `pointer` is null or a place for a `T`.
#[inline]
pub unsafe fn place<'a, T>(pointer: *mut T, name: &str) -> Result<&'a mut MaybeUninit<T>> {
    // SAFETY: the contract above.
    unsafe { pointer.cast::<MaybeUninit<T>>().as_mut() }.ok_or_else(|| null(name))
}

/// The place for a pointer result, set to NULL so that it stays so if the call fails.
///
/// # Safety
/// `pointer` is null or a place for a pointer.
#[inline]
pub unsafe fn cleared<'a, T>(pointer: *mut *mut T, name: &str) -> Result<&'a mut *mut T> {
    // SAFETY: the contract above.
    Ok(unsafe { place(pointer, name) }?.write(null_mut()))
}

/// # Safety
/// `text` is null or a C string.
#[inline]
pub unsafe fn optional_bytes<'a>(text: *const c_char) -> Option<&'a [u8]> {
    // SAFETY: the contract above.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_bytes())
}

/// # Safety
/// `text` is null or a C string.
#[inline]
pub unsafe fn bytes<'a>(text: *const c_char, name: &str) -> Result<&'a [u8]> {
    // SAFETY: the contract above.
    unsafe { optional_bytes(text) }.ok_or_else(|| null(name))
}

/// # Safety
/// `text` is null or a C string.
pub unsafe fn string<'a>(text: *const c_char, name: &str) -> Result<Cow<'a, str>> {
    // SAFETY: the contract above.
    unsafe { bytes(text, name) }.map(String::from_utf8_lossy)
}

/// NULL is no options.
///
/// # Safety
/// `text` is null or a C string.
pub unsafe fn options<'a>(text: *const c_char) -> Cow<'a, str> {
    // SAFETY: the contract above.
    String::from_utf8_lossy(unsafe { optional_bytes(text) }.unwrap_or_default())
}

/// Writes as much of `value`, which has no padding, as the caller's struct holds, and zeroes the
/// fields that are newer than this library.
///
/// # Safety
/// `out` is null or has room for `size` bytes.
pub unsafe fn write_struct<T>(value: &T, out: *mut T, size: usize, name: &str) -> Result<()> {
    const LARGEST: usize = 1 << 16;
    if out.is_null() {
        return Err(null(name));
    }
    if size > LARGEST {
        let message = format!("`{name}_size` is {size}; pass the sizeof of the struct");
        return Err(Error::invalid(message));
    }
    let (out, known) = (out.cast::<u8>(), size.min(size_of::<T>()));
    // SAFETY: both writes stay within `size` bytes, and the read within `value`.
    unsafe {
        out.copy_from_nonoverlapping(std::ptr::from_ref(value).cast(), known);
        out.add(known).write_bytes(0, size - known);
    }
    Ok(())
}

/// Hands over a copy of `text`, which has no NUL, for `weir_string_free`. The copy is malloc's, so
/// the caller may cut the string short before freeing it.
pub fn write_text(text: &str, out: &mut *mut c_char) -> Result<()> {
    // SAFETY: strndup reads at most `len` bytes.
    *out = unsafe { libc::strndup(text.as_ptr().cast(), text.len()) };
    if out.is_null() {
        return Err(Error::new(Kind::Internal, "malloc failed for a report"));
    }
    Ok(())
}
