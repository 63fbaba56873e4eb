//! Reports: pure functions from snapshots to text.

pub mod budget;
pub mod chrome_trace;
pub mod json;
mod names;
pub mod pool;
pub mod pool_json;
pub mod pool_metrics;
pub mod pool_text;
pub mod process_metrics;
pub mod profile;
pub mod profile_json;
pub mod profile_metrics;
pub mod profile_text;
pub mod prometheus;
pub mod system;
pub mod table;
pub mod torch_snapshot;
