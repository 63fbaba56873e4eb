//! The CUDA driver's functions, loaded at run time.
//!
//! The types are `cudarc`'s, but not the calls: its loader panics on a missing symbol and prefers
//! the toolkit's stub, and its `CUresult` is an enum, for which a newer driver's error code would
//! be undefined behaviour. Here every result is a plain number. Each signature is checked against
//! `cudarc`'s at compile time; `ours as theirs` marks an argument that differs but for its size.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicPtr, Ordering};

use cudarc::driver::sys::{
    self, CUcontext, CUdevice, CUdeviceptr, CUevent, CUgraph, CUmemAccessDesc, CUmemAllocationProp,
    CUmemGenericAllocationHandle, CUresult, CUstream, CUuserObject,
};

use super::{forwarder, state};
use crate::error::{Error, Kind, Result};
use crate::os::cancel;

pub const INVALID_VALUE: u32 = CUresult::CUDA_ERROR_INVALID_VALUE as u32;
pub const INVALID_HANDLE: u32 = CUresult::CUDA_ERROR_INVALID_HANDLE as u32;
const OUT_OF_MEMORY: u32 = CUresult::CUDA_ERROR_OUT_OF_MEMORY as u32;
pub const NOT_READY: u32 = CUresult::CUDA_ERROR_NOT_READY as u32;
const INVALID_CONTEXT: u32 = CUresult::CUDA_ERROR_INVALID_CONTEXT as u32;
pub const CONTEXT_IS_DESTROYED: u32 = CUresult::CUDA_ERROR_CONTEXT_IS_DESTROYED as u32;
pub const CAPTURE_IMPLICIT: u32 = CUresult::CUDA_ERROR_STREAM_CAPTURE_IMPLICIT as u32;
const NO_DEVICE: u32 = CUresult::CUDA_ERROR_NO_DEVICE as u32;
const STUB_LIBRARY: u32 = CUresult::CUDA_ERROR_STUB_LIBRARY as u32;

/// Whether the context will never run work again: a sticky error, shutdown, exit or a fork.
pub fn is_fatal(error: &Error) -> bool {
    match error.kind() {
        Kind::Unavailable => state::check_driver().is_err(),
        Kind::Driver(code) => {
            matches!(
                code,
                4 | 214 | 220 | 226 | 700 | 702 | 709 | 710 | 714..=719 | 721 | 810 | 911
            )
        }
        _ => false,
    }
}

const NOT_PERMITTED: u32 = CUresult::CUDA_ERROR_NOT_PERMITTED as u32;
const NOT_SUPPORTED: u32 = CUresult::CUDA_ERROR_NOT_SUPPORTED as u32;

/// How drivers say no to virtual memory, virtualised GPUs' and WSL's among them.
pub(super) fn is_declined(error: &Error) -> bool {
    matches!(
        error.kind(),
        Kind::Refused | Kind::Driver(INVALID_VALUE | NOT_PERMITTED | NOT_SUPPORTED)
    )
}

/// Whether the calling thread has no context, or one that has been destroyed.
pub(super) fn wants_context(error: &Error) -> bool {
    matches!(
        error.kind(),
        Kind::Driver(INVALID_CONTEXT | CONTEXT_IS_DESTROYED)
    )
}

/// Any call may reach a cancellation point, but for those that only read the driver's own tables.
#[inline(always)]
fn may_block(function: &str) -> bool {
    !matches!(
        function,
        "cuCtxGetCurrent"
            | "cuCtxGetId"
            | "cuStreamGetId"
            | "cuStreamIsCapturing"
            | "cuThreadExchangeStreamCaptureMode"
    )
}

macro_rules! theirs {
    ($ours:ty) => {
        $ours
    };
    ($ours:ty, $theirs:ty) => {
        $theirs
    };
}

macro_rules! functions {
    ($($name:ident($($argument:ident: $type:ty $(as $theirs:ty)?),*);)*) => {
        $(const _: () = {
            let _: unsafe fn($(theirs!($type $(, $theirs)?)),*) -> CUresult = sys::$name;
            $($(assert!(size_of::<$type>() == size_of::<$theirs>());)?)*
        };)*

        #[allow(non_snake_case)]
        pub struct Driver {
            $($name: Option<unsafe extern "C" fn($($type),*) -> u32>,)*
        }

        #[allow(non_snake_case, clippy::too_many_arguments)]
        impl Driver {
            fn resolve(library: *mut c_void) -> Self {
                Self {$(
                    // SAFETY: the name ends in NUL, and the symbol is null or has the signature
                    // that cuda.h gives it.
                    $name: unsafe {
                        let name = concat!(stringify!($name), "\0");
                        std::mem::transmute::<*mut c_void, Option<unsafe extern "C" fn($($type),*) -> u32>>(
                            libc::dlsym(library, name.as_ptr().cast()),
                        )
                    },
                )*}
            }

            /// Fails unless the driver exports each of `names`.
            pub fn require(&self, names: &[&str]) -> Result<()> {
                $(if self.$name.is_none() && names.contains(&stringify!($name)) {
                    return Err(missing(stringify!($name)));
                })*
                Ok(())
            }

            $(
                /// # Safety
                /// The arguments are what cuda.h asks for.
                #[inline]
                #[allow(dead_code, reason = "cuGetErrorName is called bare, as its errors have no name")]
                pub(super) unsafe fn $name(&self, $($argument: $type),*) -> Result<()> {
                    state::check_driver()?;
                    let function = self.$name.ok_or_else(|| missing(stringify!($name)))?;
                    let _deferred = may_block(stringify!($name)).then(cancel::defer);
                    // SAFETY: the caller's promise.
                    match unsafe { function($($argument),*) } {
                        0 => Ok(()),
                        code => Err(self.error(stringify!($name), code)),
                    }
                }
            )*
        }
    };
}

functions! {
    cuInit(flags: c_uint);
    cuDriverGetVersion(version: *mut c_int);
    cuGetErrorName(code: u32 as CUresult, name: *mut *const c_char);
    cuDeviceGetCount(count: *mut c_int);
    cuDeviceGet(device: *mut CUdevice, ordinal: c_int);
    cuDeviceGetName(name: *mut c_char, length: c_int, device: CUdevice);
    cuDeviceGetUuid_v2(uuid: *mut sys::CUuuid, device: CUdevice);
    cuDeviceTotalMem_v2(bytes: *mut usize, device: CUdevice);
    cuDeviceGetAttribute(value: *mut c_int, attribute: c_uint as sys::CUdevice_attribute,
        device: CUdevice);
    cuDeviceCanAccessPeer(can: *mut c_int, device: CUdevice, peer: CUdevice);
    cuDevicePrimaryCtxRetain(context: *mut CUcontext, device: CUdevice);
    cuDevicePrimaryCtxRelease_v2(device: CUdevice);
    cuDevicePrimaryCtxGetState(device: CUdevice, flags: *mut c_uint, active: *mut c_int);
    cuCtxGetCurrent(context: *mut CUcontext);
    cuCtxPushCurrent_v2(context: CUcontext);
    cuCtxPopCurrent_v2(context: *mut CUcontext);
    cuCtxGetDevice(device: *mut CUdevice);
    cuCtxGetId(context: CUcontext, id: *mut u64);
    cuCtxSynchronize();
    cuCtxEnablePeerAccess(peer: CUcontext, flags: c_uint);
    cuThreadExchangeStreamCaptureMode(mode: *mut c_uint as *mut sys::CUstreamCaptureMode);
    cuStreamCreate(stream: *mut CUstream, flags: c_uint);
    cuStreamDestroy_v2(stream: CUstream);
    cuStreamGetId(stream: CUstream, id: *mut u64);
    cuStreamGetCtx(stream: CUstream, context: *mut CUcontext);
    cuStreamGetGreenCtx(stream: CUstream, green: *mut sys::CUgreenCtx);
    cuStreamQuery(stream: CUstream);
    cuStreamSynchronize(stream: CUstream);
    cuStreamWaitEvent(stream: CUstream, event: CUevent, flags: c_uint);
    cuStreamIsCapturing(stream: CUstream, status: *mut c_uint as *mut sys::CUstreamCaptureStatus);
    cuStreamGetCaptureInfo_v2(stream: CUstream,
        status: *mut c_uint as *mut sys::CUstreamCaptureStatus, id: *mut u64, graph: *mut CUgraph,
        dependencies: *mut *const sys::CUgraphNode, count: *mut usize);
    cuUserObjectCreate(object: *mut CUuserObject, data: *mut c_void,
        destroy: unsafe extern "C" fn(*mut c_void) as sys::CUhostFn,
        references: c_uint, flags: c_uint);
    cuUserObjectRelease(object: CUuserObject, count: c_uint);
    cuGraphNodeGetDependencies(node: sys::CUgraphNode, dependencies: *mut sys::CUgraphNode,
        count: *mut usize);
    cuGraphRetainUserObject(graph: CUgraph, object: CUuserObject, count: c_uint, flags: c_uint);
    cuEventCreate(event: *mut CUevent, flags: c_uint);
    cuEventDestroy_v2(event: CUevent);
    cuEventRecord(event: CUevent, stream: CUstream);
    cuEventQuery(event: CUevent);
    cuEventSynchronize(event: CUevent);
    cuEventElapsedTime(milliseconds: *mut f32, start: CUevent, end: CUevent);
    cuMemGetInfo_v2(free: *mut usize, total: *mut usize);
    cuMemAlloc_v2(address: *mut CUdeviceptr, bytes: usize);
    cuMemFree_v2(address: CUdeviceptr);
    cuMemHostAlloc(address: *mut *mut c_void, bytes: usize, flags: c_uint);
    cuMemFreeHost(address: *mut c_void);
    cuMemcpyDtoHAsync_v2(to: *mut c_void, from: CUdeviceptr, bytes: usize, stream: CUstream);
    cuMemcpyHtoDAsync_v2(to: CUdeviceptr, from: *const c_void, bytes: usize, stream: CUstream);
    cuPointerGetAttribute(value: *mut c_void, attribute: c_uint as sys::CUpointer_attribute,
        address: CUdeviceptr);
    cuMemGetAllocationGranularity(bytes: *mut usize, properties: *const CUmemAllocationProp,
        option: c_uint as sys::CUmemAllocationGranularity_flags);
    cuMemAddressReserve(address: *mut CUdeviceptr, bytes: usize, alignment: usize,
        hint: CUdeviceptr, flags: u64);
    cuMemAddressFree(address: CUdeviceptr, bytes: usize);
    cuMemCreate(handle: *mut CUmemGenericAllocationHandle, bytes: usize,
        properties: *const CUmemAllocationProp, flags: u64);
    cuMemRelease(handle: CUmemGenericAllocationHandle);
    cuMemMap(address: CUdeviceptr, bytes: usize, offset: usize,
        handle: CUmemGenericAllocationHandle, flags: u64);
    cuMemUnmap(address: CUdeviceptr, bytes: usize);
    cuMemSetAccess(address: CUdeviceptr, bytes: usize, access: *const CUmemAccessDesc,
        count: usize);
}

/// What any use of a GPU needs. Found missing at the start, not in the middle of a free.
const ESSENTIAL: &[&str] = &[
    "cuInit",
    "cuDeviceGetCount",
    "cuDeviceGet",
    "cuDeviceTotalMem_v2",
    "cuDevicePrimaryCtxRetain",
    "cuDevicePrimaryCtxRelease_v2",
    "cuCtxGetCurrent",
    "cuCtxPushCurrent_v2",
    "cuCtxPopCurrent_v2",
    "cuCtxGetDevice",
    "cuCtxGetId",
    "cuCtxSynchronize",
    "cuThreadExchangeStreamCaptureMode",
    "cuStreamGetId",
    "cuStreamGetCtx",
    "cuStreamQuery",
    "cuStreamIsCapturing",
    "cuEventCreate",
    "cuEventDestroy_v2",
    "cuEventRecord",
    "cuEventQuery",
    "cuEventSynchronize",
    "cuMemGetInfo_v2",
];

const TAKE_MEMORY: &[&str] = &["cuMemAlloc_v2", "cuMemCreate", "cuMemMap", "cuMemSetAccess"];

#[cold]
fn missing(symbol: &str) -> Error {
    Error::unavailable(format_args!(
        "the CUDA driver (libcuda.so.1) has no {symbol}; Weir needs a driver for CUDA 12 or later"
    ))
}

/// Set once, to a leaked table. Threads may race to load it, so no lock can be caught by a fork.
static LOADED: AtomicPtr<Driver> = AtomicPtr::new(null_mut());

impl Driver {
    /// The started driver.
    pub fn get() -> Result<&'static Self> {
        Self::find()?.map_err(Error::unavailable)
    }

    /// The started driver, or why this machine has no GPU. An error is a driver that is there but
    /// does not work. Neither is remembered.
    pub fn find() -> Result<std::result::Result<&'static Self, String>> {
        state::check_driver()?;
        // SAFETY: null, or a table that is never freed or changed.
        if let Some(driver) = unsafe { LOADED.load(Ordering::Acquire).as_ref() } {
            return Ok(Ok(driver));
        }
        // SAFETY: the driver's initialisers are sound to run, and it is never closed.
        let library = unsafe { libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_NOW) };
        if library.is_null() {
            // SAFETY: after a failed dlopen, dlerror gives this thread a string.
            let why = unsafe { CStr::from_ptr(libc::dlerror()) }.to_string_lossy();
            return Ok(Err(format!(
                "no CUDA driver ({why}); install NVIDIA's driver, or use the device \"host\""
            )));
        }
        let driver = Self::resolve(forwarder::behind(library));
        driver.require(ESSENTIAL)?;
        state::driver_starting();
        // SAFETY: the flags must be 0.
        if let Err(error) = unsafe { driver.cuInit(0) } {
            return match error.kind() {
                Kind::Driver(NO_DEVICE | STUB_LIBRARY) => Ok(Err(format!(
                    "no GPU ({error}); check $CUDA_VISIBLE_DEVICES, or use the device \"host\""
                ))),
                _ => Err(error),
            };
        }
        state::driver_started();
        let ours = Box::into_raw(Box::new(driver));
        if (LOADED.compare_exchange(null_mut(), ours, Ordering::Release, Ordering::Relaxed))
            .is_err()
        {
            // SAFETY: another thread's table won, so nobody else has seen this one.
            drop(unsafe { Box::from_raw(ours) });
        }
        Self::find()
    }

    #[cold]
    fn error(&self, function: &str, code: u32) -> Error {
        if code == NOT_READY && function.ends_with("Query") {
            // An answer, for `finished`, that nobody will read.
            return Error::new(Kind::Driver(code), "");
        }
        let mut name = null();
        if let Some(lookup) = self.cuGetErrorName {
            // SAFETY: `name` is a place for a pointer.
            unsafe { lookup(code, &mut name) };
        }
        // SAFETY: the driver leaves null or a static string.
        let name = (!name.is_null()).then(|| unsafe { CStr::from_ptr(name) }.to_string_lossy());
        Error::new(
            match code {
                OUT_OF_MEMORY => Kind::Refused,
                // How WSL2 says that the card is full. These calls have no other use for the code.
                NOT_READY if TAKE_MEMORY.contains(&function) => Kind::Refused,
                _ => Kind::Driver(code),
            },
            format_args!(
                "{} failed with {} ({code})",
                function.trim_end_matches("_v2"),
                name.as_deref().unwrap_or("error")
            ),
        )
    }

    /// A default stream is of the thread's context. Drivers before 12.4 have no green contexts.
    pub(super) fn is_of_green_context(&self, stream: CUstream) -> Result<bool> {
        let mut green = null_mut();
        if self.cuStreamGetGreenCtx.is_some() {
            // SAFETY: a live stream, and a place for the result.
            unsafe { self.cuStreamGetGreenCtx(stream, &mut green) }?;
        }
        Ok(!green.is_null())
    }

    pub fn gpu_count(&self) -> Result<u32> {
        let mut count = 0;
        // SAFETY: a place for the result.
        unsafe { self.cuDeviceGetCount(&mut count) }?;
        Ok(count as u32)
    }

    /// The newest CUDA that the driver supports, as major and minor.
    pub fn version(&self) -> Result<(u32, u32)> {
        let mut version = 0;
        // SAFETY: a place for the result.
        unsafe { self.cuDriverGetVersion(&mut version) }?;
        Ok((version as u32 / 1000, version as u32 % 1000 / 10))
    }
}

/// Turns the result of a query into whether the work is done.
pub(super) fn finished(query: Result<()>) -> Result<bool> {
    match query {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == Kind::Driver(NOT_READY) => Ok(false),
        Err(error) => Err(error),
    }
}

/// For clean-up that has nobody to report to: tries a second time, and says whether it worked.
pub(super) fn insist(mut call: impl FnMut() -> Result<()>) -> bool {
    call().or_else(|_| call()).is_ok()
}
