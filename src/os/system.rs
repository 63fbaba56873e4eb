//! The operating system's clocks and files.

use std::fs::File;
use std::io::Write;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::os::fd::{AsRawFd, FromRawFd};

/// Cheaper than `Instant`, whose arithmetic costs a good part of an extent.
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

pub fn set_nonblocking(file: &File) -> std::io::Result<()> {
    // SAFETY: an open descriptor, and a flag that any file takes.
    match unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETFL, libc::O_NONBLOCK) } {
        0 => Ok(()),
        _ => Err(std::io::Error::last_os_error()),
    }
}

/// A pipe that nobody reads, and a file past `ulimit -f`, are errors here and do not kill.
pub fn write_without_signals(mut file: &File, bytes: &[u8]) -> std::io::Result<usize> {
    let set_of = |signals: &[i32]| {
        let mut set = MaybeUninit::uninit();
        // SAFETY: sigemptyset initialises the set.
        unsafe {
            libc::sigemptyset(set.as_mut_ptr());
            signals
                .iter()
                .for_each(|&signal| _ = libc::sigaddset(set.as_mut_ptr(), signal));
            set.assume_init()
        }
    };
    let (fatal, mut old) = (set_of(&[libc::SIGPIPE, libc::SIGXFSZ]), set_of(&[]));
    // SAFETY: two valid sets.
    unsafe { libc::pthread_sigmask(libc::SIG_BLOCK, &fatal, &mut old) };
    let written = file.write(bytes);
    let raised = match written.as_ref().map_err(std::io::Error::raw_os_error) {
        Err(Some(libc::EPIPE)) => Some(libc::SIGPIPE),
        Err(Some(libc::EFBIG)) => Some(libc::SIGXFSZ),
        _ => None,
    };
    let no_wait = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: valid sets and a valid time. The mask goes back to what it was.
    unsafe {
        if let Some(signal) = raised {
            libc::sigtimedwait(&set_of(&[signal]), std::ptr::null_mut(), &no_wait);
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, &old, std::ptr::null_mut());
    }
    written
}

/// In one write, so that threads' lines do not mix, and without Rust's lock on the stream, which a
/// fork could catch held. A failure has nowhere to be reported.
pub fn write_stderr(line: &str) {
    let _deferred = super::cancel::defer();
    // SAFETY: the descriptor is only borrowed: the file is never dropped.
    let mut stderr = ManuallyDrop::new(unsafe { File::from_raw_fd(libc::STDERR_FILENO) });
    let _ = stderr.write_all(line.as_bytes());
}

/// Whether this is Linux under Windows, in a container or not.
pub fn is_wsl() -> bool {
    std::env::var_os("WSL_DISTRO_NAME").is_some() || std::path::Path::new("/dev/dxg").exists()
}
