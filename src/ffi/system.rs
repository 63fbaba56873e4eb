//! What this machine has.

use std::ffi::c_char;
use std::os::unix::ffi::OsStringExt;

use super::arguments::{cleared, place, write_text};
use super::guard::guard;
use super::status::weir_status;
use super::types::{WEIR_FORMAT_JSON, WEIR_FORMAT_TEXT, weir_format};
use crate::cuda::cupti;
use crate::cuda::driver::Driver;
use crate::cuda::gpu::Gpu;
use crate::device_name::DeviceName;
use crate::error::{Error, Result};
use crate::options::{Size, on_off};
use crate::os::host_memory::HostMemory;
use crate::os::system::is_wsl;
use crate::pool::Config;
use crate::profiler::Settings;
use crate::report::system::{Card, System};

/// 0, and WEIR_OK, on a machine without a driver.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_gpu_count(count: *mut u32) -> weir_status {
    guard(|| {
        // SAFETY: the caller passes a place for the result, or NULL.
        let count = unsafe { place(count, "count") }?.write(0);
        if let Ok(driver) = Driver::find()? {
            *count = driver.gpu_count()?;
        }
        Ok(())
    })
}

/// The driver, the GPUs, their virtual memory and CUPTI, and the options in force, as TEXT or JSON.
/// Whatever is missing or wrong is in the report, not in the status. It creates no context.
/// Release `text` with weir_string_free.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_system_report(
    format: weir_format,
    text: *mut *mut c_char,
) -> weir_status {
    guard(|| {
        // SAFETY: the caller passes a place for the result, or NULL.
        let text = unsafe { cleared(text, "text") }?;
        match format {
            WEIR_FORMAT_TEXT => write_text(&survey().text(), text),
            WEIR_FORMAT_JSON => write_text(&survey().json(), text),
            _ => Err(Error::invalid(format_args!(
                "format {format} is not for this report; use WEIR_FORMAT_TEXT or WEIR_FORMAT_JSON"
            ))),
        }
    })
}

fn survey() -> System {
    let card = |ordinal| {
        let gpu = Gpu::open(ordinal)?;
        Ok(Card {
            name: gpu.name()?,
            bytes: gpu.total_bytes()?,
            can_map: gpu.can_map()?,
            is_integrated: gpu.is_integrated()?,
            has_all_as_peers: gpu.has_all_as_peers()?,
        })
    };
    let cards: Result<Vec<_>> =
        Driver::get().and_then(|driver| (0..driver.gpu_count()?).map(card).collect());
    let driver = cards
        .as_ref()
        .map_err(Error::clone)
        .and_then(|_| Driver::get());
    let device = if driver.is_ok() {
        DeviceName::Cuda(0)
    } else {
        DeviceName::Host
    };
    let profiler = |Settings {
                        memory,
                        kernels,
                        log,
                    }| {
        format!(
            "memory={},kernels={},log={}",
            Size::Bytes(memory),
            on_off(kernels),
            on_off(log)
        )
    };
    let variables = [
        "WEIR_POOL_OPTIONS",
        "WEIR_GPU_LIMIT",
        "WEIR_BUDGET",
        "WEIR_PROFILER_OPTIONS",
        "WEIR_LOG_DIR",
    ];
    System {
        cupti: match driver {
            Ok(driver) => cupti::Cupti::load(driver).map(cupti::Cupti::takes_no_for_an_answer),
            Err(_) => Err(Error::unavailable("it needs a driver")),
        },
        driver: driver.and_then(Driver::version),
        cards: cards.unwrap_or_default(),
        is_wsl: is_wsl(),
        host_bytes: HostMemory::now().total,
        pool_options: Config::read(DeviceName::Cuda(0), "").map(|config| config.to_string()),
        profiler_options: Settings::read(device, "").map(profiler),
        environment: variables
            .map(|name| (name, std::env::var_os(name).map(OsStringExt::into_vec)))
            .into(),
    }
}
