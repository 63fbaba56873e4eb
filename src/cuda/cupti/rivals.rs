//! Living beside PyTorch's profiler. It does not subscribe to CUPTI, but at each of its starts it
//! takes the records and installs a clock of CPU ticks, and at its stop it turns tracing off.

use std::cell::Cell;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::SystemTime;

use super::library::Cupti;
use crate::error::{Error, Result};
use crate::os::system::monotonic_ns;

thread_local! {
    static WAS_ASKED: Cell<bool> = const { Cell::new(false) };
}

/// Whether asking CUPTI for the time was seen to call the clock. If not, no rival is noticed.
static IS_TELLTALE: AtomicBool = AtomicBool::new(false);

/// Weir started during a rival's warm-up, which nothing else shows, and got its records.
static HAS_THEIR_RECORDS: AtomicBool = AtomicBool::new(false);

pub fn note_their_records() {
    HAS_THEIR_RECORDS.store(true, Relaxed);
}

/// The time of day, as CUPTI's own clock, but it never jumps.
extern "C" fn clock() -> u64 {
    static AT_BOOT_NS: OnceLock<u64> = OnceLock::new();
    let at_boot = || {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        (now.as_nanos() as u64).saturating_sub(monotonic_ns() as u64)
    };
    WAS_ASKED.set(true);
    AT_BOOT_NS.get_or_init(at_boot) + monotonic_ns() as u64
}

fn asks_our_clock(cupti: &Cupti) -> bool {
    WAS_ASKED.set(false);
    cupti.now_ns();
    WAS_ASKED.get()
}

pub fn install_clock(cupti: &Cupti) -> Result<()> {
    cupti.register_clock(clock)?;
    HAS_THEIR_RECORDS.store(false, Relaxed);
    IS_TELLTALE.store(asks_our_clock(cupti), Relaxed);
    Ok(())
}

/// Whether another tool has shown itself since `install_clock`.
pub fn has_taken_over(cupti: &Cupti) -> bool {
    HAS_THEIR_RECORDS.load(Relaxed) || IS_TELLTALE.load(Relaxed) && !asks_our_clock(cupti)
}

/// CUPTI cannot say whether it is in such use, so PyTorch is asked, if the process has it.
/// This takes the loader's lock, so call it with none of Weir's held.
pub fn check_none_runs() -> Result<()> {
    const IS_PROFILING: &std::ffi::CStr =
        c"_ZN5torch8autograd8profiler29isProfilerEnabledInMainThreadEv";
    // SAFETY: C strings. Nothing is loaded, and the name spells out that the function takes
    // nothing; it gives a bool.
    let is_running = unsafe {
        let torch = libc::dlopen(
            c"libtorch_cpu.so".as_ptr(),
            libc::RTLD_NOLOAD | libc::RTLD_LAZY,
        );
        if torch.is_null() {
            libc::dlerror();
            return Ok(());
        }
        let ask: Option<extern "C" fn() -> bool> =
            std::mem::transmute(libc::dlsym(torch, IS_PROFILING.as_ptr()));
        let is_running = ask.is_some_and(|ask| ask());
        libc::dlclose(torch);
        is_running
    };
    match is_running {
        true => Err(Error::unavailable(
            "torch.profiler is running, and CUPTI serves one tool at a time; start this once that \
             has stopped, or time spans with kernels=off",
        )),
        false => Ok(()),
    }
}
