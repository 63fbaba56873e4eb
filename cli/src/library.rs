//! The C API, made safe. Every `unsafe` block of the command is here.

use std::ffi::{CStr, CString, c_char};
use std::ptr;

use anyhow::{Context, Result, bail};
use weir::{WEIR_ERROR_OUT_OF_MEMORY, WEIR_OK, weir_oom, weir_pool, weir_stats, weir_status};

/// Copies a string of the library's.
///
/// # Safety
/// `text` is NUL-terminated and valid during the call.
unsafe fn copy(text: *const c_char) -> String {
    // SAFETY: the contract above.
    unsafe { CStr::from_ptr(text) }
        .to_string_lossy()
        .into_owned()
}

fn last_error() -> String {
    // SAFETY: never NULL, and valid until this thread's next failure.
    unsafe { copy(weir::weir_last_error()) }
}

fn check(status: weir_status) -> Result<()> {
    if status != WEIR_OK {
        bail!(last_error());
    }
    Ok(())
}

/// Keeps replays out of `$WEIR_LOG_DIR`, which is usually where the log at hand came from.
///
/// # Panics
/// Off the main thread. The caller must not have started another one.
pub fn disable_logs() {
    assert_eq!(std::thread::current().name(), Some("main"));
    // SAFETY: no other thread exists yet that could read the environment.
    unsafe { std::env::remove_var("WEIR_LOG_DIR") };
}

pub fn system_report(json: bool) -> Result<String> {
    let format = if json {
        weir::WEIR_FORMAT_JSON
    } else {
        weir::WEIR_FORMAT_TEXT
    };
    let mut text = ptr::null_mut();
    // SAFETY: `text` is a place for the result, which is copied and then released once.
    unsafe {
        check(weir::weir_system_report(format, &mut text))?;
        let report = copy(text);
        weir::weir_string_free(text);
        Ok(report)
    }
}

/// Charges this thread's next allocations to `tag`.
pub fn set_tag(tag: Option<&CStr>) -> Result<()> {
    // SAFETY: NULL or a C string, which the library copies.
    check(unsafe { weir::weir_tag_set(tag.map_or(ptr::null(), CStr::as_ptr)) })
}

/// Why a request was refused.
pub struct Verdict {
    pub message: String,
    pub figures: weir_oom,
}

/// A pool on a virtual device. Its blocks are addresses with no memory behind them.
pub struct VirtualPool(*mut weir_pool);

impl VirtualPool {
    pub fn new(options: &str) -> Result<Self> {
        let options = CString::new(options).context("the options hold a NUL byte")?;
        let mut pool = ptr::null_mut();
        // SAFETY: two C strings and a place for the result.
        check(unsafe { weir::weir_pool_create(c"virtual".as_ptr(), options.as_ptr(), &mut pool) })?;
        Ok(Self(pool))
    }

    pub fn allocate(
        &self,
        bytes: u64,
        stream: u64,
        stays_on_stream: bool,
    ) -> Result<Result<u64, Verdict>> {
        let mut block = ptr::null_mut();
        let flags =
            u32::from(stays_on_stream) * (weir::WEIR_ALLOC_REUSE_STREAM | weir::WEIR_ALLOC_VOUCHED);
        // SAFETY: the pool is live and takes any handle, and `block` is a place for the result.
        let status = unsafe {
            weir::weir_pool_alloc_with(self.0, bytes as usize, stream as _, flags, &mut block)
        };
        if status != WEIR_ERROR_OUT_OF_MEMORY {
            return check(status).map(|()| Ok(block.addr() as u64));
        }
        let message = last_error();
        let mut figures = weir_oom::default();
        // SAFETY: a struct and its size.
        check(unsafe { weir::weir_last_oom(&mut figures, size_of::<weir_oom>()) })?;
        Ok(Err(Verdict { message, figures }))
    }

    pub fn free(&self, address: u64, stream: u64) -> Result<()> {
        let block = ptr::without_provenance_mut(address as usize);
        // SAFETY: the pool is live, and refuses any address that is not one of its blocks.
        check(unsafe { weir::weir_pool_free(self.0, block, stream as _) })
    }

    pub fn capacity(&self) -> Result<u64> {
        let mut bytes = 0;
        // SAFETY: a live pool, a C string and a place for the result.
        check(unsafe { weir::weir_pool_parse_size(self.0, c"100%".as_ptr(), &mut bytes) })?;
        Ok(bytes as u64)
    }

    pub fn stats(&self) -> Result<weir_stats> {
        let mut stats = weir_stats::default();
        // SAFETY: a live pool, a struct and its size.
        check(unsafe { weir::weir_pool_stats(self.0, &mut stats, size_of::<weir_stats>()) })?;
        Ok(stats)
    }
}

impl Drop for VirtualPool {
    fn drop(&mut self) {
        // SAFETY: the pool is live and never used again. With live blocks it is left as it is.
        unsafe { weir::weir_pool_destroy(self.0) };
    }
}
