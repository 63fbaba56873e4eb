//! Leaving the headroom free for other libraries, and giving it back after a spike.

use super::Pool;
use crate::error::Result;
use crate::limits::Ceiling;
use crate::os::cancel;
use crate::registry::Gate;

impl Pool {
    /// Returns `bytes` of this pool's idle segments and the other pools' idle memory. Headroom is
    /// not worth a wait, so while the device is seen to be busy, segments stay.
    pub(super) fn spare_headroom(&self, mut gate: Gate, mut bytes: u64) -> Result<Gate> {
        let siblings = self.siblings();
        let pools = || {
            [self]
                .into_iter()
                .chain(siblings.iter().map(|pool| &**pool))
        };
        let mut is_busy = false;
        if pools().any(|pool| pool.backing.may_wait()) {
            for pool in pools() {
                let answer = pool.contain(|pool| pool.books.lock().space.is_busy());
                is_busy |= answer.unwrap_or(Ok(false))?;
            }
        }
        // A pool's own idle pages are in its plan already.
        let has_pages = self.backing.as_pages().is_some();
        for pool in pools().skip(has_pages.into()) {
            if !(is_busy && pool.backing.may_wait()) {
                let given;
                (gate, given) = pool.give_to_sibling(gate, bytes)?;
                bytes = bytes.saturating_sub(given);
            }
        }
        Ok(gate)
    }

    /// After a free. It waits for nothing, and what fails is tried again later.
    #[cold]
    pub(super) fn repay_headroom(&self) -> Result<()> {
        let _deferred = cancel::defer();
        let Some(mut gate) = self.registry.try_gate() else {
            return Ok(());
        };
        let mut owed = self.room(Ceiling::default())?.headroom_taken();
        if owed > 0 && !(self.backing.may_wait() && self.would_free_disturb()?) {
            let given;
            (gate, given) = self.give_back(gate, owed)?;
            owed = owed.saturating_sub(given);
        }
        if owed == 0 {
            self.books.lock().space.note_headroom_repaid();
        }
        drop(gate);
        Ok(())
    }

    /// Whether freeing a segment now would wait for known work, or end a known capture.
    fn would_free_disturb(&self) -> Result<bool> {
        let space = &mut self.books.lock().space;
        Ok(!space.can_synchronize()? || space.is_busy()?)
    }
}
