//! Weir: a GPU memory pool and kernel profiler. Its only interface is the C API in [`ffi`].
//!
//! Each module imports only from those listed after it in `docs/architecture.md`.
#![deny(unsafe_code)]

#[allow(unsafe_code)]
mod device;
mod dtype;
mod error;
#[allow(unsafe_code)]
mod ffi;
mod heap;
mod options;
mod order;
#[cfg(test)]
mod own_process;
mod pages;
mod pool;
mod profiler;
mod report;
mod span;
mod stats;
mod text;

pub use ffi::*;

/// A quick map, for keys that no outsider chooses.
type Map<K, V> = std::collections::HashMap<K, V, foldhash::fast::FixedState>;
