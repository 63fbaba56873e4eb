//! Buffers that grow and shrink in place.

use std::ffi::c_void;
use std::ops::{Deref, Range};

use crate::call::{check, output};
use crate::sys::{self, weir_pool, weir_status, weir_stream};
use crate::{Block, Error, Pool, Result, Stream};

/// A block whose memory comes and goes in pages of 2 MiB, in the order of its stream. It lends no
/// slice, since any part of it may have no memory. Its `bytes` are those that were reserved.
#[derive(Debug)]
#[must_use = "a buffer is freed when it is dropped"]
pub struct Buffer<'s>(Block<'s>);

type Change =
    unsafe extern "C" fn(*mut weir_pool, *mut c_void, usize, usize, weir_stream) -> weir_status;

impl Pool {
    /// Addresses for `bytes`, with no memory yet. It counts for what is committed.
    pub fn reserve<'s>(&self, bytes: usize, stream: Stream<'s>) -> Result<Buffer<'s>> {
        self.handle_of(stream)?;
        // SAFETY: a live pool, and a place for the result, which nobody else owns.
        unsafe {
            let pointer = output(|out| sys::weir_pool_reserve(self.as_raw(), bytes, out))?;
            Ok(Buffer(Block::adopt(self, pointer, bytes, stream)))
        }
    }
}

impl Buffer<'_> {
    /// Puts memory under these bytes, rounded out to whole pages. All or nothing.
    pub fn commit(&mut self, part: Range<usize>) -> Result<()> {
        self.change(sys::weir_pool_commit, part)
    }

    /// Gives up the whole pages among these bytes, once the work queued so far is done.
    pub fn decommit(&mut self, part: Range<usize>) -> Result<()> {
        self.change(sys::weir_pool_decommit, part)
    }

    /// Commits the first `bytes`, and decommits the rest.
    pub fn resize(&mut self, bytes: usize) -> Result<()> {
        let (pool, stream) = (self.pool().as_raw(), self.stream_handle()?);
        // SAFETY: a live pool, its buffer and a live stream.
        check(unsafe { sys::weir_pool_resize(pool, self.as_ptr(), bytes, stream) })
    }

    fn change(&mut self, change: Change, part: Range<usize>) -> Result<()> {
        let Some(bytes) = part.end.checked_sub(part.start) else {
            let message = format!("the range {part:?} ends before it starts");
            return Err(Error::InvalidArgument(message));
        };
        let (pool, stream) = (self.pool().as_raw(), self.stream_handle()?);
        // SAFETY: a live pool, its buffer and a live stream. The library checks the range.
        check(unsafe { change(pool, self.as_ptr(), part.start, bytes, stream) })
    }
}

impl<'s> Deref for Buffer<'s> {
    type Target = Block<'s>;

    fn deref(&self) -> &Block<'s> {
        &self.0
    }
}

/// A buffer that no longer changes, to record streams for or to free in another way.
impl<'s> From<Buffer<'s>> for Block<'s> {
    fn from(buffer: Buffer<'s>) -> Self {
        buffer.0
    }
}
