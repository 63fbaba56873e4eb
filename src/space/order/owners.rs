//! The rule of PyTorch and CuPy, `reuse=stream`: a block goes back to the stream that made it, its
//! *owner*. Their programs free a block while other streams still use it, and order those only
//! before the owner's next allocation. So no event on any one stream shows that it is finished
//! with: an owner's lane passes only at the device-wide fence, and a free calls no driver.
//!
//! An owner may be destroyed at any time. Once that is known, its memory is *orphaned*.

use slab::Slab;

use super::by_handle::ByHandle;
use super::driver::Stream;
use super::identity::Identity;
use super::lane::LaneKind;
use super::{ANY, ORPHANS, Order};
use crate::Map;
use crate::error::Result;
use crate::fence::{Fence, LaneId, OwnerId};

/// Past this many streams that may be alive, the half that was used longest ago is given up.
const MOST_STREAMS: usize = 4096;
/// Owns the blocks that were made on no one stream, or that the host writes at once.
pub const NOBODY: OwnerId = OwnerId(1);

struct Owner {
    /// `Nobody` once it is gone.
    stream: Identity,
    handle: Stream,
    lane: LaneId,
    /// Live ones, and requests in progress. Its number is not given out again while it has any.
    blocks: u64,
    used_at: u64,
}

pub struct Owners {
    all: Slab<Owner>,
    by_stream: Map<Identity, OwnerId>,
    /// The stream that last had each handle. Another with that handle shows that it is gone.
    by_handle: Map<Stream, OwnerId>,
    /// The handles that are known to mean the same stream from call to call.
    steady: ByHandle<OwnerId>,
    /// Lanes that no owner has any more, and that may still have memory.
    abandoned: Vec<LaneId>,
    /// Owners at which the next is added only after a look for those to give up.
    prune_at: usize,
}

impl Owners {
    pub fn new() -> Self {
        let mut all = Slab::new();
        for lane in [LaneId::CLEAN, ANY] {
            all.insert(Owner {
                stream: Identity::Nobody,
                handle: Stream::ANY,
                lane,
                blocks: 1,
                used_at: 0,
            });
        }
        Self {
            all,
            by_stream: Map::default(),
            by_handle: Map::default(),
            steady: ByHandle::new(),
            abandoned: Vec::new(),
            prune_at: MOST_STREAMS,
        }
    }

    #[inline(always)]
    fn get(&self, id: OwnerId) -> &Owner {
        &self.all[id.0 as usize]
    }

    #[inline(always)]
    pub fn steady(&self, stream: Stream) -> Option<OwnerId> {
        self.steady.get(stream)
    }

    pub fn forget_steady(&mut self, stream: Stream) {
        self.steady.remove(stream);
    }

    #[inline(always)]
    pub fn lane(&self, id: OwnerId) -> LaneId {
        self.get(id).lane
    }

    pub fn stream(&self, id: OwnerId) -> Identity {
        self.get(id).stream
    }

    /// The owner's lane, if a free needs no more than a tick there.
    #[inline(always)]
    pub fn plain_lane(&self, id: OwnerId) -> Option<LaneId> {
        let Owner { stream, lane, .. } = self.get(id);
        matches!(stream, Identity::Legacy | Identity::Stream(_)).then_some(*lane)
    }

    #[inline]
    pub fn has_plain_handle(&self, id: OwnerId, stream: Stream) -> bool {
        self.get(id).handle == stream && self.plain_lane(id).is_some()
    }

    #[inline(always)]
    pub fn add_block(&mut self, id: OwnerId) {
        self.all[id.0 as usize].blocks += 1;
    }

    #[inline(always)]
    pub fn remove_block(&mut self, id: OwnerId) {
        let owner = &mut self.all[id.0 as usize];
        owner.blocks -= 1;
        if owner.blocks == 0 && owner.lane == ORPHANS {
            self.all.remove(id.0 as usize);
        }
    }

    pub fn are_in_use(&self) -> bool {
        self.all.len() > 2
    }

    pub fn abandoned_count(&self) -> usize {
        self.abandoned.len()
    }
}

impl Order {
    /// The owner for a block that `stream`, which is `identity`, makes.
    pub(super) fn owner_for(&mut self, stream: Stream, identity: Identity) -> Result<OwnerId> {
        if identity == Identity::Nobody || self.host_writes {
            return Ok(NOBODY);
        }
        if let Some(&id) = self.owners.by_stream.get(&identity) {
            self.owners.all[id.0 as usize].used_at = self.clock;
            return Ok(id);
        }
        self.meet(stream, true)?;
        if self.owners.by_stream.len() >= self.owners.prune_at {
            self.abandon_longest_unused();
        }
        let kind = match identity {
            Identity::Capturing { capture, .. } => match self.watch_graph(stream, capture)? {
                Some(life) => LaneKind::Graph(life),
                None => return Ok(NOBODY),
            },
            _ => LaneKind::Device,
        };
        let id = OwnerId(self.owners.all.vacant_key() as u32);
        let lane = self.add_lane(Identity::Owner(id), kind);
        self.owners.all.insert(Owner {
            stream: identity,
            handle: stream,
            lane,
            blocks: 0,
            used_at: self.clock,
        });
        self.owners.by_stream.insert(identity, id);
        match identity {
            // Listed, so that the graph's end is noticed.
            Identity::Capturing { .. } => drop(self.stamp(lane)),
            _ if stream.is_explicit() => {
                let former = self.owners.by_handle.insert(stream, id);
                former
                    .into_iter()
                    .for_each(|former| self.abandon_owner(former));
            }
            _ => {}
        }
        Ok(id)
    }

    /// `stream` will mean this owner until further notice.
    pub(super) fn make_steady(&mut self, stream: Stream, id: OwnerId) {
        let is_one_stream = stream == Stream::LEGACY || stream.is_explicit();
        if is_one_stream && self.owners.plain_lane(id).is_some() {
            self.owners.steady.insert(stream, id);
        }
    }

    fn abandon_longest_unused(&mut self) {
        let may_be_gone = |&id: &OwnerId| {
            let owner = self.owners.get(id);
            owner.stream.capture().is_none() && self.owners.steady(owner.handle) != Some(id)
        };
        let mut ids: Vec<_> = self
            .owners
            .by_stream
            .values()
            .copied()
            .filter(may_be_gone)
            .collect();
        ids.sort_unstable_by_key(|&id| self.owners.get(id).used_at);
        ids.truncate(ids.len().saturating_sub(MOST_STREAMS / 2));
        ids.into_iter().for_each(|id| self.abandon_owner(id));
        self.owners.prune_at = self.owners.by_stream.len() + MOST_STREAMS / 2;
    }

    pub(super) fn abandon_owner_of(&mut self, stream: Identity) {
        if let Some(&id) = self.owners.by_stream.get(&stream) {
            self.abandon_owner(id);
        }
    }

    pub(super) fn abandon_all_owners(&mut self) {
        let ids: Vec<_> = self.owners.by_stream.values().copied().collect();
        ids.into_iter().for_each(|id| self.abandon_owner(id));
    }

    /// Its stream or graph is gone, but other streams may still use what it made.
    pub(super) fn abandon_owner(&mut self, id: OwnerId) {
        let owners = &mut self.owners;
        let owner = &mut owners.all[id.0 as usize];
        let (handle, lane) = (owner.handle, std::mem::replace(&mut owner.lane, ORPHANS));
        (owners.by_stream).remove(&std::mem::replace(&mut owner.stream, Identity::Nobody));
        if owner.blocks == 0 {
            owners.all.remove(id.0 as usize);
        }
        if owners.by_handle.get(&handle) == Some(&id) {
            owners.by_handle.remove(&handle);
        }
        if owners.steady(handle) == Some(id) {
            owners.steady.remove(handle);
        }
        owners.abandoned.push(lane);
        self.leave_to_barrier(lane);
        let lane = &mut self.lanes[lane.index()];
        lane.is_abandoned = true;
        lane.pass(self.synchronized_at.min(lane.last), &mut self.spares);
    }

    /// The lanes whose owners have gone, each with the tick that it has passed. The caller moves
    /// all that they have to the lane of [`Self::orphaned`], and then retires them.
    pub fn take_abandoned(&mut self) -> Vec<(LaneId, u64)> {
        let lanes = std::mem::take(&mut self.owners.abandoned).into_iter();
        lanes
            .map(|id| (id, self.lanes[id.index()].passed))
            .collect()
    }

    /// What takes the place of a fence, if its lane is abandoned.
    pub fn orphaned(&self, fence: Fence) -> Fence {
        match self.lanes[fence.lane.index()].is_abandoned && !self.has_passed(fence) {
            true => Fence {
                lane: ORPHANS,
                ..fence
            },
            false => fence,
        }
    }

    /// The orphans' lane has taken over all that the lane had, `bytes` of it in holes.
    pub fn retire_abandoned(&mut self, id: LaneId, bytes: u64) {
        let lane = &mut self.lanes[id.index()];
        let has_unpassed = lane.last > lane.passed;
        lane.is_abandoned = false;
        lane.pass(lane.last, &mut self.spares);
        if has_unpassed {
            self.stamp(ORPHANS);
            self.orphaned_bytes += bytes;
        }
    }

    /// A fence for `bytes` that no event can stand for, since their streams owned them.
    pub fn orphan_fence(&mut self, bytes: u64) -> Fence {
        self.orphaned_bytes += bytes;
        self.stamp(ORPHANS)
    }

    /// The stream of each owner.
    pub fn owners_handles(&self) -> Map<OwnerId, Stream> {
        let all = self.owners.all.iter();
        all.map(|(id, owner)| (OwnerId(id as u32), owner.handle))
            .collect()
    }

    /// Whether a graph's memory will need the device-wide fence once the graph is gone.
    pub fn has_graph_owners(&self) -> bool {
        (self.owners.by_stream.keys()).any(|stream| stream.capture().is_some())
    }
}
