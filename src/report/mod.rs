//! Reports: pure functions from snapshots to text.

pub mod chrome_trace;
pub mod names;
pub mod profile;
pub mod profile_json;
pub mod profile_metrics;
pub mod profile_text;
pub mod prometheus;
pub mod table;
