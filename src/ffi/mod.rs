//! The C surface: check the arguments, call inward, set the last error. The doc comments here
//! become `include/weir.h`, and the conventions that its preamble states hold for every function.
#![allow(non_camel_case_types, clippy::missing_safety_doc)]

mod arguments;
mod dtype;
mod guard;
mod profiler;
mod status;
mod system;
mod types;

pub use dtype::*;
pub use profiler::*;
pub use status::*;
pub use system::*;
pub use types::*;
