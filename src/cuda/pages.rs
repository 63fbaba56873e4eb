//! GPU memory through CUDA's virtual memory management.

use std::collections::BTreeMap;
use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::driver::sys::{
    CUdevice_attribute, CUmemAccess_flags, CUmemAccessDesc, CUmemAllocationGranularity_flags,
    CUmemAllocationHandleType, CUmemAllocationProp, CUmemAllocationProp_st__bindgen_ty_1,
    CUmemAllocationType, CUmemLocation, CUmemLocationType,
};
use parking_lot::Mutex;

use super::context::Context;
use super::driver::{Driver, is_declined};
use super::gpu::Gpu;
use super::saved::PinnedCopy;
use super::trial::{self, Outcome};
use crate::error::{Error, Result};
use crate::extent::{Extent, GRANULE};
use crate::os::system;
use crate::source::{PageSource, Saved};

const FUNCTIONS: &[&str] = &[
    "cuMemGetAllocationGranularity",
    "cuMemAddressReserve",
    "cuMemAddressFree",
    "cuMemCreate",
    "cuMemRelease",
    "cuMemMap",
    "cuMemUnmap",
    "cuMemSetAccess",
];

fn location(gpu: Gpu) -> CUmemLocation {
    CUmemLocation {
        type_: CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE,
        id: gpu.device,
    }
}

#[derive(Clone)]
pub struct GpuPages {
    context: Arc<Context>,
    access: Vec<CUmemAccessDesc>,
    /// Network cards may then read the pages directly, as they may `cuMemAlloc`'s.
    rdma: bool,
    is_exportable: bool,
}

impl GpuPages {
    /// UNAVAILABLE if the driver cannot map.
    pub fn new(context: &Arc<Context>, peers: bool, is_exportable: bool) -> Result<Self> {
        let gpu = context.gpu();
        gpu.driver.require(FUNCTIONS)?;
        if !gpu.can_map()? {
            return Err(Error::unavailable(
                "the GPU has no virtual memory management",
            ));
        }
        let export =
            CUdevice_attribute::CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED;
        if is_exportable && !gpu.has(export)? {
            return Err(Error::unavailable("the GPU cannot export its pages"));
        }
        let peers = if peers { gpu.peers()? } else { Vec::new() };
        let read_write = |gpu| CUmemAccessDesc {
            location: location(gpu),
            flags: CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
        };
        let rdma = CUdevice_attribute::CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED;
        let pages = Self {
            context: context.clone(),
            access: [gpu].into_iter().chain(peers).map(read_write).collect(),
            rdma: gpu.has(rdma)?,
            is_exportable,
        };
        let minimum = CUmemAllocationGranularity_flags::CU_MEM_ALLOC_GRANULARITY_MINIMUM as u32;
        let (mut granularity, properties) = (0, pages.properties());
        // SAFETY: valid properties, and a place for the result.
        let asked = pages.call(|cuda| unsafe {
            cuda.cuMemGetAllocationGranularity(&mut granularity, &properties, minimum)
        });
        match asked {
            Err(error) if is_declined(&error) => Err(Error::unavailable(error)),
            Err(error) => Err(error),
            Ok(()) if GRANULE.checked_rem(granularity as u64) == Some(0) => Ok(pages),
            Ok(()) => Err(Error::unavailable(format_args!(
                "the GPU maps memory in units of {granularity} bytes, which do not divide 2 MiB"
            ))),
        }
    }

    /// WSL2 advertises more than it will grant access to, so a page is tried: as advertised, and
    /// then without RDMA. Where there is no room for it, the last trial of such pages counts.
    pub fn proven(mut self, has_room: bool) -> Result<Self> {
        static LAST_TRIALS: Mutex<BTreeMap<(u32, usize, bool), Result<bool>>> =
            Mutex::new(BTreeMap::new());
        let kind = (
            self.context.gpu().ordinal(),
            self.access.len(),
            self.is_exportable,
        );
        let rdma = loop {
            let tried = has_room.then(|| trial::of_one_page(Box::new(self.clone())));
            match tried.transpose()?.unwrap_or(Outcome::NoRoom) {
                Outcome::Works => break Ok(self.rdma),
                Outcome::NoAccess(_) if self.rdma => self.rdma = false,
                Outcome::NoAccess(error) => break Err(Error::unavailable(error)),
                Outcome::NoRoom => {
                    let last = LAST_TRIALS.lock().get(&kind).cloned();
                    let rdma = last.unwrap_or_else(|| Ok(self.rdma && !system::is_wsl()))?;
                    return Ok(Self { rdma, ..self });
                }
            }
        };
        LAST_TRIALS.lock().insert(kind, rdma.clone());
        rdma.map(|rdma| Self { rdma, ..self })
    }

    fn properties(&self) -> CUmemAllocationProp {
        CUmemAllocationProp {
            type_: CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
            requestedHandleTypes: match self.is_exportable {
                true => CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
                false => CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_NONE,
            },
            location: location(self.context.gpu()),
            win32HandleMetaData: null_mut(),
            allocFlags: CUmemAllocationProp_st__bindgen_ty_1 {
                compressionType: 0,
                gpuDirectRDMACapable: self.rdma.into(),
                usage: 0,
                reserved: [0; 4],
            },
        }
    }

    fn call(&self, call: impl FnOnce(&Driver) -> Result<()>) -> Result<()> {
        let _relaxed = self.context.enter_relaxed()?;
        call(self.context.driver())
    }
}

impl PageSource for GpuPages {
    fn save(&self, runs: &[Extent]) -> Result<Option<Arc<dyn Saved>>> {
        Ok(Some(Arc::new(PinnedCopy::of(runs, &self.context)?)))
    }

    fn can_alias(&self) -> bool {
        true
    }

    fn reserve(&self, size: u64) -> Result<Option<u64>> {
        let (mut start, size, alignment) = (0, size as usize, GRANULE as usize);
        // SAFETY: a place for the result.
        let reserve =
            |cuda: &Driver| unsafe { cuda.cuMemAddressReserve(&mut start, size, alignment, 0, 0) };
        match self.call(reserve) {
            Ok(()) => Ok(Some(start)),
            Err(error) if is_declined(&error) => Ok(None),
            Err(error) => Err(error),
        }
    }

    fn unreserve(&self, range: Extent) -> Result<()> {
        // SAFETY: exactly a reservation, with no mappings.
        self.call(|cuda| unsafe { cuda.cuMemAddressFree(range.start, range.size() as usize) })
    }

    fn create(&self, size: u64) -> Result<u64> {
        let (mut handle, properties) = (0, self.properties());
        // SAFETY: valid properties, and a place for the result.
        self.call(|cuda| unsafe { cuda.cuMemCreate(&mut handle, size as usize, &properties, 0) })?;
        Ok(handle)
    }

    fn release(&self, handle: u64) -> Result<()> {
        // SAFETY: a live handle.
        self.call(|cuda| unsafe { cuda.cuMemRelease(handle) })
    }

    fn map(&self, handle: u64, at: Extent) -> Result<()> {
        // SAFETY: all of a live handle, at reserved addresses that have no mapping.
        self.call(|cuda| unsafe { cuda.cuMemMap(at.start, at.size() as usize, 0, handle, 0) })
    }

    fn grant(&self, run: Extent) -> Result<()> {
        let (size, access) = (run.size() as usize, &self.access);
        // SAFETY: whole mappings, and a list of that length.
        self.call(|cuda| unsafe {
            cuda.cuMemSetAccess(run.start, size, access.as_ptr(), access.len())
        })
    }

    fn unmap(&self, run: Extent) -> Result<()> {
        // SAFETY: whole mappings, that no work can touch any more.
        self.call(|cuda| unsafe { cuda.cuMemUnmap(run.start, run.size() as usize) })
    }
}
