//! Where the machine's CUDA driver is.

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};

/// Asks the loader, as the program would. Links are not followed, so the path outlasts an upgrade.
pub fn find() -> Result<PathBuf> {
    // SAFETY: C strings, and a `Dl_info`, for which zeroes are valid. The driver's initialisers are
    // sound to run and it is never closed, so its name lasts. A failed dlopen leaves a message.
    unsafe {
        let library = libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_LAZY);
        if library.is_null() {
            let why = CStr::from_ptr(libc::dlerror()).to_string_lossy();
            bail!(
                "no CUDA driver ({why}); install NVIDIA's, or add its folder to $LD_LIBRARY_PATH"
            );
        }
        ensure!(
            libc::dlsym(library, c"weir_run_driver".as_ptr()).is_null(),
            "this is inside a `weir run` already, which covers every child; leave the inner one out"
        );
        let mut info: libc::Dl_info = std::mem::zeroed();
        let is_driver = libc::dladdr(libc::dlsym(library, c"cuInit".as_ptr()), &mut info) != 0;
        ensure!(is_driver, "this libcuda.so.1 has no cuInit");
        let path = OsStr::from_bytes(CStr::from_ptr(info.dli_fname).to_bytes());
        Ok(std::path::absolute(path)?)
    }
}
