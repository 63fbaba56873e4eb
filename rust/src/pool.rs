//! Pools: their life, limits and figures.

use std::fmt;
use std::path::Path;
use std::ptr;
use std::sync::Arc;

use crate::call::{c_path, c_string, check, copy, output, text_output};
use crate::handler::Handler;
use crate::sys::{self, weir_pool, weir_stream};
use crate::{Format, Result, Stats, Stream};

/// A pool of one device's memory. Clones share it, and it lasts until they and its blocks are gone.
#[derive(Clone)]
pub struct Pool(Arc<Owner>);

struct Owner {
    raw: *mut weir_pool,
    device: String,
    is_virtual: bool,
    #[cfg(feature = "cudarc")]
    is_counted: bool,
    /// Dropped after the pool is destroyed.
    handler: Option<Box<Handler>>,
}

// SAFETY: every call of the C API is thread-safe, and a handler is Send and Sync.
unsafe impl Send for Owner {}
// SAFETY: as above.
unsafe impl Sync for Owner {}

impl Drop for Owner {
    fn drop(&mut self) {
        // SAFETY: the pool is live, and never used again. If the driver fails, it is leaked.
        unsafe { sys::weir_pool_destroy(self.raw) };
    }
}

impl Pool {
    /// `device` is "cuda:N", "pinned:N", "host" or "virtual". `options` are those of
    /// `weir_pool_create`, such as "name=decoder,limit=80%".
    pub fn new(device: &str, options: &str) -> Result<Self> {
        Self::create(device, options, None)
    }

    pub(crate) fn create(
        device: &str,
        options: &str,
        handler: Option<Box<Handler>>,
    ) -> Result<Self> {
        let (device, options) = (c_string(device, "device")?, c_string(options, "options")?);
        // SAFETY: two C strings and a place for the result.
        let raw =
            unsafe { output(|raw| sys::weir_pool_create(device.as_ptr(), options.as_ptr(), raw)) }?;
        let mut owner = Owner {
            raw,
            device: String::new(),
            is_virtual: false,
            #[cfg(feature = "cudarc")]
            is_counted: false,
            handler,
        };
        // SAFETY: a live pool, whose device's name is a C string.
        owner.device = unsafe { copy(output(|name| sys::weir_pool_device(raw, name))?) };
        owner.is_virtual = owner.device == "virtual";
        #[cfg(feature = "cudarc")]
        {
            // SAFETY: a live pool, and a place for the result.
            let report =
                unsafe { text_output(|to| sys::weir_pool_report(raw, sys::WEIR_FORMAT_JSON, to)) }?;
            // Quotation marks in a name are escaped, so this can only be the key.
            owner.is_counted = report.contains(r#""backend": "counted""#);
        }
        let pool = Self(Arc::new(owner));
        if let Some(handler) = &pool.0.handler {
            // SAFETY: the pool is live, and its owner keeps the handler in place for longer.
            unsafe { handler.install(raw) }?;
        }
        Ok(pool)
    }

    /// "cuda:0", "pinned:0", "host" or "virtual".
    pub fn device(&self) -> &str {
        &self.0.device
    }

    /// The handle, for the C API. It must not be destroyed there.
    #[inline]
    pub fn as_raw(&self) -> *mut weir_pool {
        self.0.raw
    }

    #[inline]
    pub(crate) fn handle_of(&self, stream: Stream<'_>) -> Result<weir_stream> {
        stream.handle(self.0.is_virtual)
    }

    /// Whether its blocks may be addresses without memory, although its device is a GPU.
    #[cfg(feature = "cudarc")]
    pub(crate) fn is_counted(&self) -> bool {
        self.0.is_counted
    }

    /// Reads a size as the options do: "1.5GiB", or a share of the device, "80%".
    pub fn parse_size(&self, text: &str) -> Result<usize> {
        let text = c_string(text, "size")?;
        // SAFETY: a live pool, a C string and a place for the result.
        unsafe { output(|bytes| sys::weir_pool_parse_size(self.as_raw(), text.as_ptr(), bytes)) }
    }

    /// Waits for queued frees and returns idle memory, until at most `keep_bytes` are held.
    pub fn trim(&self, keep_bytes: usize) -> Result<()> {
        // SAFETY: a live pool.
        check(unsafe { sys::weir_pool_trim(self.as_raw(), keep_bytes) })
    }

    /// Trims to fit, and fails if live blocks need more. `None` lifts the limit.
    pub fn set_limit(&self, bytes: Option<usize>) -> Result<()> {
        // SAFETY: a live pool.
        check(unsafe { sys::weir_pool_set_limit(self.as_raw(), bytes.unwrap_or(usize::MAX)) })
    }

    /// The size of a request that would succeed now, and is close to the largest.
    pub fn available(&self) -> Result<usize> {
        // SAFETY: a live pool and a place for the result.
        unsafe { output(|bytes| sys::weir_pool_available(self.as_raw(), bytes)) }
    }

    /// The pool's figures at one moment.
    pub fn stats(&self) -> Result<Stats> {
        // SAFETY: a live pool, a struct and its size.
        unsafe { output(|stats| sys::weir_pool_stats(self.as_raw(), stats, size_of::<Stats>())) }
    }

    /// The figures of a tag and its children: "model" includes "model/kv".
    pub fn tag_stats(&self, tag: &str) -> Result<Stats> {
        let (tag, size) = (c_string(tag, "tag")?, size_of::<Stats>());
        // SAFETY: a live pool, a C string, a struct and its size.
        unsafe { output(|out| sys::weir_pool_tag_stats(self.as_raw(), tag.as_ptr(), out, size)) }
    }

    /// The peaks of the pool and its tags restart from the current values.
    pub fn reset_peaks(&self) -> Result<()> {
        // SAFETY: a live pool.
        check(unsafe { sys::weir_pool_reset_peaks(self.as_raw()) })
    }

    /// The pool at one moment, in any format but [`Format::ChromeTrace`].
    pub fn report(&self, format: Format) -> Result<String> {
        // SAFETY: a live pool and a place for the text.
        unsafe { text_output(|text| sys::weir_pool_report(self.as_raw(), format as u32, text)) }
    }

    /// Logs the live blocks, and then every allocation and free, for the `weir` command.
    pub fn log_to(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = c_path(path.as_ref())?;
        // SAFETY: a live pool and a C string.
        check(unsafe { sys::weir_pool_log_to(self.as_raw(), path.as_ptr()) })
    }

    /// Flushes and closes the log.
    pub fn stop_logging(&self) -> Result<()> {
        // SAFETY: a live pool; the path may be NULL.
        check(unsafe { sys::weir_pool_log_to(self.as_raw(), ptr::null()) })
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Pool").field(&self.device()).finish()
    }
}
