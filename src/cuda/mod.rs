//! The CUDA driver and CUPTI. What this module exports is safe to call.

pub mod barrier;
mod canary;
pub mod captures;
pub mod context;
pub mod cupti;
pub mod driver;
pub mod event;
pub mod forwarder;
pub mod gpu;
pub mod graph;
pub mod pages;
mod saved;
pub mod segments;
pub mod state;
pub mod stream;
pub mod timing;
pub mod trial;
