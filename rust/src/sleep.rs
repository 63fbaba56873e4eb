//! Sleep and wake by tag, at the same addresses.

use crate::call::{c_string, check};
use crate::{Pool, Result, sys};

/// What becomes of a tag's contents while it sleeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Contents {
    /// They wait on the host.
    Keep = sys::WEIR_SLEEP_KEEP,
    /// They are undefined after waking.
    Discard = sys::WEIR_SLEEP_DISCARD,
}

impl Pool {
    /// Later blocks of `tag` and its children share pages with no others, so that they can sleep.
    pub fn set_apart(&self, tag: &str) -> Result<()> {
        let tag = c_string(tag, "tag")?;
        // SAFETY: a live pool and a C string.
        check(unsafe { sys::weir_pool_set_apart(self.as_raw(), tag.as_ptr()) })
    }

    /// Synchronises the device and gives the tag's pages back to it. Addresses and graphs stay
    /// valid, and sleeping blocks may be dropped.
    ///
    /// # Safety
    /// From this call until a wake succeeds, even if this call fails, nothing uses the memory of
    /// the tag or its children, and no reference into a [`HostSlice`](crate::HostSlice) of theirs
    /// exists. After [`Contents::Discard`], a slice is overwritten before it is read; a host slice
    /// is dropped instead, since writing it takes a reference.
    pub unsafe fn sleep(&self, tag: &str, contents: Contents) -> Result<()> {
        let tag = c_string(tag, "tag")?;
        // SAFETY: a live pool, a C string, and the contract above.
        check(unsafe { sys::weir_pool_sleep(self.as_raw(), tag.as_ptr(), contents as u32) })
    }

    /// Puts the tag's pages back. After a failure it still sleeps, with its contents.
    pub fn wake(&self, tag: &str) -> Result<()> {
        let tag = c_string(tag, "tag")?;
        // SAFETY: a live pool and a C string.
        check(unsafe { sys::weir_pool_wake(self.as_raw(), tag.as_ptr()) })
    }
}
