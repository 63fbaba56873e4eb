//! Who a caller's stream is, and which fences a free on it waits for.

use super::contexts::Null;
use super::driver::{Stream, is_fatal};
use super::identity::Identity;
use super::lane::LaneKind;
use super::{ANY, ORPHANS, Order, Terms};
use crate::error::{Error, Result};
use crate::extent::Extent;
use crate::fence::{ArenaId, Fence, LaneId, OwnerId};

/// Who a new block is for.
#[derive(Clone, Copy)]
pub struct User {
    /// Whose frees it may reuse at once.
    pub identity: Identity,
    /// Counts the request among its blocks, until `Order::disown`.
    pub owner: OwnerId,
    pub is_capturing: bool,
    /// The fence that keeps the block for a graph, whoever frees it, unless its owner does that.
    pub graph: Option<Fence>,
    /// Counts the request among its blocks. Then `owner` is one of the arena's own.
    pub arena: Option<ArenaId>,
}

impl User {
    pub const NOBODY: Self = Self {
        identity: Identity::Nobody,
        owner: OwnerId::NONE,
        is_capturing: false,
        graph: None,
        arena: None,
    };
}

/// What a free needs to know of its block.
#[derive(Clone, Copy)]
pub struct Origin {
    pub extent: Extent,
    pub owner: OwnerId,
    pub graph: Option<Fence>,
    /// Then it is scratch for any capture that frees it.
    pub is_in_arena: bool,
}

/// All of them have to pass, but the first's lane may have the block once the others have.
#[derive(Clone, Copy)]
pub struct Fences {
    pub first: Fence,
    pub more: [Option<Fence>; 2],
}

impl Fences {
    pub fn single(self) -> Option<Fence> {
        matches!(self.more, [None, None]).then_some(self.first)
    }

    pub fn all(self) -> impl Iterator<Item = Fence> {
        [self.first]
            .into_iter()
            .chain(self.more.into_iter().flatten())
    }
}

#[cold]
pub fn only_for_frees(stream: Stream, instead: &str) -> Error {
    let name = if stream == Stream::OWN { "OWN" } else { "IDLE" };
    Error::invalid(format_args!(
        "WEIR_STREAM_{name} is for frees; name {instead}"
    ))
}

impl Order {
    /// What a block waits for when no work uses it any more: at most the graph that owns it.
    pub fn fences_of_unused(&mut self, origin: Origin) -> Fences {
        let first = match self.owners.stream(origin.owner).capture() {
            Some(_) => self.stamp(self.owners.lane(origin.owner)),
            None => Fence::PASSED,
        };
        Fences {
            first,
            more: [None; 2],
        }
    }

    /// Whether the NULL stream of one call is sure to be that of another.
    pub fn has_one_null(&self) -> bool {
        !matches!(self.null, Null::Asked | Null::Gone)
    }

    /// The stream that the caller means, and who that is.
    #[inline]
    fn resolve(&mut self, stream: Stream) -> Result<(Stream, Identity)> {
        let stream = match stream {
            Stream::ANY | Stream::OWN => {
                // So that the device-wide fence covers the caller's context.
                self.is_thread_elsewhere()?;
                return Ok((stream, Identity::Nobody));
            }
            _ if stream.is_default() => self.meaning_of(stream)?,
            _ => stream,
        };
        match stream {
            Stream::LEGACY => Ok((stream, Identity::Legacy)),
            _ => Ok((stream, self.driver.streams().identify(stream)?)),
        }
    }

    /// A fence that passes when the graph is gone which `stream`, as `identity`, is capturing.
    #[cold]
    fn graph_fence(&mut self, stream: Stream, identity: Identity) -> Result<Option<Fence>> {
        let lane = match self.by_identity.get(&identity) {
            Some(&lane) => Some(lane),
            None => (self.watch_graph(stream, identity.capture().expect("a capture"))?)
                .map(|life| self.add_lane(identity, LaneKind::Graph(life))),
        };
        Ok(lane.map(|lane| self.stamp(lane)))
    }

    #[inline]
    pub fn user(&mut self, stream: Stream, terms: Terms) -> Result<User> {
        let (known, is_owned) = (self.known(stream), self.is_owned(terms));
        let steady = (is_owned && (terms.is_vouched || known.is_some()))
            .then(|| self.owners.steady(stream))
            .flatten();
        if let Some(owner) = steady {
            return Ok(self.user_of(owner, false));
        }
        let (meant, identity) = match known {
            Some(lane) => (stream, self.lanes[lane.index()].identity),
            None => self.resolve_user(stream, terms)?,
        };
        let is_capturing = identity.capture().is_some();
        let owner = match is_owned && !self.ignores_streams() {
            true => self.owner_for(meant, identity)?,
            false => OwnerId::NONE,
        };
        if is_owned && meant == stream && (terms.is_vouched || self.known(stream).is_some()) {
            self.make_steady(stream, owner);
        }
        let graph = match is_capturing && self.owners.stream(owner) != identity {
            true => self.graph_fence(meant, identity)?,
            false => None,
        };
        let mut user = User {
            graph,
            ..self.user_of(owner, is_capturing)
        };
        if owner == OwnerId::NONE && !self.host_writes {
            user.identity = identity;
        }
        Ok(user)
    }

    /// `user`, whatever the rule of reuse.
    pub fn user_without_owner(&mut self, stream: Stream) -> Result<User> {
        let (meant, identity) = match self.known(stream) {
            Some(lane) => (stream, self.lanes[lane.index()].identity),
            None => self.resolve_user(stream, Terms::default())?,
        };
        let is_capturing = identity.capture().is_some();
        Ok(User {
            identity: if self.host_writes {
                Identity::Nobody
            } else {
                identity
            },
            graph: (is_capturing
                .then(|| self.graph_fence(meant, identity))
                .transpose()?)
            .flatten(),
            ..self.user_of(OwnerId::NONE, is_capturing)
        })
    }

    /// The capture that `stream` is in. Unlike a request, this does not count as meeting it.
    pub fn capture_on(&mut self, stream: Stream) -> Result<Option<u64>> {
        match self.known(stream) {
            Some(_) => Ok(None),
            None => Ok(self.resolve_user(stream, Terms::default())?.1.capture()),
        }
    }

    /// Whether new blocks go back to the stream that made them.
    pub fn has_owner_for(&self, terms: Terms) -> bool {
        self.is_owned(terms) && !self.ignores_streams() && !self.host_writes
    }

    #[inline]
    fn resolve_user(&mut self, stream: Stream, terms: Terms) -> Result<(Stream, Identity)> {
        if stream.is_for_frees() {
            return Err(only_for_frees(stream, "the stream that will use the block"));
        }
        // A reset frees pinned and plain memory, and these calls ask the driver anyway.
        if self.null == Null::Gone || self.dies_at_reset {
            self.check_not_reset()?;
        }
        match stream == Stream::LEGACY && terms.is_vouched && !self.host_writes {
            true => Ok((stream, Identity::Legacy)),
            false => self.resolve(stream),
        }
    }

    #[inline]
    fn user_of(&mut self, owner: OwnerId, is_capturing: bool) -> User {
        if owner != OwnerId::NONE {
            self.owners.add_block(owner);
        }
        User {
            identity: Identity::Owner(owner),
            owner,
            is_capturing,
            graph: None,
            arena: None,
        }
    }

    /// A request has failed, or a block's life has ended.
    #[inline]
    pub fn disown(&mut self, owner: OwnerId) {
        if owner != OwnerId::NONE {
            self.owners.remove_block(owner);
        }
    }

    /// What a block waits for when it is freed on `stream`, or was also used there.
    #[inline]
    pub fn fences(&mut self, stream: Stream, origin: Origin) -> Result<Fences> {
        let more = match self.stream_fences(stream, origin) {
            Ok(fences) => fences,
            // Frees succeed in a dead context. Should it ever come back, a sync will tell.
            Err(error) if is_fatal(&error) => [Some(self.any_stream_fence(origin)), None],
            Err(error) => return Err(error),
        };
        if origin.owner == OwnerId::NONE {
            let first = more[0].expect("a block with no owner has its stream's fence");
            return Ok(Fences {
                first,
                more: [more[1], None],
            });
        }
        let first = match self.owners.lane(origin.owner) {
            ANY => self.any_stream_fence(origin),
            lane => {
                self.orphaned_bytes += if lane == ORPHANS {
                    origin.extent.size()
                } else {
                    0
                };
                self.stamp(lane)
            }
        };
        Ok(Fences { first, more })
    }

    fn any_stream_fence(&mut self, origin: Origin) -> Fence {
        self.unsynchronized += origin.extent.size();
        self.stamp(ANY)
    }

    /// None where the block's owner does for them.
    #[inline]
    fn stream_fences(&mut self, stream: Stream, origin: Origin) -> Result<[Option<Fence>; 2]> {
        let is_owned = origin.owner != OwnerId::NONE;
        let (meant, identity) = match self.known(stream) {
            Some(lane) if !is_owned => return Ok([Some(self.lazy_fence(lane, origin)), None]),
            Some(lane) => (stream, self.lanes[lane.index()].identity),
            None if is_owned && stream == Stream::OWN => return Ok([None; 2]),
            None if self.null == Null::Gone => (stream, Identity::Nobody),
            None if is_owned && self.is_plainly_owners(stream, origin.owner)? => {
                return Ok([None; 2]);
            }
            None => self.resolve(stream)?,
        };
        if is_owned && identity != Identity::Nobody && identity == self.owners.stream(origin.owner)
        {
            return Ok([None; 2]);
        }
        let [first, second] = self.fences_on(meant, identity, origin)?;
        if meant == stream || second.is_some() {
            return Ok([first, second]);
        }
        // The block may have been used before the caller changed to this context.
        let at_home = match stream {
            Stream::LEGACY => Identity::Legacy,
            _ => self.driver.streams().identify(stream)?,
        };
        match self.fences_on(stream, at_home, origin)? {
            [at_home, None] => Ok([first, at_home]),
            // The device-wide fence covers the first too.
            both => Ok(both),
        }
    }

    /// Whether `stream` has the owner's handle, and is not capturing. Should the handle be another
    /// stream's by now, the owner is gone, and only the device-wide fence passes what it gets.
    #[inline]
    fn is_plainly_owners(&self, stream: Stream, owner: OwnerId) -> Result<bool> {
        Ok(stream.is_explicit()
            && self.owners.has_plain_handle(owner, stream)
            && !self.driver.home().is_capturing(stream)?)
    }

    #[inline]
    fn fences_on(
        &mut self,
        stream: Stream,
        identity: Identity,
        origin: Origin,
    ) -> Result<[Option<Fence>; 2]> {
        let fence = match identity {
            Identity::Legacy => self.lazy_fence(self.legacy.lane, origin),
            Identity::Stream(_) | Identity::Default { .. } => {
                self.record(stream, identity, origin)?
            }
            Identity::Capturing { capture, .. } => {
                let graph = self.graph_fence(stream, identity)?;
                let is_scratch =
                    origin.is_in_arena || self.capture_that_made(origin) == Some(capture);
                if let Some(fence) = graph.filter(|_| is_scratch) {
                    self.note_tail(stream, capture, fence)?;
                    return Ok([graph, None]);
                }
                // An older block is no scratch: each replay must find it as it is. And work from
                // before the capture may use it, which no event can now be recorded behind.
                return Ok([Some(self.any_stream_fence(origin)), graph]);
            }
            Identity::Nobody | Identity::Owner(_) => self.any_stream_fence(origin),
        };
        Ok([Some(fence), None])
    }

    fn capture_that_made(&self, origin: Origin) -> Option<u64> {
        match origin.graph.filter(|&graph| !self.has_passed(graph)) {
            Some(graph) => self.lanes[graph.lane.index()].identity.capture(),
            None => self.owners.stream(origin.owner).capture(),
        }
    }

    #[inline]
    fn lazy_fence(&mut self, lane: LaneId, origin: Origin) -> Fence {
        let fence = self.stamp(lane);
        if lane == self.legacy.lane
            && !self.ignores_streams()
            && self.legacy.count_free(origin.extent)
        {
            // A failure loses nothing: a later call records, or reports it.
            let _ = self.fence_legacy();
        }
        fence
    }

    /// Records an event at once, since the stream may be gone by the next call.
    #[inline]
    fn record(&mut self, stream: Stream, identity: Identity, origin: Origin) -> Result<Fence> {
        let id = self.stream_lane(stream, identity)?;
        let lane = &mut self.lanes[id.index()];
        match lane.record(
            stream,
            self.clock + 1,
            origin.extent.size(),
            &mut self.spares,
        ) {
            Ok(()) => Ok(self.stamp(id)),
            Err(error) if self.driver.streams().takes_no_events(stream, &error)? => {
                Ok(self.any_stream_fence(origin))
            }
            Err(error) => Err(error),
        }
    }

    #[inline]
    pub(super) fn stream_lane(&mut self, stream: Stream, identity: Identity) -> Result<LaneId> {
        if let Some(&lane) = self.by_identity.get(&identity) {
            return Ok(lane);
        }
        let context = self.meet(stream, false)?;
        if let Identity::Stream(id) = identity {
            self.returns.admit(id);
        }
        let lane = self.add_lane(identity, LaneKind::Eager(context));
        // Listed at once, so that it is retired even if nothing is ever freed on it.
        self.list(lane);
        Ok(lane)
    }

    /// Whether `user` is one stream, outside any capture, that reuses its own frees.
    pub fn is_plain_stream(&self, user: Identity) -> bool {
        match user {
            Identity::Owner(owner) => self.owners.plain_lane(owner).is_some(),
            _ => matches!(user, Identity::Legacy | Identity::Stream(_)),
        }
    }

    /// The lane of a plain stream, which is about to be given a clean hole.
    pub fn lane_to_lend_to(&mut self, stream: Stream, user: Identity) -> Option<LaneId> {
        self.is_plain_stream(user).then_some(())?;
        // A failure loses nothing: the hole stays everybody's.
        let id = self.stream_lane(stream, user).ok()?;
        let lane = &mut self.lanes[id.index()];
        // So that the lane is settled, which takes the hole back, before it can be retired.
        lane.settled = lane.settled.min(lane.passed - 1);
        self.list(id);
        Some(id)
    }

    /// Whether both fences are of the same capture.
    pub fn same_capture(&self, a: Fence, b: Fence) -> bool {
        let capture = |fence: Fence| self.lanes[fence.lane.index()].identity.capture();
        capture(a).is_some() && capture(a) == capture(b)
    }
}
