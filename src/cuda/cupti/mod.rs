//! Every kernel's time, from CUPTI's activity records.
//!
//! CUPTI serves one client per process, so all tracers share one subscription, and each record is
//! passed to those of its device. CUPTI calls back from its own thread, from within launches and
//! from within flushes. So of the locks here only [`SESSION`] is held while it is called, and the
//! callbacks never take that one. A forked child takes none of them.

mod buffers;
mod library;

use std::ffi::c_void;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use buffers::{BUFFER_BYTES, Buffers};
pub use library::{Cupti, Subscriber};

use parking_lot::Mutex;

use super::context::Context;
use super::state;
use crate::error::Result;
use crate::os::process::{self, Once};

pub struct Kernel<'a> {
    /// Mangled.
    pub symbol: &'a [u8],
    device: u32,
    /// CUPTI's own number for it.
    pub stream: u32,
    pub start_ns: u64,
    end_ns: u64,
}

impl Kernel<'_> {
    /// Nothing if CUPTI could not collect the times.
    pub fn duration_ns(&self) -> Option<u64> {
        (self.end_ns.checked_sub(self.start_ns)).filter(|_| self.start_ns != 0)
    }
}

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

fn taps() -> Vec<Arc<Tap>> {
    TAPS.lock().clone()
}

fn edit_taps(edit: impl FnOnce(&mut Vec<Arc<Tap>>)) {
    let mut taps = TAPS.lock();
    edit(&mut taps);
    (BUFFERS.lock()).allow(taps.iter().map(|tap| tap.buffers).sum());
}

/// The kernels of one device. It starts out stopped.
pub struct Tracer {
    cupti: &'static Cupti,
    tap: Arc<Tap>,
    context: Arc<Context>,
}

impl Tracer {
    pub fn new(context: Arc<Context>, buffer_bytes: usize, sink: Box<dyn Sink>) -> Result<Self> {
        let _relaxed = context.enter_relaxed()?;
        let cupti = Cupti::load(context.driver())?;
        let mut session = SESSION.lock();
        if session.is_none() {
            *session = Some(cupti.subscribe(buffer_requested, buffer_completed)?);
            watch_exit();
        }
        let tap = Arc::new(Tap {
            device: context.gpu().ordinal(),
            buffers: buffer_bytes / BUFFER_BYTES,
            window: Mutex::new(Window {
                state: State::Stopped,
                cleared_ns: 0,
                gap_ns: 0..u64::MAX,
            }),
            sink,
        });
        edit_taps(|taps| taps.push(tap.clone()));
        Ok(Self {
            cupti,
            tap,
            context,
        })
    }

    /// False once the process is exiting, when what CUPTI has handed over is all there will be.
    pub fn is_usable(&self) -> bool {
        state::check_driver().is_ok() && !EXITING.load(Relaxed)
    }

    pub fn now_ns(&self) -> u64 {
        self.cupti.now_ns()
    }

    /// Calls `switched` if it works, before any other thread can switch back.
    pub fn set_running(&self, running: bool, switched: impl FnOnce()) -> Result<()> {
        let _session = SESSION.lock();
        let is_running = self.tap.window.lock().state == State::Running;
        if self.is_usable() && running != is_running {
            let _relaxed = self.context.enter_relaxed()?;
            self.flush()?;
            if running { self.start() } else { self.stop() }?;
        }
        switched();
        Ok(())
    }

    fn others_run(&self) -> bool {
        let is_running = |tap: &Arc<Tap>| tap.window.lock().state == State::Running;
        (taps().iter()).any(|tap| !Arc::ptr_eq(tap, &self.tap) && is_running(tap))
    }

    fn start(&self) -> Result<()> {
        let (others_run, now_ns) = (self.others_run(), self.now_ns());
        let earlier_records = others_run || BUFFERS.lock().any_lent();
        if !others_run {
            self.cupti.trace_kernels(true)?;
        }
        for tap in taps() {
            let mut window = tap.window.lock();
            if !Arc::ptr_eq(&tap, &self.tap) {
                if window.state == State::Draining {
                    window.close(now_ns);
                }
            } else if std::mem::replace(&mut window.state, State::Running) == State::Stopped {
                // The device's times are estimates, so they decide only when they have to.
                window.gap_ns.end = if earlier_records { now_ns } else { 0 };
            }
        }
        Ok(())
    }

    fn stop(&self) -> Result<()> {
        if self.others_run() {
            let now_ns = self.now_ns();
            self.tap.window.lock().close(now_ns);
        } else {
            self.cupti.trace_kernels(false)?;
            self.tap.window.lock().state = State::Draining;
        }
        Ok(())
    }

    /// After this, no kernel that has started by now reaches the sink. A record does not say when
    /// its kernel was launched, so those still queued are waited for, as by [`Self::collect`].
    pub fn forget_earlier(&self) -> Result<()> {
        self.collect()?;
        if self.is_usable() && BUFFERS.lock().any_lent() {
            let now_ns = self.now_ns();
            self.tap.window.lock().cleared_ns = now_ns;
        }
        Ok(())
    }

    /// Brings in the kernels launched so far. Synchronising the device would invalidate captures,
    /// so this waits for their buffers instead, and only for a while: a kernel may never end.
    pub fn collect(&self) -> Result<()> {
        const PATIENCE: Duration = Duration::from_secs(1);
        if !self.is_usable() {
            return Ok(());
        }
        let _relaxed = self.context.enter_relaxed()?;
        let (loans, started) = (BUFFERS.lock().loans(), Instant::now());
        loop {
            self.flush()?;
            if started.elapsed() > PATIENCE {
                BUFFERS.lock().write_off(loans);
            }
            if !BUFFERS.lock().awaits(loans) {
                return Ok(());
            }
            std::thread::sleep(Duration::from_micros(200));
        }
    }

    fn flush(&self) -> Result<()> {
        self.cupti.flush(false)?;
        let lost = self.cupti.take_dropped()?;
        for tap in taps().iter().filter(|_| lost > 0) {
            let window = tap.window.lock();
            if window.state != State::Stopped {
                tap.sink.lost(lost);
            }
        }
        Ok(())
    }
}

impl Drop for Tracer {
    fn drop(&mut self) {
        if !self.is_usable() {
            return;
        }
        let mut session = SESSION.lock();
        let _relaxed = self.context.enter_relaxed();
        if self.tap.window.lock().state == State::Running {
            let _ = self.stop();
        }
        edit_taps(|taps| taps.retain(|tap| !Arc::ptr_eq(tap, &self.tap)));
        if let Some(subscriber) = session.take_if(|_| taps().is_empty()) {
            // Should this fail, the buffers stay lent, and valid.
            let _ = self.cupti.flush(true);
            self.cupti.unsubscribe(subscriber);
        }
    }
}

fn watch_exit() {
    static ONCE: Once = Once::new();
    extern "C" fn exiting() {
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
    in_callback(|| lent = BUFFERS.lock().lend());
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
        unsafe { cupti.read(buffer, valid, deliver) };
    });
    in_callback(|| BUFFERS.lock().take_back(buffer));
}
