//! What one request has learnt from refusals of memory that the device said it had.

use crate::extent::GRANULE;

/// After the first so many, the device is believed to have nothing more. After the next, all idle
/// memory goes back, and it is asked again.
const DOUBTED_REFUSALS: u32 = 2;
const LAST_REFUSAL: u32 = 4;
/// Only other threads' frees can make a request ask after that, and must not keep it for ever.
const MAX_REFUSALS: u32 = 64;

/// The most that the device is believed to give the pools together. At first, all that it says.
#[derive(Clone, Copy, Default)]
pub struct Ceiling {
    bytes: Option<u64>,
    refusals: u32,
}

impl Ceiling {
    /// How much of `free` can be had, while the pools hold `held`.
    pub fn believe(self, free: u64, held: u64) -> u64 {
        (self.bytes).map_or(free, |bytes| free.min(bytes.saturating_sub(held)))
    }

    pub fn is_worth_asking_again(self) -> bool {
        self.refusals < MAX_REFUSALS
    }

    /// Says whether it is time to give back all idle memory. `lower` must follow.
    pub fn count_refusal(&mut self) -> bool {
        self.refusals += 1;
        self.refusals >= LAST_REFUSAL
    }

    /// `refused` bytes were not given on top of `held`. After any giving back, it is `held_now`.
    pub fn lower(&mut self, refused: u64, held: u64, held_now: u64) {
        let bytes = match self.refusals {
            ..=DOUBTED_REFUSALS => held + refused - GRANULE,
            refusals if refusals <= LAST_REFUSAL => held,
            _ => held_now,
        };
        self.bytes = Some(self.bytes.map_or(bytes, |old| old.min(bytes)));
    }
}
