//! Waiting for the device: whether it would help a request, and doing it with no lock held.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Pool;
use super::attempt::{Attempt, Next, Request, Shortage};
use super::config::DEFAULT_WAIT;
use crate::error::Result;
use crate::explain::{Refusal, Shortfall};
use crate::limits::Room;
use crate::os::lock::Backoff;
use crate::registry::Gate;
use crate::space::{Stream, Wait, Waits};

/// A waiting request starts over this often, in case less than everything is enough.
const RETRY_PERIOD: Duration = Duration::from_millis(5);

impl Pool {
    /// The cheapest wait that would be enough, or else the verdict.
    pub(super) fn wait_or_fail(
        &self,
        _: &Gate,
        request: &Request,
        room: &Room,
        attempt: &Attempt,
        shortage: Shortage,
    ) -> Result<Next> {
        let Some((after, holders)) = shortage.details else {
            return Ok(Next::Wait);
        };
        let siblings = self.siblings();
        let waits = with_waits_of(&siblings, after.waits);
        let may_wait = !attempt.is_out_of_time;
        let may_synchronize = !request.user.is_capturing
            && (may_wait || !attempt.has_synchronized)
            && waits.has(Wait::AnyStream)
            && attempt.is_drained != Some(false)
            && self.books.lock().space.can_synchronize()?;
        let options = [
            (
                may_wait && waits.has(Wait::Queued),
                Wait::Queued,
                Next::Wait,
            ),
            (
                (may_wait || !attempt.has_fenced_late) && waits.has(Wait::Unfenced),
                Wait::Unfenced,
                Next::FenceLate,
            ),
            (
                may_synchronize,
                Wait::AnyStream,
                Next::Synchronize { for_siblings: true },
            ),
        ];
        // The verdict is about the best that the request could have had.
        let (mut lack, mut coming) = (shortage.lack, 0);
        for (_, wait, next) in options.into_iter().filter(|option| option.0) {
            let freed = |pool: &Arc<Pool>| pool.contain(|pool| pool.could_give(wait));
            let (lack_then, coming_then) = (
                after.lack_after(wait),
                siblings.iter().filter_map(freed).sum(),
            );
            let room = room.after_siblings_give(coming_then);
            if lack_then.is_some_and(|lack| room.tightest(lack).shortfall(lack) == 0) {
                return Ok(next);
            }
            if may_wait || wait == Wait::AnyStream {
                (lack, coming) = (lack.into_iter().chain(lack_then).min(), coming_then);
            }
        }
        if may_wait && waits.has(Wait::Graph) && !attempt.has_awaited_graphs {
            let held = |pool: &Arc<Pool>| pool.contain(|pool| pool.could_give(Wait::Graph));
            let room = room.after_siblings_give(siblings.iter().filter_map(held).sum());
            if (after.lack_after(Wait::Graph))
                .is_some_and(|lack| room.tightest(lack).shortfall(lack) == 0)
            {
                return Ok(Next::AwaitGraphs);
            }
        }
        let short = Shortfall {
            requested: request.bytes,
            size: request.size,
            lack,
            coming,
            is_out_of_time: !may_wait,
            is_behind_capture: waits.has(Wait::Stuck)
                || waits.has(Wait::AnyStream) && !may_synchronize && !attempt.has_synchronized,
        };
        let mut refusal = Refusal::new(short, room, &after, holders);
        if attempt.is_drained == Some(false) && self.backing.may_wait() {
            refusal.count_as_pending(after.parts.idle);
        }
        Ok(Next::Fail(Box::new(refusal)))
    }

    /// To another pool, once fences up to `wait` have passed.
    fn could_give(&self, wait: Wait) -> u64 {
        let freed = self.census().bytes_freed_by(wait);
        freed.min(self.books.lock().beyond_minimum())
    }

    pub(super) fn fence_late(&self) -> Result<()> {
        let fence = |pool: &Self| pool.books.lock().space.fence_legacy();
        fence(self).and_then(|()| self.for_each_sibling(fence))
    }

    /// Polls until some stream has got past all its frees, or it is time to look at the rest.
    /// Going on at the first fence that suffices would leave the next request to wait again.
    pub(super) fn wait_for_progress(&self, request: &Request, attempt: &mut Attempt) -> Result<()> {
        let (started, mut backoff) = (Instant::now(), Backoff::default());
        let since = *attempt.waiting_since.get_or_insert(started);
        // The streams that it has waited for so far may be stuck, where the legacy one is not.
        if started - since >= request.wait.min(DEFAULT_WAIT) / 2 {
            self.fence_late()?;
        }
        let siblings = self.siblings();
        let pools = siblings.iter().map(|sibling| &**sibling).chain([self]);
        let events: Vec<_> = pools
            .filter_map(|pool| pool.contain(|pool| pool.books.lock().space.order().queued_events()))
            .flatten()
            .collect();
        loop {
            backoff.pause();
            attempt.is_out_of_time = since.elapsed() >= request.wait;
            if attempt.is_out_of_time
                || started.elapsed() >= RETRY_PERIOD
                || !events.iter().all(|event| event.is_worth_waiting_for())
            {
                return Ok(());
            }
        }
    }

    /// Freeing a segment blocks until the device has done all that is queued. So that is waited for
    /// first, as far as it is known, where the wait can be ended. Says whether it was done in time.
    pub(super) fn drain(&self, stream: Stream, patience: Duration) -> Result<bool> {
        let (started, mut backoff) = (Instant::now(), Backoff::default());
        let mut events = self.books.lock().space.events_behind_all_work(stream)?;
        for sibling in self.siblings() {
            let theirs = |pool: &Self| pool.books.lock().space.events_behind_all_work(Stream::ANY);
            events.extend(sibling.contain(theirs).transpose()?.into_iter().flatten());
        }
        while let Some(event) = events.last() {
            if !event.is_worth_waiting_for() {
                events.pop();
            } else if started.elapsed() >= patience {
                return Ok(false);
            } else {
                backoff.pause();
            }
        }
        Ok(true)
    }

    /// Takes back what waits for the device-wide fence, unless a capture is known.
    pub(super) fn synchronize_alone(&self) -> Result<()> {
        let is_wanted = self.books.lock().space.order().expects(Wait::AnyStream);
        if is_wanted {
            self.synchronize()
        } else {
            Ok(())
        }
    }

    pub(super) fn synchronize(&self) -> Result<()> {
        self.try_synchronize().map(drop)
    }

    /// False while a capture is known.
    pub(super) fn try_synchronize(&self) -> Result<bool> {
        let Some(fence) = self.books.lock().space.device_fence()? else {
            return Ok(true);
        };
        let has_waited = fence.wait()?;
        if has_waited {
            let mut books = self.books.lock();
            books.space.pass(&fence);
            books.meter.breakdown.synchronizations += 1;
        }
        Ok(has_waited)
    }
}

pub fn with_waits_of(pools: &[Arc<Pool>], known: Waits) -> Waits {
    let of = |pool: &Arc<Pool>| pool.contain(|pool| pool.books.lock().space.order().waits());
    let waits = pools.iter().filter_map(of);
    waits.fold(known, Waits::union)
}
