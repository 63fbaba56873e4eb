//! Learning which fences have passed.

use std::cmp::Reverse;
use std::sync::Arc;

use super::driver::{Event, Stream, is_fatal};
use super::identity::Identity;
use super::lane::{Lane, LaneKind};
use super::recent_frees::RecentFrees;
use super::{ANY, ORPHANS, Order};
use crate::error::Result;
use crate::extent::Extent;
use crate::fence::{Fence, LaneId};

/// The least ticks between two fences that are recorded ahead of need.
const EARLY_SPACING: u64 = 16;
/// Ticks between two renewals of recent frees, and the renewals after the first that lapsed.
const RENEWAL_SPACING: u64 = 128;
const LEAST_PATIENCE: u32 = 64;
/// So that the next request that wants the lane's memory finds fences that have had time to pass.
const LEAST_RENEWALS: u32 = 16;

/// A stream that has sat out so many frees is not expected to want its memory soon.
const DORMANT_TICKS: u64 = 1 << 14;

/// What it takes for a fence to pass. The later ones are the harder.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Wait {
    Passed,
    /// The device has to get there.
    Queued,
    /// The legacy stream has to be fenced first, or be found idle.
    Unfenced,
    /// The device has to be synchronised.
    AnyStream,
    /// A capture has to end, so that the legacy stream can be asked. Never waited for.
    Stuck,
    /// A graph has to go. Never waited for.
    Graph,
}

/// How far one lane had come, at one moment.
#[derive(Clone, Copy)]
pub struct Progress {
    passed: u64,
    recorded: u64,
    unrecorded: Wait,
}

impl Progress {
    pub fn wait(self, tick: u64) -> Wait {
        match tick {
            _ if tick <= self.passed => Wait::Passed,
            _ if tick <= self.recorded => Wait::Queued,
            _ => self.unrecorded,
        }
    }
}

/// The waits that some lane had, at one moment.
#[derive(Clone, Copy, Default)]
pub struct Waits(u8);

impl Waits {
    pub fn has(self, wait: Wait) -> bool {
        self.0 & 1 << wait as u8 != 0
    }

    pub fn is_only(self, wait: Wait) -> bool {
        self.0 & !(1 << Wait::Passed as u8) == 1 << wait as u8
    }

    pub fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl Order {
    #[inline]
    pub fn has_passed(&self, fence: Fence) -> bool {
        fence.tick <= self.lanes[fence.lane.index()].passed
    }

    /// The tick that the lane is known to have got past.
    pub fn passed(&self, lane: LaneId) -> u64 {
        self.lanes[lane.index()].passed
    }

    pub fn wait(&self, fence: Fence) -> Wait {
        self.progress(fence.lane).wait(fence.tick)
    }

    fn progress(&self, id: LaneId) -> Progress {
        let lane = &self.lanes[id.index()];
        let (recorded, unrecorded) = match lane.kind {
            LaneKind::Device => (0, Wait::AnyStream),
            LaneKind::Graph(_) => (0, Wait::Graph),
            _ if lane.stuck => (lane.recorded(), Wait::Stuck),
            _ if id == self.legacy.lane => (lane.recorded(), Wait::Unfenced),
            _ => (0, Wait::Queued),
        };
        Progress {
            passed: lane.passed,
            recorded,
            unrecorded,
        }
    }

    /// By lane.
    pub fn all_progress(&self) -> Vec<Progress> {
        let ids = (0..self.lanes.len() as u32).map(LaneId);
        ids.map(|id| self.progress(id)).collect()
    }

    /// The wait of everything that the lane has freed.
    pub fn lane_wait(&self, lane: LaneId) -> Wait {
        let tick = self.lanes[lane.index()].last;
        self.wait(Fence { lane, tick })
    }

    /// The lanes that may have memory, the longest unpolled first.
    pub fn listed(&self) -> impl Iterator<Item = LaneId> {
        self.listed.iter().copied()
    }

    pub fn next_listed(&self) -> Option<LaneId> {
        self.listed.front().copied()
    }

    pub fn listed_count(&self) -> usize {
        self.listed.len()
    }

    /// The attached streams, and the others that may have memory.
    pub fn stream_count(&self) -> usize {
        self.by_identity.len()
    }

    /// How many lanes are worth keeping: for the attached streams, and for those that seem to have
    /// come back after their lanes were retired, up to a bound.
    pub fn lasting_streams(&self) -> usize {
        self.attached.count() + self.returns.count()
    }

    /// Whether the lane is a plain stream's that has freed something lately.
    pub fn is_in_use(&self, id: LaneId) -> bool {
        let lane = &self.lanes[id.index()];
        self.is_plain_stream(lane.identity) && self.clock - lane.last < DORMANT_TICKS
    }

    /// Moves the first listed lane to the end of the list.
    pub fn pass_over(&mut self) {
        self.listed.rotate_left(1);
    }

    /// Moves the first listed lane to the end of the list, unless it has nothing left. Then a stream that
    /// may have died is forgotten, so that memory follows the streams in use.
    pub fn rotate(&mut self) {
        let Some(id) = self.listed.pop_front() else {
            return;
        };
        let lane = &mut self.lanes[id.index()];
        if lane.settled < lane.last || !lane.waiting.is_empty() || lane.is_abandoned {
            return self.listed.push_back(id);
        }
        lane.listed = false;
        let is_kept = [ANY, ORPHANS, self.legacy.lane].contains(&id)
            || matches!(lane.kind, LaneKind::Lazy(..))
            || matches!(lane.identity, Identity::Owner(_));
        if !is_kept {
            if let Identity::Stream(stream) = lane.identity {
                self.returns.retire(stream);
            }
            self.by_identity.remove(&lane.identity);
            *lane = Lane::new(Identity::Nobody, LaneKind::Finished, lane.passed);
            self.unused.push(id);
        }
    }

    /// The tick up to which the lane's holes are now clean, if that is news.
    pub fn newly_passed(&mut self, id: LaneId) -> Option<u64> {
        let lane = &mut self.lanes[id.index()];
        (std::mem::replace(&mut lane.settled, lane.passed) < lane.passed).then_some(lane.passed)
    }

    /// The same, without taking it as told.
    pub fn unsettled(&self, id: LaneId) -> Option<u64> {
        let lane = &self.lanes[id.index()];
        (lane.settled < lane.passed).then_some(lane.passed)
    }

    /// What the lane freed that has not passed, in runs by address with their ticks, if that is
    /// known and has changed.
    pub fn newly_unfinished(&mut self, id: LaneId) -> Option<Vec<(Extent, u64)>> {
        let lane = &mut self.lanes[id.index()];
        lane.recent_frees.as_mut()?.news_after(lane.passed)
    }

    /// Another lane wants this one's memory, so its frees are to be told apart from now on. Each
    /// time that they have lapsed too soon the pool grows, so the next are kept twice as long.
    pub fn keep_recent_frees(&mut self, id: LaneId) {
        let lane = &mut self.lanes[id.index()];
        let is_legacy = id == self.legacy.lane && matches!(lane.kind, LaneKind::Lazy(..));
        if lane.recent_frees.is_none()
            && (!lane.marks.is_empty() || is_legacy && lane.last > lane.passed)
        {
            lane.recent_frees = Some(match is_legacy {
                true => self.legacy.recent_frees(lane.last),
                false => RecentFrees::since(lane.last),
            });
            let longer = |patience: u32| patience.saturating_mul(2).max(LEAST_PATIENCE);
            lane.patience = Some(lane.patience.map_or(0, longer));
        }
        lane.renewals = (lane.patience).map_or(0, |patience| patience.max(LEAST_RENEWALS));
    }

    /// Now and then lets a lazy lane's recent frees forget what has passed.
    #[inline(never)]
    pub(super) fn renew(&mut self, fence: Fence) {
        let lane = &mut self.lanes[fence.lane.index()];
        if lane.last >= lane.recorded() + RENEWAL_SPACING {
            lane.renewals -= 1;
            // A failure loses nothing but the recent_frees: the next poll reports it.
            if self.record_early(fence) {
                let _ = self.lanes[fence.lane.index()].query(&mut self.spares);
            }
        }
    }

    /// The earliest fence that is known to do for `part` of a hole with `fence`.
    pub fn fence_of_part(&self, fence: Fence, part: Extent) -> Fence {
        let recent = self.lanes[fence.lane.index()].recent_frees.as_ref();
        let tick = recent.map_or(fence.tick, |recent| recent.latest_in(part).min(fence.tick));
        Fence { tick, ..fence }
    }

    /// The context was reset after the last free, and took all work with it.
    pub fn pass_all(&mut self) {
        self.lanes
            .iter_mut()
            .for_each(|lane| lane.pass(lane.last, &mut self.spares));
    }

    /// Lets each lane be polled once more. Asking twice in a row would only cost driver calls.
    pub fn next_round(&mut self) {
        self.round += 1;
        self.unpark_gone();
    }

    /// Looks how far the lane has come, and sees to it that the rest can be seen to pass. For the
    /// legacy stream it does that only in a call of its `own`.
    pub fn poll(&mut self, id: LaneId, own: LaneId) -> Result<()> {
        let lane = &mut self.lanes[id.index()];
        if std::mem::replace(&mut lane.polled, self.round) == self.round {
            return Ok(());
        }
        if let LaneKind::Graph(life) = &lane.kind {
            match lane.identity {
                _ if !life.is_gone() => {}
                Identity::Owner(owner) => self.abandon_owner(owner),
                _ => lane.pass(lane.last, &mut self.spares),
            }
            return Ok(());
        }
        let Some(context) = lane.context().filter(|_| lane.last > lane.passed) else {
            return Ok(());
        };
        if Arc::ptr_eq(context, self.driver.home()) {
            if id == self.legacy.lane {
                self.check_legacy()?;
            }
            if std::mem::replace(&mut self.reset_checked, self.round) != self.round {
                self.notice_reset();
            }
            return self.ask_driver(id, own);
        }
        match context
            .check_alive()
            .and_then(|()| self.ask_driver(id, own))
        {
            // Another context that is dead runs nothing more, and must not stop this pool.
            Err(error) if is_fatal(&error) => {
                let lane = &mut self.lanes[id.index()];
                lane.pass(lane.last, &mut self.spares);
                Ok(())
            }
            result => result,
        }
    }

    pub fn poll_all(&mut self, own: LaneId) -> Result<()> {
        (0..self.listed.len()).try_for_each(|at| self.poll(self.listed[at], own))
    }

    fn ask_driver(&mut self, id: LaneId, own: LaneId) -> Result<()> {
        let (lane, spares) = (&mut self.lanes[id.index()], &mut self.spares);
        lane.query(spares)?;
        lane.stuck = false;
        let LaneKind::Lazy(ref context, stream) = lane.kind else {
            return Ok(());
        };
        if lane.last <= lane.recorded() {
            return Ok(());
        }
        let is_legacy = id == self.legacy.lane;
        // A new event takes a moment to pass even on an idle stream.
        match context.is_idle(stream, lane.marks.is_empty())? {
            None => lane.stuck = true,
            Some(true) => lane.pass(lane.last, spares),
            Some(false) if is_legacy && id != own => {}
            Some(false) => lane.mark(stream, lane.last, u64::MAX, spares)?,
        }
        if is_legacy && lane.last == lane.recorded() {
            self.legacy.note_fenced(lane.last);
        }
        Ok(())
    }

    /// Records a lazy lane's fence, which a free has just made, unless its last one is recent. The
    /// memory is then known to be free when it is wanted. Says whether it did.
    pub fn record_early(&mut self, fence: Fence) -> bool {
        let lane = &self.lanes[fence.lane.index()];
        fence.tick == self.clock
            && fence.tick >= lane.recorded() + EARLY_SPACING
            && self.record_now(fence.lane)
    }

    /// The same for a block that not even its own stream can reuse until `fence` has passed.
    pub fn record_wanted(&mut self, fence: Fence) {
        let spacing = if fence.lane == self.legacy.lane {
            1
        } else {
            EARLY_SPACING
        };
        if fence.tick
            >= self.lanes[fence.lane.index()]
                .recorded()
                .saturating_add(spacing)
        {
            self.record_now(fence.lane);
        }
    }

    /// A failure loses nothing: the next poll records, or reports it.
    fn record_now(&mut self, id: LaneId) -> bool {
        if id == self.legacy.lane {
            return self.fence_legacy().is_ok();
        }
        let lane = &mut self.lanes[id.index()];
        let LaneKind::Lazy(ref context, stream) = lane.kind else {
            return false;
        };
        context.check_alive().is_ok()
            && matches!(context.is_capturing(stream), Ok(false))
            && lane
                .record(stream, lane.last, u64::MAX, &mut self.spares)
                .is_ok()
    }

    /// The newest event of each lane that the device has yet to get to.
    pub fn queued_events(&self) -> Vec<Arc<dyn Event>> {
        let newest = self
            .listed()
            .filter_map(|id| self.lanes[id.index()].marks.back());
        newest.map(|mark| mark.event.clone()).collect()
    }

    /// Events behind all the work that is known of: that of the lanes, and that of `own`.
    pub fn events_behind_all_work(&mut self, own: Stream) -> Result<Vec<Arc<dyn Event>>> {
        self.next_round();
        self.poll_all(LaneId::CLEAN)?;
        let mut events = self.queued_events();
        if self.ignores_streams() || self.notice_reset() {
            return Ok(events);
        }
        let lasting = self.lanes.iter().filter_map(|lane| match &lane.kind {
            LaneKind::Lazy(context, stream) => Some((context.clone(), *stream)),
            _ => None,
        });
        let mut streams: Vec<_> = lasting.collect();
        if own.is_explicit() && self.driver.streams().identify(own)?.capture().is_none() {
            streams.push((self.meet(own, false)?, own));
        }
        for (context, stream) in streams {
            if context.check_alive().is_ok() && context.is_idle(stream, true)? == Some(false) {
                let event = context.new_event()?;
                event.record(stream)?;
                events.push(event);
            }
        }
        Ok(events)
    }

    pub fn expects(&self, wait: Wait) -> bool {
        self.listed().any(|id| self.lane_wait(id) == wait)
    }

    /// Whether the device was last seen with work to do.
    pub fn is_lagging(&self) -> bool {
        self.expects(Wait::Queued) || self.expects(Wait::Unfenced)
    }

    pub fn waits(&self) -> Waits {
        let bit = |id| 1 << self.lane_wait(id) as u8;
        let has_marks = !self.lanes[self.legacy.lane.index()].marks.is_empty();
        let queued = u8::from(has_marks) << Wait::Queued as u8;
        let graphs = u8::from(!self.parked.is_empty()) << Wait::Graph as u8;
        Waits(
            self.listed()
                .fold(queued | graphs, |bits, id| bits | bit(id)),
        )
    }

    /// Freed on no particular stream since the last device-wide fence.
    pub fn unsynchronized_bytes(&self) -> u64 {
        self.unsynchronized
    }

    /// Left since then by owners that are gone.
    pub fn orphaned_bytes(&self) -> u64 {
        self.orphaned_bytes
    }

    pub fn has_owners(&self) -> bool {
        self.owners.are_in_use()
    }

    pub fn abandoned_count(&self) -> usize {
        self.owners.abandoned_count()
    }

    /// False while a capture is known that the device-wide fence would end.
    pub fn can_synchronize(&mut self) -> Result<bool> {
        self.barrier()?
            .map_or(Ok(false), |barrier| barrier.is_harmless())
    }

    /// The device-wide fence has passed, at or after `tick`.
    pub fn synchronized(&mut self, tick: u64) {
        (self.unsynchronized, self.orphaned_bytes) = (0, 0);
        self.synchronized_at = self.synchronized_at.max(tick);
        for lane in &mut self.lanes {
            if matches!(lane.kind, LaneKind::Device) || lane.identity == Identity::Legacy {
                lane.pass(tick.min(lane.last), &mut self.spares);
            }
        }
    }

    /// Keeps a freed block, by the caller's number for it, until `fence` has passed.
    pub fn wait_for(&mut self, fence: Fence, block: u32) {
        self.lanes[fence.lane.index()]
            .waiting
            .push(Reverse((fence.tick, block)));
    }

    pub fn has_waiting(&self, id: LaneId) -> bool {
        !self.lanes[id.index()].waiting.is_empty()
    }

    /// A block whose wait for this lane is over.
    pub fn next_arrived(&mut self, id: LaneId) -> Option<u32> {
        let lane = &mut self.lanes[id.index()];
        let &Reverse((tick, block)) = lane.waiting.peek()?;
        (tick <= lane.passed).then(|| lane.waiting.pop())?;
        Some(block)
    }
}
