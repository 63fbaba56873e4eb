//! A walk over all that a pool holds.

use std::ffi::{c_char, c_void};

use super::arenas::weir_arena;
use super::arguments::null;
use super::pool::{weir_pool, with_pool};
use super::status::weir_status;
use super::types::weir_stream;
use crate::pool::Pool;
use crate::space::{Hold, Stream, Wait};

pub type weir_range_state = u32;
pub const WEIR_RANGE_FREE: weir_range_state = 0;
pub const WEIR_RANGE_LIVE: weir_range_state = 1;
/// Freed, but the device may still use it.
pub const WEIR_RANGE_PENDING: weir_range_state = 2;
/// Freed, and held for a graph or an arena.
pub const WEIR_RANGE_GRAPH: weir_range_state = 3;

/// Later versions may add fields.
#[repr(C)]
pub struct weir_range {
    pub address: *mut c_void,
    /// With rounding.
    pub bytes: u64,
    /// 0 unless it is live.
    pub requested_bytes: u64,
    /// The consecutive memory that it is part of, and that ranges tile.
    pub run_address: *mut c_void,
    pub run_bytes: u64,
    /// "" if none.
    pub tag: *const c_char,
    /// NULL if none, or if it has been destroyed.
    pub arena: *mut weir_arena,
    /// The owner of a live block under `reuse=stream`, and otherwise WEIR_STREAM_ANY.
    pub stream: weir_stream,
    pub state: weir_range_state,
    /// Whether the run is kept for small blocks.
    pub is_small: u32,
}

/// `range` and its tag are valid during the call. It must not unwind.
pub type weir_range_visitor =
    Option<unsafe extern "C" fn(range: *const weir_range, user: *mut c_void)>;

/// Reports each range as it was at one moment, by address. No lock is held in `visit`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_pool_visit(
    pool: *const weir_pool,
    visit: weir_range_visitor,
    user: *mut c_void,
) -> weir_status {
    let walk = |pool: &Pool| {
        let (visit, mut tag) = (visit.ok_or_else(|| null("visit"))?, Vec::<u8>::new());
        pool.visit(|piece, name, run| {
            tag.clear();
            tag.extend(name.iter().chain(&[0]));
            let range = weir_range {
                address: piece.extent.start as _,
                bytes: piece.extent.size(),
                requested_bytes: piece.block.map_or(0, |block| block.requested),
                run_address: run.start as _,
                run_bytes: run.size(),
                tag: tag.as_ptr().cast(),
                arena: piece.arena.unwrap_or(0) as _,
                stream: piece.stream.unwrap_or(Stream::ANY).handle() as _,
                state: match (piece.block, piece.hold) {
                    (Some(_), _) => WEIR_RANGE_LIVE,
                    (_, Hold::Until(Wait::Passed)) => WEIR_RANGE_FREE,
                    (_, Hold::Until(Wait::Graph)) => WEIR_RANGE_GRAPH,
                    _ => WEIR_RANGE_PENDING,
                },
                is_small: piece.is_small.into(),
            };
            // SAFETY: the caller's function, with the caller's data.
            unsafe { visit(&range, user) };
        });
        Ok(())
    };
    // SAFETY: the caller passes a live pool, or NULL.
    unsafe { with_pool(pool, walk) }
}
