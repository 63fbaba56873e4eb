//! Weir's pools and profiler for safe Rust. `docs/rust.md` is the manual.
#![deny(missing_docs)]

mod arena;
mod block;
mod budget;
mod buffer;
mod call;
#[cfg(feature = "cudarc")]
mod device_slice;
mod error;
mod handler;
mod host_slice;
mod pool;
mod process;
mod profiler;
mod sleep;
mod stream;
mod tag;

pub use arena::Arena;
pub use block::{Block, Flags};
pub use budget::{budget_report, join_budget};
pub use buffer::Buffer;
#[cfg(feature = "cudarc")]
pub use cudarc;
#[cfg(feature = "cudarc")]
pub use device_slice::DeviceSlice;
pub use error::{Cause, Error, Result, Verdict};
pub use host_slice::HostSlice;
pub use pool::Pool;
pub use process::{Format, device_stats, gpu_count, metrics, system_report, version};
pub use profiler::{Profiler, Span};
pub use sleep::Contents;
pub use stream::Stream;
pub use tag::{Tag, set_tag};
/// The C API, for what this crate does not wrap.
pub use weir_sys as sys;
pub use weir_sys::{weir_oom as Figures, weir_stats as Stats, weir_timing as Timing};
