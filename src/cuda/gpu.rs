//! A GPU and its properties. Nothing here creates a context.

use std::ffi::{CStr, c_int};
use std::ptr::null_mut;

use cudarc::driver::sys::{CUdevice, CUdevice_attribute, CUuuid};

use super::driver::{CONTEXT_IS_DESTROYED, Driver};
use crate::device_name::{DeviceName, MAX_GPUS};
use crate::error::{Error, Kind, Result};

#[derive(Clone, Copy)]
pub struct Gpu {
    pub(super) driver: &'static Driver,
    pub(super) device: CUdevice,
}

impl Gpu {
    pub fn open(ordinal: u32) -> Result<Self> {
        let driver = Driver::get()?;
        let count = driver.gpu_count()?;
        if ordinal >= count {
            return Err(Error::unavailable(format_args!(
                "there is no GPU {ordinal}: the driver shows {count}, numbered from 0"
            )));
        }
        let mut device = 0;
        // SAFETY: a place for the result.
        unsafe { driver.cuDeviceGet(&mut device, ordinal as c_int) }?;
        Ok(Self { driver, device })
    }

    /// The GPU of this thread's context, else GPU 0.
    pub fn current_ordinal() -> Result<u32> {
        let driver = Driver::get()?;
        let (mut context, mut device) = (null_mut(), 0);
        // SAFETY: a place for the result.
        unsafe { driver.cuCtxGetCurrent(&mut context) }?;
        if !context.is_null() {
            // SAFETY: a place for the result.
            match unsafe { driver.cuCtxGetDevice(&mut device) } {
                Err(error) if error.kind() != Kind::Driver(CONTEXT_IS_DESTROYED) => {
                    return Err(error);
                }
                _ => {}
            }
        }
        Ok(device as u32)
    }

    pub fn ordinal(self) -> u32 {
        self.device as u32
    }

    /// As nvidia-smi writes it.
    pub fn uuid(self) -> Result<String> {
        let mut uuid = CUuuid { bytes: [0; 16] };
        // SAFETY: a place for the result.
        unsafe { self.driver.cuDeviceGetUuid_v2(&mut uuid, self.device) }?;
        let hex: String = uuid.bytes.map(|byte| format!("{byte:02x}")).concat();
        let groups = [0..8, 8..12, 12..16, 16..20, 20..32].map(|group| &hex[group]);
        Ok(format!("GPU-{}", groups.join("-")))
    }

    /// None unless the thread's context is on this GPU.
    pub fn free_bytes_if_current(self) -> Result<Option<u64>> {
        let (mut device, mut free, mut total) = (0, 0, 0);
        // SAFETY: a place for the result.
        if unsafe { self.driver.cuCtxGetDevice(&mut device) }.is_err() || device != self.device {
            return Ok(None);
        }
        // SAFETY: places for the results.
        unsafe { self.driver.cuMemGetInfo_v2(&mut free, &mut total) }?;
        Ok(Some(free as u64))
    }

    pub fn name(self) -> Result<String> {
        let mut name = [0u8; 256];
        // SAFETY: the driver writes at most 255 bytes, so a NUL remains.
        unsafe { (self.driver).cuDeviceGetName(name.as_mut_ptr().cast(), 255, self.device) }?;
        let name = CStr::from_bytes_until_nul(&name).unwrap_or_default();
        Ok(name.to_string_lossy().into_owned())
    }

    pub fn total_bytes(self) -> Result<u64> {
        let mut bytes = 0;
        // SAFETY: a place for the result.
        unsafe { self.driver.cuDeviceTotalMem_v2(&mut bytes, self.device) }?;
        Ok(bytes as u64)
    }

    pub fn can_map(self) -> Result<bool> {
        self.has(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_VIRTUAL_ADDRESS_MANAGEMENT_SUPPORTED)
    }

    /// Whether its memory is the host's, as on a DGX Spark or a Jetson.
    pub fn is_integrated(self) -> Result<bool> {
        self.has(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_INTEGRATED)
    }

    pub fn has_all_as_peers(self) -> Result<bool> {
        Ok(self.peers()?.len() as u32 + 1 == self.driver.gpu_count()?)
    }

    pub(super) fn has(self, attribute: CUdevice_attribute) -> Result<bool> {
        let mut value = 0;
        // SAFETY: a place for the result.
        unsafe { (self.driver).cuDeviceGetAttribute(&mut value, attribute as u32, self.device) }?;
        Ok(value != 0)
    }

    /// The other GPUs whose kernels can reach this one's memory.
    pub(super) fn peers(self) -> Result<Vec<Self>> {
        let mut peers = Vec::new();
        for ordinal in (0..self.driver.gpu_count()?).filter(|&n| n != self.ordinal()) {
            let (peer, mut can) = (Self::open(ordinal)?, 0);
            // SAFETY: a place for the result.
            unsafe { (self.driver).cuDeviceCanAccessPeer(&mut can, peer.device, self.device) }?;
            if can != 0 {
                peers.push(peer);
            }
        }
        Ok(peers)
    }
}

/// Reads a name, and checks that the GPU that it means exists.
pub fn find_device(text: &str) -> Result<DeviceName> {
    let name = DeviceName::read(text, Gpu::current_ordinal)?;
    if let Some(ordinal) = name.gpu() {
        Gpu::open(ordinal)?;
        if ordinal as usize >= MAX_GPUS {
            let message = format!("Weir serves the first {MAX_GPUS} GPUs, not GPU {ordinal}");
            return Err(Error::unavailable(message));
        }
    }
    Ok(name)
}
