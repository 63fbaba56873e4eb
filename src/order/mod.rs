//! Streams, fences and captures: when freed memory may be touched by somebody else.
//!
//! Nothing here makes a stream wait, and nothing blocks: what has to be waited for is handed to
//! the caller, to wait for with no lock held.
#![forbid(unsafe_code)]

mod attached;
mod fence;
mod history;
mod lane;
mod progress;

use std::collections::VecDeque;
use std::sync::Arc;

use attached::Attached;
pub use fence::{Fence, LaneId};
use history::History;
pub use lane::Identity;
use lane::{Kind, Lane, Spares};
pub use progress::{Outlook, Outlooks};

use crate::Map;
use crate::device::context::Context;
use crate::device::driver::is_fatal;
use crate::device::graph::ActiveCapture;
use crate::device::process;
use crate::device::stream::{Capture, Stream};
use crate::error::{Error, Result};
use crate::span::Span;

const LEGACY: LaneId = LaneId(1);
const ANY: LaneId = LaneId(2);

/// Who a new block is for.
#[derive(Clone, Copy)]
pub struct User {
    /// Whose frees it may reuse at once.
    pub identity: Identity,
    /// In a capture: the fence that keeps the block for the graph, whoever frees it.
    pub graph: Option<Fence>,
}

pub struct Order {
    /// The pool's own first. Empty where streams are ignored.
    contexts: Vec<Arc<Context>>,
    /// The lane of the NULL stream.
    default: LaneId,
    /// The host writes new blocks at once, so not even their own stream's frees will do.
    host_writes: bool,
    clock: u64,
    lanes: Vec<Lane>,
    unused: Vec<LaneId>,
    by_identity: Map<Identity, LaneId>,
    attached: Attached,
    /// The lanes that may have memory, the longest unpolled first.
    listed: VecDeque<LaneId>,
    spares: Spares,
    round: u64,
    /// Drivers count stream ids up, so a new lane for an id below this is likely a return.
    newest_stream: u64,
    returns: usize,
    /// Bytes freed on no particular stream since the device was last synchronised.
    unsynchronized: u64,
}

impl Order {
    /// For memory that no device touches.
    pub fn without_streams() -> Self {
        Self {
            contexts: Vec::new(),
            default: LaneId::CLEAN,
            host_writes: false,
            clock: 0,
            lanes: vec![Lane {
                passed: u64::MAX,
                listed: true,
                ..Lane::new(Identity::Nobody, Kind::Finished, 0)
            }],
            unused: Vec::new(),
            by_identity: Map::default(),
            attached: Attached::new(),
            listed: VecDeque::new(),
            spares: Spares::default(),
            round: 0,
            newest_stream: 0,
            returns: 0,
            unsynchronized: 0,
        }
    }

    pub fn new(context: &Arc<Context>, host_writes: bool) -> Self {
        let mut order = Self {
            contexts: vec![context.clone()],
            default: LEGACY,
            host_writes,
            ..Self::without_streams()
        };
        order.add_lane(
            Identity::Legacy,
            Kind::Lazy(context.clone(), Stream::LEGACY),
        );
        order.add_lane(Identity::Nobody, Kind::Device);
        order
    }

    pub fn ignores_streams(&self) -> bool {
        self.default == LaneId::CLEAN
    }

    pub fn now(&self) -> u64 {
        self.clock
    }

    fn add_lane(&mut self, identity: Identity, kind: Kind) -> LaneId {
        let lane = Lane::new(identity, kind, self.clock);
        let id = self.unused.pop().unwrap_or(LaneId(self.lanes.len() as u32));
        match self.lanes.get_mut(id.index()) {
            Some(old) => *old = lane,
            None => self.lanes.push(lane),
        }
        if identity != Identity::Nobody {
            self.by_identity.insert(identity, id);
        }
        id
    }

    /// The lane of a stream that needs no driver call to be known, or to be fenced.
    #[inline(always)]
    pub fn known(&self, stream: Stream) -> Option<LaneId> {
        if stream == Stream::LEGACY || self.ignores_streams() {
            return Some(self.default);
        }
        self.attached.get(stream)
    }

    /// The lane whose frees a request on a `known` stream may reuse.
    #[inline(always)]
    pub fn known_user(&self, stream: Stream) -> Option<LaneId> {
        let lane = self.known(stream)?;
        Some(if self.host_writes {
            LaneId::CLEAN
        } else {
            lane
        })
    }

    /// Lane numbers are reused, so one is good only until the pool's lock is let go.
    #[inline]
    pub fn lane_of(&self, identity: Identity) -> LaneId {
        self.by_identity
            .get(&identity)
            .copied()
            .unwrap_or(LaneId::CLEAN)
    }

    /// Whether it captures comes first, since asking a capturing stream's id ends its capture.
    #[inline]
    fn identify(&mut self, stream: Stream) -> Result<Identity> {
        let home = &self.contexts[0];
        match stream.capture(home)? {
            Capture::None => stream.id(home).map(Identity::Stream),
            _ => self.identify_capturing(stream),
        }
    }

    /// A capture that has failed is nobody: it will never run.
    #[cold]
    fn identify_capturing(&mut self, stream: Stream) -> Result<Identity> {
        let home = &self.contexts[0];
        let Some(capture) = ActiveCapture::on(stream, home)? else {
            return Ok(Identity::Nobody);
        };
        let identity = Identity::Capturing {
            capture: capture.id,
            handle: stream.handle(),
            thread: if stream == Stream::PER_THREAD {
                process::thread_key()
            } else {
                0
            },
        };
        if !self.by_identity.contains_key(&identity) {
            let life = match capture.watch(home) {
                Ok(life) => life,
                Err(_) if stream.capture(home)? == Capture::Invalidated => {
                    return Ok(Identity::Nobody);
                }
                Err(error) => return Err(error),
            };
            let lane = self.add_lane(identity, Kind::Graph(life));
            self.stamp(lane);
        }
        Ok(identity)
    }

    #[inline]
    pub fn user(&mut self, stream: Stream) -> Result<User> {
        let identity = match self.known(stream) {
            Some(lane) => self.lanes[lane.index()].identity,
            None if stream == Stream::ANY => Identity::Nobody,
            None => self.identify(stream)?,
        };
        let is_capturing = matches!(identity, Identity::Capturing { .. });
        Ok(User {
            graph: is_capturing.then(|| self.stamp(self.lane_of(identity))),
            identity: if self.host_writes {
                Identity::Nobody
            } else {
                identity
            },
        })
    }

    /// A fence after the work queued so far on a lane that needs no event for it.
    #[inline(always)]
    pub fn stamp(&mut self, id: LaneId) -> Fence {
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

    /// `stamp`, if nothing more is to be done for a free on this lane.
    #[inline(always)]
    pub fn try_stamp(&mut self, id: LaneId) -> Option<Fence> {
        let lane = self.lanes.get_mut(id.index())?;
        if !lane.listed || lane.history.is_some() {
            return None;
        }
        self.clock += 1;
        lane.last = self.clock;
        Some(Fence {
            lane: id,
            tick: self.clock,
        })
    }

    /// `span` is going into a hole, behind `fence`.
    #[inline(always)]
    pub fn note_free(&mut self, span: Span, fence: Fence) {
        let lane = &mut self.lanes[fence.lane.index()];
        if lane.history.is_some() {
            lane.remember(span, fence.tick);
            if lane.renewals > 0 {
                self.renew(fence.lane);
            }
        }
    }

    #[cold]
    fn list(&mut self, id: LaneId) {
        self.lanes[id.index()].listed = true;
        self.listed.push_back(id);
    }

    /// A fence after the work queued so far on `stream`, for a free of `bytes`.
    #[inline]
    pub fn fence(&mut self, stream: Stream, bytes: u64) -> Result<Fence> {
        let lane = match self.known(stream) {
            Some(lane) => lane,
            None if stream == Stream::ANY => {
                self.unsynchronized += bytes;
                ANY
            }
            None => match self.record(stream, bytes) {
                Ok(lane) => lane,
                // Frees succeed in a dead context. Should it ever come back, a sync will tell.
                Err(error) if is_fatal(&error) => ANY,
                Err(error) => return Err(error),
            },
        };
        Ok(self.stamp(lane))
    }

    /// Makes sure that the next tick of the stream's lane can be seen to pass.
    #[inline]
    fn record(&mut self, stream: Stream, bytes: u64) -> Result<LaneId> {
        let identity = self.identify(stream)?;
        if !matches!(identity, Identity::Stream(_)) {
            return Ok(self.lane_of(identity));
        }
        let id = self.stream_lane(stream, identity)?;
        self.lanes[id.index()].record(stream, self.clock + 1, bytes, &mut self.spares)?;
        Ok(id)
    }

    #[inline]
    fn stream_lane(&mut self, stream: Stream, identity: Identity) -> Result<LaneId> {
        if let Some(&lane) = self.by_identity.get(&identity) {
            return Ok(lane);
        }
        let context = self.context_of(stream)?;
        if let Identity::Stream(id) = identity {
            self.returns += usize::from(id < self.newest_stream);
            self.newest_stream = self.newest_stream.max(id);
        }
        let lane = self.add_lane(identity, Kind::Eager(context));
        // Listed at once, so that it is retired even if nothing is ever freed on it.
        self.list(lane);
        Ok(lane)
    }

    /// A context that was reset keeps its handle, but the events that were made in it are gone.
    fn context_of(&mut self, stream: Stream) -> Result<Arc<Context>> {
        let context = stream.context(&self.contexts)?;
        match self.contexts.iter().position(|c| Arc::ptr_eq(c, &context)) {
            Some(0) => context.check_not_reset()?,
            Some(at) if context.was_reset() => {
                self.contexts.remove(at);
                return self.context_of(stream);
            }
            None if context.is_retained() => self.contexts.push(context.clone()),
            _ => {}
        }
        Ok(context)
    }

    pub fn attach(&mut self, stream: Stream) -> Result<()> {
        if self.known(stream).is_some() {
            return Ok(());
        }
        if stream == Stream::PER_THREAD || stream == Stream::ANY {
            return Err(Error::invalid(
                "cudaStreamPerThread and WEIR_STREAM_ANY cannot be attached, since neither is \
                 one stream; attach a stream that you created",
            ));
        }
        if stream.capture(&self.contexts[0])? != Capture::None {
            return Err(Error::wrong_state(
                "the stream is capturing; attach only a stream that will not be captured",
            ));
        }
        let id = self.stream_lane(stream, Identity::Stream(stream.id(&self.contexts[0])?))?;
        let lane = &mut self.lanes[id.index()];
        if let Kind::Eager(context) = &lane.kind {
            lane.kind = Kind::Lazy(context.clone(), stream);
            lane.history = None;
        }
        self.attached.insert(stream, id);
        Ok(())
    }

    pub fn detach(&mut self, stream: Stream) -> Result<()> {
        if stream == Stream::LEGACY || self.ignores_streams() {
            return Ok(());
        }
        let Some(id) = self.attached.get(stream) else {
            return Err(Error::not_found(format_args!(
                "stream {:#x} is not attached to this pool",
                stream.handle()
            )));
        };
        let lane = &mut self.lanes[id.index()];
        let recorded = match lane.last > lane.recorded() {
            true => lane.record(stream, lane.last, u64::MAX, &mut self.spares),
            false => Ok(()),
        };
        lane.kind = match recorded {
            Ok(()) => Kind::Eager(lane.context().expect("a stream's lane").clone()),
            Err(error) if !is_fatal(&error) => return Err(error),
            Err(_) => {
                self.by_identity
                    .remove(&std::mem::replace(&mut lane.identity, Identity::Nobody));
                Kind::Device
            }
        };
        self.attached.remove(stream);
        lane.history.get_or_insert(History::since(lane.last));
        if !lane.listed {
            self.list(id);
        }
        Ok(())
    }

    pub fn detach_all(&mut self) -> Result<()> {
        let mut streams = self.attached.streams().into_iter();
        streams.try_for_each(|stream| self.detach(stream))
    }

    /// Whether both fences are of the same capture.
    pub fn same_capture(&self, a: Fence, b: Fence) -> bool {
        let capture = |fence: Fence| match self.lanes[fence.lane.index()].identity {
            Identity::Capturing { capture, .. } => Some(capture),
            _ => None,
        };
        capture(a).is_some() && capture(a) == capture(b)
    }
}
