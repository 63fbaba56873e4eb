//! What a pool may ask of its streams, or tell them, apart from a request or a free.

use std::sync::Arc;

use super::order::{Barrier, Event, Order, Stream, Terms, User, Wait, only_for_frees};
use super::{Space, Usage};
use crate::error::{Error, Result};
use crate::fence::LaneId;

/// Frees on no particular stream are worth a synchronisation, even with room to grow, once they
/// exceed this and the live bytes. Otherwise a program that knows no streams would fill the card.
const SYNC_WORTHY_BYTES: u64 = 256 << 20;
/// What streams and graphs that are gone have left is worth it at this fraction of the capacity.
const ORPHANS_DIVISOR: u64 = 8;

/// The device-wide fence, to be waited for with no lock held, and the tick that it stands for.
pub struct DeviceFence(Box<dyn Barrier>, u64);

impl DeviceFence {
    /// Says whether it did: it does not while a capture is known.
    pub fn wait(&self) -> Result<bool> {
        self.0.wait()
    }
}

impl Space {
    pub fn order(&self) -> &Order {
        &self.order
    }

    /// Who a request on `stream` is for. `forget_user` must follow if it fails.
    #[inline]
    pub fn user(&mut self, stream: Stream, terms: Terms, tag: &[u8]) -> Result<User> {
        let mut user = self.order.user(stream, terms)?;
        if user.is_capturing
            && let Some(arena) = self.arenas.joined_by(
                self.order
                    .capture_on(stream)
                    .inspect_err(|_| self.order.disown(user.owner))?,
            )
        {
            self.order.disown(user.owner);
            let arena = self.twin_for(arena, tag);
            return self.arena_user(arena, stream, terms);
        }
        if let Some(ward) = self.ward_of(tag) {
            user.arena = Some(self.enter_ward(ward));
        }
        Ok(user)
    }

    pub fn forget_user(&mut self, user: User) {
        if !user.arena.is_some_and(|id| self.arenas.get(id).is_shared()) {
            self.order.disown(user.owner);
        }
        user.arena.into_iter().for_each(|id| self.leave_arena(id));
    }

    /// The stream to fence at the free of a block that `stream` uses too, if any.
    pub fn stream_to_record(&mut self, stream: Stream) -> Result<Option<Stream>> {
        match stream {
            _ if self.order.ignores_streams() => Ok(None),
            Stream::PER_THREAD => Err(Error::invalid(
                "cudaStreamPerThread cannot be recorded, since the thread that frees the block \
                 may be another; call weir_pool_retain, and free on cudaStreamPerThread here",
            )),
            Stream::OWN | Stream::IDLE => Err(only_for_frees(
                stream,
                "the other stream that uses the block",
            )),
            // The free may come from another context, where NULL is another stream.
            Stream::LEGACY if self.order.meaning_of(stream)? != stream => Ok(Some(Stream::ANY)),
            _ => Ok(Some(stream)),
        }
    }

    pub fn attach(&mut self, stream: Stream) -> Result<()> {
        self.order.attach(stream)
    }

    pub fn detach(&mut self, stream: Stream) -> Result<()> {
        self.order.detach(stream)?;
        self.forget_finished_streams();
        Ok(())
    }

    pub fn detach_all(&mut self) -> Result<()> {
        self.order.detach_all()
    }

    /// Looks at what the warm path takes on trust, before the pool grows.
    pub fn prepare_to_grow(&mut self) -> Result<()> {
        self.order.check_not_reset()?;
        self.order.is_thread_elsewhere()?;
        self.adopt_orphans();
        Ok(())
    }

    /// The pool has taken more memory, and holds `held` of at most `capacity`.
    pub fn note_growth(&mut self, held: u64, capacity: u64) {
        self.capacity = capacity;
        self.order.note_growth(capacity);
        self.heap
            .note_growth(held, capacity, self.pages.largest_size());
    }

    /// Another pool lacks memory.
    pub fn note_outside_want(&mut self) {
        self.order.note_want(LaneId::CLEAN);
    }

    /// Says whether the pool's context has been reset.
    pub fn notice_reset(&mut self) -> bool {
        self.order.notice_reset()
    }

    pub fn check_not_reset(&mut self) -> Result<()> {
        self.order.check_not_reset()
    }

    /// For frees in a dead context, which have no events: a reset has ended their work.
    pub fn pass_all_if_reset(&mut self) {
        if self.order.notice_reset() {
            self.order.pass_all();
        }
    }

    pub fn fence_legacy(&mut self) -> Result<()> {
        self.order.fence_legacy()
    }

    pub fn has_had_owners(&self) -> bool {
        let in_arenas = || {
            self.arenas
                .iter()
                .any(|arena| arena.owners().next().is_some())
        };
        self.order.has_owners() || self.order.expects(Wait::AnyStream) || in_arenas()
    }

    /// Whether a graph has gone since the lanes were last looked at.
    pub fn has_news_of_graphs(&mut self) -> bool {
        self.order.unpark_gone()
            || !self.order.waits().is_only(Wait::Graph)
            || self
                .order
                .listed()
                .any(|lane| !self.order.is_live_graph(lane))
    }

    /// Whether the device has yet to get to some free.
    pub fn is_busy(&mut self) -> Result<bool> {
        self.order.next_round();
        self.order.poll_all(LaneId::CLEAN)?;
        Ok(self.order.is_lagging())
    }

    /// False while a capture is known that the device-wide fence would end.
    pub fn can_synchronize(&mut self) -> Result<bool> {
        self.order.can_synchronize()
    }

    pub fn events_behind_all_work(&mut self, own: Stream) -> Result<Vec<Arc<dyn Event>>> {
        self.order.events_behind_all_work(own)
    }

    /// Before the pool grows by `size`.
    pub fn is_worth_a_sync(&self, size: u64, usage: Usage, capacity: u64) -> bool {
        let (worthy, freed) = (
            SYNC_WORTHY_BYTES.max(usage.live),
            self.order.unsynchronized_bytes(),
        );
        let is_bloated = usage
            .reserved
            .saturating_add(size)
            .saturating_sub(SYNC_WORTHY_BYTES)
            / 2
            > usage.peak_with(size);
        freed > worthy
            || is_bloated && freed > 0
            || self.order.orphaned_bytes() > worthy.max(capacity / ORPHANS_DIVISOR)
    }

    /// Whether the device-wide fence would let owners give up anything.
    pub fn might_a_sync_help(&self) -> bool {
        self.order.has_owners() && self.order.expects(Wait::AnyStream)
    }

    /// None where streams are ignored.
    pub fn device_fence(&mut self) -> Result<Option<DeviceFence>> {
        let barrier = self.order.barrier()?;
        Ok(barrier.map(|barrier| DeviceFence(barrier, self.order.now())))
    }

    pub fn pass(&mut self, fence: &DeviceFence) {
        self.order.synchronized(fence.1);
        self.order.next_round();
    }
}
