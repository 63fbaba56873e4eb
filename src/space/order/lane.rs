//! How far one lane's work is known to have come.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::sync::Arc;

use super::driver::{Context, Event, Graph, Stream};
use super::identity::Identity;
use super::recent_frees::RecentFrees;
use crate::error::Result;
use crate::extent::Extent;

/// With this many events outstanding, a lane moves its newest along instead of adding one. The
/// older ones stay where they are, so a stream that never rests still gives memory back.
const MAX_MARKS: usize = 32;
/// An event that covers less than this is moved along too, unless somebody waits for it.
const MARK_BYTES: u64 = 1 << 20;
const MAX_SPARE_EVENTS: usize = 256;

pub enum LaneKind {
    /// Clean, or not in use.
    Finished,
    /// The stream may be gone by the next call, so an event is recorded at each free.
    Eager(Arc<dyn Context>),
    /// The stream can neither die nor capture, so an event is recorded only when one is wanted.
    Lazy(Arc<dyn Context>, Stream),
    /// Any work of the device. Only synchronising it shows that this has passed.
    Device,
    Graph(Box<dyn Graph>),
}

pub struct Mark {
    pub tick: u64,
    /// Shared only with a thread that waits for it, and then never recorded again.
    pub event: Arc<dyn Event>,
}

pub struct Lane {
    pub identity: Identity,
    pub kind: LaneKind,
    /// The tick of its latest fence.
    pub last: u64,
    pub passed: u64,
    /// `passed`, when its holes were last settled.
    pub settled: u64,
    /// Whether it is in the list of lanes that may have memory.
    pub listed: bool,
    pub is_parked: bool,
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
    pub recent_frees: Option<RecentFrees>,
    /// Fences that a lazy lane may still record unasked, to keep its recent frees few enough to keep.
    pub renewals: u32,
    /// The renewals that it gets whenever its memory is wanted. None before any were kept.
    pub patience: Option<u32>,
    /// Freed blocks that wait for a tick of this lane, and perhaps for other lanes after that.
    pub waiting: BinaryHeap<Reverse<(u64, u32)>>,
}

impl Lane {
    pub fn new(identity: Identity, kind: LaneKind, now: u64) -> Self {
        Self {
            identity,
            recent_frees: matches!(kind, LaneKind::Eager(_)).then(|| RecentFrees::since(now)),
            kind,
            last: now,
            passed: now,
            settled: now,
            listed: false,
            is_parked: false,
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

    pub fn context(&self) -> Option<&Arc<dyn Context>> {
        match &self.kind {
            LaneKind::Eager(context) | LaneKind::Lazy(context, _) => Some(context),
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
    pub fn remember(&mut self, extent: Extent, tick: u64) {
        let recent = self.recent_frees.as_mut().expect("recent frees");
        // On a lazy lane it resumes once somebody wants the memory again.
        if !recent.add(extent, tick, self.passed, self.last)
            && matches!(self.kind, LaneKind::Lazy(..))
        {
            self.recent_frees = None;
        }
    }

    /// Asks the driver which events have passed.
    pub fn query(&mut self, spares: &mut Spares) -> Result<()> {
        self.open_bytes = 0;
        let Some(context) = self.context().filter(|_| !self.marks.is_empty()) else {
            return Ok(());
        };
        let passed = context.count_passed(&mut self.marks.iter().map(|mark| &*mark.event))?;
        if let Some(newest) = passed.checked_sub(1) {
            self.pass(self.marks[newest].tick, spares);
        }
        Ok(())
    }

    pub fn pass(&mut self, tick: u64, spares: &mut Spares) {
        self.passed = self.passed.max(tick);
        let done = self.marks.partition_point(|mark| mark.tick <= tick);
        if let LaneKind::Eager(context) | LaneKind::Lazy(context, _) = &self.kind {
            (self.marks.drain(..done)).for_each(|mark| spares.keep(context, mark.event));
        }
    }
}

/// Events to be recorded again.
#[derive(Default)]
pub struct Spares(Vec<(Arc<dyn Context>, Arc<dyn Event>)>);

impl Spares {
    fn take(&mut self, context: &Arc<dyn Context>) -> Result<Arc<dyn Event>> {
        match self.0.iter().rposition(|(of, _)| Arc::ptr_eq(of, context)) {
            Some(at) => Ok(self.0.swap_remove(at).1),
            None => context.clone().new_event(),
        }
    }

    fn keep(&mut self, context: &Arc<dyn Context>, event: Arc<dyn Event>) {
        let is_reusable = Arc::strong_count(&event) == 1 && context.is_lasting();
        if self.0.len() < MAX_SPARE_EVENTS && is_reusable {
            self.0.push((context.clone(), event));
        }
    }
}
