//! A request, and what it has learnt so far.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::attribution::Source;
use crate::blocks::Label;
use crate::error::{Error, Kind, Result};
use crate::explain::{Holders, Refusal};
use crate::extent::Extent;
use crate::fence::WardId;
use crate::limits::Ceiling;
use crate::space::{AfterWaiting, Stream, User, Wait};

/// What the memory is for.
#[derive(Clone, Copy)]
pub enum Target<'a> {
    Block,
    /// These granules of the buffer at this address.
    Commit(u64, Extent),
    Wake(&'a [WardId]),
    /// The pool's `min=`.
    Minimum,
}

pub struct Request<'a> {
    pub target: Target<'a>,
    pub bytes: u64,
    /// With rounding.
    pub size: u64,
    pub stream: Stream,
    pub label: Label<'a>,
    pub source: Option<Arc<Source>>,
    pub user: User,
    pub wait: Duration,
}

#[derive(Default)]
pub struct Attempt {
    pub waiting_since: Option<Instant>,
    pub is_out_of_time: bool,
    pub lacks_addresses: bool,
    /// The pools have been asked for idle memory, to spare the headroom.
    pub spared_headroom: bool,
    /// It is known whether the device-wide fence would spare the headroom.
    pub has_weighed_sync: bool,
    pub has_shed_outgrown: bool,
    pub has_awaited_graphs: bool,
    /// `graph::ends` before the request last looked at the lanes.
    pub graph_ends: u64,
    /// Whether the work that freeing a segment would wait for was done in time, once that is known.
    pub is_drained: Option<bool>,
    pub has_synchronized: bool,
    pub has_fenced_late: bool,
    /// How often the other members of the budget have given what it lacked.
    pub gifts: u32,
    pub ceiling: Ceiling,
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
    /// There would be room, but this many bytes of segments have been outgrown.
    Outgrown(u64),
    /// The device-wide fence might free these bytes, and so leave the headroom alone.
    Unsynchronized(u64),
    /// Pages are where they are wanted, but other work has to be waited for.
    Occupied(Wait),
    Short(Shortage),
}

/// Why a request cannot be served now.
pub struct Shortage {
    /// The bytes of new memory that it needs at the best place for it, if there is a place.
    pub lack: Option<u64>,
    /// None where waiting is known to help.
    pub details: Option<(AfterWaiting, Holders)>,
}

/// What a request does next, with no lock held.
pub enum Next {
    Return(u64),
    TryAgain,
    Wait,
    /// Fence the legacy stream, in every pool of the device.
    FenceLate,
    /// Wait for the device, for this pool or for all of the device's.
    Synchronize {
        for_siblings: bool,
    },
    /// Give graphs that may just have been destroyed a moment to say so.
    AwaitGraphs,
    /// Wait for the work that freeing a segment would.
    Drain,
    /// Free this many bytes of segments, if that will not take long.
    Shed(u64),
    Fail(Box<Refusal>),
}

impl Attempt {
    pub fn new(request: &Request) -> Self {
        Self {
            is_out_of_time: request.wait.is_zero(),
            ..Self::default()
        }
    }

    /// Before the request would fail.
    pub fn may_synchronize_early(&self, request: &Request) -> bool {
        !request.user.is_capturing && !self.has_synchronized
    }

    /// After the handler has made room. The time that was spent waiting stays spent.
    pub fn start_over(&mut self) {
        *self = Self {
            waiting_since: self.waiting_since,
            is_out_of_time: self.is_out_of_time,
            ..Self::default()
        };
    }

    /// Turns a refusal of `bytes` into something to learn from, for as long as there is more to
    /// try. Any other error ends the request.
    pub fn classify(&self, error: Error, bytes: u64) -> Result<Growth> {
        match error.kind() {
            Kind::Refused if self.ceiling.is_worth_asking_again() => Ok(Growth::Refused(bytes)),
            Kind::Outbid => Ok(Growth::Again),
            _ => Err(error),
        }
    }
}
