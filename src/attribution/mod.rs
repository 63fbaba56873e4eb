//! Which line of the program asked for a block: its *source*.
#![forbid(unsafe_code)]

mod native;
mod sampler;
mod source;
mod table;

pub use sampler::{Coverage, Look, Sampler};
pub use source::{MAX_SOURCE_BYTES, Source, set_finder};
pub use table::Sources;
