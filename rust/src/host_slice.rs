//! Typed, initialised memory of a "host" pool.

use std::fmt;
use std::mem::MaybeUninit;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

use crate::call::bytes_of;
use crate::{Block, Error, Pool, Result, Stream};

const HOST_ALIGNMENT: usize = 256;

/// A `Box<[T]>` whose memory is a "host" pool's.
pub struct HostSlice<T> {
    elements: NonNull<[T]>,
    _block: Block<'static>,
}

// SAFETY: it owns its elements, as a box does.
unsafe impl<T: Send> Send for HostSlice<T> {}
// SAFETY: as above.
unsafe impl<T: Sync> Sync for HostSlice<T> {}

impl Pool {
    /// `len` copies of `value`. For "host" pools only.
    pub fn host_filled<T: Copy>(&self, len: usize, value: T) -> Result<HostSlice<T>> {
        let mut slice = self.host_uninit(len)?;
        slice.fill(MaybeUninit::new(value));
        // SAFETY: every element has been written.
        Ok(unsafe { slice.assume_init() })
    }

    /// A copy of `source`. For "host" pools only.
    pub fn host_copied<T: Copy>(&self, source: &[T]) -> Result<HostSlice<T>> {
        let mut slice = self.host_uninit(source.len())?;
        for (place, &value) in slice.iter_mut().zip(source) {
            place.write(value);
        }
        // SAFETY: every element has been written.
        Ok(unsafe { slice.assume_init() })
    }

    fn host_uninit<T>(&self, len: usize) -> Result<HostSlice<MaybeUninit<T>>> {
        const {
            assert!(
                align_of::<T>() <= HOST_ALIGNMENT,
                "T is aligned too strictly"
            )
        };
        // Not "pinned": a copy from or to it is still running when the borrow of a slice ends.
        if self.device() != "host" {
            return Err(Error::InvalidArgument(format!(
                "a host slice needs a \"host\" pool, and this one is on \"{}\"",
                self.device()
            )));
        }
        let block = self.alloc(bytes_of::<T>(len)?, Stream::DEFAULT)?;
        let first = NonNull::new(block.as_ptr().cast()).unwrap_or(NonNull::dangling());
        Ok(HostSlice {
            elements: NonNull::slice_from_raw_parts(first, len),
            _block: block,
        })
    }
}

impl<T> HostSlice<MaybeUninit<T>> {
    /// # Safety
    /// Every element has been written.
    unsafe fn assume_init(self) -> HostSlice<T> {
        HostSlice {
            elements: NonNull::slice_from_raw_parts(self.elements.cast(), self.elements.len()),
            _block: self._block,
        }
    }
}

impl<T> Deref for HostSlice<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the elements are aligned and initialised, and the block lives as long as `self`.
        unsafe { self.elements.as_ref() }
    }
}

impl<T> DerefMut for HostSlice<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as for `deref`, and nothing else leads to the block.
        unsafe { self.elements.as_mut() }
    }
}

impl<T: fmt::Debug> fmt::Debug for HostSlice<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.deref().fmt(formatter)
    }
}
