//! The names of devices.

use std::fmt;

use crate::error::{Error, Result};
use crate::text::quoted;

/// The books of GPUs are arrays of this length.
pub const MAX_GPUS: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeviceName {
    Cuda(u32),
    Pinned(u32),
    Host,
    Virtual,
}

impl DeviceName {
    /// Reads a name without the driver, so only its kind can be relied on.
    pub fn parse_offline(text: &str) -> Result<Self> {
        Self::read(text, || Ok(0))
    }

    /// `current_gpu` is asked only for a name without a number.
    pub fn read(text: &str, current_gpu: fn() -> Result<u32>) -> Result<Self> {
        let unknown = || {
            Error::invalid(format_args!(
                "unknown device {}; use \"cuda\", \"cuda:N\", \"pinned\", \"pinned:N\", \"host\" \
                 or \"virtual\"",
                quoted(text)
            ))
        };
        let name = text.trim().to_ascii_lowercase();
        let (kind, number) = match name.split_once(':') {
            Some((kind, number)) => (kind, Some(number)),
            None => (name.as_str(), None),
        };
        let on_gpu = match (kind, number) {
            ("host", None) => return Ok(Self::Host),
            ("virtual", None) => return Ok(Self::Virtual),
            ("cuda", _) => Self::Cuda,
            ("pinned", _) => Self::Pinned,
            _ => return Err(unknown()),
        };
        let ordinal = match number {
            Some(number) if number.starts_with('+') => return Err(unknown()),
            Some(number) => number.parse().map_err(|_| unknown())?,
            None => current_gpu()?,
        };
        Ok(on_gpu(ordinal))
    }

    /// The GPU whose driver serves this device.
    pub fn gpu(self) -> Option<u32> {
        match self {
            Self::Cuda(ordinal) | Self::Pinned(ordinal) => Some(ordinal),
            Self::Host | Self::Virtual => None,
        }
    }

    pub fn is_in_host_memory(self) -> bool {
        matches!(self, Self::Host | Self::Pinned(_))
    }

    pub const COUNT: usize = 2 + 2 * MAX_GPUS;

    /// A number below [`Self::COUNT`] that no other device has.
    pub fn index(self) -> usize {
        match self {
            Self::Host => 0,
            Self::Virtual => 1,
            Self::Cuda(ordinal) => 2 + 2 * ordinal as usize,
            Self::Pinned(ordinal) => 3 + 2 * ordinal as usize,
        }
    }
}

impl fmt::Display for DeviceName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cuda(ordinal) => write!(f, "cuda:{ordinal}"),
            Self::Pinned(ordinal) => write!(f, "pinned:{ordinal}"),
            Self::Host => f.write_str("host"),
            Self::Virtual => f.write_str("virtual"),
        }
    }
}
