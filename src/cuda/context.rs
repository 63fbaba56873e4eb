//! CUDA contexts, and scopes that leave the thread's context and capture mode as they found them.

use std::marker::PhantomData;
use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::driver::sys::{CUcontext, CUevent, CUstream, CUstreamCaptureMode};
use parking_lot::Mutex;

use super::canary::Canary;
use super::driver::{CONTEXT_IS_DESTROYED, Driver, insist};
use super::gpu::Gpu;
use super::state;
use crate::error::{Error, Kind, Result};

/// A context that Weir makes events or memory in. A primary one is retained while this lives.
pub struct Context {
    pub(super) gpu: Gpu,
    handle: usize,
    retained: bool,
    /// A reset primary context keeps its handle, but not this.
    id: Option<u64>,
    /// Of a context that cannot be retained.
    canary: Option<Canary>,
    /// What the driver refused to destroy.
    orphans: Mutex<Vec<Owned>>,
}

/// The handle of something that Weir made in a context.
#[derive(Clone, Copy)]
pub(super) enum Owned {
    Event(usize),
    Stream(usize),
}

/// Contexts that the driver refused to clean up or release, to be tried again. It is locked only
/// while the driver runs, so a forked child never meets it.
static UNRELEASED: Mutex<Vec<Context>> = Mutex::new(Vec::new());

/// The contexts from `cuCtxCreate` that any pool has met. Locked as `UNRELEASED` is.
static CREATED: Mutex<Vec<Arc<Context>>> = Mutex::new(Vec::new());

/// Those that are still there.
pub fn created_contexts() -> Vec<Arc<Context>> {
    let mut created = CREATED.lock();
    created.retain(|context| !context.is_gone().unwrap_or(false));
    created.clone()
}

/// Tries again to give back what the driver refused when it was dropped.
pub fn release_leftovers() {
    if state::is_driver_running() {
        let leftovers = std::mem::take(&mut *UNRELEASED.lock());
        drop(leftovers);
    }
}

impl Context {
    pub fn primary(gpu: Gpu) -> Result<Arc<Self>> {
        let mut handle = null_mut();
        // SAFETY: a place for the result.
        unsafe { gpu.driver.cuDevicePrimaryCtxRetain(&mut handle, gpu.device) }?;
        let (mut context, mut id) = (Self::new(gpu, handle, true), 0);
        // SAFETY: a retained context, and a place for the result.
        unsafe { gpu.driver.cuCtxGetId(handle, &mut id) }?;
        context.id = Some(id);
        Ok(Arc::new(context))
    }

    fn new(gpu: Gpu, handle: CUcontext, retained: bool) -> Self {
        Self {
            gpu,
            handle: handle as usize,
            retained,
            id: None,
            canary: None,
            orphans: Mutex::default(),
        }
    }

    /// That GPU's primary context, if somebody is using it.
    pub(super) fn active_primary(gpu: Gpu) -> Result<Option<Arc<Self>>> {
        let (mut flags, mut active) = (0, 0);
        // SAFETY: places for the results.
        unsafe {
            gpu.driver
                .cuDevicePrimaryCtxGetState(gpu.device, &mut flags, &mut active)
        }?;
        (active != 0).then(|| Self::primary(gpu)).transpose()
    }

    /// The context in which events for the streams of a caller's context are made: one of `known`,
    /// which is not empty, or else a new one. For a green context that is its GPU's primary one.
    pub(super) fn find(known: &[Arc<Self>], handle: CUcontext) -> Result<Arc<Self>> {
        let among = |all: &[Arc<Self>], handle| all.iter().find(|c| c.handle() == handle).cloned();
        if let Some(context) = among(known, handle).or_else(|| among(&created_contexts(), handle)) {
            return Ok(context);
        }
        let mut foreign = Self::new(known[0].gpu, handle, false);
        let (_relaxed, driver) = (foreign.enter_relaxed()?, foreign.driver());
        // SAFETY: a place for the result.
        unsafe { driver.cuCtxGetDevice(&mut foreign.gpu.device) }?;
        if let Some(primary) = Self::active_primary(foreign.gpu)?
            && (primary.handle == foreign.handle || driver.is_of_green_context(null_mut())?)
        {
            return Ok(among(known, primary.handle()).unwrap_or(primary));
        }
        foreign.canary = Some(Canary::new(driver)?);
        let created = Arc::new(foreign);
        CREATED.lock().push(created.clone());
        Ok(created)
    }

    /// The thread's context, as `find` gives it, and whether it is a primary one. Nothing if the
    /// thread has none, or one that has been destroyed.
    pub fn current(known: &[Arc<Self>]) -> Result<Option<(Arc<Self>, bool)>> {
        let mut handle = null_mut();
        // SAFETY: a place for the result.
        unsafe { known[0].driver().cuCtxGetCurrent(&mut handle) }?;
        match (!handle.is_null()).then(|| Self::find(known, handle)) {
            Some(Ok(context)) => {
                let is_primary = context.retained && context.handle() == handle;
                Ok(Some((context, is_primary)))
            }
            Some(Err(error)) if error.kind() != Kind::Driver(CONTEXT_IS_DESTROYED) => Err(error),
            _ => Ok(None),
        }
    }

    /// Of the thread's context. Unique for the life of the process.
    pub fn current_id(&self) -> Result<u64> {
        let mut id = 0;
        // SAFETY: null means the current context, and a place for the result.
        unsafe { self.driver().cuCtxGetId(null_mut(), &mut id) }?;
        Ok(id)
    }

    pub fn gpu(&self) -> Gpu {
        self.gpu
    }

    pub(super) fn driver(&self) -> &'static Driver {
        self.gpu.driver
    }

    pub(super) fn handle(&self) -> CUcontext {
        self.handle as CUcontext
    }

    /// Makes this the thread's context until the result is dropped.
    pub fn enter(&self) -> Result<Entered> {
        let (driver, mut current) = (self.driver(), null_mut());
        // SAFETY: a place for the result.
        unsafe { driver.cuCtxGetCurrent(&mut current) }?;
        let pushed = current != self.handle();
        if pushed {
            // SAFETY: the context is retained, or is the caller's to keep alive.
            unsafe { driver.cuCtxPushCurrent_v2(self.handle()) }?;
        }
        Ok(Entered {
            pushed_on: pushed.then_some(driver),
            thread_bound: PhantomData,
        })
    }

    /// Enters the context in relaxed capture mode, where queries and memory calls do not
    /// invalidate captures in progress, this thread's or another's.
    pub fn enter_relaxed(&self) -> Result<Relaxed> {
        let entered = self.enter()?;
        let driver = self.driver();
        let mut mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED as u32;
        // SAFETY: `mode` holds a valid mode, and receives the old one.
        unsafe { driver.cuThreadExchangeStreamCaptureMode(&mut mode) }?;
        Ok(Relaxed {
            driver,
            old_mode: mode,
            _entered: entered,
        })
    }

    /// Waits for all work of the context. No capture in progress survives it.
    pub fn synchronize(&self) -> Result<()> {
        let _relaxed = self.enter_relaxed()?;
        // SAFETY: no arguments.
        unsafe { self.driver().cuCtxSynchronize() }
    }

    /// Whether `cudaDeviceReset` or `cuCtxDestroy` has destroyed the events and allocations that
    /// were made here. Their handles may since have been given to somebody else.
    pub fn is_gone(&self) -> Result<bool> {
        match &self.canary {
            Some(canary) => canary.is_dead(self.driver()),
            None => Ok(self.has_another_id()),
        }
    }

    /// The same, or it cannot be told: either way nothing in it may be touched.
    pub fn was_reset(&self) -> bool {
        self.is_gone().unwrap_or(true)
    }

    fn has_another_id(&self) -> bool {
        let (Some(known), mut id) = (self.id, 0) else {
            return false;
        };
        // SAFETY: a retained context, and a place for the result.
        match unsafe { self.driver().cuCtxGetId(self.handle(), &mut id) } {
            Ok(()) => id != known,
            Err(error) => error.kind() == Kind::Driver(CONTEXT_IS_DESTROYED),
        }
    }

    /// Fails, as the driver would with a dead context, if this one [`Self::was_reset`].
    pub fn check_not_reset(&self) -> Result<()> {
        match self.is_gone()? {
            true => Err(self.reset_error()),
            false => Ok(()),
        }
    }

    pub fn reset_error(&self) -> Error {
        Error::new(
            Kind::Driver(CONTEXT_IS_DESTROYED),
            format_args!(
                "GPU {} was reset, which ended all that Weir had made on it; create new pools and \
                 profilers",
                self.gpu.ordinal()
            ),
        )
    }

    /// If not, its owner may destroy it at any time.
    pub fn is_retained(&self) -> bool {
        self.retained
    }

    /// What the driver says is free on the GPU, which is no promise, and out of how much.
    pub fn free_and_total_bytes(&self) -> Result<(u64, u64)> {
        let (_relaxed, mut free, mut total) = (self.enter_relaxed()?, 0, 0);
        // SAFETY: places for the results.
        unsafe { self.driver().cuMemGetInfo_v2(&mut free, &mut total) }?;
        Ok((free as u64, total as u64))
    }

    /// Destroys `owned` now, or if the driver refuses, with the context.
    pub(super) fn discard(&self, owned: Owned) {
        if state::check_driver().is_ok() && !self.destroy(owned) {
            self.orphans.lock().push(owned);
        }
    }

    fn destroy(&self, owned: Owned) -> bool {
        self.was_reset()
            || insist(|| {
                let (_entered, driver) = (self.enter()?, self.driver());
                // SAFETY: it was made in this context, and its one owner is giving it up.
                unsafe {
                    match owned {
                        Owned::Event(event) => driver.cuEventDestroy_v2(event as CUevent),
                        Owned::Stream(stream) => driver.cuStreamDestroy_v2(stream as CUstream),
                    }
                }
            })
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        if state::check_driver().is_err() || !self.retained {
            return;
        }
        let mut orphans = std::mem::take(&mut *self.orphans.lock());
        orphans.retain(|&owned| !self.destroy(owned));
        // SAFETY: this gives up the reference that `primary` took.
        let release = || unsafe { self.driver().cuDevicePrimaryCtxRelease_v2(self.gpu.device) };
        if !(orphans.is_empty() && insist(release)) {
            let mut again = Self::new(self.gpu, self.handle(), true);
            again.id = self.id;
            *again.orphans.lock() = orphans;
            UNRELEASED.lock().push(again);
        }
    }
}

pub struct Entered {
    pushed_on: Option<&'static Driver>,
    thread_bound: PhantomData<*const ()>,
}

impl Entered {
    /// Whether the thread had another context, or none.
    pub fn has_switched(&self) -> bool {
        self.pushed_on.is_some()
    }
}

impl Drop for Entered {
    fn drop(&mut self) {
        if let Some(driver) = self.pushed_on {
            // SAFETY: pops what `enter` pushed on this thread, into a place for it.
            insist(|| unsafe { driver.cuCtxPopCurrent_v2(&mut null_mut()) });
        }
    }
}

pub struct Relaxed {
    driver: &'static Driver,
    old_mode: u32,
    _entered: Entered,
}

impl Drop for Relaxed {
    fn drop(&mut self) {
        // SAFETY: the mode is the one that the driver gave.
        insist(|| unsafe { (self.driver).cuThreadExchangeStreamCaptureMode(&mut self.old_mode) });
    }
}
