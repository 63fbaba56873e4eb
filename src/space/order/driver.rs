//! What stream order needs of a driver. `cuda.rs` is the real one, and `model.rs` a naive one for
//! tests. The warm path calls none of it.

use std::any::Any;
use std::sync::Arc;

use super::identity::Identity;
pub use crate::cuda::driver::is_fatal;
pub use crate::cuda::graph::Node;
pub use crate::cuda::stream::Stream;
use crate::error::{Error, Result};

/// The streams and contexts that use one pool. A default stream is its home context's.
pub trait Streams: Send {
    fn home(&self) -> Arc<dyn Context>;
    /// Whether no thread can ever have another.
    fn has_one_context(&self) -> bool {
        false
    }
    /// `Nobody` for a stream whose capture has failed, or that a capture keeps from being asked.
    fn identify(&self, stream: Stream) -> Result<Identity>;
    /// Makes the capture on `stream` known, and gives its graph. Nothing if it has failed.
    fn watch_graph(&self, stream: Stream, when_gone: Obituary) -> Result<Option<Box<dyn Graph>>>;
    /// For a capture whose graph has been watched.
    fn is_in_progress(&self, capture: u64) -> bool;
    /// The nodes that what is next captured on `stream` will come after. Some may be left out.
    fn tail_of(&self, stream: Stream) -> Result<Vec<Node>>;
    /// The same for a node of a capture in progress.
    fn dependencies_of(&self, node: Node) -> Result<Vec<Node>>;
    /// Whether the thread's context is one that the pool serves, but not its home.
    fn is_thread_elsewhere(&mut self) -> Result<bool>;
    /// Where events for `stream` are made. If it `owns_blocks`, the barrier covers it from now on.
    fn meet(&mut self, stream: Stream, owns_blocks: bool) -> Result<Met>;
    /// Whether `error`, from recording on `stream`, says that it takes none of the pool's events.
    fn takes_no_events(&self, stream: Stream, error: &Error) -> Result<bool>;
    fn barrier(&self) -> Result<Box<dyn Barrier>>;
}

/// Called on any thread, and must not block.
pub type Obituary = Box<dyn Fn() + Send + Sync>;

pub struct Met {
    pub context: Arc<dyn Context>,
    /// It is a second context among those that the pool serves, so NULL may mean either's stream.
    pub is_second: bool,
}

pub trait Context: Send + Sync {
    /// Fails once it has been reset or destroyed, and its events with it.
    fn check_alive(&self) -> Result<()>;
    /// What `check_alive` fails with.
    fn reset_error(&self) -> Error;
    /// Whether it lasts as long as the pool holds it, so that its events may be kept for reuse.
    fn is_lasting(&self) -> bool;
    fn is_capturing(&self, stream: Stream) -> Result<bool>;
    /// None while a capture forbids asking. Gives `Some(false)` unasked unless `is_wanted`.
    fn is_idle(&self, stream: Stream, is_wanted: bool) -> Result<Option<bool>>;
    fn new_event(self: Arc<Self>) -> Result<Arc<dyn Event>>;
    /// How many of its `events` have passed, before the first that has not.
    fn count_passed(&self, events: &mut dyn Iterator<Item = &dyn Event>) -> Result<usize>;
}

pub trait Event: Any + Send + Sync {
    fn record(&self, stream: Stream) -> Result<()>;
    /// False once it has passed, or cannot be asked.
    fn is_worth_waiting_for(&self) -> bool;
    fn wait(&self) -> Result<()>;
}

pub trait Graph: Send {
    /// Once true, every launch of it has finished, and there can be no more.
    fn is_gone(&self) -> bool;
}

/// The device-wide fence.
pub trait Barrier {
    /// False while a capture is known that it would end.
    fn is_harmless(&self) -> Result<bool>;
    /// Says whether it did: it does not unless it is harmless.
    fn wait(&self) -> Result<bool>;
}
