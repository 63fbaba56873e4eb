//! The events of GPU spans, from their record until the driver has told their time.
//!
//! Each stream has a queue of *marks*, the begins and ends of its spans in the order in which they
//! were recorded, which is the order in which they pass. A mark is timed against the one before it,
//! and the differences are added up in whole nanoseconds. The driver's `f32` thus only ever holds
//! one step, however long the program has run, and inner spans add up to the outer one exactly.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::budget::Budget;
use super::nesting::{Chain, Nesting};
use super::recorder::Recorder;
use super::results::{NameId, Results};
use super::slots::{Handle, Slots};
use super::thread::Thread;
use crate::cuda::context::{Entered, Relaxed};
use crate::cuda::event::Event;
use crate::cuda::stream::Stream;
use crate::error::Result;
use crate::os::poison::Poisonable;
use crate::report::profile::Memory;

/// A stream is read when this many marks have been queued since the last time.
const READ_EVERY: u32 = 128;
/// The most marks that are read while the lock is held once.
pub const READ_AT_ONCE: usize = 256;
/// Up to here, an `f32` of milliseconds resolves single nanoseconds.
const EXACT_NS: i64 = 16_000_000;
const BEGIN: usize = 0;
const END: usize = 1;

/// A span's slot, times two, plus [`BEGIN`] or [`END`].
#[derive(Clone, Copy)]
struct Mark(u32);

impl Mark {
    fn new(slot: u32, side: usize) -> Self {
        Self(2 * slot + side as u32)
    }

    fn slot(self) -> u32 {
        self.0 / 2
    }

    fn side(self) -> usize {
        self.0 as usize % 2
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Open,
    Ended,
    /// Counted as such already. Its end mark has no time.
    Dropped,
}

struct Span {
    name: NameId,
    stage: Stage,
    stream_id: u64,
    /// For each side: its event until it is read, the mark after it, and the memory at its call.
    events: [Option<Arc<Event>>; 2],
    next: [Mark; 2],
    memory: [Memory; 2],
}

/// An event that has passed, and its place on the profiler's time line. Events are shared so that
/// one that a query waits for is not recorded again meanwhile.
#[derive(Clone)]
pub struct Moment {
    pub event: Arc<Event>,
    pub ns: i64,
}

struct Track {
    stream: Stream,
    /// The thread whose stream this is, if it is `cudaStreamPerThread`.
    thread: Thread,
    spans: u32,
    /// Those in `chain`: the device has got to their begins, and not to their ends.
    running: u32,
    queued: u32,
    first: Mark,
    last: Mark,
    /// The slot of the last queued end that has an event.
    last_ended: Option<u32>,
    since_read: u32,
    previous: Option<Moment>,
    chain: Chain,
}

/// What a query must wait for, and then read, on one stream.
pub struct Backlog {
    pub stream_id: u64,
    pub event: Arc<Event>,
    pub marks: usize,
}

/// Events that no span has.
#[derive(Default)]
struct Spare(Vec<Arc<Event>>);

impl Spare {
    /// A shared event comes back through its last holder.
    fn put(&mut self, event: Option<Arc<Event>>) {
        (self.0).extend(event.filter(|event| Arc::strong_count(event) == 1));
    }

    fn put_moment(&mut self, moment: Option<Moment>) {
        self.put(moment.map(|moment| moment.event));
    }
}

pub struct Streams {
    slots: Slots<Span>,
    nesting: Nesting,
    pub recorder: Recorder,
    tracks: BTreeMap<u64, Track>,
    spare: Spare,
    /// The latest event read, through which the streams share one time line.
    latest: Option<Moment>,
    /// Where the round of visits to other streams goes on.
    visited: u64,
    /// Of all tracks.
    running: usize,
    most_per_track: usize,
    most_tracks: usize,
}

impl Streams {
    /// With its counts and malloc's header, and its place among the spare ones.
    const BYTES_PER_EVENT: usize = size_of::<Event>() + 32 + size_of::<Arc<Event>>();
    pub const BYTES_PER_SPAN: usize =
        Slots::<Span>::BYTES_PER_SPAN + Nesting::BYTES_PER_SPAN + 2 * Self::BYTES_PER_EVENT;
    /// The tree's nodes are about half full.
    pub const BYTES_PER_STREAM: usize = 2 * size_of::<(u64, Track)>() + Self::BYTES_PER_EVENT;

    pub fn new(budget: &Budget) -> Self {
        let (mut slots, mut nesting) = (Slots::new(0), Nesting::default());
        slots.grow(budget.spans);
        nesting.set_capacity(budget.spans);
        Self {
            slots,
            nesting,
            recorder: Recorder::default(),
            tracks: BTreeMap::new(),
            spare: Spare(Vec::with_capacity(2 * budget.spans + budget.streams + 64)),
            latest: None,
            visited: 0,
            running: 0,
            most_per_track: budget.spans_per_track,
            most_tracks: budget.streams,
        }
    }

    pub fn knows(&self, stream_id: u64) -> bool {
        self.tracks.contains_key(&stream_id)
    }

    pub fn latest(&self) -> Option<Moment> {
        self.latest.clone()
    }

    pub fn lacks_events(&self) -> bool {
        self.spare.0.len() < 2
    }

    pub fn add_event(&mut self, event: Arc<Event>) {
        self.spare.put(Some(event));
    }

    /// Two streams can have their whole share. The slots beyond are rationed: a stream may hold a
    /// sixteenth of what is free, so that even many stalled ones leave some to the rest.
    pub fn has_room(&self, stream_id: u64) -> bool {
        let held = match self.tracks.get(&stream_id) {
            Some(track) => track.spans as usize,
            None if self.tracks.len() < self.most_tracks => 0,
            None => return false,
        };
        let room = self.slots.room();
        let rationed = self.slots.capacity() - room >= 2 * self.most_per_track;
        room > 0 && held < self.most_per_track && (!rationed || held <= room / 16)
    }

    /// Whether [`Self::tidy`] is due before a span begins on the stream.
    pub fn is_untidy(&self, stream_id: u64) -> bool {
        match self.tracks.get(&stream_id) {
            Some(track) => track.since_read >= READ_EVERY || !self.has_room(stream_id),
            None => !self.tracks.is_empty() || !self.has_room(stream_id),
        }
    }

    /// Reads what has passed on a stream. One that is new or short of room also has a few others
    /// read, in turn, since streams that fall silent are not read on their own account.
    pub fn tidy(
        &mut self,
        stream_id: u64,
        mode: &Relaxed,
        results: &Poisonable<Results>,
    ) -> Result<()> {
        const VISITS_OF_A_NEW_STREAM: usize = 2;
        const MOST_READ: usize = 4;
        self.read(stream_id, mode, results)?;
        if !self.has_room(stream_id) {
            self.evict_leaks(stream_id, results);
            self.slots.reclaim_void();
        }
        let least_visits = match self.tracks.get(&stream_id) {
            Some(track) if track.spans as usize >= self.most_per_track => return Ok(()),
            Some(_) => 0,
            None => VISITS_OF_A_NEW_STREAM,
        };
        let mut read = 0;
        for visits in 0..self.tracks.len() {
            if read == MOST_READ || visits >= least_visits && self.has_room(stream_id) {
                break;
            }
            read += usize::from(self.visit_next(stream_id, mode, results)?);
        }
        Ok(())
    }

    /// If it is open spans that leave a stream no room, and not a device that lags, counts those
    /// that are likeliest never to end as dropped. They may still be ended.
    fn evict_leaks(&mut self, stream_id: u64, results: &Poisonable<Results>) {
        let full =
            (self.tracks.get(&stream_id)).filter(|t| t.spans as usize >= self.most_per_track);
        let (running, share) = match full {
            Some(track) => (track.running as usize, self.most_per_track),
            None if self.tracks.len() >= self.most_tracks => (self.running, self.most_tracks),
            None => (self.running, self.slots.capacity()),
        };
        if running < share / 2 {
            return;
        }
        let leaks = self.slots.likely_leaks(&|span| {
            let is_running = span.stage == Stage::Open && span.events[BEGIN].is_none();
            (is_running && (full.is_none() || span.stream_id == stream_id)).then_some(span.name)
        });
        let mut results = results.lock();
        for slot in leaks {
            let mut span = self.slots.remove(slot);
            let track = self.tracks.get_mut(&span.stream_id).expect("its track");
            self.nesting.cancel(&mut track.chain, slot);
            track.spans -= 1;
            track.running -= 1;
            self.running -= 1;
            self.spare.put(span.events[END].take());
            results.count_dropped(span.name, 1);
            if track.spans == 0 {
                self.forget_track(span.stream_id);
            }
        }
    }

    /// Reads the next stream but `except`, or forgets it if it is idle. Says whether it had marks.
    fn visit_next(
        &mut self,
        except: u64,
        mode: &Relaxed,
        results: &Poisonable<Results>,
    ) -> Result<bool> {
        // Enough for a framework's pool of streams, which would else be forgotten between turns.
        let always_kept = (self.most_tracks / 4).min(128);
        let mut round = self.tracks.range(self.visited..).chain(&self.tracks);
        let Some((&stream_id, track)) = round.find(|(id, _)| **id != except) else {
            return Ok(false);
        };
        let had_marks = track.queued > 0;
        self.visited = stream_id.wrapping_add(1);
        self.read(stream_id, mode, results)?;
        if self.tracks[&stream_id].spans == 0 && self.tracks.len() > always_kept {
            self.forget_track(stream_id);
        }
        Ok(had_marks)
    }

    fn forget_track(&mut self, stream_id: u64) {
        let track = self.tracks.remove(&stream_id).expect("an idle track");
        self.spare.put_moment(track.previous);
    }

    /// There must be room, and events.
    pub fn begin(
        &mut self,
        name: NameId,
        (stream, stream_id): (Stream, u64),
        memory: Memory,
        entered: &Entered,
    ) -> Result<Handle> {
        (self.spare.0.last().expect("a spare event")).record_in(stream, entered)?;
        let (slot, handle) = self.slots.insert(Span {
            name,
            stage: Stage::Open,
            stream_id,
            events: [self.spare.0.pop(), self.spare.0.pop()],
            next: [Mark(0); 2],
            memory: [memory; 2],
        });
        let track = self.tracks.entry(stream_id).or_insert_with(|| Track {
            stream,
            thread: Thread::current(),
            spans: 0,
            running: 0,
            queued: 0,
            first: Mark(0),
            last: Mark(0),
            last_ended: None,
            since_read: 0,
            previous: None,
            chain: Chain::EMPTY,
        });
        track.spans += 1;
        track.enqueue(Mark::new(slot, BEGIN), &mut self.slots);
        Ok(handle)
    }

    /// Ends a span with `record`, which says whether the stream could take the event. Returns the
    /// span's name unless it had ceased to count before.
    pub fn end(
        &mut self,
        handle: Handle,
        memory: Memory,
        results: &Poisonable<Results>,
        record: impl FnOnce(&Event, Stream) -> Result<bool>,
    ) -> Result<Option<NameId>> {
        let slot = self.slots.end(handle)?;
        let Some(slot) = slot.filter(|&slot| self.slots[slot].stage == Stage::Open) else {
            return Ok(None);
        };
        let span = &mut self.slots[slot];
        let track = self.tracks.get_mut(&span.stream_id).expect("its track");
        let recorded = match span.events[END].as_deref() {
            Some(_) if track.stream == Stream::PER_THREAD && track.thread != Thread::current() => {
                Ok(false)
            }
            event => record(event.expect("an open span's event"), track.stream),
        };
        let name = span.name;
        if let Ok(true) = recorded {
            (span.stage, span.memory[END]) = (Stage::Ended, memory);
            track.last_ended = Some(slot);
        } else {
            span.stage = Stage::Dropped;
            self.spare.put(span.events[END].take());
            results.lock().count_dropped(name, 1);
        }
        track.enqueue(Mark::new(slot, END), &mut self.slots);
        (recorded.map(|_| Some(name))).inspect_err(|_| self.slots.reopen(slot))
    }

    pub fn backlogs(&self) -> Vec<Backlog> {
        let backlog = |(&stream_id, track): (&u64, &Track)| {
            Some(Backlog {
                stream_id,
                event: self.slots[track.last_ended?].events[END].clone()?,
                marks: track.queued as usize,
            })
        };
        self.tracks.iter().filter_map(backlog).collect()
    }

    /// Times the marks that have passed on a stream, without waiting. A mark that the driver fails
    /// to time stays queued.
    pub fn read(
        &mut self,
        stream_id: u64,
        mode: &Relaxed,
        results: &Poisonable<Results>,
    ) -> Result<()> {
        let Some(track) = self.tracks.get_mut(&stream_id) else {
            return Ok(());
        };
        track.since_read = 0;
        let mut aligned = false;
        for _ in 0..READ_AT_ONCE.min(track.queued as usize) {
            let (slot, side) = (track.first.slot(), track.first.side());
            let span = &mut self.slots[slot];
            if let Some(event) = &span.events[side] {
                let Some(ns) = track.time(event, self.latest.as_ref(), &mut aligned, mode)? else {
                    break;
                };
                let event = span.events[side].take().expect("the event just timed");
                let moment = Moment { event, ns };
                if self.latest.as_ref().is_none_or(|latest| latest.ns <= ns) {
                    self.spare.put_moment(self.latest.replace(moment.clone()));
                }
                self.spare.put_moment(track.previous.replace(moment));
            }
            (track.first, track.queued) = (span.next[side], track.queued - 1);
            let ns = track.previous.as_ref().expect("a timed mark").ns;
            if side == BEGIN {
                self.nesting.open(&mut track.chain, slot, ns);
                track.running += 1;
                self.running += 1;
                continue;
            }
            let span = self.slots.remove(slot);
            track.spans -= 1;
            track.running -= 1;
            self.running -= 1;
            track.last_ended.take_if(|last| *last == slot);
            if span.stage == Stage::Ended {
                let closed = self.nesting.close(&mut track.chain, slot, ns);
                (self.recorder).add((span.name, stream_id), closed, span.memory, results);
            } else {
                self.nesting.cancel(&mut track.chain, slot);
            }
        }
        Ok(())
    }

    /// Counts the spans in flight as dropped, for when the driver will never time them.
    pub fn abandon(&mut self, results: &Poisonable<Results>) {
        let mut results = results.lock();
        self.discard(|span| {
            results.count_dropped(span.name, (span.stage != Stage::Dropped).into())
        });
    }

    pub fn clear(&mut self) {
        self.discard(|_| ());
        self.recorder = Recorder::default();
        self.spare.put_moment(self.latest.take());
    }

    /// An event may be recorded again before it has passed, so nothing need be waited for.
    fn discard(&mut self, mut each: impl FnMut(&Span)) {
        self.slots.drain(|span| {
            each(&span);
            (span.events.into_iter()).for_each(|event| self.spare.put(event));
        });
        self.nesting.clear();
        self.running = 0;
        for track in std::mem::take(&mut self.tracks).into_values() {
            self.spare.put_moment(track.previous);
        }
    }
}

impl Track {
    fn enqueue(&mut self, mark: Mark, slots: &mut Slots<Span>) {
        match self.queued {
            0 => self.first = mark,
            _ => slots[self.last.slot()].next[self.last.side()] = mark,
        }
        self.last = mark;
        self.queued += 1;
        self.since_read += 1;
    }

    /// When the track's next event passed, if it has.
    ///
    /// Between spans, where no duration depends on it, the event is also timed against `latest`:
    /// after a step too long to be exact, and once in each reading (`aligned`). That keeps the
    /// streams' sums from drifting apart.
    fn time(
        &self,
        event: &Event,
        latest: Option<&Moment>,
        aligned: &mut bool,
        mode: &Relaxed,
    ) -> Result<Option<i64>> {
        let Some(from) = self.previous.as_ref().or(latest) else {
            return Ok(event.has_passed(mode)?.then_some(0));
        };
        let Some(step) = event.nanoseconds_since(&from.event, mode)? else {
            return Ok(None);
        };
        if self.previous.is_none() {
            return Ok(Some(from.ns + step));
        }
        let mut ns = from.ns + step;
        if let Some(latest) = latest
            && self.chain.is_empty()
            && !Arc::ptr_eq(&latest.event, &from.event)
            && (step > EXACT_NS || !std::mem::replace(aligned, true))
            && let Some(other_step) = event.nanoseconds_since(&latest.event, mode)?
            && other_step.abs() < step.max(EXACT_NS)
        {
            ns = latest.ns + other_step;
        }
        Ok(Some(ns.max(from.ns)))
    }
}
