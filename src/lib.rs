//! Weir: a GPU memory pool and kernel profiler. Its only interface is the C API in [`ffi`].
//!
//! `docs/architecture.md` has the layers and the glossary, and `tests/layers.rs` holds them.
#![deny(unsafe_code)]

mod attribution;
mod backing;
mod blocks;
mod budget;
#[allow(unsafe_code)]
mod cuda;
mod device_name;
mod dtype;
mod error;
mod explain;
mod extent;
mod fence;
#[allow(unsafe_code)]
mod ffi;
mod journal;
mod limits;
mod options;
#[allow(unsafe_code)]
mod os;
#[cfg(test)]
mod own_process;
mod pool;
mod profiler;
mod registry;
mod report;
mod source;
mod space;
mod stats;
mod text;

pub use ffi::*;

/// A quick map, for keys that no outsider chooses.
type Map<K, V> = std::collections::HashMap<K, V, foldhash::fast::FixedState>;
type Set<T> = std::collections::HashSet<T, foldhash::fast::FixedState>;
