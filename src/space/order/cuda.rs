//! Stream order's questions, put to the CUDA driver.

use std::any::Any;
use std::sync::Arc;

use super::driver::{self, Graph, Met, Node, Obituary, Streams};
use super::identity::Identity;
use crate::cuda::barrier::Barrier;
use crate::cuda::captures;
use crate::cuda::context::Context;
use crate::cuda::driver::INVALID_HANDLE;
use crate::cuda::event::Event;
use crate::cuda::graph::{self, ActiveCapture, GraphLife};
use crate::cuda::stream::{Capture, Stream};
use crate::error::{Error, Kind, Result};
use crate::os::{process, threads};

pub struct CudaStreams {
    /// Retained contexts, the home first.
    known: Vec<Arc<Context>>,
    /// Other GPUs', whose streams have made blocks under `reuse=stream`.
    of_owners: Vec<Arc<Context>>,
    serves_all_gpus: bool,
}

fn has(contexts: &[Arc<Context>], context: &Arc<Context>) -> bool {
    contexts.iter().any(|other| Arc::ptr_eq(other, context))
}

impl CudaStreams {
    pub fn new(home: &Arc<Context>, serves_all_gpus: bool) -> Self {
        Self {
            known: vec![home.clone()],
            of_owners: Vec::new(),
            serves_all_gpus,
        }
    }

    fn serves(&self, context: &Context) -> bool {
        self.serves_all_gpus || context.gpu().ordinal() == self.known[0].gpu().ordinal()
    }

    fn keep(&mut self, context: &Arc<Context>) {
        if context.is_retained() && !has(&self.known, context) {
            self.known.push(context.clone());
        }
    }
}

impl Streams for CudaStreams {
    fn home(&self) -> Arc<dyn driver::Context> {
        self.known[0].clone()
    }

    /// Whether it captures comes first, since asking a capturing stream's id ends its capture.
    fn identify(&self, stream: Stream) -> Result<Identity> {
        let home = &self.known[0];
        let capturing = |capture: ActiveCapture| Identity::Capturing {
            capture: capture.id,
            handle: stream.handle(),
            thread: usize::from(stream.is_per_thread()) * process::thread_key(),
        };
        match stream.capture(home)? {
            Capture::None if stream.is_in_current_context() => Ok(Identity::Default {
                context: home.current_id()?,
                stream: stream.id(home)?,
            }),
            Capture::None => stream.id(home).map(Identity::Stream),
            Capture::Implicit => Ok(Identity::Nobody),
            _ => Ok(ActiveCapture::on(stream, home)?.map_or(Identity::Nobody, capturing)),
        }
    }

    fn watch_graph(&self, stream: Stream, when_gone: Obituary) -> Result<Option<Box<dyn Graph>>> {
        let home = &self.known[0];
        let Some(capture) = ActiveCapture::on(stream, home)? else {
            return Ok(None);
        };
        match captures::note(&capture, stream, &self.known)
            .and_then(|()| capture.watch(home, when_gone))
        {
            Err(_) if stream.capture(home)? == Capture::Invalidated => Ok(None),
            life => Ok(Some(Box::new(life?))),
        }
    }

    fn is_in_progress(&self, capture: u64) -> bool {
        captures::is_in_progress(capture)
    }

    fn tail_of(&self, stream: Stream) -> Result<Vec<Node>> {
        graph::tail_of(stream, &self.known[0])
    }

    fn dependencies_of(&self, node: Node) -> Result<Vec<Node>> {
        graph::dependencies_of(node, &self.known[0])
    }

    fn is_thread_elsewhere(&mut self) -> Result<bool> {
        let current = Context::current(&self.known)?;
        if current.as_ref().is_none_or(|&(_, is_primary)| is_primary) {
            threads::mark_vetted();
        }
        let is_elsewhere = |(context, is_primary): &(Arc<Context>, bool)| {
            self.serves(context) && !(*is_primary && Arc::ptr_eq(context, &self.known[0]))
        };
        let elsewhere = current.filter(is_elsewhere);
        Ok(elsewhere.map(|(context, _)| self.keep(&context)).is_some())
    }

    fn meet(&mut self, stream: Stream, owns_blocks: bool) -> Result<Met> {
        let context = stream.context(&self.known)?;
        // A context that was reset keeps its handle, but the events that were made in it are gone.
        if let Some(at @ 1..) = self.known.iter().position(|c| Arc::ptr_eq(c, &context))
            && context.was_reset()
        {
            self.known.remove(at);
            return self.meet(stream, owns_blocks);
        }
        self.keep(&context);
        if owns_blocks && !self.serves(&context) && !has(&self.of_owners, &context) {
            self.of_owners.retain(|old| !old.is_gone().unwrap_or(false));
            self.of_owners.push(context.clone());
        }
        let is_second = !context.is_retained() && self.serves(&context);
        Ok(Met { context, is_second })
    }

    /// NVIDIA does not promise that a green context takes its primary context's events.
    fn takes_no_events(&self, stream: Stream, error: &Error) -> Result<bool> {
        Ok(error.kind() == Kind::Driver(INVALID_HANDLE) && stream.is_green(&self.known[0])?)
    }

    fn barrier(&self) -> Result<Box<dyn driver::Barrier>> {
        let barrier = Barrier::new(&self.known[0], self.serves_all_gpus, &self.of_owners)?;
        Ok(Box::new(barrier))
    }
}

impl driver::Context for Context {
    fn check_alive(&self) -> Result<()> {
        self.check_not_reset()
    }

    fn reset_error(&self) -> Error {
        Self::reset_error(self)
    }

    fn is_lasting(&self) -> bool {
        self.is_retained()
    }

    fn is_capturing(&self, stream: Stream) -> Result<bool> {
        Ok(stream.capture(self)? != Capture::None)
    }

    fn is_idle(&self, stream: Stream, is_wanted: bool) -> Result<Option<bool>> {
        let relaxed = self.enter_relaxed()?;
        match self.is_capturing(stream)? {
            true => Ok(None),
            false => Ok(Some(is_wanted && stream.is_idle(self, &relaxed)?)),
        }
    }

    fn new_event(self: Arc<Self>) -> Result<Arc<dyn driver::Event>> {
        Ok(Arc::new(Event::untimed(&self)?))
    }

    fn count_passed(&self, events: &mut dyn Iterator<Item = &dyn driver::Event>) -> Result<usize> {
        let (relaxed, mut count) = (self.enter_relaxed()?, 0);
        for event in events {
            let event: &Event = (event as &dyn Any).downcast_ref().expect("its own event");
            if !event.has_passed(&relaxed)? {
                break;
            }
            count += 1;
        }
        Ok(count)
    }
}

impl driver::Event for Event {
    fn record(&self, stream: Stream) -> Result<()> {
        Self::record(self, stream)
    }

    fn is_worth_waiting_for(&self) -> bool {
        Self::is_worth_waiting_for(self)
    }

    fn wait(&self) -> Result<()> {
        Self::wait(self)
    }
}

impl Graph for GraphLife {
    fn is_gone(&self) -> bool {
        self.is_over()
    }
}

impl driver::Barrier for Barrier {
    fn is_harmless(&self) -> Result<bool> {
        Self::is_harmless(self)
    }

    fn wait(&self) -> Result<bool> {
        Self::wait(self)
    }
}
