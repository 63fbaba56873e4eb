//! Untyped blocks, each freed exactly once.

use std::ffi::c_void;
use std::ops::BitOr;
use std::{mem, ptr};

use crate::call::{check, output};
use crate::{Pool, Result, Stream, sys};

/// How one request differs from the pool's defaults. Combine them with `|`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Flags(pub(crate) sys::weir_alloc_flags);

impl Flags {
    /// The pool's defaults.
    pub const NONE: Self = Self(0);
    /// The block follows `reuse=stream`, whatever the pool's other blocks do.
    pub const REUSE_STREAM: Self = Self(sys::WEIR_ALLOC_REUSE_STREAM);
    /// Wait for queued frees however long that takes, unless the pool was given `wait=`.
    pub const PATIENT: Self = Self(sys::WEIR_ALLOC_PATIENT);

    /// Adds the promise that makes `reuse=stream` free of driver calls.
    ///
    /// # Safety
    /// In each request with these flags, the stream is not capturing, and its handle will never
    /// mean another stream.
    pub const unsafe fn vouched(self) -> Self {
        Self(self.0 | sys::WEIR_ALLOC_VOUCHED)
    }

    /// An imaginary stream cannot capture and is nothing but its handle, so the promise holds.
    pub(crate) fn on(self, stream: Stream<'_>) -> sys::weir_alloc_flags {
        match stream.is_imaginary() && self.0 & sys::WEIR_ALLOC_REUSE_STREAM != 0 {
            true => self.0 | sys::WEIR_ALLOC_VOUCHED,
            false => self.0,
        }
    }
}

impl BitOr for Flags {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// Uninitialised memory, which is freed on the stream that it was made on when this is dropped.
/// It keeps its pool alive. Only `unsafe` code can reach the contents.
#[derive(Debug)]
#[must_use = "a block is freed when it is dropped"]
pub struct Block<'s> {
    pool: Pool,
    /// Null if the block is empty, or has been freed.
    pointer: *mut c_void,
    bytes: usize,
    stream: Stream<'s>,
}

// SAFETY: any thread may free a block, and this type never reads or writes its memory.
unsafe impl Send for Block<'_> {}
// SAFETY: as above.
unsafe impl Sync for Block<'_> {}

impl Pool {
    /// A block that work queued on `stream` from now on may use.
    #[inline]
    pub fn alloc<'s>(&self, bytes: usize, stream: Stream<'s>) -> Result<Block<'s>> {
        self.alloc_with(bytes, stream, Flags::NONE)
    }

    /// As [`Pool::alloc`], with flags.
    #[inline]
    pub fn alloc_with<'s>(
        &self,
        bytes: usize,
        stream: Stream<'s>,
        flags: Flags,
    ) -> Result<Block<'s>> {
        let (handle, flags) = (self.handle_of(stream)?, flags.on(stream));
        // SAFETY: a live pool and stream, and a place for the result, which nobody else owns.
        unsafe {
            let alloc = |out| sys::weir_pool_alloc_with(self.as_raw(), bytes, handle, flags, out);
            Ok(Block::adopt(self, output(alloc)?, bytes, stream))
        }
    }
}

impl<'s> Block<'s> {
    /// # Safety
    /// `pointer` is null or a live block of `pool`, which nobody else will free.
    #[inline]
    pub(crate) unsafe fn adopt(
        pool: &Pool,
        pointer: *mut c_void,
        bytes: usize,
        stream: Stream<'s>,
    ) -> Self {
        Self {
            pool: pool.clone(),
            pointer,
            bytes,
            stream: stream.for_any_thread(),
        }
    }

    /// Null for an empty block.
    #[inline]
    pub fn as_ptr(&self) -> *mut c_void {
        self.pointer
    }

    /// The pointer as a number, such as a `CUdeviceptr`.
    #[inline]
    pub fn address(&self) -> u64 {
        self.pointer.expose_provenance() as u64
    }

    /// The size that was asked for.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The pool that it came from.
    pub fn pool(&self) -> &Pool {
        &self.pool
    }

    /// Work on `stream` uses the block too, so its reuse waits for that stream as well.
    // `&mut` stops the caller from shortening `'s` to fit a stream that dies before the block.
    pub fn record_stream(&mut self, stream: Stream<'s>) -> Result<()> {
        let handle = self.pool.handle_of(stream)?;
        if self.pointer.is_null() {
            return Ok(());
        }
        // SAFETY: a live pool, its block, and a stream that outlives the block.
        check(unsafe { sys::weir_pool_record_stream(self.pool.as_raw(), self.pointer, handle) })
    }

    /// Frees the block after the work queued on `stream`, and on its own. If that fails, it is
    /// freed on [`Stream::ANY`], and the error is returned.
    #[inline]
    pub fn free_on(mut self, stream: Stream<'_>) -> Result<()> {
        if stream == self.stream || stream == Stream::ANY || stream.is_imaginary() {
            return self.release(stream);
        }
        // The memory's last owner may still have work queued on the block's own stream.
        if self.stream != Stream::ANY && self.record_stream(self.stream).is_ok() {
            return self.release(stream);
        }
        self.release(Stream::ANY)
    }

    /// Frees the block with no driver call and no wait. A stream callback may do so, as long as
    /// the block is not the last owner of its pool.
    ///
    /// # Safety
    /// No work uses the block any more, and its stream has got as far as its allocation.
    pub unsafe fn free_idle(mut self) -> Result<()> {
        self.release(Stream::IDLE)
    }

    pub(crate) fn stream_handle(&self) -> Result<sys::weir_stream> {
        self.pool.handle_of(self.stream)
    }

    #[inline]
    fn release(&mut self, stream: Stream<'_>) -> Result<()> {
        let pointer = mem::replace(&mut self.pointer, ptr::null_mut());
        if pointer.is_null() {
            return Ok(());
        }
        let free = |stream| {
            let handle = self.pool.handle_of(stream)?;
            // SAFETY: a live pool and stream, and its block, which a failed free leaves live.
            check(unsafe { sys::weir_pool_free(self.pool.as_raw(), pointer, handle) })
        };
        free(stream).inspect_err(|_| _ = free(Stream::ANY))
    }
}

impl Drop for Block<'_> {
    #[inline]
    fn drop(&mut self) {
        _ = self.release(self.stream);
    }
}
