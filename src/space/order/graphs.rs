//! The lanes of live graphs. There may be thousands and nothing changes in them, so they are
//! *parked* outside the list until a graph's end is reported.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};

use super::Order;
use super::driver::{Graph, Stream};
use super::identity::Identity;
use super::lane::LaneKind;
use crate::error::Result;
use crate::fence::LaneId;

pub struct Parked {
    count: usize,
    /// A lane may be named here whose number has been given out again.
    gone: (Arc<Sender<LaneId>>, Receiver<LaneId>),
}

impl Parked {
    pub fn new() -> Self {
        let (sender, receiver) = channel();
        Self {
            count: 0,
            gone: (Arc::new(sender), receiver),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub fn note_left(&mut self) {
        self.count -= 1;
    }
}

impl Order {
    /// The graph that `stream` is capturing as `capture`, for the lane that is added next.
    pub(super) fn watch_graph(
        &mut self,
        stream: Stream,
        capture: u64,
    ) -> Result<Option<Box<dyn Graph>>> {
        let (lane, gone) = (self.next_lane(), Arc::downgrade(&self.parked.gone.0));
        // The pool may have gone first.
        let when_gone = Box::new(move || _ = gone.upgrade().map(|gone| gone.send(lane)));
        let life = self.driver.streams().watch_graph(stream, when_gone)?;
        if life.is_some() {
            self.note_capture(capture);
        }
        Ok(life)
    }

    pub fn is_live_graph(&self, id: LaneId) -> bool {
        matches!(&self.lanes[id.index()].kind, LaneKind::Graph(life) if !life.is_gone())
    }

    /// The number of the capture whose graph the lane is, while that lives.
    pub fn live_capture(&self, id: LaneId) -> Option<u64> {
        match self
            .is_live_graph(id)
            .then_some(self.lanes[id.index()].identity)?
        {
            Identity::Owner(owner) => self.owners.stream(owner).capture(),
            identity => identity.capture(),
        }
    }

    /// Parks the first listed lane, a graph's whose holes have no clean ends.
    pub fn park(&mut self) {
        let id = self.listed.pop_front().expect("a listed lane");
        let lane = &mut self.lanes[id.index()];
        (lane.listed, lane.is_parked) = (false, true);
        self.parked.count += 1;
        // Its end may have been reported while it was still listed.
        if !self.is_live_graph(id) {
            self.list(id);
        }
    }

    /// Lists the lanes of graphs that have gone. Says whether there were any.
    pub fn unpark_gone(&mut self) -> bool {
        let before = self.parked.count;
        while let Ok(id) = self.parked.gone.1.try_recv() {
            if self
                .lanes
                .get(id.index())
                .is_some_and(|lane| lane.is_parked)
            {
                self.list(id);
            }
        }
        self.parked.count < before
    }
}
