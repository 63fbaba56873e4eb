//! Runs the `weir` command on files made here.

mod answers;
mod endings;
mod formats;
mod hostile;
mod logs;
mod page;
mod profiler;
mod questions;
mod snapshots;
mod support;
