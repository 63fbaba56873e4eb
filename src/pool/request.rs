//! A request, from its first try to a block or a verdict.

use std::time::{Duration, Instant};

use super::Pool;
use super::attempt::{Attempt, Growth, Next, Request, Target};
use super::books::Books;
use super::config::DEFAULT_WAIT;
use super::destroy::reap;
use super::handler::Rescue;
use super::waiting::with_waits_of;
use crate::backing::Backing;
use crate::blocks::Label;
use crate::cuda::graph;
use crate::error::{Error, Kind, Result};
use crate::explain::Refusal;
use crate::journal::Action;
use crate::limits::Cause;
use crate::os::cancel;
use crate::os::frames::forget_debug_information;
use crate::os::poison::{Locked, StillLocked};
use crate::registry::Gate;
use crate::space::{Stream, Terms, User, Wait};

const MOST_GIFTS: u32 = 16;

/// How a request differs from the pool's defaults.
#[derive(Clone, Copy, Default)]
pub struct Wishes {
    pub terms: Terms,
    /// It waits for queued work without end, unless the pool was given `wait=`.
    pub is_patient: bool,
}

impl Pool {
    /// Each rule of reuse has warm code of its own, so that neither pays for the other's branches.
    #[inline(always)]
    pub fn alloc(&self, bytes: u64, stream: Stream, wishes: Wishes) -> Result<u64> {
        if wishes.terms.stays_on_stream | self.stays_on_stream {
            return self.alloc_for_owner(bytes, stream, wishes);
        }
        let warm = self.books.try_first(
            #[inline(always)]
            |books| books.try_alloc::<false>(bytes, stream, wishes.terms),
        );
        warm.or_else(|books| self.alloc_unlabelled(books, bytes, stream, wishes))
    }

    #[inline(never)]
    fn alloc_for_owner(&self, bytes: u64, stream: Stream, wishes: Wishes) -> Result<u64> {
        let warm = (self.books).try_first(
            #[inline(always)]
            |books| books.try_alloc::<true>(bytes, stream, wishes.terms),
        );
        warm.or_else(|books| {
            self.alloc_in_full(books.go_on(), bytes, stream, wishes, &Label::default())
        })
    }

    #[inline(never)]
    fn alloc_unlabelled(
        &self,
        books: StillLocked<Books>,
        bytes: u64,
        stream: Stream,
        wishes: Wishes,
    ) -> Result<u64> {
        let mut books = books.go_on();
        if let Some(start) = books.try_alloc_observed(bytes, stream, wishes.terms) {
            self.unlock_and_log(books);
            return Ok(start);
        }
        self.alloc_in_full(books, bytes, stream, wishes, &Label::default())
    }

    /// None if that takes more than the warm path, or the pool has yet to see the tag.
    #[inline(always)]
    pub fn try_alloc_tagged(
        &self,
        bytes: u64,
        stream: Stream,
        terms: Terms,
        tag: &[u8],
    ) -> Option<u64> {
        let warm = self.books.try_first(
            #[inline(always)]
            |books| books.try_alloc_tagged(bytes, tag, stream, terms),
        );
        warm.ok()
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
        let user = books.space.user(stream, wishes.terms, label.tag)?;
        if label.is_empty()
            && let Some(start) = books.try_alloc_for(user, bytes, stream)
        {
            return Ok(start);
        }
        self.alloc_for(books, user, (bytes, stream), wishes, label)
    }

    #[inline(never)]
    pub(super) fn alloc_for<'a>(
        &'a self,
        mut books: Locked<'a, Books>,
        user: User,
        (bytes, stream): (u64, Stream),
        wishes: Wishes,
        label: &Label,
    ) -> Result<u64> {
        let mut source = None;
        if !books.sampler.skips(bytes) {
            drop(books);
            (source, books) = (Some(self.look_at_caller()), self.books.lock());
        }
        let mut request = Request {
            target: Target::Block,
            bytes,
            size: books.space.aligned(bytes + books.journal.red_zone()),
            stream,
            label: *label,
            source,
            user,
            wait: (self.wait).unwrap_or(if wishes.is_patient {
                Duration::MAX
            } else {
                DEFAULT_WAIT
            }),
        };
        let served = books.try_serve(&request);
        let may_log = books.journal.is_due() || !matches!(served, Ok(Some(_)));
        let may_look = books.sampler.is_on() && request.source.is_none();
        drop(books);
        let start = served.transpose().unwrap_or_else(|| {
            if may_look {
                request.source = Some(self.look_at_caller());
            }
            self.alloc_or_explain(&request)
        });
        if start.is_err() {
            self.books.lock().space.forget_user(request.user);
        }
        if may_log {
            self.write_log();
        }
        start
    }

    /// Gets `bytes` of memory for addresses that are settled already.
    pub(super) fn obtain(
        &self,
        target: Target,
        bytes: u64,
        tag: &[u8],
        (stream, user): (Stream, User),
    ) -> Result<()> {
        let is_on = self.books.lock().sampler.is_on();
        let request = Request {
            target,
            bytes,
            size: bytes,
            stream,
            label: Label { tag, tensor: None },
            source: is_on.then(|| self.look_at_caller()),
            user,
            wait: self.wait.unwrap_or(DEFAULT_WAIT),
        };
        let obtained = self.alloc_or_explain(&request);
        self.write_log();
        obtained.map(drop)
    }

    #[cold]
    fn alloc_or_explain(&self, request: &Request) -> Result<u64> {
        let _deferred = cancel::defer();
        reap();
        let (mut attempt, mut rescue) = (Attempt::new(request), Rescue::new());
        let (mut host_use, mut was_short) = (None, false);
        loop {
            let next = match self.make_postponed_frees() {
                true => Next::TryAgain,
                false => self.next(request, &mut attempt)?,
            };
            if !matches!(next, Next::Return(_) | Next::TryAgain)
                && !std::mem::replace(&mut was_short, true)
            {
                self.books.lock().meter.breakdown.shortages += 1;
            }
            match next {
                Next::AwaitGraphs => {
                    attempt.has_awaited_graphs = true;
                    self.await_graphs(request, &mut attempt)?;
                }
                Next::TryAgain => {}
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
                Next::Drain => {
                    let since = *attempt.waiting_since.get_or_insert_with(Instant::now);
                    let left = request.wait.saturating_sub(since.elapsed());
                    attempt.is_drained = Some(self.drain(request.stream, left)?);
                    attempt.is_out_of_time |= attempt.is_drained == Some(false);
                }
                Next::Shed(bytes) => {
                    attempt.has_shed_outgrown = true;
                    self.shed_outgrown(request, bytes)?;
                }
                // What others gave may have gone to a third, and they may have more.
                Next::Fail(refusal)
                    if refusal.verdict().cause == Cause::SharedBudget
                        && attempt.gifts < MOST_GIFTS
                        && self.ask_members(request, refusal.verdict().shortfall) =>
                {
                    attempt.gifts += 1;
                }
                Next::Fail(mut refusal) => {
                    refusal.name_members(self.budget().holders());
                    refusal.note_absent(self.stats().0.asleep, self.siblings_guarantees());
                    if self.title.device.is_in_host_memory() {
                        refusal.share_with(*host_use.get_or_insert_with(|| self.host_use()));
                    }
                    let verdict = refusal.verdict();
                    verdict.make_last();
                    if !self.try_rescue(&mut rescue, request.bytes, verdict.shortfall) {
                        return Err(self.fail(request, &refusal));
                    }
                    attempt.start_over();
                }
            }
            let mut books = self.books.lock();
            let (user, usage) = (request.user, books.usage());
            if let Target::Block = request.target
                && let Some(claim) = books.space.claim_recovered(request.size, user, usage)?
            {
                return Ok(books.serve(claim, request));
            }
        }
    }

    fn fail(&self, request: &Request, refusal: &Refusal) -> Error {
        self.keep_minimum(&self.registry.gate());
        // The handler's own requests may have failed since.
        refusal.verdict().make_last();
        let mut books = self.books.lock();
        let tag = books.blocks.count_oom(request.label);
        books.meter.count_oom();
        books.note_request((Action::Failure, 0, &refusal.notes()), tag, request);
        drop(books);
        let message = refusal.message(&self.title, request.source.as_deref());
        forget_debug_information();
        Error::new(Kind::OutOfMemory, message)
    }

    /// Grows, with the other pools' idle memory if need be, or finds that it cannot.
    fn next(&self, request: &Request, attempt: &mut Attempt) -> Result<Next> {
        attempt.graph_ends = graph::ends();
        let mut books = self.books.lock();
        books.space.prepare_to_grow()?;
        let (usage, capacity) = (books.usage(), self.capacity(&books));
        if attempt.may_synchronize_early(request)
            && books.space.is_worth_a_sync(request.size, usage, capacity)
        {
            return Ok(Next::Synchronize {
                for_siblings: false,
            });
        }
        drop(books);
        let mut gate = self.registry.gate();
        loop {
            let is_releasing = self.registry.is_releasing();
            let room = self.room(attempt.ceiling)?;
            let growth = match (request.target, &self.backing) {
                (Target::Minimum, _) => self.grow_to_minimum(&gate, request, &room, attempt)?,
                (Target::Block, Backing::Pages(pages)) => {
                    self.grow_pages(&gate, pages, request, &room, attempt)?
                }
                (_, Backing::Pages(pages)) => self.fill(&gate, pages, request, &room, attempt)?,
                (_, Backing::Segments(segments)) => {
                    self.add_segment(&gate, segments, request, &room, attempt)?
                }
            };
            match growth {
                Growth::Served(start) => {
                    self.keep_minimum(&gate);
                    return Ok(Next::Return(start));
                }
                Growth::Occupied(wait) => return self.wait_for_pages(wait, request, attempt),
                Growth::Again => {}
                Growth::Refused(bytes) => gate = self.note_refusal(gate, attempt, bytes)?,
                Growth::Crowded(bytes) => {
                    attempt.spared_headroom = true;
                    gate = self.spare_headroom(gate, bytes)?;
                }
                Growth::Cluttered(_) if self.backing.may_wait() && attempt.is_drained.is_none() => {
                    return Ok(Next::Drain);
                }
                Growth::Cluttered(bytes) => (gate, _) = self.give_back_within(gate, bytes, 0)?,
                Growth::Outgrown(bytes) => return Ok(Next::Shed(bytes)),
                Growth::Unsynchronized(bytes) => {
                    attempt.has_weighed_sync = true;
                    let census = self.census();
                    let freed = |wait| census.bytes_freed_by(wait);
                    if freed(Wait::AnyStream) >= freed(Wait::Unfenced) + bytes {
                        return Ok(Next::Synchronize {
                            for_siblings: false,
                        });
                    }
                }
                Growth::Short(mut shortage) => {
                    // Before they are asked, since what they cannot give yet may pass at any time.
                    if let Some((after, _)) = &mut shortage.details {
                        after.waits = with_waits_of(&self.siblings(), after.waits);
                    }
                    let mut taken;
                    let wanted = room.outside_shortfall(shortage.lack.unwrap_or(0));
                    (gate, taken) = self.take_from_siblings(gate, wanted, false)?;
                    if taken == 0 && wanted > 0 {
                        let is_drained = match (self.siblings_segment_bytes()?, attempt.is_drained)
                        {
                            (0, _) => false,
                            (_, Some(is_drained)) => is_drained,
                            (bytes, None) if bytes >= wanted => return Ok(Next::Drain),
                            _ => self.drain(request.stream, Duration::ZERO)?,
                        };
                        if is_drained {
                            (gate, taken) = self.take_from_siblings(gate, wanted, true)?;
                        }
                    }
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
        let held = self.held_on_card();
        if attempt.ceiling.count_refusal() {
            (gate, _) = self.give_back(gate, u64::MAX)?;
            for may_wait in [false, true] {
                (gate, _) = self.take_from_siblings(gate, u64::MAX, may_wait)?;
            }
        }
        attempt.ceiling.lower(bytes, held, self.held_on_card());
        Ok(gate)
    }
}
