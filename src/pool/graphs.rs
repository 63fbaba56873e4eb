//! Waiting for a graph that may just have been destroyed. The driver reports that from a thread
//! of its own, after the last launch has finished, and nothing tells whether a report is due.

use std::time::{Duration, Instant};

use super::Pool;
use super::attempt::{Attempt, Request};
use crate::cuda::graph;
use crate::error::Result;
use crate::os::lock::Backoff;
use crate::space::Wait;

/// For a report that is likely, or the last hope of a request; and for one that is not.
const LONG: Duration = Duration::from_millis(100);
const SHORT: Duration = Duration::from_millis(2);

/// Says whether some graph has gone since `ends` were counted.
fn await_an_end(ends: u64, patience: Duration) -> bool {
    let (started, mut backoff) = (Instant::now(), Backoff::default());
    while graph::ends() == ends && started.elapsed() < patience {
        backoff.pause();
    }
    graph::ends() != ends
}

impl Pool {
    pub(super) fn await_graphs(&self, request: &Request, attempt: &mut Attempt) -> Result<()> {
        if !request.user.is_capturing {
            // Owners' programs launch on streams that the pool never hears of.
            let has_owners = self.books.lock().space.has_had_owners();
            match has_owners {
                true => self.synchronize()?,
                false => drop(self.drain(request.stream, request.wait.min(10 * LONG))?),
            }
        }
        if await_an_end(attempt.graph_ends, request.wait.min(LONG)) {
            // Others may follow, and what they leave may need the device-wide fence.
            (attempt.has_awaited_graphs, attempt.has_synchronized) = (false, false);
        }
        Ok(())
    }

    /// For a trim that has fallen short. Says whether a graph has gone since `ends` were counted.
    pub(super) fn await_graphs_briefly(&self, ends: u64) -> bool {
        let mut books = self.books.lock();
        let is_likely = books.space.take_news_of_arenas();
        let has_graphs = books.space.order().waits().has(Wait::Graph);
        drop(books);
        let patience = if is_likely { LONG } else { SHORT };
        await_an_end(ends, if has_graphs { patience } else { Duration::ZERO })
    }
}
