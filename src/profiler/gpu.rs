//! Spans on a GPU's clock: what is asked of the driver, and what is done without the lock.
//!
//! Under the lock, events are only recorded and queried. They are made and waited for outside it.

use std::slice::from_ref;
use std::sync::Arc;

use super::budget::Budget;
use super::recorder::Recorder;
use super::results::Results;
use super::slots::{self, Handle};
use super::streams::{READ_AT_ONCE, Streams};
use super::watch::MemoryWatch;
use crate::cuda::captures;
use crate::cuda::context::{Context, Entered, release_leftovers};
use crate::cuda::driver::is_fatal;
use crate::cuda::event::Event;
use crate::cuda::graph::ActiveCapture;
use crate::cuda::state;
use crate::cuda::stream::{Capture, Stream};
use crate::cuda::timing::{self, CAPTURED_EVENT};
use crate::error::{Error, Kind, Result};
use crate::os::poison::{Locked, Poisonable};
use crate::report::profile::DEFAULT_STREAM;

pub struct GpuClock {
    streams: Poisonable<Streams>,
    results: Arc<Poisonable<Results>>,
    watch: MemoryWatch,
    context: Arc<Context>,
}

impl GpuClock {
    pub fn bytes(names: usize, spans: usize, streams: usize) -> usize {
        Recorder::BYTES
            + names * Recorder::BYTES_PER_NAME
            + spans * Streams::BYTES_PER_SPAN
            + streams * Streams::BYTES_PER_STREAM
    }

    pub fn new(
        context: Arc<Context>,
        budget: &Budget,
        results: Arc<Poisonable<Results>>,
        watch: MemoryWatch,
    ) -> Result<Self> {
        timing::require(&context)?;
        Ok(Self {
            streams: Poisonable::new(Streams::new(budget)),
            results,
            watch,
            context,
        })
    }

    #[inline(never)]
    pub fn begin(&self, name: &[u8], stream: Stream) -> Result<Handle> {
        let begun = self.try_begin(name, stream);
        let dropped = match &begun {
            Ok(handle) => *handle == Handle::NONE,
            Err(error) => error.kind() != Kind::InvalidArgument,
        };
        if dropped {
            let mut streams = self.streams.lock();
            streams.recorder.count_dropped(name, &self.results);
        }
        begun
    }

    fn try_begin(&self, name: &[u8], stream: Stream) -> Result<Handle> {
        let entered = self.context.enter()?;
        if entered.has_switched() && stream.is_default() {
            drop(entered);
            self.check_caller()?;
            return self.begin_in(name, stream, &self.context.enter()?);
        }
        self.begin_in(name, stream, &entered)
    }

    /// In another context of the same GPU, a default stream is not the one that would be timed.
    fn check_caller(&self) -> Result<()> {
        match Context::current(from_ref(&self.context))? {
            Some((theirs, false)) if theirs.gpu().ordinal() == self.context.gpu().ordinal() => {
                Err(Error::invalid(
                    "the default stream is of the thread's context, which is not a primary one; \
                     a profiler times the streams of its GPU's primary context",
                ))
            }
            _ => Ok(()),
        }
    }

    /// The pools then leave the capture alone. A failure has only that to lose.
    #[cold]
    fn note_capture(&self, stream: Stream) {
        if let Ok(Some(capture)) = ActiveCapture::on(stream, &self.context) {
            let _ = captures::note(&capture, stream, from_ref(&self.context));
        }
    }

    #[inline(always)]
    fn begin_in(&self, name: &[u8], stream: Stream, entered: &Entered) -> Result<Handle> {
        match stream.capture_in(&self.context, entered)? {
            Capture::None => {}
            capture => {
                if capture == Capture::Active {
                    self.note_capture(stream);
                }
                return Ok(Handle::NONE);
            }
        }
        let stream_id = match stream {
            // Any other stream is a new one after a reset, which `check_owner` notices.
            Stream::LEGACY => self.context.check_not_reset().map(|()| DEFAULT_STREAM)?,
            _ => stream.id(&self.context)?,
        };
        let Some(mut streams) = self.prepare(stream, stream_id)? else {
            return Ok(Handle::NONE);
        };
        let name = streams.recorder.id(name, &self.results);
        streams.begin(name, (stream, stream_id), self.watch.sample(), entered)
    }

    /// Locks the streams with room and events for one more span, unless there is no room.
    fn prepare(&self, stream: Stream, stream_id: u64) -> Result<Option<Locked<'_, Streams>>> {
        let mut streams = self.streams.lock();
        if !streams.knows(stream_id) {
            drop(streams);
            self.check_owner(stream)?;
            streams = self.streams.lock();
        }
        if streams.is_untidy(stream_id) {
            let mode = self.context.enter_relaxed()?;
            let tidied = streams.tidy(stream_id, &mode, &self.results);
            tidied.inspect_err(|error| self.give_up_if_hopeless(error, &mut streams))?;
        }
        while streams.has_room(stream_id) {
            if !streams.lacks_events() {
                return Ok(Some(streams));
            }
            drop(streams);
            let event = Arc::new(Event::timed(&self.context)?);
            streams = self.streams.lock();
            streams.add_event(event);
        }
        Ok(None)
    }

    fn check_owner(&self, stream: Stream) -> Result<()> {
        let owner = stream.context(from_ref(&self.context))?;
        if Arc::ptr_eq(&owner, &self.context) {
            return owner.check_not_reset();
        }
        Err(Error::invalid(format_args!(
            "stream {:#x} is of another context, on GPU {}; this profiler times the streams of \
             GPU {}'s primary context",
            stream.handle(),
            owner.gpu().ordinal(),
            self.context.gpu().ordinal()
        )))
    }

    #[inline(never)]
    pub fn end(&self, handle: Handle) -> Result<()> {
        if handle.table() != 0 {
            return Err(slots::unknown(handle));
        }
        let entered = self.context.enter();
        let record = |event: &Event, stream: Stream| {
            let entered: &Entered = entered.as_ref().map_err(Error::clone)?;
            let timeable = stream.capture_in(&self.context, entered)? == Capture::None;
            if timeable {
                event.record_in(stream, entered)?;
            }
            Ok(timeable)
        };
        let mut streams = self.streams.lock();
        if let Some(name) = streams.end(handle, self.watch.sample(), &self.results, record)? {
            self.watch.unlock_and_log(streams, name, &self.results);
        }
        Ok(())
    }

    /// Waits for the spans ended so far, and brings the results up to date. In a process that is
    /// exiting or has reset the GPU, where reports are often printed, they are dropped instead.
    pub fn flush(&self) -> Result<()> {
        if self.context.was_reset() {
            self.streams.lock().abandon(&self.results);
        }
        let read = self.read_ended();
        let mut streams = self.streams.lock();
        streams.recorder.flush(&self.results);
        read.or_else(|error| {
            self.give_up_if_hopeless(&error, &mut streams);
            state::check_driver().map_or(Ok(()), |()| Err(error))
        })
    }

    /// `flush` for the spans that the device has finished. A failure is the next query's to report.
    pub fn read_finished(&self) {
        let backlogs = self.streams.lock().backlogs();
        if !backlogs.is_empty()
            && !self.context.was_reset()
            && let Ok(mode) = self.context.enter_relaxed()
        {
            for backlog in backlogs {
                self.streams.lock().add_event(backlog.event);
                let mut turns = 0..backlog.marks.div_ceil(READ_AT_ONCE);
                let _ = turns.try_for_each(|_| {
                    (self.streams.lock()).read(backlog.stream_id, &mode, &self.results)
                });
            }
        }
        self.streams.lock().recorder.flush(&self.results);
    }

    fn read_ended(&self) -> Result<()> {
        let backlogs = self.streams.lock().backlogs();
        if backlogs.is_empty() {
            return Ok(());
        }
        let mode = self.context.enter_relaxed()?;
        for backlog in backlogs {
            backlog.event.wait()?;
            self.streams.lock().add_event(backlog.event);
            for _ in 0..backlog.marks.div_ceil(READ_AT_ONCE) {
                (self.streams.lock()).read(backlog.stream_id, &mode, &self.results)?;
            }
        }
        Ok(())
    }

    /// A mark that can never be timed must not hold up the results for ever. An event is captured
    /// if another thread began a capture on its stream just as it was recorded.
    fn give_up_if_hopeless(&self, error: &Error, streams: &mut Streams) {
        if is_fatal(error) || error.kind() == Kind::Driver(CAPTURED_EVENT) {
            streams.abandon(&self.results);
        }
    }

    pub fn clear(&self) {
        let mut streams = self.streams.lock();
        streams.clear();
        self.results.lock().clear();
    }

    /// What to add to a time of `other_clock` to place it on the spans' time line.
    pub fn offset_of(&self, other_clock: impl Fn() -> u64) -> Result<Option<i64>> {
        let latest = self.streams.lock().latest();
        let Some(latest) = latest.filter(|_| !self.context.was_reset()) else {
            return Ok(None);
        };
        let now = timing::now_on_both_clocks(&latest.event, other_clock)?;
        Ok(now.map(|(since_latest_ns, other_ns)| latest.ns + since_latest_ns - other_ns as i64))
    }
}

impl Drop for GpuClock {
    fn drop(&mut self) {
        captures::forget_ended();
        release_leftovers();
    }
}
