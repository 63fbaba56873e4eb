//! Learning that a context from `cuCtxCreate` has been destroyed. It cannot be retained, and any
//! use of its handle or its events is undefined afterwards. But its allocations go with it, and
//! the driver may be asked about any address.

use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use cudarc::driver::sys::{CU_MEMHOSTALLOC_PORTABLE, CUpointer_attribute};

use super::driver::{Driver, INVALID_VALUE};
use crate::error::{Kind, Result};

/// A byte of pinned memory. It is left for the context to free, since freeing may synchronise.
pub struct Canary {
    address: u64,
    /// No other allocation of the process has it, even at the same address.
    id: u64,
    is_dead: AtomicBool,
}

fn buffer_id(driver: &Driver, address: u64) -> Result<u64> {
    let (mut id, attribute) = (0u64, CUpointer_attribute::CU_POINTER_ATTRIBUTE_BUFFER_ID);
    // SAFETY: a place for that attribute.
    unsafe { driver.cuPointerGetAttribute((&raw mut id).cast(), attribute as u32, address) }?;
    Ok(id)
}

impl Canary {
    /// In the thread's context.
    pub fn new(driver: &Driver) -> Result<Self> {
        let mut address = null_mut();
        // SAFETY: a place for the result.
        unsafe { driver.cuMemHostAlloc(&mut address, 1, CU_MEMHOSTALLOC_PORTABLE) }?;
        Ok(Self {
            address: address as u64,
            id: buffer_id(driver, address as u64)?,
            is_dead: AtomicBool::new(false),
        })
    }

    pub fn is_dead(&self, driver: &Driver) -> Result<bool> {
        let is_dead = self.is_dead.load(Relaxed)
            || match buffer_id(driver, self.address) {
                Err(error) if error.kind() == Kind::Driver(INVALID_VALUE) => true,
                id => id? != self.id,
            };
        self.is_dead.fetch_or(is_dead, Relaxed);
        Ok(is_dead)
    }
}
