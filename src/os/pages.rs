//! Ordinary memory. It is private and anonymous, so that a forked child gets a copy of its own.
//! Such memory has no handles: a page exists while its addresses are accessible.

use std::ffi::c_void;
use std::io;
use std::sync::Arc;

use libc::{MAP_ANONYMOUS, MAP_FAILED, MAP_FIXED, MAP_NORESERVE, MAP_PRIVATE, PROT_NONE};

use super::memcheck;
use crate::error::{Error, Kind, Result};
use crate::extent::{Extent, GRANULE};
use crate::source::{PageSource, Saved, parts_of};

/// Small blocks get one granule at a time, and may touch little of it.
const LEAST_HUGE: u64 = 2 * GRANULE;

fn check(call: &str, failed: bool) -> Result<()> {
    if !failed {
        return Ok(());
    }
    let error = io::Error::last_os_error();
    let kind = match error.raw_os_error() {
        Some(libc::ENOMEM | libc::EAGAIN) => Kind::Refused,
        _ => Kind::Io,
    };
    Err(Error::new(kind, format_args!("{call} failed: {error}")))
}

/// # Safety
/// With `MAP_FIXED`, nothing may use what is at `start`.
unsafe fn map_inaccessible(start: u64, size: u64, flags: i32) -> *mut c_void {
    let flags = flags | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    // SAFETY: the contract above.
    unsafe { libc::mmap(start as *mut c_void, size as usize, PROT_NONE, flags, -1, 0) }
}

pub struct HostPages;

struct HostCopy {
    runs: Vec<Extent>,
    bytes: Vec<u8>,
}

impl Saved for HostCopy {
    fn restore(&self, runs: &[Extent]) -> Result<()> {
        for (part, offset) in parts_of(&self.runs, runs) {
            let bytes = &self.bytes[offset as usize..][..part.size() as usize];
            memcheck::allow(part);
            // SAFETY: the part is mapped, and is the sleeping blocks', which nothing may touch.
            unsafe {
                (part.start as *mut u8).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len())
            };
        }
        Ok(())
    }
}

impl PageSource for HostPages {
    fn save(&self, runs: &[Extent]) -> Result<Option<Arc<dyn Saved>>> {
        let (mut bytes, size) = (
            Vec::<u8>::new(),
            runs.iter().map(|run| run.size() as usize).sum(),
        );
        (bytes.try_reserve_exact(size)).map_err(|error| Error::new(Kind::Refused, error))?;
        for &run in runs {
            memcheck::allow(run);
            // SAFETY: anonymous memory that is mapped, and that nothing writes meanwhile.
            bytes.extend_from_slice(unsafe {
                std::slice::from_raw_parts(run.start as _, run.size() as usize)
            });
        }
        Ok(Some(Arc::new(HostCopy {
            runs: runs.into(),
            bytes,
        })))
    }

    fn can_alias(&self) -> bool {
        false
    }

    /// An eighth of `ulimit -v`: addresses that Weir merely might use must not starve malloc.
    /// Valgrind has only some tens of GiB for the whole program.
    fn spare_addresses(&self) -> u64 {
        if memcheck::is_running() {
            return 1 << 30;
        }
        let mut limit = libc::rlimit {
            rlim_cur: libc::RLIM_INFINITY,
            rlim_max: libc::RLIM_INFINITY,
        };
        // SAFETY: a place for the result.
        unsafe { libc::getrlimit(libc::RLIMIT_AS, &mut limit) };
        limit.rlim_cur / 8
    }

    fn reserve(&self, size: u64) -> Result<Option<u64>> {
        // SAFETY: the kernel picks unused addresses.
        let mapped = unsafe { map_inaccessible(0, size + GRANULE, 0) };
        if mapped == MAP_FAILED {
            return Ok(None);
        }
        let all = Extent::at(mapped as u64, size + GRANULE);
        let kept = Extent::at(all.start.next_multiple_of(GRANULE), size);
        for margin in [
            Extent {
                end: kept.start,
                ..all
            },
            Extent {
                start: kept.end,
                ..all
            },
        ] {
            if !margin.is_empty() {
                self.unreserve(margin)?;
            }
        }
        Ok(Some(kept.start))
    }

    fn unreserve(&self, range: Extent) -> Result<()> {
        // SAFETY: the range is reserved by this pool, and holds no block.
        let result = unsafe { libc::munmap(range.start as *mut c_void, range.size() as usize) };
        check("munmap", result != 0)
    }

    fn create(&self, _: u64) -> Result<u64> {
        Ok(0)
    }

    fn release(&self, _: u64) -> Result<()> {
        Ok(())
    }

    fn map(&self, _: u64, _: Extent) -> Result<()> {
        Ok(())
    }

    fn grant(&self, run: Extent) -> Result<()> {
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: the run is reserved by this pool.
        let result =
            unsafe { libc::mprotect(run.start as *mut c_void, run.size() as usize, access) };
        check("mprotect", result != 0)?;
        if run.size() >= LEAST_HUGE {
            // SAFETY: only advice, about the same run. A system without huge pages refuses it.
            unsafe {
                libc::madvise(
                    run.start as *mut c_void,
                    run.size() as usize,
                    libc::MADV_HUGEPAGE,
                )
            };
        }
        memcheck::forbid(run);
        Ok(())
    }

    fn unmap(&self, run: Extent) -> Result<()> {
        // SAFETY: the run is reserved by this pool, and holds no block.
        let mapped = unsafe { map_inaccessible(run.start, run.size(), MAP_FIXED) };
        check("mmap", mapped == MAP_FAILED)
    }
}
