//! Typed, initialised GPU memory that `cudarc` copies and launches on.

use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::sync::Arc;

use cudarc::driver::sys::CUdeviceptr;
use cudarc::driver::{
    self, CudaSlice, CudaStream, CudaViewMut, DevicePtr, DevicePtrMut, DeviceRepr, DriverError,
    LaunchArgs, PushKernelArg, SyncOnDrop, ValidAsZeroBits,
};

use crate::call::bytes_of;
use crate::{Block, Error, Pool, Result, Stream};

const GPU_ALIGNMENT: usize = 512;

/// A `CudaSlice<T>` whose memory is a pool's. It is freed on its stream, after the uses that
/// `cudarc` has tracked on others.
///
/// It never lends `&mut CudaSlice`: a swap would have `cudarc` give the block to the driver's free.
#[derive(Debug)]
pub struct DeviceSlice<T> {
    slice: ManuallyDrop<CudaSlice<T>>,
    block: ManuallyDrop<Block<'static>>,
}

impl Pool {
    /// `len` zeros, written on `stream`, which is on this pool's GPU.
    pub fn device_zeros<T: DeviceRepr + ValidAsZeroBits>(
        &self,
        stream: &Arc<CudaStream>,
        len: usize,
    ) -> Result<DeviceSlice<T>> {
        // SAFETY: it is zeroed before it is handed out.
        let mut slice = unsafe { self.device_uninit(stream, len) }?;
        if slice.num_bytes() > 0 {
            stream.memset_zeros(&mut slice)?;
        }
        Ok(slice)
    }

    /// A copy of `source`, made on `stream`, which is on this pool's GPU.
    pub fn device_copied<T: DeviceRepr>(
        &self,
        stream: &Arc<CudaStream>,
        source: &[T],
    ) -> Result<DeviceSlice<T>> {
        // SAFETY: it is overwritten before it is handed out.
        let mut slice = unsafe { self.device_uninit(stream, source.len()) }?;
        if slice.num_bytes() > 0 {
            stream.memcpy_htod(source, &mut slice)?;
        }
        Ok(slice)
    }

    /// # Safety
    /// No element is read before it has been written.
    unsafe fn device_uninit<T>(
        &self,
        stream: &Arc<CudaStream>,
        len: usize,
    ) -> Result<DeviceSlice<T>> {
        const {
            assert!(
                align_of::<T>() <= GPU_ALIGNMENT,
                "T is aligned too strictly"
            )
        };
        let gpu = stream.context().ordinal();
        if self.device().strip_prefix("cuda:").map(str::parse) != Some(Ok(gpu)) {
            return Err(Error::InvalidArgument(format!(
                "the stream needs a pool on \"cuda:{gpu}\", and this one is on \"{}\"",
                self.device()
            )));
        }
        if self.is_counted() {
            let message = "a pool with backend=counted has no memory for a slice";
            return Err(Error::InvalidArgument(message.into()));
        }
        // The default stream's handle means that of the current context.
        stream.context().bind_to_thread()?;
        // SAFETY: the slice keeps the stream, and so does its drop until the block is freed.
        let handle = unsafe { Stream::from_raw(stream.cu_stream().cast()) };
        let block = self.alloc(bytes_of::<T>(len)?, handle)?;
        // SAFETY: the block holds `len` elements, and the slice is leaked rather than dropped.
        let slice = unsafe { stream.upgrade_device_ptr(block.address(), len) };
        Ok(DeviceSlice {
            slice: ManuallyDrop::new(slice),
            block: ManuallyDrop::new(block),
        })
    }
}

impl<T> DeviceSlice<T> {
    /// The whole slice, to write or to split.
    pub fn as_view_mut(&mut self) -> CudaViewMut<'_, T> {
        self.slice.as_view_mut()
    }
}

impl<T> Drop for DeviceSlice<T> {
    fn drop(&mut self) {
        // SAFETY: neither field is used again.
        let (slice, block) = unsafe {
            (
                ManuallyDrop::take(&mut self.slice),
                ManuallyDrop::take(&mut self.block),
            )
        };
        let stream = slice.stream().clone();
        // This makes the stream wait for the tracked uses, or leaves an error with the context.
        slice.leak();
        match stream.context().bind_to_thread() {
            Ok(()) => drop(block),
            failed => {
                stream.context().record_err(failed);
                _ = block.free_on(Stream::ANY);
            }
        }
    }
}

impl<T> Deref for DeviceSlice<T> {
    type Target = CudaSlice<T>;

    fn deref(&self) -> &CudaSlice<T> {
        &self.slice
    }
}

impl<T> driver::DeviceSlice<T> for DeviceSlice<T> {
    fn len(&self) -> usize {
        self.slice.len()
    }

    fn stream(&self) -> &Arc<CudaStream> {
        self.slice.stream()
    }
}

impl<T> DevicePtr<T> for DeviceSlice<T> {
    fn device_ptr<'a>(&'a self, stream: &'a CudaStream) -> (CUdeviceptr, SyncOnDrop<'a>) {
        self.slice.device_ptr(stream)
    }
}

impl<T> DevicePtrMut<T> for DeviceSlice<T> {
    fn device_ptr_mut<'a>(&'a mut self, stream: &'a CudaStream) -> (CUdeviceptr, SyncOnDrop<'a>) {
        self.slice.device_ptr_mut(stream)
    }
}

// SAFETY: it is `CudaSlice`'s own implementation.
unsafe impl<'a, 'b: 'a, T> PushKernelArg<&'b DeviceSlice<T>> for LaunchArgs<'a> {
    fn arg(&mut self, slice: &'b DeviceSlice<T>) -> &mut Self {
        self.arg(&*slice.slice)
    }
}

// SAFETY: it is `CudaSlice`'s own implementation, which does not give the reference away.
unsafe impl<'a, 'b: 'a, T> PushKernelArg<&'b mut DeviceSlice<T>> for LaunchArgs<'a> {
    fn arg(&mut self, slice: &'b mut DeviceSlice<T>) -> &mut Self {
        self.arg(&mut *slice.slice)
    }
}

impl<'s> From<&'s CudaStream> for Stream<'s> {
    fn from(stream: &'s CudaStream) -> Self {
        // SAFETY: the borrow keeps the stream alive.
        unsafe { Self::from_raw(stream.cu_stream().cast()) }
    }
}

impl<'s> From<&'s Arc<CudaStream>> for Stream<'s> {
    fn from(stream: &'s Arc<CudaStream>) -> Self {
        Self::from(&**stream)
    }
}

impl From<DriverError> for Error {
    fn from(error: DriverError) -> Self {
        Self::Driver(format!("a CUDA call of cudarc's failed with {:?}", error.0))
    }
}
