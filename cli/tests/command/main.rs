//! Runs the `weir` command on files made here.

mod answers;
mod hostile;
mod logs;
mod page;
mod profiler;
mod snapshots;
mod support;
