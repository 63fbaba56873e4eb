//! Everything outside the library: the CUDA driver, the operating system and the host process.
//! What this module exports is safe to call.

pub mod barrier;
mod canary;
pub mod cancel;
pub mod captures;
pub mod context;
pub mod cupti;
pub mod driver;
pub mod event;
pub mod gpu;
pub mod graph;
pub mod host_memory;
pub mod lock;
pub mod memcheck;
pub mod memory;
pub mod name;
pub mod poison;
pub mod process;
#[cfg(test)]
pub mod schedule;
pub mod stream;
pub mod system;
pub mod threads;
pub mod timing;
