//! How much more a pool may take. Numbers only.
#![forbid(unsafe_code)]

mod ceiling;
mod room;
mod unified;

pub use ceiling::Ceiling;
pub use room::{Allowance, Cause, Room};
pub use unified::free_on_unified_memory;

pub const UNLIMITED: u64 = u64::MAX;

/// A pool's own limit. It changes only under the device's gate.
pub struct Limit {
    in_force: u64,
    settled: u64,
    /// What nobody may take from it.
    minimum: u64,
}

impl Limit {
    pub fn new(bytes: u64) -> Self {
        Self {
            in_force: bytes,
            settled: bytes,
            minimum: 0,
        }
    }

    pub fn minimum(&self) -> u64 {
        self.minimum
    }

    pub fn set_minimum(&mut self, bytes: u64) {
        self.minimum = bytes;
    }

    pub fn set(&mut self, bytes: u64) {
        (self.in_force, self.settled) = (bytes, bytes);
    }

    /// What growth is held to.
    pub fn in_force(&self) -> u64 {
        self.in_force
    }

    /// The same, but for a lower limit that a trim has yet to make true.
    pub fn settled(&self) -> u64 {
        self.settled
    }

    /// Makes `bytes` the limit, unless the pool holds more.
    pub fn try_settle(&mut self, bytes: u64, held: u64) -> bool {
        if held <= bytes {
            self.set(bytes);
        }
        held <= bytes
    }

    /// For the time of a trim, so that no other thread grows the pool again behind it.
    pub fn lower_for_now(&mut self, bytes: u64) {
        self.in_force = self.in_force.min(bytes);
    }

    pub fn restore(&mut self) {
        self.in_force = self.settled;
    }
}
