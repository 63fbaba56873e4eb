//! The profiler, and spans that end themselves.

use std::mem::ManuallyDrop;

use crate::call::{c_string, check, output, text_output};
use crate::sys::{self, weir_profiler, weir_span};
use crate::{Format, Result, Stream, Timing};

/// Times spans of work, in memory that is decided at creation.
#[derive(Debug)]
pub struct Profiler(*mut weir_profiler);

// SAFETY: every call of the C API is thread-safe.
unsafe impl Send for Profiler {}
// SAFETY: as above.
unsafe impl Sync for Profiler {}

impl Profiler {
    /// `device` is "cuda:N" for device time, or "host" for wall time. It starts out stopped.
    pub fn new(device: &str, options: &str) -> Result<Self> {
        let (device, options) = (c_string(device, "device")?, c_string(options, "options")?);
        // SAFETY: two C strings and a place for the result.
        unsafe { output(|raw| sys::weir_profiler_create(device.as_ptr(), options.as_ptr(), raw)) }
            .map(Self)
    }

    /// Spans that begin from now on count.
    pub fn start(&self) -> Result<()> {
        // SAFETY: a live profiler.
        check(unsafe { sys::weir_profiler_start(self.0) })
    }

    /// Keeps the results. Spans that have begun still count when they end.
    pub fn stop(&self) -> Result<()> {
        // SAFETY: a live profiler.
        check(unsafe { sys::weir_profiler_stop(self.0) })
    }

    /// Forgets all names and results.
    pub fn clear(&self) -> Result<()> {
        // SAFETY: a live profiler.
        check(unsafe { sys::weir_profiler_clear(self.0) })
    }

    /// Times the work queued on `stream` until the span is dropped. It never waits for the device.
    pub fn span<'a>(&'a self, name: &str, stream: Stream<'a>) -> Result<Span<'a>> {
        let (name, stream) = (c_string(name, "name")?, stream.handle(false)?);
        // SAFETY: a live profiler, a C string, a stream that outlives the span, and a place for it.
        let id =
            unsafe { output(|id| sys::weir_profiler_begin(self.0, name.as_ptr(), stream, id)) }?;
        Ok(Span { profiler: self, id })
    }

    /// The figures of one name, after waiting for the spans that have ended.
    pub fn query(&self, name: &str) -> Result<Timing> {
        let (name, size) = (c_string(name, "name")?, size_of::<Timing>());
        // SAFETY: a live profiler, a C string, a struct and its size.
        unsafe { output(|out| sys::weir_profiler_query(self.0, name.as_ptr(), out, size)) }
    }

    /// The same, merged over every name that starts with `prefix`.
    pub fn query_prefix(&self, prefix: &str) -> Result<Timing> {
        let (prefix, size) = (c_string(prefix, "prefix")?, size_of::<Timing>());
        // SAFETY: a live profiler, a C string, a struct and its size.
        unsafe { output(|out| sys::weir_profiler_query_prefix(self.0, prefix.as_ptr(), out, size)) }
    }

    /// Every name's figures, in any format but [`Format::TorchSnapshot`].
    pub fn report(&self, format: Format) -> Result<String> {
        // SAFETY: a live profiler and a place for the text.
        unsafe { text_output(|text| sys::weir_profiler_report(self.0, format as u32, text)) }
    }
}

impl Drop for Profiler {
    fn drop(&mut self) {
        // SAFETY: the profiler is live, and no span borrows it any more.
        unsafe { sys::weir_profiler_destroy(self.0) };
    }
}

/// A span that has begun, and ends when this is dropped, on any thread.
#[derive(Debug)]
#[must_use = "the span ends when this is dropped"]
pub struct Span<'a> {
    profiler: &'a Profiler,
    id: weir_span,
}

impl Span<'_> {
    /// Ends it now, with the error that a drop would hide.
    pub fn end(self) -> Result<()> {
        ManuallyDrop::new(self).finish()
    }

    fn finish(&mut self) -> Result<()> {
        // SAFETY: a live profiler and its span, whose stream still lives.
        check(unsafe { sys::weir_profiler_end(self.profiler.0, self.id) })
    }
}

impl Drop for Span<'_> {
    fn drop(&mut self) {
        _ = self.finish();
    }
}
