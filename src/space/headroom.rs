//! When to give back headroom that a request had to take. Time is counted in frees.

use super::Space;
use crate::extent::GRANULE;

const FIRST_PATIENCE: u64 = 256;
const MOST_PATIENCE: u64 = 1 << 20;
/// A loop that needs the headroom at every step is left this much longer each time.
const BACKOFF: u64 = 8;

pub struct Debt {
    /// The next look, which is only a comparison.
    due_at: u64,
    patience: u64,
    repaid_at: Option<u64>,
    /// After a try that failed, the next is made once less is live, or else at `retry_at`.
    live_then: u64,
    retry_at: u64,
    taken_at: u64,
}

impl Debt {
    pub const NONE: Self = Self {
        due_at: u64::MAX,
        patience: FIRST_PATIENCE,
        repaid_at: None,
        live_then: 0,
        retry_at: 0,
        taken_at: 0,
    };
}

impl Space {
    pub fn note_headroom_taken(&mut self) {
        let (now, debt) = (self.order.now(), &mut self.debt);
        if let Some(repaid_at) = debt.repaid_at.take() {
            debt.patience = match now - repaid_at < BACKOFF * BACKOFF * debt.patience {
                true => (debt.patience * BACKOFF).min(MOST_PATIENCE),
                false => FIRST_PATIENCE,
            };
        }
        (debt.due_at, debt.taken_at, debt.retry_at) = (now + debt.patience, now, 0);
    }

    #[inline(always)]
    pub fn is_headroom_due(&self) -> bool {
        self.order.now() >= self.debt.due_at
    }

    /// Once it is due: whether a try is worth its driver calls, with `live` bytes in blocks.
    pub fn tries_to_repay(&mut self, live: u64) -> bool {
        let (now, debt) = (self.order.now(), &mut self.debt);
        debt.due_at = now + FIRST_PATIENCE;
        let tries = now >= debt.retry_at || live + GRANULE <= debt.live_then;
        if tries {
            (debt.live_then, debt.retry_at) =
                (live, now + (now - debt.taken_at).min(MOST_PATIENCE));
        }
        tries
    }

    pub fn note_headroom_repaid(&mut self) {
        (self.debt.due_at, self.debt.repaid_at) = (u64::MAX, Some(self.order.now()));
    }
}
