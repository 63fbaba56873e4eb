//! A request that the books could not serve at once, from there to a block or a verdict.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::books::Books;
use super::census::Shortage;
use super::handler::Rescue;
use super::log::Action;
use super::room::{NO_CEILING, Room};
use super::siblings::Gate;
use super::verdict::{Refusal, Verdict};
use super::{Label, Pool};
use crate::device::cancel;
use crate::device::event::Event;
use crate::device::lock::Backoff;
use crate::device::memory::{Source, is_refusal};
use crate::device::poison::{Locked, StillLocked};
use crate::device::stream::Stream;
use crate::error::{Error, Kind, Result};
use crate::heap::NodeId;
use crate::order::{Outlook, Outlooks, User};
use crate::span::GRANULE;

/// Frees on no particular stream are worth a synchronisation, even with room to grow, once they
/// exceed this and the live bytes. Otherwise a program that knows no streams would fill the card.
const SYNC_WORTHY_BYTES: u64 = 256 << 20;
/// Refusals of memory that the driver said it had. After the first so many, a request believes
/// that the device has nothing more. After the next it gives back all idle memory, and asks again.
const DOUBTED_REFUSALS: u32 = 2;
const LAST_REFUSAL: u32 = 4;
/// Only other threads' frees can make it ask after that, and they must not keep it for ever.
const MAX_REFUSALS: u32 = 64;
/// A waiting request starts over this often, in case less than everything is enough.
const RETRY_PERIOD: Duration = Duration::from_millis(5);

pub struct Request<'a> {
    pub bytes: u64,
    /// With rounding.
    pub size: u64,
    pub stream: Stream,
    pub label: Label<'a>,
    pub user: User,
}

/// What a request has learnt so far.
pub struct Attempt {
    waiting_since: Option<Instant>,
    pub is_out_of_time: bool,
    pub lacks_addresses: bool,
    /// The pools have been asked for idle memory, to spare the headroom.
    pub spared_headroom: bool,
    has_synchronized: bool,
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
    Short(Shortage),
}

/// What a request does next, with no lock held.
enum Next {
    Return(u64),
    Wait,
    Synchronize,
    Fail(Box<Refusal>),
}

impl Pool {
    #[inline(always)]
    pub fn alloc(&self, bytes: u64, stream: Stream) -> Result<u64> {
        (self.books.try_first(|books| books.try_alloc(bytes, stream)))
            .or_else(|books| self.alloc_unlabelled(books, bytes, stream))
    }

    #[inline(never)]
    fn alloc_unlabelled(
        &self,
        books: StillLocked<Books>,
        bytes: u64,
        stream: Stream,
    ) -> Result<u64> {
        self.alloc_in_full(books.go_on(), bytes, stream, &Label::default())
    }

    pub fn alloc_labelled(&self, bytes: u64, stream: Stream, label: &Label) -> Result<u64> {
        self.alloc_in_full(self.books.lock(), bytes, stream, label)
    }

    #[inline(never)]
    fn alloc_in_full(
        &self,
        books: Locked<Books>,
        bytes: u64,
        stream: Stream,
        label: &Label,
    ) -> Result<u64> {
        let is_observed = books.observed;
        let start = self.find_place(books, bytes, stream, label);
        if is_observed {
            self.write_log();
        }
        start
    }

    #[inline]
    fn find_place(
        &self,
        mut books: Locked<Books>,
        bytes: u64,
        stream: Stream,
        label: &Label,
    ) -> Result<u64> {
        let request = Request {
            bytes,
            size: books.size_for(bytes),
            stream,
            label: *label,
            user: books.order.user(stream)?,
        };
        let user = request.user.identity;
        let lane = books.order.lane_of(user);
        if let Some(hole) = books.ready_fit(request.size, lane) {
            return Ok(books.serve(hole, &request));
        }
        if let Some((hole, span)) = books.wake_unfinished(request.size, lane) {
            let (claimed, _) = books.heap.claim(hole, span);
            return Ok(books.serve_claimed(claimed, &request));
        }
        if let Some(hole) = books.recover(request.size, user)? {
            return Ok(books.serve(hole, &request));
        }
        drop(books);
        self.alloc_or_explain(&request)
    }

    #[cold]
    fn alloc_or_explain(&self, request: &Request) -> Result<u64> {
        let _deferred = cancel::defer();
        super::reap();
        let (mut attempt, mut rescue) = (Attempt::new(self.wait), Rescue::new());
        loop {
            match self.next(request, &mut attempt)? {
                Next::Return(start) => return Ok(start),
                Next::Wait => self.wait_for_progress(&mut attempt),
                Next::Synchronize => {
                    attempt.has_synchronized = true;
                    self.synchronize()?;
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
        let may_synchronize = request.user.graph.is_none();
        if may_synchronize && !attempt.has_synchronized && self.books.lock().is_worth_a_sync()? {
            return Ok(Next::Synchronize);
        }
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
        let may_synchronize = request.user.graph.is_none()
            && (may_wait || !attempt.has_synchronized)
            && outlooks.has(Outlook::AnyStream)
            && self.books.lock().order.can_synchronize()?;
        let options = [
            (
                may_wait && outlooks.has(Outlook::Queued),
                Outlook::Queued,
                prospects.lack_after_waiting,
                Next::Wait,
            ),
            (
                may_synchronize,
                Outlook::AnyStream,
                prospects.lack_after_sync,
                Next::Synchronize,
            ),
        ];
        // The verdict is about the best that the request could have had.
        let (mut lack, mut coming) = (shortage.lack, 0);
        for (is_allowed, outlook, lack_then, next) in options {
            if !is_allowed {
                continue;
            }
            let freed = |pool: &Arc<Pool>| {
                pool.contain(|pool| pool.books.lock().census().bytes_freed_by(outlook))
            };
            (lack, coming) = (
                lack.into_iter().chain(lack_then).min(),
                siblings.iter().filter_map(freed).sum(),
            );
            let room = room.after_siblings_give(coming);
            if lack_then.is_some_and(|lack| room.tightest(lack).shortfall(lack) == 0) {
                return Ok(next);
            }
        }
        let refusal = Refusal::new(request, room, (lack, coming), !may_wait, prospects);
        Ok(Next::Fail(Box::new(refusal)))
    }

    /// Polls until some stream has got past all its frees, or it is time to look at the rest.
    /// Going on at the first fence that suffices would leave the next request to wait again.
    fn wait_for_progress(&self, attempt: &mut Attempt) {
        let (started, mut backoff) = (Instant::now(), Backoff::default());
        let since = *attempt.waiting_since.get_or_insert(started);
        let siblings = self.device.siblings(self);
        let pools = siblings.iter().map(|sibling| &**sibling).chain([self]);
        let events: Vec<_> = pools
            .filter_map(|pool| pool.contain(|pool| pool.books.lock().order.queued_events()))
            .flatten()
            .collect();
        loop {
            backoff.pause();
            attempt.is_out_of_time = since.elapsed() >= self.wait;
            // An event that cannot be asked is the next poll's to report.
            let has_passed = |event: &Arc<Event>| {
                let relaxed = event.context().enter_relaxed();
                relaxed
                    .and_then(|relaxed| event.has_passed(&relaxed))
                    .unwrap_or(true)
            };
            if attempt.is_out_of_time
                || started.elapsed() >= RETRY_PERIOD
                || events.iter().any(has_passed)
            {
                return;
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
    /// Hands out the front of `hole`, which is ready.
    pub fn serve(&mut self, hole: NodeId, request: &Request) -> u64 {
        let claimed = self.heap.claim_front(hole, request.size);
        self.serve_claimed(claimed, request)
    }

    #[inline]
    pub fn serve_claimed(&mut self, claimed: NodeId, request: &Request) -> u64 {
        let start = self.heap[claimed].span().start;
        let block = self.describe(request.bytes, request.label, request.user.graph);
        self.heap.commit(claimed, block);
        self.count_alloc(start, block, request.stream);
        start
    }

    fn is_worth_a_sync(&self) -> Result<bool> {
        let worthy = SYNC_WORTHY_BYTES.max(self.stats.allocated.now);
        Ok(self.order.unsynchronized_bytes() > worthy && self.order.should_synchronize()?)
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
            ceiling: NO_CEILING,
            refusals: 0,
            host_use: None,
        }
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
