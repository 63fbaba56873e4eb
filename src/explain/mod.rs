//! Verdicts, their messages, and snapshots for reports. This module only reads a pool.
#![forbid(unsafe_code)]

mod holders;
mod inventory;
mod message;
mod snapshot;
mod verdict;

use std::fmt;

pub use holders::Holders;
pub use inventory::Inventory;
pub use snapshot::{figures, layout, with_holders};
pub use verdict::{Refusal, Shortfall, Verdict};

use crate::device_name::DeviceName;
use crate::text::printable;

/// A pool, as messages and reports call it.
pub struct Title {
    pub name: Option<String>,
    pub device: DeviceName,
    /// Counts the process's pools, from 0.
    pub number: u64,
}

impl fmt::Display for Title {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.name {
            Some(name) => {
                let name = printable(name.as_bytes());
                write!(f, "pool \"{name}\" on {}", self.device)
            }
            None => write!(f, "the pool on {}", self.device),
        }
    }
}
