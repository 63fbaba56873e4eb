//! Figures by size, for a plug-in whose host keeps them so.

use super::arguments::write_struct;
use super::pool::{weir_pool, with_pool};
use super::status::weir_status;
use crate::pool::Pool;
use crate::stats::Tally;

/// `added` and `removed` are totals since weir_pool_reset_totals.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct weir_tally {
    pub now: u64,
    pub peak: u64,
    pub added: u64,
    pub removed: u64,
}

/// Each array is for all, for small and for large. A small block has at most 1 MiB. Only the blocks
/// that follow `reuse=stream` on a GPU are counted, but all the memory that is held.
#[repr(C)]
pub struct weir_breakdown {
    pub blocks: [weir_tally; 3],
    pub requested_bytes: [weir_tally; 3],
    /// The pages, or segments, that are held.
    pub pages: [weir_tally; 3],
    pub reserved_bytes: [weir_tally; 3],
    /// Requests that had to wait, or failed.
    pub short_count: u64,
    pub synchronize_count: u64,
    pub oom_count: u64,
}

fn tally(tally: Tally) -> weir_tally {
    weir_tally {
        now: tally.now,
        peak: tally.peak,
        added: tally.added,
        removed: tally.removed(),
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_pool_breakdown(
    pool: *const weir_pool,
    breakdown: *mut weir_breakdown,
    breakdown_size: usize,
) -> weir_status {
    let read = |pool: &Pool| {
        let ours = pool.breakdown();
        let figures = weir_breakdown {
            blocks: ours.classes.map(|class| tally(class.blocks)),
            requested_bytes: ours.classes.map(|class| tally(class.requested_bytes)),
            pages: ours.classes.map(|class| tally(class.units)),
            reserved_bytes: ours.classes.map(|class| tally(class.reserved_bytes)),
            short_count: ours.shortages,
            synchronize_count: ours.synchronizations,
            oom_count: ours.ooms,
        };
        // SAFETY: the caller passes a struct of that size, or NULL.
        unsafe { write_struct(&figures, breakdown, breakdown_size, "breakdown") }
    };
    // SAFETY: the caller passes a live pool, or NULL.
    unsafe { with_pool(pool, read) }
}

/// The totals and counts of weir_breakdown restart from 0. Those of weir_stats never do.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_pool_reset_totals(pool: *mut weir_pool) -> weir_status {
    // SAFETY: the caller passes a live pool, or NULL.
    unsafe {
        with_pool(pool, |pool| {
            pool.reset_totals();
            Ok(())
        })
    }
}
