//! How far one lane's work is known to have come.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::sync::Arc;

use super::OwnerId;
use super::history::History;
use crate::device::context::Context;
use crate::device::event::Event;
use crate::device::graph::GraphLife;
use crate::device::stream::Stream;
use crate::error::Result;
use crate::span::Span;

/// With this many events outstanding, a lane moves its newest along instead of adding one. The
/// older ones stay where they are, so a stream that never rests still gives memory back.
const MAX_MARKS: usize = 32;
/// An event that covers less than this is moved along too, unless somebody waits for it.
const MARK_BYTES: u64 = 1 << 20;
const MAX_SPARE_EVENTS: usize = 256;

/// What a stream is, as opposed to what its handle happens to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Identity {
    /// Has no memory of its own to reuse.
    Nobody,
    Legacy,
    Stream(u64),
    /// A default stream of another context than the pool's.
    Default {
        context: u64,
        stream: u64,
    },
    /// A stream or a capture, as the owner of the blocks that it has made.
    Owner(OwnerId),
    /// A capturing stream cannot be asked for its id. `thread` tells per-thread streams apart.
    Capturing {
        capture: u64,
        handle: usize,
        thread: usize,
    },
}

impl Identity {
    pub fn capture(self) -> Option<u64> {
        match self {
            Self::Capturing { capture, .. } => Some(capture),
            _ => None,
        }
    }
}

pub enum Kind {
    /// Clean, or not in use.
    Finished,
    /// The stream may be gone by the next call, so an event is recorded at each free.
    Eager(Arc<Context>),
    /// The stream can neither die nor capture, so an event is recorded only when one is wanted.
    Lazy(Arc<Context>, Stream),
    /// Any work of the device. Only synchronising it shows that this has passed.
    Device,
    Graph(GraphLife),
}

pub struct Mark {
    pub tick: u64,
    /// Shared only with a thread that waits for it, and then never recorded again.
    pub event: Arc<Event>,
}

pub struct Lane {
    pub identity: Identity,
    pub kind: Kind,
    /// The tick of its latest fence.
    pub last: u64,
    pub passed: u64,
    /// `passed`, when its holes were last settled.
    pub settled: u64,
    /// Whether it is in the list of lanes that may have memory.
    pub listed: bool,
    /// A blocking stream's capture kept the last poll from recording on the legacy stream.
    pub stuck: bool,
    /// Its owner is gone, and its memory has yet to go to the orphans' lane.
    pub is_abandoned: bool,
    /// The last round in which it was polled.
    pub polled: u64,
    /// Oldest first.
    pub marks: VecDeque<Mark>,
    /// Bytes that the newest mark may still be moved along for.
    pub open_bytes: u64,
    /// Kept where it costs little beside an event, and where others wait for the lane's memory.
    pub history: Option<History>,
    /// Fences that a lazy lane may still record unasked, to keep its history short enough to keep.
    pub renewals: u32,
    /// The renewals that it gets whenever its memory is wanted. None before its first history.
    pub patience: Option<u32>,
    /// Freed blocks that wait for a tick of this lane, and perhaps for other lanes after that.
    pub waiting: BinaryHeap<Reverse<(u64, u32)>>,
}

impl Lane {
    pub fn new(identity: Identity, kind: Kind, now: u64) -> Self {
        Self {
            identity,
            history: matches!(kind, Kind::Eager(_)).then(|| History::since(now)),
            kind,
            last: now,
            passed: now,
            settled: now,
            listed: false,
            stuck: false,
            is_abandoned: false,
            polled: 0,
            marks: VecDeque::new(),
            open_bytes: 0,
            renewals: 0,
            patience: None,
            waiting: BinaryHeap::new(),
        }
    }

    pub fn context(&self) -> Option<&Arc<Context>> {
        match &self.kind {
            Kind::Eager(context) | Kind::Lazy(context, _) => Some(context),
            _ => None,
        }
    }

    /// The latest tick that has passed or has an event.
    pub fn recorded(&self) -> u64 {
        self.marks.back().map_or(self.passed, |mark| mark.tick)
    }

    /// Records an event that stands for `tick`, for a free of `bytes`.
    #[inline]
    pub fn record(
        &mut self,
        stream: Stream,
        tick: u64,
        bytes: u64,
        spares: &mut Spares,
    ) -> Result<()> {
        if self.open_bytes == 0 && self.marks.len() >= MAX_MARKS {
            self.query(spares)?;
        }
        self.mark(stream, tick, bytes, spares)
    }

    /// `record`, straight after a query.
    #[inline]
    pub fn mark(
        &mut self,
        stream: Stream,
        tick: u64,
        bytes: u64,
        spares: &mut Spares,
    ) -> Result<()> {
        let is_moved = self.open_bytes > 0 || self.marks.len() >= MAX_MARKS;
        match self.marks.back_mut() {
            Some(mark) if is_moved && Arc::strong_count(&mark.event) == 1 => {
                mark.event.record(stream)?;
                mark.tick = tick;
            }
            _ => {
                let event = spares.take(self.context().expect("a stream's lane"))?;
                event.record(stream)?;
                self.marks.push_back(Mark { tick, event });
            }
        }
        let open = if self.open_bytes > 0 {
            self.open_bytes
        } else {
            MARK_BYTES
        };
        self.open_bytes = open.saturating_sub(bytes);
        Ok(())
    }

    #[inline(never)]
    pub fn remember(&mut self, span: Span, tick: u64) {
        let history = self.history.as_mut().expect("a history");
        // On a lazy lane it resumes once somebody wants the memory again.
        if !history.add(span, tick, self.passed, self.last) && matches!(self.kind, Kind::Lazy(..)) {
            self.history = None;
        }
    }

    /// Asks the driver which events have passed.
    pub fn query(&mut self, spares: &mut Spares) -> Result<()> {
        self.open_bytes = 0;
        let Some(first) = self.marks.front() else {
            return Ok(());
        };
        let relaxed = first.event.context().enter_relaxed()?;
        while let Some(mark) = self.marks.front()
            && mark.event.has_passed(&relaxed)?
        {
            self.pass(mark.tick, spares);
        }
        Ok(())
    }

    pub fn pass(&mut self, tick: u64, spares: &mut Spares) {
        self.passed = self.passed.max(tick);
        let done = self.marks.partition_point(|mark| mark.tick <= tick);
        self.marks
            .drain(..done)
            .for_each(|mark| spares.keep(mark.event));
    }
}

/// Events to be recorded again.
#[derive(Default)]
pub struct Spares(Vec<Arc<Event>>);

impl Spares {
    fn take(&mut self, context: &Arc<Context>) -> Result<Arc<Event>> {
        match self
            .0
            .iter()
            .rposition(|event| Arc::ptr_eq(event.context(), context))
        {
            Some(at) => Ok(self.0.swap_remove(at)),
            None => Event::untimed(context).map(Arc::new),
        }
    }

    fn keep(&mut self, event: Arc<Event>) {
        let is_reusable = Arc::strong_count(&event) == 1 && event.context().is_retained();
        if self.0.len() < MAX_SPARE_EVENTS && is_reusable {
            self.0.push(event);
        }
    }
}
