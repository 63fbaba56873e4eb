//! Locks on ranges of a file, which the kernel ends when their holder's last descriptor closes.
//! No call here waits.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;

fn call(file: &File, command: i32, kind: i32, range: Range<u64>) -> io::Result<libc::flock> {
    // SAFETY: zeroes are a valid `flock`.
    let mut lock: libc::flock = unsafe { std::mem::zeroed() };
    (lock.l_type, lock.l_whence) = (kind as _, libc::SEEK_SET as _);
    (lock.l_start, lock.l_len) = (range.start as _, (range.end - range.start) as _);
    // SAFETY: an open descriptor, and the struct that these commands take.
    match unsafe { libc::fcntl(file.as_raw_fd(), command, &mut lock) } {
        0 => Ok(lock),
        _ => Err(io::Error::last_os_error()),
    }
}

/// False if somebody else has any of it. An empty range is no lock.
pub fn try_lock(file: &File, range: Range<u64>) -> io::Result<bool> {
    if range.is_empty() {
        return Ok(true);
    }
    match call(file, libc::F_OFD_SETLK, libc::F_WRLCK, range) {
        Err(error) if matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::EACCES)) => {
            Ok(false)
        }
        result => result.map(|_| true),
    }
}

pub fn unlock(file: &File, range: Range<u64>) -> io::Result<()> {
    match range.is_empty() {
        true => Ok(()),
        false => call(file, libc::F_OFD_SETLK, libc::F_UNLCK, range).map(drop),
    }
}

/// Others' write locks within `range`, in no order. Mere readers of the file cannot take those.
pub fn others_locks(file: &File, range: Range<u64>) -> io::Result<Vec<Range<u64>>> {
    let (mut found, mut unseen) = (Vec::new(), vec![range]);
    while let Some(part) = unseen.pop() {
        if part.is_empty() {
            continue;
        }
        let lock = call(file, libc::F_OFD_GETLK, libc::F_RDLCK, part.clone())?;
        if i32::from(lock.l_type) != libc::F_UNLCK {
            // A length of 0 reaches to the end.
            let end = if lock.l_len == 0 {
                part.end
            } else {
                (lock.l_start + lock.l_len) as u64
            };
            let held = (lock.l_start as u64).max(part.start)..end.min(part.end);
            unseen.extend([part.start..held.start, held.end..part.end]);
            found.push(held);
        }
    }
    Ok(found)
}
