//! The profiler.

use std::ffi::c_char;
use std::sync::Arc;

use super::arguments::{self, bytes, cleared, place, reference, string, write_struct, write_text};
use super::guard::{bug, guard, hot_guard, silence_panics};
use super::status::{WEIR_OK, weir_status};
use super::types::{
    WEIR_FORMAT_CHROME_TRACE, WEIR_FORMAT_JSON, WEIR_FORMAT_PROMETHEUS, WEIR_FORMAT_TEXT,
    stream_of, weir_format, weir_stream,
};
use crate::cuda::state;
use crate::cuda::stream::Stream;
use crate::error::{Error, Result};
use crate::profiler::{Handle, Profiler, roster};
use crate::report::profile::Timing;
use crate::report::{chrome_trace, profile_json, profile_metrics, profile_text};

/// Times spans of work, in memory that is decided at creation.
///
/// Options are written as for a pool; $WEIR_PROFILER_OPTIONS gives defaults.
///   memory=SIZE    all the memory that the profiler itself will ever use, 1MiB or more, leaving
///                  out the driver's and the text of reports. Default: 16MiB, which holds over
///                  1,000 names, and over 8,192 spans in flight on a stream or thread.
///   kernels=on|off also time every kernel on the device, without spans, through CUPTI. They are
///                  listed as "kernel/" and the demangled name. UNAVAILABLE if CUPTI is missing
///                  or another tool holds it; so are queries, until the next start, once
///                  torch.profiler has taken it. Default: off.
///   log=on|off     print the span's name and the device's allocated, reserved and peak bytes to
///                  stderr after each span. Default: off.
pub struct weir_profiler(Arc<Profiler>);

/// A span that has begun. 0 is one that is not measured, and may be ended like any other.
pub type weir_span = u64;

/// Count, sums and extremes cover every measured span; percentiles are within 3%. GPU times have
/// the resolution of the driver's events.
#[repr(C)]
pub struct weir_timing {
    /// Measured.
    pub count: u64,
    /// Not measured, and in none of the figures below.
    pub dropped: u64,
    pub total_ns: u64,
    /// Less the union of the spans wholly inside each span on its stream (host: on its thread).
    pub self_ns: u64,
    pub min_ns: u64,
    pub max_ns: u64,
    pub mean_ns: u64,
    pub p50_ns: u64,
    pub p90_ns: u64,
    pub p99_ns: u64,
}

impl From<Timing> for weir_timing {
    fn from(timing: Timing) -> Self {
        Self {
            count: timing.count,
            dropped: timing.dropped,
            total_ns: timing.total_ns,
            self_ns: timing.self_ns,
            min_ns: timing.min_ns,
            max_ns: timing.max_ns,
            mean_ns: timing.mean_ns,
            p50_ns: timing.p50_ns,
            p90_ns: timing.p90_ns,
            p99_ns: timing.p99_ns,
        }
    }
}

/// # Safety
/// `profiler` is null or a live handle.
#[inline(always)]
unsafe fn with(
    profiler: *const weir_profiler,
    call: impl FnOnce(&Profiler) -> Result<()>,
) -> weir_status {
    // SAFETY: the contract above.
    guard(|| call(&unsafe { reference(profiler, "profiler") }?.0))
}

/// `device` is "cuda:N" (device time, in its primary context) or "host" (wall time). It starts out
/// stopped.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_profiler_create(
    device: *const c_char,
    options: *const c_char,
    profiler: *mut *mut weir_profiler,
) -> weir_status {
    guard(|| {
        silence_panics();
        // SAFETY: the caller passes a place for the result and two C strings, or NULL.
        let (out, device, options) = unsafe {
            let out = cleared(profiler, "profiler")?;
            (out, string(device, "device")?, arguments::options(options))
        };
        *out = Box::into_raw(Box::new(weir_profiler(roster::enlist(Profiler::new(
            &device, &options,
        )?))));
        Ok(())
    })
}

/// Waits for nothing: spans in flight go with it. NULL is fine.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_profiler_destroy(profiler: *mut weir_profiler) -> weir_status {
    guard(|| {
        // SAFETY: the caller gives up a handle that `weir_profiler_create` boxed, or passes NULL.
        unsafe {
            if profiler.as_ref().is_some_and(|it| !it.0.is_inherited()) {
                roster::dismiss(Box::from_raw(profiler).0);
            }
        }
        Ok(())
    })
}

/// A span counts if the profiler was running at its begin and has not been cleared since.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_profiler_start(profiler: *mut weir_profiler) -> weir_status {
    // SAFETY: the caller passes a live handle, or NULL.
    unsafe { with(profiler, |profiler| profiler.set_running(true)) }
}

/// Keeps the results. Spans that have begun still count when they end.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_profiler_stop(profiler: *mut weir_profiler) -> weir_status {
    // SAFETY: the caller passes a live handle, or NULL.
    unsafe { with(profiler, |profiler| profiler.set_running(false)) }
}

/// Forgets all names and results. A span that began before may still be ended. It waits for no
/// span, but with kernels=on it waits for kernels as a query does.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_profiler_clear(profiler: *mut weir_profiler) -> weir_status {
    // SAFETY: the caller passes a live handle, or NULL.
    unsafe { with(profiler, Profiler::clear) }
}

/// Times the work queued on `stream`, which must live until the end call and cannot be
/// WEIR_STREAM_ANY. It never waits for the device: a span that finds no room, or a capturing
/// stream, counts as dropped. Such a span, and one that does not count, is 0. Where open spans
/// have taken all the room, the oldest of the commonest names are dropped to make more.
///
/// `name` may be any bytes. Past 1,024 it is cut, and ends in a hash that keeps it distinct.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_profiler_begin(
    profiler: *mut weir_profiler,
    name: *const c_char,
    stream: weir_stream,
    span: *mut weir_span,
) -> weir_status {
    // SAFETY: the caller passes a live handle, a C string and a place for the result, or NULL.
    unsafe {
        // A stopped profiler answers here, before any register has to be saved.
        if let Some(weir_profiler(stopped)) = profiler.as_ref()
            && !stopped.is_running()
            && !state::inherited_driver()
            && !(name.is_null()
                || span.is_null()
                || matches!(stream_of(stream), Stream::ANY | Stream::OWN | Stream::IDLE))
        {
            span.write(Handle::NONE.0);
            return WEIR_OK;
        }
        begin(profiler, name, stream, span)
    }
}

/// # Safety
/// As for [`weir_profiler_begin`].
#[inline(never)]
unsafe extern "C" fn begin(
    profiler: *const weir_profiler,
    name: *const c_char,
    stream: weir_stream,
    span: *mut weir_span,
) -> weir_status {
    let begin = || {
        // SAFETY: the contract above.
        let (span, profiler, name) = unsafe {
            let span = place(span, "span")?.write(Handle::NONE.0);
            (span, reference(profiler, "profiler")?, bytes(name, "name")?)
        };
        *span = profiler.0.begin(name, stream_of(stream))?.0;
        Ok(())
    };
    hot_guard(begin, bug)
}

/// Any thread may end a span, once. It never waits for the device. The span is dropped if its
/// stream has begun to capture, or is another thread's cudaStreamPerThread, or if the driver fails.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_profiler_end(
    profiler: *mut weir_profiler,
    span: weir_span,
) -> weir_status {
    // SAFETY: the caller passes a live handle, or NULL.
    unsafe {
        if span == Handle::NONE.0 && !profiler.is_null() && !state::inherited_driver() {
            return WEIR_OK;
        }
        end(profiler, span)
    }
}

/// # Safety
/// As for [`weir_profiler_end`].
#[inline(never)]
unsafe extern "C" fn end(profiler: *const weir_profiler, span: weir_span) -> weir_status {
    let end = || {
        // SAFETY: the contract above.
        let profiler = unsafe { reference(profiler, "profiler") }?;
        profiler.0.end(Handle(span))
    };
    hot_guard(end, bug)
}

/// # Safety
/// `profiler` is a live handle, `text` a C string, and `timing` has room for `size` bytes; or they
/// are null.
unsafe fn query(
    profiler: *const weir_profiler,
    (text, text_name): (*const c_char, &str),
    (timing, size): (*mut weir_timing, usize),
    find: fn(&Profiler, &[u8]) -> Result<Timing>,
) -> weir_status {
    // SAFETY: the contract above.
    unsafe {
        with(profiler, |profiler| {
            let text = bytes(text, text_name)?;
            if timing.is_null() {
                return Err(arguments::null("timing"));
            }
            write_struct(&find(profiler, text)?.into(), timing, size, "timing")
        })
    }
}

/// Queries first wait for the spans ended so far, without holding up other threads; and with
/// kernels=on, for up to a second, for the kernels launched so far. A name is matched literally and
/// whole; NOT_FOUND if no span of it has ended or been dropped since the last clear. Names that
/// find no room are measured under "(other)", and kernels under "kernel/(other)".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_profiler_query(
    profiler: *mut weir_profiler,
    name: *const c_char,
    timing: *mut weir_timing,
    timing_size: usize,
) -> weir_status {
    let (name, out) = ((name, "name"), (timing, timing_size));
    // SAFETY: the caller passes a live handle, a C string and a struct of that size, or NULL.
    unsafe { query(profiler, name, out, Profiler::timing) }
}

/// Merges every name that starts with `prefix`; NOT_FOUND if there is none. "" merges all spans, so
/// its self_ns is the total time; kernels, which spans may contain, are merged only by a prefix
/// that begins "kernel/".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_profiler_query_prefix(
    profiler: *mut weir_profiler,
    prefix: *const c_char,
    timing: *mut weir_timing,
    timing_size: usize,
) -> weir_status {
    let (prefix, out) = ((prefix, "prefix"), (timing, timing_size));
    // SAFETY: the caller passes a live handle, a C string and a struct of that size, or NULL.
    unsafe { query(profiler, prefix, out, Profiler::prefix_timing) }
}

/// Waits as a query does. The text is valid UTF-8, whatever the names, and is released with
/// weir_string_free.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_profiler_report(
    profiler: *mut weir_profiler,
    format: weir_format,
    text: *mut *mut c_char,
) -> weir_status {
    guard(|| {
        // SAFETY: the caller passes a place for the result and a live handle, or NULL.
        let (out, weir_profiler(profiler)) =
            unsafe { (cleared(text, "text")?, reference(profiler, "profiler")?) };
        let report = match format {
            WEIR_FORMAT_TEXT => profile_text::render(&profiler.profile()?),
            WEIR_FORMAT_JSON => profile_json::render(&profiler.profile()?),
            WEIR_FORMAT_PROMETHEUS => profile_metrics::render(&profiler.profile()?),
            WEIR_FORMAT_CHROME_TRACE => chrome_trace::render(&profiler.trace()?),
            _ => {
                return Err(Error::invalid(format_args!(
                    "format {format} is not a profiler's; use WEIR_FORMAT_TEXT, WEIR_FORMAT_JSON, \
                     WEIR_FORMAT_PROMETHEUS or WEIR_FORMAT_CHROME_TRACE"
                )));
            }
        };
        write_text(&report, out)
    })
}
