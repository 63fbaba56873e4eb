//! The thread's tag, which its allocations are charged to.

use std::ffi::{CStr, CString};
use std::marker::PhantomData;
use std::ptr;

use crate::call::{c_string, check};
use crate::{Result, sys};

/// Charges what this thread allocates from now on to `tag`, which may be any bytes.
pub fn set_tag(tag: Option<&CStr>) -> Result<()> {
    // SAFETY: NULL or a C string, which the library copies.
    check(unsafe { sys::weir_tag_set(tag.map_or(ptr::null(), CStr::as_ptr)) })
}

/// A tag that is in force until this is dropped. Then the one before it is again.
#[derive(Debug)]
#[must_use = "the tag ends when this is dropped"]
pub struct Tag {
    outer: CString,
    stays_on_its_thread: PhantomData<*const ()>,
}

impl Tag {
    /// Charges what this thread allocates to `tag`, such as "model/kv".
    pub fn enter(tag: &str) -> Result<Self> {
        // SAFETY: never NULL, and valid until this thread sets another tag.
        let outer = unsafe { CStr::from_ptr(sys::weir_tag_get()) }.to_owned();
        set_tag(Some(&c_string(tag, "tag")?))?;
        Ok(Self {
            outer,
            stays_on_its_thread: PhantomData,
        })
    }
}

impl Drop for Tag {
    fn drop(&mut self) {
        _ = set_tag(Some(&self.outer));
    }
}
