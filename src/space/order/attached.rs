//! Streams that the caller has promised neither to destroy nor to capture.

use super::Order;
use super::driver::{Stream, is_fatal};
use super::identity::Identity;
use super::lane::LaneKind;
use super::recent_frees::RecentFrees;
use crate::error::{Error, Result};

impl Order {
    pub fn attach(&mut self, stream: Stream) -> Result<()> {
        if stream == Stream::LEGACY || self.known(stream).is_some() {
            return Ok(());
        }
        if !stream.is_explicit() {
            return Err(Error::invalid(
                "cudaStreamPerThread, WEIR_STREAM_ANY and WEIR_STREAM_OWN cannot be attached, \
                 since none is one stream; attach a stream that you created",
            ));
        }
        let identity = self.driver.streams().identify(stream)?;
        if !matches!(identity, Identity::Stream(_)) {
            return Err(Error::wrong_state(
                "the stream is capturing; attach only a stream that will not be captured",
            ));
        }
        let id = self.stream_lane(stream, identity)?;
        let lane = &mut self.lanes[id.index()];
        if let LaneKind::Eager(context) = &lane.kind {
            lane.kind = LaneKind::Lazy(context.clone(), stream);
            lane.recent_frees = None;
        }
        self.attached.insert(stream, id);
        Ok(())
    }

    pub fn detach(&mut self, stream: Stream) -> Result<()> {
        if stream == Stream::LEGACY || self.ignores_streams() || self.notice_reset() {
            return Ok(());
        }
        let Some(id) = self.attached.get(stream) else {
            return Err(Error::not_found(format_args!(
                "stream {:#x} is not attached to this pool",
                stream.handle()
            )));
        };
        let lane = &mut self.lanes[id.index()];
        let context = lane.context().expect("a stream's lane").clone();
        let recorded = match lane.last > lane.recorded() {
            true => (context.check_alive())
                .and_then(|()| lane.record(stream, lane.last, u64::MAX, &mut self.spares)),
            false => Ok(()),
        };
        match recorded {
            Ok(()) => {
                lane.kind = LaneKind::Eager(context);
                lane.recent_frees
                    .get_or_insert(RecentFrees::since(lane.last));
                self.list(id);
            }
            Err(error) if is_fatal(&error) => self.leave_to_barrier(id),
            Err(error) => return Err(error),
        }
        self.attached.remove(stream);
        self.owners.forget_steady(stream);
        Ok(())
    }

    pub fn detach_all(&mut self) -> Result<()> {
        let mut streams = self.attached.streams().into_iter();
        streams.try_for_each(|stream| self.detach(stream))
    }
}
