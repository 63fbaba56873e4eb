//! Order between the streams of one capture, its *branches*. No event shows it, since none of the
//! work has run. A branch is behind a free once the nodes that the freeing stream had got to are
//! among its own ancestors in the graph.

use super::Order;
use super::driver::{Node, Stream};
use super::identity::Identity;
use crate::Map;
use crate::Set;
use crate::error::Result;
use crate::fence::{Fence, LaneId};

#[derive(Default)]
pub struct Capture {
    /// For each lane, oldest first: the tick of a free, and where the stream had got to.
    frees: Map<LaneId, Vec<(u64, Vec<Node>)>>,
    /// All that a branch is known to come after.
    ancestors: Map<Identity, Set<Node>>,
}

impl Order {
    pub(super) fn note_capture(&mut self, capture: u64) {
        if !self.captures.contains_key(&capture) {
            let streams = self.driver.streams();
            self.captures.retain(|&id, _| streams.is_in_progress(id));
            self.captures.insert(capture, Capture::default());
        }
    }

    /// Whether a block has been made or freed in that capture, which is in progress.
    pub fn has_met(&self, capture: u64) -> bool {
        self.captures.contains_key(&capture)
    }

    pub fn is_in_progress(&mut self, capture: u64) -> bool {
        self.has_met(capture) && self.driver.streams().is_in_progress(capture)
    }

    /// The capture that a fence is of, if any.
    pub fn capture_of(&self, lane: LaneId) -> Option<u64> {
        self.branch_of(self.lanes[lane.index()].identity).capture()
    }

    /// The stream behind `user`.
    pub fn branch_of(&self, user: Identity) -> Identity {
        match user {
            Identity::Owner(owner) => self.owners.stream(owner),
            _ => user,
        }
    }

    /// `fence` stands for a free on `stream`, in `capture`.
    pub(super) fn note_tail(&mut self, stream: Stream, capture: u64, fence: Fence) -> Result<()> {
        let tail = self.driver.streams().tail_of(stream)?;
        // No nodes at all prove nothing. A later free on the stream will speak for this one.
        if let Some(capture) = self.captures.get_mut(&capture).filter(|_| !tail.is_empty()) {
            let frees = capture.frees.entry(fence.lane).or_default();
            frees.pop_if(|(_, last)| *last == tail);
            frees.push((fence.tick, tail));
        }
        Ok(())
    }

    /// For each other branch of the capture that `user` is in, the latest fence that all its work
    /// from now on comes after.
    pub fn fences_behind(&mut self, user: Identity) -> Result<Vec<Fence>> {
        let (branch, own) = (self.branch_of(user), self.lane_of(user));
        let Identity::Capturing {
            capture, handle, ..
        } = branch
        else {
            return Ok(Vec::new());
        };
        let has_others = |capture: &&mut Capture| capture.frees.keys().any(|&lane| lane != own);
        let Some(capture) = self.captures.get_mut(&capture).filter(has_others) else {
            return Ok(Vec::new());
        };
        let (streams, ancestors) = (
            self.driver.streams(),
            capture.ancestors.entry(branch).or_default(),
        );
        let mut unseen = streams.tail_of(Stream::from_handle(handle))?;
        while let Some(node) = unseen.pop() {
            if ancestors.insert(node) {
                unseen.extend(streams.dependencies_of(node)?);
            }
        }
        let is_behind = |(_, tail): &(u64, Vec<Node>)| tail.iter().all(|n| ancestors.contains(n));
        let latest = |(&lane, frees): (&LaneId, &Vec<_>)| {
            let free = frees.get(frees.partition_point(is_behind).checked_sub(1)?)?;
            (lane != own && is_behind(free)).then_some(Fence { lane, tick: free.0 })
        };
        Ok(capture.frees.iter().filter_map(latest).collect())
    }

    /// Takes out of a lane's waiting blocks those for which `is_ready` says so.
    pub fn take_waiting(&mut self, id: LaneId, mut is_ready: impl FnMut(u32) -> bool) -> Vec<u32> {
        let mut taken = Vec::new();
        self.lanes[id.index()].waiting.retain(|entry| {
            let goes = is_ready(entry.0.1);
            taken.extend(goes.then_some(entry.0.1));
            !goes
        });
        taken
    }

    /// A fence for memory that the lane of a capture takes over.
    pub fn fence_on(&mut self, id: LaneId) -> Fence {
        self.stamp(id)
    }
}
