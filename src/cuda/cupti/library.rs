//! CUPTI's functions and kernel records, as `cupti_activity.h` of CUDA 12 and 13 gives them.

use std::ffi::{CStr, c_char, c_void};
use std::ptr::{null, null_mut};
use std::sync::OnceLock;
use std::time::SystemTime;

use crate::cuda::driver::Driver;
use crate::error::{Error, Kind, Result};

/// Unlike `CUPTI_ACTIVITY_KIND_KERNEL`, this leaves kernels free to overlap.
const CONCURRENT_KERNEL: u32 = 10;
/// Calls of the runtime, which PyTorch's profiler asks for and Weir never does.
const RUNTIME_CALL: u32 = 5;
const FLUSH_FORCED: u32 = 1;
const MULTIPLE_SUBSCRIBERS: u32 = 39;
/// How often CUPTI's thread hands back full buffers. Left to itself, it lets them run out.
const FLUSH_PERIOD_MS: u32 = 5;
/// That of CUDA 12.9.
const FIRST_VERSION_TO_TAKE_NO_BUFFER: u32 = 27;

pub type Requested = unsafe extern "C" fn(*mut *mut u8, *mut usize, *mut usize);
pub type Completed = unsafe extern "C" fn(*mut c_void, u32, *mut u8, usize, usize);
type Callback = extern "C" fn(*mut c_void, u32, u32, *const c_void);

/// The beginning that `CUpti_ActivityKernel4` and all later versions share.
#[repr(C)]
struct KernelRecord {
    kind: u32,
    configuration: [u32; 3],
    start: u64,
    end: u64,
    completed: u64,
    device: u32,
    context: u32,
    stream: u32,
    launch: [u32; 11],
    grid_id: i64,
    name: *const c_char,
}

const _: () = assert!(std::mem::offset_of!(KernelRecord, name) == 104);

pub struct Kernel<'a> {
    /// Mangled.
    pub symbol: &'a [u8],
    pub(super) device: u32,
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

pub struct Cupti {
    subscribe: unsafe extern "C" fn(*mut *mut c_void, Callback, *mut c_void) -> u32,
    unsubscribe: unsafe extern "C" fn(*mut c_void) -> u32,
    register: unsafe extern "C" fn(Requested, Completed) -> u32,
    enable: unsafe extern "C" fn(u32) -> u32,
    disable: unsafe extern "C" fn(u32) -> u32,
    flush: unsafe extern "C" fn(u32) -> u32,
    next_record: unsafe extern "C" fn(*mut u8, usize, *mut *mut KernelRecord) -> u32,
    dropped: unsafe extern "C" fn(*mut c_void, u32, *mut usize) -> u32,
    flush_period: Option<unsafe extern "C" fn(u32) -> u32>,
    timestamp: Option<unsafe extern "C" fn(*mut u64) -> u32>,
    register_clock: Option<unsafe extern "C" fn(extern "C" fn() -> u64) -> u32>,
    takes_no_for_an_answer: bool,
    result_string: Option<unsafe extern "C" fn(u32, *mut *const c_char) -> u32>,
}

/// Never touched in a forked child, which has no driver to show for it.
static LOADED: OnceLock<Cupti> = OnceLock::new();

/// Our place as CUPTI's one client.
pub struct Subscriber(usize);

impl Cupti {
    /// Takes the started driver, because without one some versions crash in any call.
    pub fn load(driver: &Driver) -> Result<&'static Self> {
        if let Some(cupti) = Self::loaded() {
            return Ok(cupti);
        }
        let library = open(driver.version()?.0)?;
        let mut version = u32::MAX;
        // SAFETY: the type that CUPTI's headers give it, and a place for the result.
        let _ = unsafe {
            function::<unsafe extern "C" fn(*mut u32) -> u32>(library, c"cuptiGetVersion")
                .map(|read| read(&mut version))
        };
        // SAFETY: each field has the type that CUPTI's headers give its function.
        let cupti = unsafe {
            Self {
                subscribe: function(library, c"cuptiSubscribe")?,
                unsubscribe: function(library, c"cuptiUnsubscribe")?,
                register: function(library, c"cuptiActivityRegisterCallbacks")?,
                enable: function(library, c"cuptiActivityEnable")?,
                disable: function(library, c"cuptiActivityDisable")?,
                flush: function(library, c"cuptiActivityFlushAll")?,
                next_record: function(library, c"cuptiActivityGetNextRecord")?,
                dropped: function(library, c"cuptiActivityGetNumDroppedRecords")?,
                flush_period: function(library, c"cuptiActivityFlushPeriod").ok(),
                timestamp: function(library, c"cuptiGetTimestamp").ok(),
                register_clock: function(library, c"cuptiActivityRegisterTimestampCallback").ok(),
                takes_no_for_an_answer: version >= FIRST_VERSION_TO_TAKE_NO_BUFFER,
                result_string: function(library, c"cuptiGetResultString").ok(),
            }
        };
        Ok(LOADED.get_or_init(|| cupti))
    }

    pub fn loaded() -> Option<&'static Self> {
        LOADED.get()
    }

    /// Whether it can be refused a buffer. Older versions crash.
    pub fn takes_no_for_an_answer(&self) -> bool {
        self.takes_no_for_an_answer
    }

    /// Whoever registers last gets the records, and sets their clock.
    pub fn register(&self, requested: Requested, completed: Completed) -> Result<()> {
        // SAFETY: the callbacks' code is never unloaded.
        let code = unsafe { (self.register)(requested, completed) };
        self.check("cuptiActivityRegisterCallbacks", code)
    }

    pub fn register_clock(&self, clock: extern "C" fn() -> u64) -> Result<()> {
        // SAFETY: the callback's code is never unloaded.
        let code = (self.register_clock).map_or(0, |register| unsafe { register(clock) });
        self.check("cuptiActivityRegisterTimestampCallback", code)
    }

    pub fn subscribe(&self, requested: Requested, completed: Completed) -> Result<Subscriber> {
        extern "C" fn never_enabled(_: *mut c_void, _: u32, _: u32, _: *const c_void) {}
        let mut handle = null_mut();
        // SAFETY: a place for the result, and a callback whose code is never unloaded.
        let code = unsafe { (self.subscribe)(&mut handle, never_enabled, null_mut()) };
        self.check("cuptiSubscribe", code)
            .map_err(|error| match code {
                MULTIPLE_SUBSCRIBERS => Error::unavailable(format_args!(
                    "another tool holds CUPTI, which serves one at a time ({error}); run without \
                     Nsight or cuda-gdb, or time spans with kernels=off"
                )),
                _ => Error::unavailable(error),
            })?;
        let subscriber = Subscriber(handle as usize);
        if let Err(error) = self.register(requested, completed) {
            self.unsubscribe(subscriber);
            return Err(error);
        }
        self.set_flush_period(FLUSH_PERIOD_MS);
        Ok(subscriber)
    }

    /// Leaves CUPTI to the next tool. `cuptiFinalize` is not called: it needs an idle device, and
    /// has crashed with graphs.
    pub fn unsubscribe(&self, subscriber: Subscriber) {
        self.set_flush_period(0);
        // SAFETY: the handle came from `cuptiSubscribe`, and is given up once.
        unsafe { (self.unsubscribe)(subscriber.0 as *mut c_void) };
    }

    /// Only a hint: without it, records are dropped sooner, and counted all the same.
    fn set_flush_period(&self, milliseconds: u32) {
        if let Some(set) = self.flush_period {
            // SAFETY: any period is valid.
            unsafe { set(milliseconds) };
        }
    }

    pub fn trace_kernels(&self, on: bool) -> Result<()> {
        let (name, switch) = match on {
            true => ("cuptiActivityEnable", self.enable),
            false => ("cuptiActivityDisable", self.disable),
        };
        // SAFETY: a valid kind.
        self.check(name, unsafe { switch(CONCURRENT_KERNEL) })
    }

    /// Has the buffers handed back whose kernels have all finished, or with `forced`, every one.
    pub fn flush(&self, forced: bool) -> Result<()> {
        // SAFETY: a valid flag.
        let code = unsafe { (self.flush)(if forced { FLUSH_FORCED } else { 0 }) };
        self.check("cuptiActivityFlushAll", code)
    }

    /// The records that found no buffer since this was last asked.
    pub fn take_dropped(&self) -> Result<u64> {
        let mut dropped = 0;
        // SAFETY: null and 0 name the global queue, and `dropped` is a place for the result.
        let code = unsafe { (self.dropped)(null_mut(), 0, &mut dropped) };
        self.check("cuptiActivityGetNumDroppedRecords", code)?;
        Ok(dropped as u64)
    }

    /// On the clock of the records.
    pub fn now_ns(&self) -> u64 {
        let mut now = 0;
        // SAFETY: a place for the result.
        match self.timestamp.map(|read| unsafe { read(&mut now) }) {
            Some(0) => now,
            _ => (SystemTime::UNIX_EPOCH.elapsed()).map_or(0, |now| now.as_nanos() as u64),
        }
    }

    /// Says whether another tool had asked for some of the records.
    ///
    /// # Safety
    /// CUPTI has handed back `buffer`, with `valid` bytes of records.
    pub unsafe fn read(
        &self,
        buffer: *mut u8,
        valid: usize,
        mut each: impl FnMut(&Kernel),
    ) -> bool {
        let (mut record, mut has_theirs) = (null_mut(), false);
        // SAFETY: the contract above; `record` is null or the record before.
        while valid > 0 && unsafe { (self.next_record)(buffer, valid, &mut record) } == 0 {
            // SAFETY: every record is 8-byte aligned and begins with its kind. A kernel's has the
            // layout above, and a name that is null or outlives the callback.
            let kernel = unsafe {
                let kind = record.cast::<u32>().read();
                has_theirs |= kind == RUNTIME_CALL;
                if kind != CONCURRENT_KERNEL {
                    continue;
                }
                let record = &*record;
                let name = (!record.name.is_null()).then(|| CStr::from_ptr(record.name));
                Kernel {
                    symbol: name.unwrap_or(c"(unnamed)").to_bytes(),
                    device: record.device,
                    stream: record.stream,
                    start_ns: record.start,
                    end_ns: record.end,
                }
            };
            each(&kernel);
        }
        has_theirs
    }

    fn check(&self, function: &str, code: u32) -> Result<()> {
        if code == 0 {
            return Ok(());
        }
        let mut name = null();
        if let Some(look_up) = self.result_string {
            // SAFETY: a place for the result.
            unsafe { look_up(code, &mut name) };
        }
        // SAFETY: CUPTI leaves null or a static string.
        let name = (!name.is_null()).then(|| unsafe { CStr::from_ptr(name) }.to_string_lossy());
        let name = name.as_deref().unwrap_or("error");
        let message = format!("{function} failed with {name} ({code})");
        Err(Error::new(Kind::Driver(code), message))
    }
}

/// A copy that the process has loaded comes first, since two must never hook one driver.
fn open(driver_major: u32) -> Result<*mut c_void> {
    let mut names = [c"libcupti.so.13", c"libcupti.so.12"];
    if driver_major < 13 {
        names.reverse();
    }
    let mut reasons = Vec::new();
    for flags in [libc::RTLD_NOW | libc::RTLD_NOLOAD, libc::RTLD_NOW] {
        reasons.clear();
        for name in names {
            // SAFETY: CUPTI's initialisers are sound to run, and it is never closed.
            let library = unsafe { libc::dlopen(name.as_ptr(), flags) };
            if !library.is_null() {
                return Ok(library);
            }
            // SAFETY: dlerror gives this thread null or a string.
            let reason = unsafe { libc::dlerror().as_ref().map(|text| CStr::from_ptr(text)) };
            reasons.extend(reason.map(|text| text.to_string_lossy().into_owned()));
        }
    }
    Err(Error::unavailable(format_args!(
        "CUPTI was not found ({}); add its folder to $LD_LIBRARY_PATH (the toolkit's \
         extras/CUPTI/lib64, or the lib of NVIDIA's nvidia-cuda-cupti wheel), or use kernels=off",
        reasons.join("; ")
    )))
}

/// # Safety
/// `F` is the type of a pointer to the function `name`.
unsafe fn function<F>(library: *mut c_void, name: &CStr) -> Result<F> {
    // SAFETY: a live library, and a C string.
    let address = unsafe { libc::dlsym(library, name.as_ptr()) };
    if address.is_null() {
        return Err(Error::unavailable(format_args!(
            "this CUPTI has no {}; Weir needs that of CUDA 12 or 13",
            name.to_string_lossy()
        )));
    }
    // SAFETY: the contract above.
    Ok(unsafe { std::mem::transmute_copy(&address) })
}
