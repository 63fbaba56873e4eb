//! The operating system and the host process. What this module exports is safe to call.

pub mod cancel;
pub mod frames;
pub mod host_memory;
pub mod lock;
pub mod memcheck;
pub mod pages;
pub mod poison;
pub mod process;
pub mod range_locks;
#[cfg(test)]
pub mod schedule;
pub mod system;
pub mod threads;
