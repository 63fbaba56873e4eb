//! Stream handles that cannot outlive their streams.

use std::ffi::c_void;
use std::marker::PhantomData;

use crate::sys::weir_stream;
use crate::{Error, Result};

/// A CUDA stream that lives for at least `'s`. Host pools ignore it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stream<'s> {
    handle: usize,
    is_imaginary: bool,
    lifetime: PhantomData<&'s ()>,
}

impl Stream<'_> {
    /// The legacy default stream of the thread's context.
    pub const DEFAULT: Self = Self::real(0);
    /// `WEIR_STREAM_ANY`: every stream of the device. Taking such a block back synchronises it.
    pub const ANY: Self = Self::real(usize::MAX);
    /// `WEIR_STREAM_IDLE`.
    pub(crate) const IDLE: Self = Self::real(-3isize as usize);
    const PER_THREAD: Self = Self::real(2);

    const fn real(handle: usize) -> Self {
        Self {
            handle,
            is_imaginary: false,
            lifetime: PhantomData,
        }
    }

    /// A `CUstream` or `cudaStream_t`.
    ///
    /// # Safety
    /// The stream is not destroyed while this value, or a block or span made on it, is in use.
    pub unsafe fn from_raw(handle: *mut c_void) -> Self {
        Self::real(handle.expose_provenance())
    }

    /// A stream of a "virtual" pool, which takes any number for one. All others refuse it.
    pub const fn imaginary(handle: u64) -> Self {
        Self {
            is_imaginary: true,
            ..Self::real(handle as usize)
        }
    }

    pub(crate) fn is_imaginary(self) -> bool {
        self.is_imaginary
    }

    /// The stream for a free that any thread may make: each has a per-thread stream of its own.
    pub(crate) fn for_any_thread(self) -> Self {
        if self == Self::PER_THREAD {
            Self::ANY
        } else {
            self
        }
    }

    /// Keeps made-up handles from the driver, which would follow them.
    #[inline]
    pub(crate) fn handle(self, is_for_virtual_device: bool) -> Result<weir_stream> {
        if self.is_imaginary && !is_for_virtual_device {
            let message = "an imaginary stream is for \"virtual\" pools only";
            return Err(Error::InvalidArgument(message.into()));
        }
        Ok(std::ptr::with_exposed_provenance_mut(self.handle))
    }
}
