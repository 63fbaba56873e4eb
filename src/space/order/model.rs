//! A naive device, for tests: each stream counts the kernels that it was given and has finished.

use std::any::Any;
use std::sync::{Arc, Mutex, MutexGuard};

use super::driver::{Barrier, Context, Event, Graph, Met, Node, Obituary, Stream, Streams};
use super::identity::Identity;
use crate::Map;
use crate::error::{Error, Result};
use crate::os::{schedule, threads};

/// All that a stream had been given at some time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Work {
    pub queue: usize,
    kernels: u64,
}

#[derive(Default)]
struct Queue {
    given: u64,
    finished: u64,
}

#[derive(Default)]
struct State {
    /// Of all streams that have ever lived.
    queues: Vec<Queue>,
    by_handle: Map<Stream, usize>,
}

#[derive(Clone, Default)]
pub struct Device(Arc<Mutex<State>>);

impl Device {
    /// Never held while threads switch.
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    pub fn streams(&self) -> Box<dyn Streams> {
        Box::new(Arc::new(self.clone()))
    }

    /// A handle that has no stream gets a new one.
    pub fn work(&self, stream: Stream) -> Work {
        let State { queues, by_handle } = &mut *self.state();
        let queue = *by_handle.entry(stream).or_insert_with(|| {
            queues.push(Queue::default());
            queues.len() - 1
        });
        let kernels = queues[queue].given;
        Work { queue, kernels }
    }

    pub fn launch(&self, stream: Stream) -> Work {
        let queue = self.work(stream).queue;
        self.state().queues[queue].given += 1;
        self.work(stream)
    }

    /// Its kernels go on.
    pub fn destroy(&self, stream: Stream) {
        self.state().by_handle.remove(&stream);
    }

    pub fn is_finished(&self, work: Work) -> bool {
        self.state().queues[work.queue].finished >= work.kernels
    }

    /// Finishes a kernel of the busy stream that `pick` chooses by its place among them.
    pub fn step(&self, pick: usize) {
        let queues = &mut self.state().queues;
        let mut busy: Vec<_> = queues.iter_mut().filter(|q| q.finished < q.given).collect();
        if let Some(at) = pick.checked_rem(busy.len()) {
            busy[at].finished += 1;
        }
    }

    pub fn finish(&self) {
        (self.state().queues.iter_mut()).for_each(|queue| queue.finished = queue.given);
    }
}

impl Streams for Arc<Device> {
    fn home(&self) -> Arc<dyn Context> {
        self.clone()
    }

    fn identify(&self, stream: Stream) -> Result<Identity> {
        Ok(Identity::Stream(self.work(stream).queue as u64))
    }

    fn is_in_progress(&self, _: u64) -> bool {
        false
    }

    fn tail_of(&self, _: Stream) -> Result<Vec<Node>> {
        Ok(Vec::new())
    }

    fn dependencies_of(&self, _: Node) -> Result<Vec<Node>> {
        Ok(Vec::new())
    }

    fn watch_graph(&self, _: Stream, _: Obituary) -> Result<Option<Box<dyn Graph>>> {
        unreachable!("no stream captures")
    }

    fn is_thread_elsewhere(&mut self) -> Result<bool> {
        threads::mark_vetted();
        Ok(false)
    }

    fn meet(&mut self, _: Stream, _: bool) -> Result<Met> {
        Ok(Met {
            context: self.home(),
            is_second: false,
        })
    }

    fn takes_no_events(&self, _: Stream, _: &Error) -> Result<bool> {
        Ok(false)
    }

    fn barrier(&self) -> Result<Box<dyn Barrier>> {
        Ok(Box::new(Device::clone(self)))
    }
}

impl Context for Device {
    fn check_alive(&self) -> Result<()> {
        Ok(())
    }

    fn reset_error(&self) -> Error {
        unreachable!("it is never reset")
    }

    fn is_lasting(&self) -> bool {
        true
    }

    fn is_capturing(&self, _: Stream) -> Result<bool> {
        Ok(false)
    }

    fn is_idle(&self, stream: Stream, is_wanted: bool) -> Result<Option<bool>> {
        Ok(Some(is_wanted && self.is_finished(self.work(stream))))
    }

    fn new_event(self: Arc<Self>) -> Result<Arc<dyn Event>> {
        Ok(Arc::new(Marker(self, Mutex::default())))
    }

    fn count_passed(&self, events: &mut dyn Iterator<Item = &dyn Event>) -> Result<usize> {
        let markers = events.map(|event| (event as &dyn Any).downcast_ref::<Marker>().unwrap());
        Ok(markers.take_while(|m| self.is_finished(m.work())).count())
    }
}

impl Barrier for Device {
    fn is_harmless(&self) -> Result<bool> {
        Ok(true)
    }

    fn wait(&self) -> Result<bool> {
        schedule::switch();
        self.finish();
        schedule::switch();
        Ok(true)
    }
}

struct Marker(Arc<Device>, Mutex<Work>);

impl Marker {
    fn work(&self) -> Work {
        *self.1.lock().unwrap()
    }
}

impl Event for Marker {
    fn record(&self, stream: Stream) -> Result<()> {
        *self.1.lock().unwrap() = self.0.work(stream);
        Ok(())
    }

    /// The device goes on while the host waits.
    fn is_worth_waiting_for(&self) -> bool {
        self.0.step(0);
        !self.0.is_finished(self.work())
    }

    fn wait(&self) -> Result<()> {
        while self.is_worth_waiting_for() {
            schedule::switch();
        }
        Ok(())
    }
}
