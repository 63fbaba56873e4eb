//! Arenas: memory that graphs share.

use std::ffi::{c_char, c_void};

use super::arguments::{cleared, optional_bytes, place, reference};
use super::guard::{fail, guard};
use super::pool::{unusual_size, weir_alloc_flags, weir_pool, wishes_of, with_pool};
use super::status::{WEIR_OK, weir_status};
use super::tags;
use super::types::{stream_of, weir_stream};
use crate::blocks::{Label, MAX_TAG_BYTES};
use crate::cuda::state;
use crate::error::{Error, Result};
use crate::pool::{Arena, Pool, is_arena};
use crate::text::cut;

/// Memory that graphs share, so that together they cost the peak of the largest. The caller never
/// runs two of them at once, nor one beside other work on the arena's blocks. A block may lie in
/// the scratch of any graph that was captured before it was made, and loses its contents when that
/// is replayed. A block is freed by weir_pool_free, and goes back to the arena alone.
pub struct weir_arena(());

/// # Safety
/// `handle` is null or an arena that has not been destroyed.
unsafe fn with_arena(
    handle: *const weir_arena,
    call: impl FnOnce(&Arena) -> Result<()>,
) -> weir_status {
    // SAFETY: the contract above; a handle is the address of its `Arena`, which keeps its pool.
    unsafe {
        match reference(handle.cast::<Arena>(), "arena") {
            Ok(arena) => with_pool(std::ptr::from_ref::<Pool>(&arena.pool).cast(), |_| {
                call(arena)
            }),
            Err(error) => fail(error),
        }
    }
}

/// `name` is for messages, and may be NULL. Destroy the arena before its pool.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_arena_create(
    pool: *mut weir_pool,
    name: *const c_char,
    arena: *mut *mut weir_arena,
) -> weir_status {
    // SAFETY: the caller passes a live pool, a C string and a place for the result, or NULLs.
    unsafe {
        let arena = match cleared(arena, "arena") {
            Ok(arena) => arena,
            Err(error) => return fail(error),
        };
        with_pool(pool, |pool| {
            let name = cut(optional_bytes(name).unwrap_or_default(), MAX_TAG_BYTES);
            *arena = Box::into_raw(Arena::create(pool, &String::from_utf8_lossy(&name))?).cast();
            Ok(())
        })
    }
}

/// Waits for nothing. The memory follows the arena's last graph and last block. NULL is fine.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_arena_destroy(arena: *mut weir_arena) -> weir_status {
    if arena.is_null() {
        return WEIR_OK;
    }
    guard(|| {
        if is_arena(arena as usize) {
            // SAFETY: a pool knows this handle, so it is the box that `weir_arena_create` made.
            let arena = unsafe { Box::from_raw(arena.cast::<Arena>()) };
            if arena.pool.is_usable() {
                arena.destroy();
            }
        } else if !state::inherited_driver() {
            return Err(Error::invalid(format_args!(
                "{arena:p} is not an arena, or was already destroyed; pass what weir_arena_create gave"
            )));
        }
        Ok(())
    })
}

/// What the arena has come to cost, in units of 2 MiB. Its last page may stick out further.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_arena_size(
    arena: *const weir_arena,
    bytes: *mut usize,
) -> weir_status {
    // SAFETY: the caller passes a live arena and a place for the result, or NULLs.
    unsafe {
        with_arena(arena, |arena| {
            place(bytes, "bytes")?.write(arena.size() as usize);
            Ok(())
        })
    }
}

/// The capture that `stream` is in allocates from `arena`, on all its streams. WRONG_STATE if there
/// is none, or it has already allocated or freed in this pool.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_pool_join_arena(
    pool: *mut weir_pool,
    arena: *mut weir_arena,
    stream: weir_stream,
) -> weir_status {
    // SAFETY: the caller passes a live pool and a live arena, or NULLs.
    unsafe {
        with_pool(pool, |pool| {
            match reference(arena.cast::<Arena>(), "arena")? {
                arena if std::ptr::eq(&*arena.pool, pool) => arena.join(stream_of(stream)),
                arena => Err(Error::invalid(format_args!(
                    "the arena belongs to {}, and not to this one; create it in the pool that the capture uses",
                    arena.pool
                ))),
            }
        })
    }
}

/// As weir_pool_alloc, in or out of a capture.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_arena_alloc(
    arena: *mut weir_arena,
    bytes: usize,
    stream: weir_stream,
    ptr: *mut *mut c_void,
) -> weir_status {
    // SAFETY: the same contract.
    unsafe { weir_arena_alloc_with(arena, bytes, stream, 0, ptr) }
}

/// As weir_pool_alloc_with. Under `reuse=stream` a block stays with its stream's handle for as
/// long as the arena lives, as in PyTorch's pools.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_arena_alloc_with(
    arena: *mut weir_arena,
    bytes: usize,
    stream: weir_stream,
    flags: weir_alloc_flags,
    ptr: *mut *mut c_void,
) -> weir_status {
    // SAFETY: the caller passes a place for the result, or NULL.
    let ptr = match unsafe { cleared(ptr, "ptr") } {
        Ok(ptr) => ptr,
        Err(error) => return fail(error),
    };
    let alloc = |arena: &Arena| {
        let (wishes, stream) = (wishes_of(flags)?, stream_of(stream));
        if bytes as isize <= 0 {
            return unusual_size(bytes);
        }
        let alloc =
            |tag: &[u8]| arena.alloc(bytes as u64, stream, wishes, &Label { tag, tensor: None });
        *ptr = tags::with_tag(alloc)? as *mut c_void;
        Ok(())
    };
    // SAFETY: the caller passes a live arena, or NULL.
    unsafe { with_arena(arena, alloc) }
}

/// Makes free memory of the arena a live block again, to restore a checkpoint. The caller sees to it
/// that no queued work still uses the arena's freed blocks. INVALID_ARGUMENT if any of it is in
/// use, or is not the arena's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_arena_claim(
    arena: *mut weir_arena,
    ptr: *mut c_void,
    bytes: usize,
) -> weir_status {
    let claim = |arena: &Arena| match bytes as isize {
        0 => Err(Error::invalid(
            "`bytes` is 0; give the size that the block had",
        )),
        ..0 => unusual_size(bytes),
        _ => tags::with_tag(|tag| {
            arena.claim(ptr as u64, bytes as u64, &Label { tag, tensor: None })
        }),
    };
    // SAFETY: the caller passes a live arena, or NULL.
    unsafe { with_arena(arena, claim) }
}
