//! Every kernel's time, from CUPTI's activity records.
//!
//! CUPTI serves one client per process, so all tracers share one subscription, and each record is
//! passed to those of its device. CUPTI calls back from its own thread, from within launches and
//! from within flushes. So of the locks here only [`SESSION`] is held while it is called, and the
//! callbacks never take that one. A forked child takes none of them.

mod buffers;
mod library;
mod rivals;
mod tracer;

use std::ffi::c_void;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use buffers::{BUFFER_BYTES, Buffers};
pub use library::{Cupti, Kernel, Subscriber};
pub use tracer::Tracer;

use parking_lot::Mutex;

use super::state;
use crate::os::process::{self, Once};

/// Where a tracer's kernels go. It must not call CUDA.
pub trait Sink: Send + Sync {
    fn kernel(&self, kernel: &Kernel);
    /// Records that found no buffer. Nothing tells of which kernels or devices they were.
    fn lost(&self, kernels: u64);
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Running,
    /// Stopped, and so is CUPTI: all records still to come are of earlier launches.
    Draining,
    /// Stopped while CUPTI goes on for others.
    Stopped,
}

/// Records come in late, so they are judged by when their kernel started.
struct Window {
    state: State,
    /// Another tool took CUPTI while this ran, so kernels are missing.
    was_ousted: bool,
    cleared_ns: u64,
    /// The last time that this tracer was stopped while CUPTI was not.
    gap_ns: Range<u64>,
}

impl Window {
    fn admits(&self, kernel: &Kernel) -> bool {
        match kernel.start_ns {
            0 => self.state != State::Stopped,
            start => start >= self.cleared_ns && !self.gap_ns.contains(&start),
        }
    }

    fn close(&mut self, now_ns: u64) {
        (self.state, self.gap_ns) = (State::Stopped, now_ns..u64::MAX);
    }
}

struct Tap {
    device: u32,
    buffers: usize,
    window: Mutex<Window>,
    sink: Box<dyn Sink>,
}

static SESSION: Mutex<Option<Subscriber>> = Mutex::new(None);
static TAPS: Mutex<Vec<Arc<Tap>>> = Mutex::new(Vec::new());
static BUFFERS: Mutex<Buffers> = Mutex::new(Buffers::new());
/// CUPTI is loaded after the driver, so it shuts down before the driver is known to.
static EXITING: AtomicBool = AtomicBool::new(false);

/// Tracing is off, or about to be, until the buffers have come back.
static IS_OVERDRAWN: AtomicBool = AtomicBool::new(false);

fn any_runs(except: Option<&Arc<Tap>>) -> bool {
    let counts = |tap: &&Arc<Tap>| except.is_none_or(|own| !Arc::ptr_eq(tap, own));
    (taps().iter().filter(counts)).any(|tap| tap.window.lock().state == State::Running)
}

fn is_usable() -> bool {
    state::check_driver().is_ok() && !EXITING.load(Relaxed)
}

fn report_lost(kernels: u64) {
    for tap in taps().iter().filter(|_| kernels > 0) {
        let window = tap.window.lock();
        if window.state != State::Stopped {
            tap.sink.lost(kernels);
        }
    }
}

/// Says whether another tool has CUPTI now, and if so stops the tracers without touching it.
fn notice_rival(cupti: &Cupti) -> bool {
    let has_taken_over = rivals::has_taken_over(cupti);
    let any_lent = BUFFERS.lock().any_lent();
    for tap in taps().iter().filter(|_| has_taken_over) {
        let mut window = tap.window.lock();
        window.was_ousted |=
            window.state == State::Running || window.state == State::Draining && any_lent;
        window.close(0);
    }
    has_taken_over
}

/// Runs on a thread of its own, since CUPTI must not be called from its request for a buffer.
/// Nothing counts the kernels that are launched meanwhile, so a pause is one drop at each end: a
/// profiler may be cleared or started in between.
fn pause_until_repaid(cupti: &Cupti) {
    let step = |call: &dyn Fn() -> bool| {
        let _session = SESSION.lock();
        is_usable() && !taps().is_empty() && !notice_rival(cupti) && call()
    };
    step(&|| {
        report_lost(1);
        cupti.trace_kernels(false).is_ok()
    });
    while step(&|| cupti.flush(false).is_ok() && !BUFFERS.lock().are_half_back()) {
        std::thread::sleep(Duration::from_millis(1));
    }
    IS_OVERDRAWN.store(false, Relaxed);
    step(&|| {
        report_lost(1);
        any_runs(None) && cupti.trace_kernels(true).is_ok()
    });
}

fn taps() -> Vec<Arc<Tap>> {
    TAPS.lock().clone()
}

fn edit_taps(edit: impl FnOnce(&mut Vec<Arc<Tap>>)) {
    let mut taps = TAPS.lock();
    edit(&mut taps);
    (BUFFERS.lock()).allow(taps.iter().map(|tap| tap.buffers).sum());
}

fn watch_exit() {
    static ONCE: Once = Once::new();
    extern "C" fn exiting() {
        // Under the lock, so that no pause is inside CUPTI when that shuts down.
        let _session = (!state::inherited_driver()).then(|| SESSION.lock());
        EXITING.store(true, Relaxed);
    }
    extern "C" fn register() {
        process::at_exit(exiting);
    }
    ONCE.run(register);
}

/// Runs the body of a callback, unless the locks may have been inherited.
fn in_callback(body: impl FnOnce()) {
    if !state::inherited_driver() {
        let _ = catch_unwind(AssertUnwindSafe(body));
    }
}

/// # Safety
/// Each argument is a place for a result.
unsafe extern "C" fn buffer_requested(buffer: *mut *mut u8, bytes: *mut usize, most: *mut usize) {
    let mut lent = None;
    in_callback(|| {
        let (cupti, mut buffers) = (Cupti::loaded().expect("CUPTI, which calls"), BUFFERS.lock());
        let is_overdraft = buffers.are_all_out();
        lent = (!is_overdraft || !cupti.takes_no_for_an_answer()).then(|| buffers.lend());
        if is_overdraft && lent.is_some() && !IS_OVERDRAWN.swap(true, Relaxed) {
            let pause = std::thread::Builder::new().spawn(|| pause_until_repaid(cupti));
            IS_OVERDRAWN.fetch_and(pause.is_ok(), Relaxed);
        }
    });
    // SAFETY: the contract above.
    unsafe {
        buffer.write(lent.unwrap_or(null_mut()));
        bytes.write(lent.map_or(0, |_| BUFFER_BYTES));
        most.write(0);
    }
}

/// # Safety
/// CUPTI is done with `buffer`, which holds `valid` bytes of records.
unsafe extern "C" fn buffer_completed(
    _context: *mut c_void,
    _stream: u32,
    buffer: *mut u8,
    _bytes: usize,
    valid: usize,
) {
    in_callback(|| {
        let (cupti, taps) = (Cupti::loaded().expect("CUPTI, which calls"), taps());
        let deliver = |kernel: &Kernel| {
            for tap in taps.iter().filter(|tap| tap.device == kernel.device) {
                // Held until the sink has the kernel, so that a clear cannot come in between.
                let window = tap.window.lock();
                if window.admits(kernel) {
                    tap.sink.kernel(kernel);
                }
            }
        };
        // SAFETY: the contract above.
        if unsafe { cupti.read(buffer, valid, deliver) } {
            rivals::note_their_records();
        }
    });
    in_callback(|| BUFFERS.lock().take_back(buffer));
}
