//! A profiler's options.

use super::memory_plan::{DEFAULT_BYTES, LEAST_BYTES};
use crate::cuda::gpu::Gpu;
use crate::device_name::DeviceName;
use crate::error::{Error, Result};
use crate::options::{self, Size};
use crate::os::host_memory::HostMemory;
use crate::text::Bytes;

pub struct Settings {
    pub memory: u64,
    pub kernels: bool,
    pub log: bool,
}

impl Settings {
    pub fn read(device: DeviceName, text: &str) -> Result<Self> {
        let mut settings = Self {
            memory: DEFAULT_BYTES,
            kernels: false,
            log: false,
        };
        options::from_environment("WEIR_PROFILER_OPTIONS", |text| settings.apply(device, text))?;
        // The variable speaks to all of a program's profilers, and a host has no kernels to time.
        settings.kernels &= device != DeviceName::Host;
        settings.apply(device, text)?;
        if settings.kernels && device == DeviceName::Host {
            return Err(Error::invalid(
                "option kernels: the host has no kernels; use \"cuda:N\", or kernels=off",
            ));
        }
        Ok(settings)
    }

    fn apply(&mut self, device: DeviceName, text: &str) -> Result<()> {
        let mut memory = None;
        options::read(text, &["memory", "kernels", "log"], |key, value| {
            match key {
                "memory" => memory = Some(options::size(value)?),
                "kernels" => self.kernels = options::switch(value)?,
                _ => self.log = options::switch(value)?,
            }
            Ok(())
        })?;
        self.memory = match (memory, device.gpu()) {
            (None, _) => self.memory,
            (Some(Size::Bytes(bytes)), _) => bytes,
            (Some(share), Some(gpu)) => share.of(Gpu::open(gpu)?.total_bytes()?),
            (Some(share), None) => share.of(HostMemory::now().total),
        };
        if self.memory < LEAST_BYTES {
            return Err(Error::invalid(format_args!(
                "option memory: {} is too little; give 1MiB or more",
                Bytes(self.memory)
            )));
        }
        Ok(())
    }
}
