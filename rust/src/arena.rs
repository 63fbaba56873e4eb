//! Memory that captured graphs share.

use crate::call::{c_string, check, output};
use crate::sys::{self, weir_arena};
use crate::{Block, Pool, Result, Stream};

/// Memory that graphs share, so that together they cost the peak of the largest. It stays until
/// the arena, its graphs and its blocks are gone.
#[derive(Debug)]
pub struct Arena {
    raw: *mut weir_arena,
    pool: Pool,
}

// SAFETY: every call of the C API is thread-safe.
unsafe impl Send for Arena {}
// SAFETY: as above.
unsafe impl Sync for Arena {}

impl Pool {
    /// A new arena. `name` is for messages.
    pub fn arena(&self, name: &str) -> Result<Arena> {
        let name = c_string(name, "name")?;
        // SAFETY: a live pool, a C string and a place for the result.
        let raw =
            unsafe { output(|raw| sys::weir_arena_create(self.as_raw(), name.as_ptr(), raw)) }?;
        let pool = self.clone();
        Ok(Arena { raw, pool })
    }
}

impl Arena {
    /// As [`Pool::alloc`], in or out of a capture. The block may lie in the scratch of a graph
    /// that was captured earlier, and loses its contents when that is replayed.
    pub fn alloc<'s>(&self, bytes: usize, stream: Stream<'s>) -> Result<Block<'s>> {
        let handle = self.pool.handle_of(stream)?;
        // SAFETY: a live arena and stream, and a place for the result, which nobody else owns.
        unsafe {
            let pointer = output(|out| sys::weir_arena_alloc(self.raw, bytes, handle, out))?;
            Ok(Block::adopt(&self.pool, pointer, bytes, stream))
        }
    }

    /// The capture that `stream` is in allocates from this arena, slices included.
    ///
    /// # Safety
    /// No two of the arena's graphs run at once, nor one beside other work on its blocks. A slice
    /// made in this capture is not read after an earlier graph's replay, until it is written again.
    pub unsafe fn join(&self, stream: Stream<'_>) -> Result<()> {
        let handle = self.pool.handle_of(stream)?;
        // SAFETY: a live pool, arena and stream.
        check(unsafe { sys::weir_pool_join_arena(self.pool.as_raw(), self.raw, handle) })
    }

    /// The bytes that the arena has come to cost.
    pub fn size(&self) -> Result<usize> {
        // SAFETY: a live arena and a place for the result.
        unsafe { output(|bytes| sys::weir_arena_size(self.raw, bytes)) }
    }
}

impl Drop for Arena {
    fn drop(&mut self) {
        // SAFETY: the arena is live, and never used again. Its pool is dropped after this.
        unsafe { sys::weir_arena_destroy(self.raw) };
    }
}
