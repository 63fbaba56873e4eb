//! The C surface: check the arguments, call inward, set the last error. The doc comments here
//! become `include/weir.h`, and the conventions that its preamble states hold for every function.
#![allow(non_camel_case_types, clippy::missing_safety_doc)]

mod arenas;
mod arguments;
mod breakdown;
mod budget;
mod buffers;
mod captures;
mod dtype;
mod guard;
mod last_error;
mod metrics;
mod oom;
#[cfg(test)]
mod panic_tests;
mod pool;
mod pool_output;
mod profiler;
mod ranges;
mod sleep;
mod sources;
mod stats;
mod status;
mod system;
mod tags;
mod types;

pub use arenas::*;
pub use breakdown::*;
pub use budget::*;
pub use buffers::*;
pub use captures::*;
pub use dtype::*;
pub use metrics::*;
pub use oom::*;
pub use pool::*;
pub use pool_output::*;
pub use profiler::*;
pub use ranges::*;
pub use sleep::*;
pub use sources::*;
pub use stats::*;
pub use status::*;
pub use system::*;
pub use tags::*;
pub use types::*;
