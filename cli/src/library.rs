//! What the command asks of the library, outside a replay.

use anyhow::Result;
use weir_rs::{Format, Pool};

/// Keeps replays out of `$WEIR_LOG_DIR`, which is usually where the log at hand came from.
///
/// # Panics
/// Off the main thread. The caller must not have started another one.
pub fn disable_logs() {
    assert_eq!(std::thread::current().name(), Some("main"));
    // SAFETY: no other thread exists yet that could read the environment.
    unsafe { std::env::remove_var("WEIR_LOG_DIR") };
}

pub fn system_report(json: bool) -> Result<String> {
    let format = if json { Format::Json } else { Format::Text };
    Ok(weir_rs::system_report(format)?)
}

/// A share is of a card of 2^40 bytes.
pub fn parse_size(text: &str) -> Result<u64> {
    Ok(Pool::new("virtual", "capacity=1TiB")?.parse_size(text)? as u64)
}
