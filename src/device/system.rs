//! The operating system's clock, memory size and error stream.

use std::fs::File;
use std::io::Write;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::os::fd::FromRawFd;

/// Cheaper than `Instant`, whose arithmetic costs a good part of a span.
#[inline]
pub fn monotonic_ns() -> i64 {
    let mut now = MaybeUninit::uninit();
    // SAFETY: with a clock that every Linux has, the call cannot fail, and fills in `now`.
    let now = unsafe {
        libc::clock_gettime(libc::CLOCK_MONOTONIC, now.as_mut_ptr());
        now.assume_init()
    };
    now.tv_sec * 1_000_000_000 + now.tv_nsec
}

/// The time since 1970 as of the kernel's last tick, a few milliseconds ago at most. It costs a
/// fraction of what the exact time does.
#[inline]
pub fn coarse_time() -> std::time::Duration {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: a place for the result.
    unsafe { libc::clock_gettime(libc::CLOCK_REALTIME_COARSE, &mut time) };
    std::time::Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

pub fn host_memory_bytes() -> u64 {
    // SAFETY: sysconf takes any name.
    let read = |name| unsafe { libc::sysconf(name) }.max(0) as u64;
    read(libc::_SC_PHYS_PAGES) * read(libc::_SC_PAGESIZE)
}

/// In one write, so that threads' lines do not mix, and without Rust's lock on the stream, which a
/// fork could catch held. A failure has nowhere to be reported.
pub fn write_stderr(line: &str) {
    // SAFETY: the descriptor is only borrowed: the file is never dropped.
    let mut stderr = ManuallyDrop::new(unsafe { File::from_raw_fd(libc::STDERR_FILENO) });
    let _ = stderr.write_all(line.as_bytes());
}
