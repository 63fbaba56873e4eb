//! A request that the books could not serve at once, from there to a block or a verdict.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::books::Books;
use super::census::Shortage;
use super::config::DEFAULT_WAIT;
use super::handler::Rescue;
use super::log::Action;
use super::room::{NO_CEILING, Room};
use super::siblings::Gate;
use super::verdict::{Refusal, Verdict};
use super::{Label, Pool};
use crate::device::cancel;
use crate::device::lock::Backoff;
use crate::device::memory::{Source, is_refusal};
use crate::device::poison::{Locked, StillLocked};
use crate::device::stream::Stream;
use crate::error::{Error, Kind, Result};
use crate::heap::NodeId;
use crate::order::{Outlook, Outlooks, OwnerId, Terms, User};
use crate::span::GRANULE;

/// Frees on no particular stream are worth a synchronisation, even with room to grow, once they
/// exceed this and the live bytes. Otherwise a program that knows no streams would fill the card.
const SYNC_WORTHY_BYTES: u64 = 256 << 20;
/// What streams and graphs that are gone have left is worth it at this fraction of the capacity.
const ORPHANS_DIVISOR: u64 = 8;
/// Refusals of memory that the driver said it had. After the first so many, a request believes
/// that the device has nothing more. After the next it gives back all idle memory, and asks again.
const DOUBTED_REFUSALS: u32 = 2;
const LAST_REFUSAL: u32 = 4;
/// Only other threads' frees can make it ask after that, and they must not keep it for ever.
const MAX_REFUSALS: u32 = 64;
/// A waiting request starts over this often, in case less than everything is enough.
const RETRY_PERIOD: Duration = Duration::from_millis(5);

/// How a request differs from the pool's defaults.
#[derive(Clone, Copy, Default)]
pub struct Wishes {
    pub terms: Terms,
    /// It waits for queued work without end, unless the pool was given `wait=`.
    pub is_patient: bool,
}

pub struct Request<'a> {
    pub bytes: u64,
    /// With rounding.
    pub size: u64,
    pub stream: Stream,
    pub label: Label<'a>,
    pub user: User,
    wait: Duration,
}

/// What a request has learnt so far.
pub struct Attempt {
    waiting_since: Option<Instant>,
    pub is_out_of_time: bool,
    pub lacks_addresses: bool,
    /// The pools have been asked for idle memory, to spare the headroom.
    pub spared_headroom: bool,
    has_synchronized: bool,
    has_fenced_late: bool,
    ceiling: u64,
    refusals: u32,
    /// What else takes up the host's memory, once a verdict has needed it.
    host_use: Option<u64>,
}

/// What one try at growing came to.
pub enum Growth {
    Served(u64),
    /// Something changed, so the request starts over.
    Again,
    /// The device refused memory that it had reported free: this many bytes at once.
    Refused(u64),
    /// This much idle memory should go first, to leave the headroom alone.
    Crowded(u64),
    /// There is room only once idle segments have gone: this many bytes, if the pool has them.
    Cluttered(u64),
    /// The device-wide fence would free enough to leave the headroom alone.
    Unsynchronized,
    Short(Shortage),
}

/// What a request does next, with no lock held.
enum Next {
    Return(u64),
    Wait,
    /// Fence the legacy stream, in every pool of the device.
    FenceLate,
    /// Wait for the device, for this pool or for all of the device's.
    Synchronize {
        for_siblings: bool,
    },
    Fail(Box<Refusal>),
}

impl Pool {
    #[inline(always)]
    pub fn alloc(&self, bytes: u64, stream: Stream, wishes: Wishes) -> Result<u64> {
        (self
            .books
            .try_first(|books| books.try_alloc(bytes, stream, wishes.terms)))
        .or_else(|books| self.alloc_unlabelled(books, bytes, stream, wishes))
    }

    #[inline(never)]
    fn alloc_unlabelled(
        &self,
        books: StillLocked<Books>,
        bytes: u64,
        stream: Stream,
        wishes: Wishes,
    ) -> Result<u64> {
        self.alloc_in_full(books.go_on(), bytes, stream, wishes, &Label::default())
    }

    pub fn alloc_labelled(
        &self,
        bytes: u64,
        stream: Stream,
        wishes: Wishes,
        label: &Label,
    ) -> Result<u64> {
        self.alloc_in_full(self.books.lock(), bytes, stream, wishes, label)
    }

    #[inline(never)]
    fn alloc_in_full(
        &self,
        mut books: Locked<Books>,
        bytes: u64,
        stream: Stream,
        wishes: Wishes,
        label: &Label,
    ) -> Result<u64> {
        let request = Request {
            bytes,
            size: books.size_for(bytes),
            stream,
            label: *label,
            user: books.order.user(stream, wishes.terms)?,
            wait: (self.wait).unwrap_or(if wishes.is_patient {
                Duration::MAX
            } else {
                DEFAULT_WAIT
            }),
        };
        let (served, is_observed) = (books.serve_from_books(&request), books.observed);
        drop(books);
        let start = served
            .transpose()
            .unwrap_or_else(|| self.alloc_or_explain(&request));
        if start.is_err() {
            self.books.lock().order.disown(request.user.owner);
        }
        if is_observed {
            self.write_log();
        }
        start
    }

    #[cold]
    fn alloc_or_explain(&self, request: &Request) -> Result<u64> {
        let _deferred = cancel::defer();
        super::reap();
        let (mut attempt, mut rescue) = (Attempt::new(request.wait), Rescue::new());
        loop {
            match self.next(request, &mut attempt)? {
                Next::Return(start) => return Ok(start),
                Next::Wait => self.wait_for_progress(request, &mut attempt)?,
                Next::FenceLate => {
                    attempt.has_fenced_late = true;
                    self.fence_late()?;
                    if !attempt.is_out_of_time {
                        self.wait_for_progress(request, &mut attempt)?;
                    }
                }
                Next::Synchronize { for_siblings } => {
                    attempt.has_synchronized = true;
                    self.synchronize_alone()?;
                    if for_siblings {
                        self.for_each_sibling(Self::synchronize_alone)?;
                    }
                }
                Next::Fail(mut refusal) => {
                    let verdict = &mut refusal.verdict;
                    if self.is_in_host_memory() {
                        verdict
                            .share_with(*attempt.host_use.get_or_insert_with(|| self.host_use()));
                    }
                    verdict.make_last();
                    if !self.try_rescue(&mut rescue, request.bytes, verdict.shortfall) {
                        return Err(self.fail(request, &refusal));
                    }
                    attempt.start_over();
                }
            }
            let mut books = self.books.lock();
            if let Some(hole) = books.recover(request.size, request.user.identity)? {
                return Ok(books.serve(hole, request));
            }
        }
    }

    fn fail(&self, request: &Request, refusal: &Refusal) -> Error {
        // The handler's own requests may have failed since.
        Verdict::make_last(refusal.verdict);
        let mut books = self.books.lock();
        let tag = books.tags.intern(request.label.tag);
        books.tags.count_oom(tag);
        books.stats.counts.ooms += 1;
        books.observe(Action::Failure, 0, request.bytes, tag, request.stream);
        Error::new(Kind::OutOfMemory, self.explain(refusal))
    }

    /// Grows, with the other pools' idle memory if need be, or finds that it cannot.
    fn next(&self, request: &Request, attempt: &mut Attempt) -> Result<Next> {
        let mut books = self.books.lock();
        books.order.check_not_reset()?;
        books.order.is_thread_elsewhere()?;
        books.adopt_orphans();
        if attempt.may_synchronize_early(request)
            && books.is_worth_a_sync(self.capacity(books.limit))
        {
            return Ok(Next::Synchronize {
                for_siblings: false,
            });
        }
        drop(books);
        let mut gate = self.device.gate();
        loop {
            let is_releasing = self.device.is_releasing();
            let room = self.room(attempt.ceiling)?;
            let growth = match &self.source {
                Source::Pages(source) => self.grow_pages(&gate, source, request, &room, attempt)?,
                Source::Segments(source) => {
                    self.add_segment(&gate, source, request, &room, attempt)?
                }
            };
            match growth {
                Growth::Served(start) => return Ok(Next::Return(start)),
                Growth::Again => {}
                Growth::Refused(bytes) => gate = self.note_refusal(gate, attempt, bytes)?,
                Growth::Crowded(bytes) => {
                    attempt.spared_headroom = true;
                    gate = self.spare_headroom(gate, bytes)?;
                }
                Growth::Cluttered(bytes) => (gate, _) = self.give_back(gate, bytes)?,
                Growth::Unsynchronized => {
                    return Ok(Next::Synchronize {
                        for_siblings: false,
                    });
                }
                Growth::Short(mut shortage) => {
                    // Before they are asked, since what they cannot give yet may pass at any time.
                    if let Some(prospects) = &mut shortage.prospects {
                        let siblings = self.device.siblings(self);
                        prospects.outlooks = with_outlooks_of(&siblings, prospects.outlooks);
                    }
                    let taken;
                    let wanted = room.outside_shortfall(shortage.lack.unwrap_or(0));
                    (gate, taken) = self.take_from_siblings(gate, wanted)?;
                    if taken > 0 {
                        continue;
                    }
                    if is_releasing && !attempt.is_out_of_time {
                        return Ok(Next::Wait);
                    }
                    return self.wait_or_fail(&gate, request, &room, attempt, shortage);
                }
            }
        }
    }

    /// The device has less than `bytes` to give, beyond what it has given.
    fn note_refusal(&self, mut gate: Gate, attempt: &mut Attempt, bytes: u64) -> Result<Gate> {
        attempt.refusals += 1;
        let mut ceiling = self.held_on_card();
        if attempt.refusals <= DOUBTED_REFUSALS {
            ceiling += bytes - GRANULE;
        }
        if attempt.refusals >= LAST_REFUSAL {
            (gate, _) = self.give_back(gate, u64::MAX)?;
            (gate, _) = self.take_from_siblings(gate, u64::MAX)?;
        }
        if attempt.refusals > LAST_REFUSAL {
            ceiling = self.held_on_card();
        }
        attempt.ceiling = attempt.ceiling.min(ceiling);
        Ok(gate)
    }

    fn take_from_siblings(&self, mut gate: Gate, bytes: u64) -> Result<(Gate, u64)> {
        let mut taken = 0;
        for sibling in if bytes > 0 {
            self.device.siblings(self)
        } else {
            Vec::new()
        } {
            let given;
            (gate, given) = sibling.give_to_sibling(gate, bytes.saturating_sub(taken))?;
            taken += given;
        }
        Ok((gate, taken))
    }

    fn wait_or_fail(
        &self,
        _: &Gate,
        request: &Request,
        room: &Room,
        attempt: &Attempt,
        shortage: Shortage,
    ) -> Result<Next> {
        let Some(prospects) = shortage.prospects else {
            return Ok(Next::Wait);
        };
        let siblings = self.device.siblings(self);
        let outlooks = with_outlooks_of(&siblings, prospects.outlooks);
        let may_wait = !attempt.is_out_of_time;
        let may_synchronize = !request.user.is_capturing
            && (may_wait || !attempt.has_synchronized)
            && outlooks.has(Outlook::AnyStream)
            && self.books.lock().order.can_synchronize()?;
        let options = [
            (
                may_wait && outlooks.has(Outlook::Queued),
                Outlook::Queued,
                Next::Wait,
            ),
            (
                (may_wait || !attempt.has_fenced_late) && outlooks.has(Outlook::Unfenced),
                Outlook::Unfenced,
                Next::FenceLate,
            ),
            (
                may_synchronize,
                Outlook::AnyStream,
                Next::Synchronize { for_siblings: true },
            ),
        ];
        // The verdict is about the best that the request could have had.
        let (mut lack, mut coming) = (shortage.lack, 0);
        for (_, outlook, next) in options.into_iter().filter(|option| option.0) {
            let freed = |pool: &Arc<Pool>| {
                pool.contain(|pool| pool.books.lock().census().bytes_freed_by(outlook))
            };
            let (lack_then, coming_then) = (
                prospects.lack_after(outlook),
                siblings.iter().filter_map(freed).sum(),
            );
            let room = room.after_siblings_give(coming_then);
            if lack_then.is_some_and(|lack| room.tightest(lack).shortfall(lack) == 0) {
                return Ok(next);
            }
            if may_wait || outlook == Outlook::AnyStream {
                (lack, coming) = (lack.into_iter().chain(lack_then).min(), coming_then);
            }
        }
        let mut refusal = Refusal::new(request, room, (lack, coming), !may_wait, prospects);
        refusal.is_behind_capture = outlooks.has(Outlook::Stuck)
            || outlooks.has(Outlook::AnyStream) && !may_synchronize && !attempt.has_synchronized;
        Ok(Next::Fail(Box::new(refusal)))
    }

    fn fence_late(&self) -> Result<()> {
        let fence = |pool: &Self| pool.books.lock().order.fence_legacy();
        fence(self).and_then(|()| self.for_each_sibling(fence))
    }

    /// Polls until some stream has got past all its frees, or it is time to look at the rest.
    /// Going on at the first fence that suffices would leave the next request to wait again.
    fn wait_for_progress(&self, request: &Request, attempt: &mut Attempt) -> Result<()> {
        let (started, mut backoff) = (Instant::now(), Backoff::default());
        let since = *attempt.waiting_since.get_or_insert(started);
        // The streams that it has waited for so far may be stuck, where the legacy one is not.
        if started - since >= request.wait.min(DEFAULT_WAIT) / 2 {
            self.fence_late()?;
        }
        let siblings = self.device.siblings(self);
        let pools = siblings.iter().map(|sibling| &**sibling).chain([self]);
        let events: Vec<_> = pools
            .filter_map(|pool| pool.contain(|pool| pool.books.lock().order.queued_events()))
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
}

fn with_outlooks_of(pools: &[Arc<Pool>], known: Outlooks) -> Outlooks {
    let of = |pool: &Arc<Pool>| pool.contain(|pool| pool.books.lock().order.outlooks());
    let outlooks = pools.iter().filter_map(of);
    outlooks.fold(known, Outlooks::union)
}

impl Books {
    /// Serves a request if that takes no memory call.
    #[inline]
    fn serve_from_books(&mut self, request: &Request) -> Result<Option<u64>> {
        let user = request.user.identity;
        let lane = self.order.lane_of(user);
        if let Some(hole) = self.ready_fit(request.size, lane) {
            self.order.note_taken(lane, OwnerId::NONE, request.size);
            return Ok(Some(self.serve(hole, request)));
        }
        if let Some((hole, span)) = self.wake_unfinished(request.size, lane) {
            let (claimed, _) = self.heap.claim(hole, span);
            return Ok(Some(self.serve_claimed(claimed, request)));
        }
        Ok(self
            .recover(request.size, user)?
            .map(|hole| self.serve(hole, request)))
    }

    /// Hands out the front of `hole`, which is ready.
    pub fn serve(&mut self, hole: NodeId, request: &Request) -> u64 {
        let claimed = self.heap.claim_front(hole, request.size);
        self.serve_claimed(claimed, request)
    }

    #[inline]
    pub fn serve_claimed(&mut self, claimed: NodeId, request: &Request) -> u64 {
        let start = self.heap[claimed].span().start;
        let block = self.describe(request.bytes, request.label, request.user);
        self.heap.commit(claimed, block);
        self.count_alloc(start, block, request.stream);
        start
    }

    fn is_worth_a_sync(&self, capacity: u64) -> bool {
        let worthy = SYNC_WORTHY_BYTES.max(self.stats.allocated.now);
        self.order.unsynchronized_bytes() > worthy
            || self.order.orphaned_bytes() > worthy.max(capacity / ORPHANS_DIVISOR)
    }

    /// Whether the device-wide fence would let owners' streams give up `bytes`.
    pub fn would_a_sync_free(&self, bytes: u64) -> bool {
        self.order.has_owners() && self.order.expects(Outlook::AnyStream) && {
            let census = self.census();
            census.bytes_freed_by(Outlook::AnyStream)
                >= census.bytes_freed_by(Outlook::Unfenced) + bytes
        }
    }

    pub fn best_fit_for(&self, request: &Request) -> Option<NodeId> {
        let user = request.user.identity;
        self.heap.best_fit(request.size, self.order.lane_of(user))
    }
}

impl Attempt {
    fn new(wait: Duration) -> Self {
        Self {
            waiting_since: None,
            is_out_of_time: wait.is_zero(),
            lacks_addresses: false,
            spared_headroom: false,
            has_synchronized: false,
            has_fenced_late: false,
            ceiling: NO_CEILING,
            refusals: 0,
            host_use: None,
        }
    }

    /// Before the request would fail.
    pub fn may_synchronize_early(&self, request: &Request) -> bool {
        !request.user.is_capturing && !self.has_synchronized
    }

    /// After the handler has made room. The time that was spent waiting stays spent.
    fn start_over(&mut self) {
        *self = Self {
            waiting_since: self.waiting_since,
            is_out_of_time: self.is_out_of_time,
            host_use: self.host_use,
            ..Self::new(Duration::ZERO)
        };
    }

    /// Turns the driver's refusal of `bytes` into something to learn from, for as long as
    /// there is more to try. Any other error ends the request.
    pub fn classify(&self, error: Error, bytes: u64) -> Result<Growth> {
        match is_refusal(&error) && self.refusals < MAX_REFUSALS {
            true => Ok(Growth::Refused(bytes)),
            false => Err(error),
        }
    }
}
