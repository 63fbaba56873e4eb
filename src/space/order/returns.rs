//! How many streams come back after their lanes were retired, and so deserve to keep them.

use std::collections::VecDeque;

use crate::Map;

const MOST_STREAMS: usize = 4096;
/// For so many streams that are new, one that came back is taken to have gone for good.
const NEW_PER_LOSS: u32 = 4;

#[derive(Default)]
pub struct Returns {
    /// The ids of the streams that were retired last, and their order.
    retired: Map<u64, ()>,
    oldest_first: VecDeque<u64>,
    count: usize,
    new: u32,
}

impl Returns {
    pub fn count(&self) -> usize {
        self.count
    }

    pub fn retire(&mut self, stream: u64) {
        if self.oldest_first.len() == MOST_STREAMS {
            self.retired
                .remove(&self.oldest_first.pop_front().expect("a stream"));
        }
        self.retired.insert(stream, ());
        self.oldest_first.push_back(stream);
    }

    /// The stream is getting a lane.
    pub fn admit(&mut self, stream: u64) {
        if self.retired.remove(&stream).is_some() {
            self.count = MOST_STREAMS.min(self.count + 1);
        } else {
            self.new = (self.new + 1) % NEW_PER_LOSS;
            self.count = self.count.saturating_sub(usize::from(self.new == 0));
        }
    }
}
