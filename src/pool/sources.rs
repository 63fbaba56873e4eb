//! Looking at a request's caller, with no lock held.

use std::sync::Arc;
use std::time::Duration;

use super::Pool;
use crate::attribution::{Look, Source};
use crate::os::cancel;
use crate::os::system::monotonic_ns;

impl Pool {
    #[cold]
    pub(super) fn look_at_caller(&self) -> Arc<Source> {
        let (_deferred, now) = (cancel::defer(), || {
            Duration::from_nanos(monotonic_ns() as u64)
        });
        let (began, source) = (now(), Source::of_caller());
        let mut books = self.books.lock();
        let source = books.blocks.share_source(source);
        let (ended, requests) = (now(), books.meter.stats().counts.allocs);
        books.sampler.note_look(Look {
            began,
            ended,
            requests,
        });
        let is_logged = books.journal.has_log();
        drop(books);
        if is_logged {
            source.text();
        }
        source
    }

    /// For a log that is about to begin with the live blocks.
    pub(super) fn name_sources(&self) {
        let sources: Vec<_> = self.books.lock().blocks.sources().in_use().collect();
        for (_, source) in sources {
            source.text();
        }
    }
}
