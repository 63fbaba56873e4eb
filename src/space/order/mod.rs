//! Streams, fences and captures: when freed memory may be touched by somebody else.
//!
//! Nothing here makes one of the program's streams wait for another, and nothing blocks: what has
//! to be waited for is handed to the caller, to wait for with no lock held.
//!
//! Invariants, checked by `validate`:
//! - in each lane `settled <= passed`, and `passed <= last <= clock` but for the clean one;
//! - a lane's marks rise, lie after `passed`, and are only a stream's; an eager lane's reach `last`;
//! - a lane is in the list exactly if it is marked so, and is there or parked while it has
//!   anything unsettled;
//! - identities, attached handles and owners lead to lanes that are theirs, and none to an unused one.
//!
//! And by the tests, against `model.rs`: a fence never passes before the work that it stands for.
#![forbid(unsafe_code)]

mod attached;
mod branches;
mod by_handle;
mod contexts;
mod cuda;
mod driver;
mod graphs;
mod identity;
mod lane;
mod legacy;
#[cfg(test)]
pub mod model;
mod named;
mod owners;
mod progress;
mod recent_frees;
mod returns;
mod streams;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;

use branches::Capture;
use by_handle::ByHandle;
use contexts::{Driver, Null};
pub use cuda::CudaStreams;
pub use driver::{Barrier, Event, Stream, Streams};
use graphs::Parked;
pub use identity::Identity;
use lane::{Lane, LaneKind, Spares};
use legacy::Legacy;
pub use named::NamedStreams;
use owners::Owners;
pub use progress::{Progress, Wait, Waits};
use returns::Returns;
pub use streams::{Fences, Origin, User, only_for_frees};

use crate::Map;
use crate::error::Result;
use crate::extent::Extent;
use crate::fence::{Fence, LaneId, OwnerId};
use crate::os::threads;

const ANY: LaneId = LaneId::ANY;
/// The lane of blocks whose owners are gone.
const ORPHANS: LaneId = LaneId(2);

/// What a request's caller relies on, and promises.
#[derive(Clone, Copy, Default)]
pub struct Terms {
    /// `reuse=stream`.
    pub stays_on_stream: bool,
    /// The stream is not capturing, and its handle never means another.
    pub is_vouched: bool,
}

/// What kind of memory is being ordered.
#[derive(Clone, Copy)]
pub struct Memory {
    /// The host writes new blocks at once, and every GPU may use them.
    pub is_pinned: bool,
    pub dies_at_reset: bool,
    /// `reuse=stream`, for every block.
    pub stays_on_stream: bool,
}

pub struct Order {
    null: Null,
    legacy: Legacy,
    driver: Driver,
    /// Not even their own stream's frees will do for new blocks.
    host_writes: bool,
    dies_at_reset: bool,
    stays_on_stream: bool,
    clock: u64,
    lanes: Vec<Lane>,
    unused: Vec<LaneId>,
    by_identity: Map<Identity, LaneId>,
    attached: ByHandle<LaneId>,
    owners: Owners,
    /// The lanes that may have memory, the longest unpolled first.
    listed: VecDeque<LaneId>,
    parked: Parked,
    /// Those in progress, and some that have ended.
    captures: Map<u64, Capture>,
    spares: Spares,
    round: u64,
    /// The last round in which the pool's context was seen not to have been reset.
    reset_checked: u64,
    returns: Returns,
    /// The clock at the last device-wide fence, and the bytes of ANY and of ORPHANS since.
    synchronized_at: u64,
    unsynchronized: u64,
    orphaned_bytes: u64,
}

impl Order {
    /// For memory that no device touches.
    pub fn without_streams() -> Self {
        Self {
            null: Null::Ignored,
            legacy: Legacy::new(LaneId::CLEAN),
            driver: Driver::new(None),
            host_writes: false,
            dies_at_reset: false,
            stays_on_stream: false,
            clock: 1,
            lanes: vec![Lane {
                passed: u64::MAX,
                listed: true,
                ..Lane::new(Identity::Nobody, LaneKind::Finished, 0)
            }],
            unused: Vec::new(),
            by_identity: Map::default(),
            attached: ByHandle::new(),
            owners: Owners::new(),
            listed: VecDeque::new(),
            parked: Parked::new(),
            captures: Map::default(),
            spares: Spares::default(),
            round: 0,
            reset_checked: 0,
            returns: Returns::default(),
            synchronized_at: 0,
            unsynchronized: 0,
            orphaned_bytes: 0,
        }
    }

    pub fn new(streams: Box<dyn Streams>, memory: Memory) -> Result<Self> {
        let mut order = Self {
            null: if memory.is_pinned {
                Null::Asked
            } else if streams.has_one_context() {
                Null::Always
            } else {
                Null::AtHome
            },
            driver: Driver::new(Some(streams)),
            host_writes: memory.is_pinned,
            dies_at_reset: memory.dies_at_reset,
            stays_on_stream: memory.stays_on_stream,
            ..Self::without_streams()
        };
        for _any_and_orphans in 0..2 {
            order.add_lane(Identity::Nobody, LaneKind::Device);
        }
        let legacy = LaneKind::Lazy(order.driver.home().clone(), Stream::LEGACY);
        order.legacy = Legacy::new(order.add_lane(Identity::Legacy, legacy));
        order.is_thread_elsewhere()?;
        Ok(order)
    }

    #[inline(always)]
    pub fn ignores_streams(&self) -> bool {
        self.null == Null::Ignored
    }

    pub fn now(&self) -> u64 {
        self.clock
    }

    fn next_lane(&self) -> LaneId {
        (self.unused.last().copied()).unwrap_or(LaneId(self.lanes.len() as u32))
    }

    fn add_lane(&mut self, identity: Identity, kind: LaneKind) -> LaneId {
        let (lane, id) = (Lane::new(identity, kind, self.clock), self.next_lane());
        self.unused.pop();
        match self.lanes.get_mut(id.index()) {
            Some(old) => *old = lane,
            None => self.lanes.push(lane),
        }
        if identity != Identity::Nobody {
            self.by_identity.insert(identity, id);
        }
        id
    }

    /// Takes the lane from its stream. Only the device-wide fence passes it from now on.
    fn leave_to_barrier(&mut self, id: LaneId) {
        let lane = &mut self.lanes[id.index()];
        (self.by_identity).remove(&std::mem::replace(&mut lane.identity, Identity::Nobody));
        (lane.kind, lane.recent_frees, lane.stuck) = (LaneKind::Device, None, false);
        lane.marks.clear();
        self.list(id);
    }

    /// The lane of a stream that needs no driver call to be known, or to be fenced.
    #[inline(always)]
    fn known(&self, stream: Stream) -> Option<LaneId> {
        match self.null {
            Null::AtHome if stream == Stream::LEGACY => {
                threads::is_recently_vetted().then_some(self.legacy.lane)
            }
            Null::Ignored => Some(LaneId::CLEAN),
            Null::Always if stream == Stream::LEGACY => Some(self.legacy.lane),
            _ => self.attached.get(stream),
        }
    }

    #[inline(always)]
    pub fn is_owned(&self, terms: Terms) -> bool {
        terms.stays_on_stream || self.stays_on_stream
    }

    /// The lane whose frees a request may reuse and its block's owner, if that takes no driver
    /// call. `note_taken` must follow if it is served. A request that `is_owned` needs `OWNED_TOO`.
    #[inline(always)]
    pub fn warm_user<const OWNED_TOO: bool>(
        &self,
        stream: Stream,
        terms: Terms,
    ) -> Option<(LaneId, OwnerId)> {
        debug_assert!(OWNED_TOO || !self.is_owned(terms));
        if OWNED_TOO && self.is_owned(terms) {
            (terms.is_vouched || self.known(stream).is_some()).then_some(())?;
            let owner = self.owners.steady(stream)?;
            return Some((self.owners.lane(owner), owner));
        }
        let lane = self.known(stream)?;
        Some((
            if self.host_writes {
                LaneId::CLEAN
            } else {
                lane
            },
            OwnerId::NONE,
        ))
    }

    #[inline(always)]
    pub fn note_taken(&mut self, lane: LaneId, owner: OwnerId, size: u64) {
        if owner != OwnerId::NONE {
            self.owners.add_block(owner);
        } else if lane == self.legacy.lane {
            self.legacy.note_taken(size);
        }
    }

    /// What a warm free on `stream` needs: its lane, which for `Stream::OWN` is the block's to say.
    #[inline(always)]
    pub fn warm_freer(&self, stream: Stream) -> Option<Option<LaneId>> {
        match stream {
            Stream::OWN if !self.ignores_streams() => Some(None),
            _ => self.known(stream).map(Some),
        }
    }

    /// The lane that a block goes to in a warm free, if one tick there is all that it takes.
    #[inline(always)]
    pub fn warm_lane(
        &self,
        stream: Stream,
        freer: Option<LaneId>,
        owner: OwnerId,
    ) -> Option<LaneId> {
        if owner == OwnerId::NONE {
            return freer;
        }
        (freer.is_none() || self.owners.steady(stream) == Some(owner)).then_some(())?;
        self.owners.plain_lane(owner)
    }

    /// Lane numbers are reused, so one is good only until the pool's lock is let go.
    #[inline]
    pub fn lane_of(&self, identity: Identity) -> LaneId {
        if let Identity::Owner(owner) = identity
            && let Some(lane) = self.owners.plain_lane(owner)
        {
            return lane;
        }
        self.by_identity
            .get(&identity)
            .copied()
            .unwrap_or(LaneId::CLEAN)
    }

    /// A fence after the work queued so far on a lane that needs no event for it.
    #[inline(always)]
    fn stamp(&mut self, id: LaneId) -> Fence {
        self.clock += 1;
        let lane = &mut self.lanes[id.index()];
        lane.last = self.clock;
        if !lane.listed {
            self.list(id);
        }
        Fence {
            lane: id,
            tick: self.clock,
        }
    }

    /// `stamp`, if nothing more is to be done for a free of `extent` on this lane.
    #[inline(always)]
    pub fn try_stamp(&mut self, id: LaneId, extent: Extent) -> Option<Fence> {
        let lane = self.lanes.get_mut(id.index())?;
        if !lane.listed || lane.recent_frees.is_some() {
            return None;
        }
        if id == self.legacy.lane {
            self.legacy.try_free(extent)?;
        }
        self.clock += 1;
        lane.last = self.clock;
        Some(Fence {
            lane: id,
            tick: self.clock,
        })
    }

    /// `extent` is going into a hole, behind `fence`.
    #[inline(always)]
    pub fn note_free(&mut self, extent: Extent, fence: Fence) {
        if fence.lane == self.legacy.lane {
            self.legacy.note_hole(extent, fence.tick);
        }
        let lane = &mut self.lanes[fence.lane.index()];
        if lane.recent_frees.is_some() {
            lane.remember(extent, fence.tick);
            if lane.renewals > 0 {
                self.renew(fence);
            }
        } else if lane.is_parked {
            self.list(fence.lane);
        }
    }

    #[cold]
    fn list(&mut self, id: LaneId) {
        let lane = &mut self.lanes[id.index()];
        if std::mem::take(&mut lane.is_parked) {
            self.parked.note_left();
        }
        if !std::mem::replace(&mut lane.listed, true) {
            self.listed.push_back(id);
        }
    }
}
