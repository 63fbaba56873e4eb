//! The streams of a virtual card. A handle is only a name, and the device is never behind.

use std::sync::Arc;

use super::driver::{Barrier, Context, Event, Graph, Met, Node, Obituary, Stream, Streams};
use super::identity::Identity;
use crate::error::{Error, Result};

pub struct NamedStreams(Arc<dyn Context>);

/// Its own context, event and barrier.
struct Idle;

impl NamedStreams {
    pub fn new() -> Self {
        Self(Arc::new(Idle))
    }
}

impl Streams for NamedStreams {
    fn home(&self) -> Arc<dyn Context> {
        self.0.clone()
    }

    fn has_one_context(&self) -> bool {
        true
    }

    fn identify(&self, stream: Stream) -> Result<Identity> {
        Ok(Identity::Stream(stream.handle() as u64))
    }

    fn watch_graph(&self, _: Stream, _: Obituary) -> Result<Option<Box<dyn Graph>>> {
        Ok(None)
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

    fn is_thread_elsewhere(&mut self) -> Result<bool> {
        Ok(false)
    }

    fn meet(&mut self, _: Stream, _: bool) -> Result<Met> {
        let (context, is_second) = (self.home(), false);
        Ok(Met { context, is_second })
    }

    fn takes_no_events(&self, _: Stream, _: &Error) -> Result<bool> {
        Ok(false)
    }

    fn barrier(&self) -> Result<Box<dyn Barrier>> {
        Ok(Box::new(Idle))
    }
}

impl Context for Idle {
    fn check_alive(&self) -> Result<()> {
        Ok(())
    }

    fn reset_error(&self) -> Error {
        unreachable!("nothing resets a virtual card")
    }

    fn is_lasting(&self) -> bool {
        true
    }

    fn is_capturing(&self, _: Stream) -> Result<bool> {
        Ok(false)
    }

    fn is_idle(&self, _: Stream, is_wanted: bool) -> Result<Option<bool>> {
        Ok(Some(is_wanted))
    }

    fn new_event(self: Arc<Self>) -> Result<Arc<dyn Event>> {
        Ok(Arc::new(Self))
    }

    fn count_passed(&self, events: &mut dyn Iterator<Item = &dyn Event>) -> Result<usize> {
        Ok(events.count())
    }
}

impl Event for Idle {
    fn record(&self, _: Stream) -> Result<()> {
        Ok(())
    }

    fn is_worth_waiting_for(&self) -> bool {
        false
    }

    fn wait(&self) -> Result<()> {
        Ok(())
    }
}

impl Barrier for Idle {
    fn is_harmless(&self) -> Result<bool> {
        Ok(true)
    }

    fn wait(&self) -> Result<bool> {
        Ok(true)
    }
}
