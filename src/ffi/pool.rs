//! Pools: their life, blocks, streams and limits.

use std::ffi::{c_char, c_void};
use std::sync::Arc;

use super::arguments::{cleared, null, optional_bytes, options, place, reference, string};
use super::dtype::{shape_of, weir_dtype};
use super::guard::{Panic, bug, fail, guard, hot_guard, silence_panics};
use super::status::{WEIR_OK, weir_status};
use super::tags;
use super::types::{stream_of, weir_stream};
use crate::blocks::Label;
use crate::cuda::gpu::find_device;
use crate::cuda::stream::Stream;
use crate::device_name::DeviceName;
use crate::dtype::Dtype;
use crate::error::{Error, Result};
use crate::options::size;
use crate::os::cancel;
use crate::os::poison::Poisoned;
use crate::pool::{self, Config, Pool, Wishes};
use crate::space::Terms;

/// A pool of one device's memory.
pub struct weir_pool(());

/// Runs `call` on a pool that may be entered. A panic stops the pool for good.
///
/// # Safety
/// `handle` is null or a pool that has not been destroyed.
pub(super) unsafe fn with_pool(
    handle: *const weir_pool,
    call: impl FnOnce(&Pool) -> Result<()>,
) -> weir_status {
    let _deferred = cancel::defer();
    // SAFETY: the contract above.
    unsafe {
        with_hot_pool(handle, |pool| {
            pool.make_postponed_frees();
            call(pool)
        })
    }
}

/// `with_pool`, for calls that defer cancellation only where they may block.
///
/// # Safety
/// As for `with_pool`.
#[inline(always)]
unsafe fn with_hot_pool(
    handle: *const weir_pool,
    call: impl FnOnce(&Pool) -> Result<()>,
) -> weir_status {
    // SAFETY: the contract above; a handle is the address of its `Pool`.
    match unsafe { handle.cast::<Pool>().as_ref() } {
        Some(pool) if !pool.is_inherited() => hot_guard(|| call(pool), |why| stop(pool, why)),
        other => refuse(other),
    }
}

#[cold]
fn refuse(pool: Option<&Pool>) -> weir_status {
    fail(pool.map_or_else(|| null("pool"), Pool::why_unusable))
}

#[cold]
fn stop(pool: &Pool, panic: Panic) -> weir_status {
    pool.poison();
    match panic.is::<Poisoned>() {
        true => refuse(Some(pool)),
        false => bug(panic),
    }
}

/// `with_pool` for calls that are not on a hot path: these also clean up after destroyed pools.
///
/// # Safety
/// As for `with_pool`.
pub(super) unsafe fn tidy_with_pool(
    handle: *const weir_pool,
    call: impl FnOnce(&Pool) -> Result<()>,
) -> weir_status {
    // SAFETY: the contract above.
    unsafe {
        with_pool(handle, |pool| {
            pool::reap();
            call(pool)
        })
    }
}

/// `device` is one of:
///   "cuda:N"    GPU N, in its primary context. "cuda" is the thread's current GPU, else GPU 0.
///   "pinned:N"  page-locked host memory, usable from every GPU. "pinned" as for "cuda".
///   "host"      ordinary memory; needs no driver; streams are ignored.
///   "virtual"   addresses without memory, placed as on a GPU: try a workload against a card of
///               `capacity=` bytes. Needs no driver; each such pool is a card of its own.
/// Asking for a GPU never falls back to the host.
///
/// Options are "key=value,key=value", or NULL. Letter case and spaces around them don't matter.
/// A SIZE is "1.5GiB", "500MB", "4096B" or a share of the device, "80%". A bare number is bytes,
/// but from 1 to 100 it is refused, since MXNet's users mean a percentage.
///   name=TEXT      labels the pool in messages and reports.
///   limit=SIZE     the most that this pool may hold from the device. Default: none.
///   min=SIZE       taken at creation, or that fails. No trim, other pool or budget takes it
///                  away; only sleep does, until the wake. Default: none.
///   headroom=SIZE  leave this much of a GPU free for other libraries, by reusing idle memory
///                  rather than growing. It never fails a request. Default: 1%.
///   backend=mapped|plain   CUDA virtual memory, or cuMemAlloc, which legacy IPC and libraries
///                  that cache memory registrations (RDMA, CUDA-aware MPI) need.
///                  Default: mapped, or plain where the driver cannot map.
///   backend=counted   a "cuda" pool with no context, whose blocks are addresses without memory. They
///                  stand for another allocator's, in limits, budgets, verdicts and logs. Allocate
///                  before it does; free, and trim, after it has.
///   peers=on|off   let other GPUs' kernels reach the memory. Default: off, as cudaMallocAsync.
///   peers=copy     cudaMemcpy works between all GPUs: as peers=on if the memory is mapped, which
///                  by default it is only where all GPUs can be peers.
///   export=on|off  make mapped pages that NCCL can register, and others can import by a file
///                  descriptor. End a registration before its block is freed. Default: off.
///   reuse=any|stream   who gets a freed block. any: the stream that freed it, and others once
///                  the device has passed the free. stream: as in PyTorch and CuPy, only the
///                  stream that made it, whichever streams still use it; others get it after the
///                  device has been synchronised, when memory is short or on a trim. Default: any.
///   wait=SECONDS   how long a request that would otherwise fail waits for queued frees.
///                  Default: 30.
///   sources=some|all|off   which blocks are traced to the line that asked for them, for
///                  verdicts, reports and logs. some: those that make the pool grow, large ones
///                  while it keeps growing, and a sample of the rest. Default: some.
///   capacity=SIZE  the size of a "virtual" device. Default: 1TiB.
///   streams=on|off whether a "virtual" device tells streams apart, by their handles, and follows
///                  `reuse=`. Its work is always finished. Default: off.
/// $WEIR_POOL_OPTIONS gives defaults for the options of "cuda" pools.
/// $WEIR_GPU_LIMIT=SIZE caps what all pools of the process hold together on each GPU. It is the
/// operator's word: no option or call lifts it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_pool_create(
    device: *const c_char,
    options: *const c_char,
    pool: *mut *mut weir_pool,
) -> weir_status {
    guard(|| {
        silence_panics();
        // SAFETY: the caller passes a place for the result and C strings, or NULLs.
        let (pool, device, options) = unsafe {
            (
                cleared(pool, "pool")?,
                string(device, "device")?,
                self::options(options),
            )
        };
        pool::reap();
        // The device's list of pools owns it until it is destroyed.
        *pool = Arc::as_ptr(&Pool::create(find_device(&device)?, &options)?)
            .cast_mut()
            .cast();
        Ok(())
    })
}

/// Checks `device`, `options` and the environment as weir_pool_create would, but does not start
/// the driver, so it cannot tell whether a GPU exists.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_pool_check_options(
    device: *const c_char,
    options: *const c_char,
) -> weir_status {
    guard(|| {
        // SAFETY: the caller passes C strings, or NULLs.
        let (device, options) = unsafe { (string(device, "device")?, self::options(options)) };
        Config::read(DeviceName::parse_offline(&device)?, &options).map(drop)
    })
}

/// Waits for queued frees and returns the memory; what a graph still holds follows the graph.
/// With live blocks it fails with WRONG_STATE, names them, and changes nothing. If the driver
/// fails, so does this, and it can be repeated; in a dead context it succeeds. NULL is fine.
/// A pool that a bug has stopped waits for the device and returns everything, live blocks too.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_pool_destroy(pool: *mut weir_pool) -> weir_status {
    guard(|| {
        pool::reap();
        if pool.is_null() {
            Ok(())
        } else {
            pool::destroy(pool.cast())
        }
    })
}

/// The pool's device, with the GPU's number: "cuda:0", "pinned:0", "host" or "virtual". The text
/// is valid while the pool lives.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_pool_device(
    pool: *const weir_pool,
    device: *mut *const c_char,
) -> weir_status {
    guard(|| {
        // SAFETY: the caller passes a place for the result and a live pool, or NULLs.
        let (device, pool) = unsafe {
            (
                place(device, "device")?.write(std::ptr::null()),
                reference(pool.cast::<Pool>(), "pool")?,
            )
        };
        *device = pool.device_text().as_ptr();
        Ok(())
    })
}

/// Reads a SIZE as the options do. A share is of the pool's device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_pool_parse_size(
    pool: *const weir_pool,
    text: *const c_char,
    bytes: *mut usize,
) -> weir_status {
    // SAFETY: the caller passes a live pool, a C string and a place for the result, or NULLs.
    unsafe {
        with_pool(pool, |pool| {
            let size = size(string(text, "text")?.trim())?;
            place(bytes, "bytes")?.write(size.of(pool.device_bytes()) as usize);
            Ok(())
        })
    }
}

#[inline(never)]
fn alloc_tagged(pool: &Pool, bytes: u64, stream: Stream, wishes: Wishes) -> Result<u64> {
    let warm = |tag: &[u8]| match tag {
        [] => Err(false),
        _ => (pool.try_alloc_tagged(bytes, stream, wishes.terms, tag)).ok_or(true),
    };
    tags::peek(warm).or_else(|is_tagged| match is_tagged {
        false => alloc_untagged(pool, bytes, stream, wishes),
        true => tags::with_tag(|tag| {
            pool.alloc_labelled(bytes, stream, wishes, &Label { tag, tensor: None })
        }),
    })
}

#[inline(never)]
fn alloc_untagged(pool: &Pool, bytes: u64, stream: Stream, wishes: Wishes) -> Result<u64> {
    pool.alloc(bytes, stream, wishes)
}

#[cold]
pub(super) fn unusual_size(bytes: usize) -> Result<()> {
    match bytes {
        0 => Ok(()),
        _ => Err(Error::invalid(format_args!(
            "a block of {bytes} bytes is past PTRDIFF_MAX; look for an overflow or a negative size"
        ))),
    }
}

/// Blocks are 512-byte aligned (256 in a "host" pool), and their pages never change while they are
/// awake. 0 bytes gives NULL and WEIR_OK.
///
/// Order, as for cudaMallocAsync: work that follows the call on `stream` may use the block, and
/// work queued before the free, on the free's stream, may go on using it. The caller orders a free
/// after its allocation. The host may write a pinned block at once. A stream may be destroyed as
/// soon as the call returns. Weir never makes one of your streams wait for another.
///
/// The fit promise, for mapped and host pools outside a capture: a request fails only if it does
/// not fit, in whole pages, after every page without a live or graph-held block has been put to
/// use, whichever stream freed it and whichever of the process's pools holds it. A page is
/// 2 MiB, or larger up to 1/512 of the device or of the limits at creation, whichever is least.
/// Plain and pinned pools do the same with whole idle segments, which they cannot split.
///
/// Graphs need no extra call. A block allocated or freed on a capturing stream stays mapped, and
/// out of other hands, until some time after that graph and its executables are gone. A capture
/// reuses only blocks that it made itself; an older one counts as freed on WEIR_STREAM_ANY too. A
/// block allocated before a capture and freed after it is the caller's to keep alive.
/// A block goes from one stream of a capture to another once the graph's edges order the two.
/// A request or a trim that needs a destroyed graph's memory waits a moment for it.
/// Within one capture a stream is known by its handle alone, so one that has freed a block there
/// must not be destroyed, and its handle given to another branch, until the capture has ended.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_pool_alloc(
    pool: *mut weir_pool,
    bytes: usize,
    stream: weir_stream,
    ptr: *mut *mut c_void,
) -> weir_status {
    // SAFETY: the caller passes a live pool and a place for the result, or NULLs.
    unsafe { alloc::<false>(pool, bytes, stream, 0, ptr) }
}

/// How one request differs from the pool's defaults: 0, or any of these.
pub type weir_alloc_flags = u32;
/// The block follows `reuse=stream`, whatever the pool's other blocks do.
pub const WEIR_ALLOC_REUSE_STREAM: weir_alloc_flags = 1;
/// A promise, for speed under `reuse=stream`: the stream is not capturing, and its handle will
/// never mean another stream. A warm pool then makes no driver call for it.
pub const WEIR_ALLOC_VOUCHED: weir_alloc_flags = 2;
/// Wait for queued frees however long that takes, unless the pool was given `wait=`.
pub const WEIR_ALLOC_PATIENT: weir_alloc_flags = 4;

/// weir_pool_alloc for a plug-in, which keeps its host's promises on a pool that others share.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_pool_alloc_with(
    pool: *mut weir_pool,
    bytes: usize,
    stream: weir_stream,
    flags: weir_alloc_flags,
    ptr: *mut *mut c_void,
) -> weir_status {
    // SAFETY: the caller passes a live pool and a place for the result, or NULLs.
    unsafe { alloc::<true>(pool, bytes, stream, flags, ptr) }
}

#[inline(always)]
pub(super) fn wishes_of(flags: weir_alloc_flags) -> Result<Wishes> {
    if flags & !(WEIR_ALLOC_REUSE_STREAM | WEIR_ALLOC_VOUCHED | WEIR_ALLOC_PATIENT) != 0 {
        return Err(Error::invalid(format_args!(
            "`flags` is {flags:#x}; combine the constants WEIR_ALLOC_*"
        )));
    }
    let terms = Terms {
        stays_on_stream: flags & WEIR_ALLOC_REUSE_STREAM != 0,
        is_vouched: flags & WEIR_ALLOC_VOUCHED != 0,
    };
    let is_patient = flags & WEIR_ALLOC_PATIENT != 0;
    Ok(Wishes { terms, is_patient })
}

/// # Safety
/// `pool` is a live pool and `ptr` a place for the result, or they are null.
#[inline(always)]
unsafe fn alloc<const HAS_FLAGS: bool>(
    pool: *mut weir_pool,
    bytes: usize,
    stream: weir_stream,
    flags: weir_alloc_flags,
    ptr: *mut *mut c_void,
) -> weir_status {
    // SAFETY: the contract above.
    let Ok(ptr) = (unsafe { cleared(ptr, "ptr") }) else {
        return fail(null("ptr"));
    };
    let alloc = |pool: &Pool| {
        // Each caller has a copy of its own, or the compiler would inline it in neither.
        let wishes = wishes_of(if HAS_FLAGS { flags } else { 0 })?;
        if bytes as isize <= 0 {
            return unusual_size(bytes);
        }
        let (bytes, stream) = (bytes as u64, stream_of(stream));
        *ptr = match tags::are_in_use() {
            false => pool.alloc(bytes, stream, wishes)?,
            true => alloc_tagged(pool, bytes, stream, wishes)?,
        } as *mut c_void;
        Ok(())
    };
    // SAFETY: the contract above.
    unsafe { with_hot_pool(pool, alloc) }
}

/// weir_pool_alloc, sized by type and shape, which reports show. A NULL `tag` means the thread's tag.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_pool_alloc_tensor(
    pool: *mut weir_pool,
    tag: *const c_char,
    dtype: weir_dtype,
    shape: *const i64,
    ndim: usize,
    stream: weir_stream,
    ptr: *mut *mut c_void,
) -> weir_status {
    // SAFETY: the caller passes a place for the result, or NULL.
    let Ok(ptr) = (unsafe { cleared(ptr, "ptr") }) else {
        return fail(null("ptr"));
    };
    let alloc = |pool: &Pool| {
        // SAFETY: the caller passes a C string and `ndim` extents, or NULLs.
        let (tag, shape) = unsafe { (optional_bytes(tag), shape_of(shape, ndim)?) };
        let dtype = Dtype::from_number(dtype)?;
        let (bytes, tensor) = (dtype.tensor_bytes(shape)? as u64, Some((dtype, shape)));
        let alloc = |tag: &[u8]| {
            pool.alloc_labelled(
                bytes,
                stream_of(stream),
                Wishes::default(),
                &Label { tag, tensor },
            )
        };
        if bytes > 0 {
            *ptr = tag.map_or_else(|| tags::with_tag(alloc), alloc)? as *mut c_void;
        }
        Ok(())
    };
    // SAFETY: the caller passes a live pool, or NULL.
    unsafe { with_hot_pool(pool, alloc) }
}

/// NULL is fine. A pointer that is not a live block of this pool is refused. A free that fails
/// leaves the block live; in a dead context, and in a pool that a bug has stopped, frees succeed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_pool_free(
    pool: *mut weir_pool,
    ptr: *mut c_void,
    stream: weir_stream,
) -> weir_status {
    // SAFETY: the caller passes a live pool, or NULL.
    match unsafe { pool.cast::<Pool>().as_ref() } {
        Some(pool) if ptr.is_null() || pool.is_inherited() => WEIR_OK,
        Some(pool) => hot_guard(
            || pool.free(ptr as u64, stream_of(stream)),
            |why| {
                if why.is::<Poisoned>() {
                    WEIR_OK
                } else {
                    stop(pool, why)
                }
            },
        ),
        None => refuse(None),
    }
}

/// Adds an owner: the block lives until one more free, and is ordered after every free's stream.
/// Only the last free is counted and logged.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_pool_retain(pool: *mut weir_pool, ptr: *mut c_void) -> weir_status {
    // SAFETY: the caller passes a live pool, or NULL.
    unsafe { with_hot_pool(pool, |pool| pool.retain(ptr as u64)) }
}

/// Work on `stream`, which may be another GPU's, uses the block too. That stream must live until
/// the block is freed, and cannot be cudaStreamPerThread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_pool_record_stream(
    pool: *mut weir_pool,
    ptr: *mut c_void,
    stream: weir_stream,
) -> weir_status {
    // SAFETY: the caller passes a live pool, or NULL.
    unsafe {
        with_hot_pool(pool, |pool| {
            pool.record_stream(ptr as u64, stream_of(stream))
        })
    }
}

/// An optional promise, for speed: `stream` will be neither destroyed nor captured until it is
/// detached. A warm "cuda" pool then makes no driver call for it, as for the default stream.
/// Attaching twice does nothing. cudaStreamPerThread and WEIR_STREAM_ANY are INVALID_ARGUMENT,
/// and a capturing stream is WRONG_STATE.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_pool_attach_stream(
    pool: *mut weir_pool,
    stream: weir_stream,
) -> weir_status {
    // SAFETY: the caller passes a live pool, or NULL.
    unsafe { with_pool(pool, |pool| pool.attach(stream_of(stream))) }
}

/// NOT_FOUND if `stream` is not attached. Destroying a pool detaches its streams.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_pool_detach_stream(
    pool: *mut weir_pool,
    stream: weir_stream,
) -> weir_status {
    // SAFETY: the caller passes a live pool, or NULL.
    unsafe { with_pool(pool, |pool| pool.detach(stream_of(stream))) }
}

/// Waits for queued frees and returns idle memory, until at most `keep_bytes` are held. For frees on
/// WEIR_STREAM_ANY and under `reuse=stream` it synchronises the device, unless a capture is known.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_pool_trim(pool: *mut weir_pool, keep_bytes: usize) -> weir_status {
    // SAFETY: the caller passes a live pool, or NULL.
    unsafe {
        tidy_with_pool(pool, |pool| {
            pool.trim(keep_bytes as u64)?;
            pool.report_postponed_error()
        })
    }
}

/// Trims to fit. If live blocks need more, fails with WRONG_STATE. SIZE_MAX lifts the limit.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_pool_set_limit(pool: *mut weir_pool, bytes: usize) -> weir_status {
    // SAFETY: the caller passes a live pool, or NULL.
    unsafe { tidy_with_pool(pool, |pool| pool.set_limit(bytes as u64)) }
}

/// The same, but live blocks may need more: then the pool keeps what they do, and cannot grow.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_pool_limit_growth(pool: *mut weir_pool, bytes: usize) -> weir_status {
    // SAFETY: the caller passes a live pool, or NULL.
    unsafe { tidy_with_pool(pool, |pool| pool.limit_growth(bytes as u64)) }
}

/// A request that would succeed now, if nobody else takes memory; within 1% of the device, or two
/// pages, of the largest. It waits for nothing. Frees that the device has not got to yet are left
/// out, unless the request would synchronise the device for them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_pool_available(
    pool: *mut weir_pool,
    bytes: *mut usize,
) -> weir_status {
    // SAFETY: the caller passes a live pool and a place for the result, or NULLs.
    unsafe {
        tidy_with_pool(pool, |pool| {
            place(bytes, "bytes")?.write(pool.available()? as usize);
            Ok(())
        })
    }
}
