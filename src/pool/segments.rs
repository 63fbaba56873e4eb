//! Growing and shrinking a plain or pinned pool, whose memory comes and goes in whole segments.

use super::Pool;
use super::books::Books;
use super::request::{Attempt, Growth, Request};
use super::room::Room;
use super::siblings::Gate;
use crate::device::memory::SegmentSource;
use crate::error::Result;
use crate::heap::NodeId;
use crate::order::Outlook;
use crate::span::{GRANULE, Span};

impl Pool {
    pub(super) fn add_segment(
        &self,
        _: &Gate,
        source: &dyn SegmentSource,
        request: &Request,
        room: &Room,
        attempt: &Attempt,
    ) -> Result<Growth> {
        let needed = request.size.next_multiple_of(GRANULE);
        let mut books = self.books.lock();
        if needed > room.easy() {
            books.recover_all(request.user.identity)?;
        }
        if let Some(hole) = books.best_fit_for(request) {
            return Ok(Growth::Served(books.serve(hole, request)));
        }
        let idle = books.idle_segment_bytes();
        if needed > room.easy() {
            let lack = needed.saturating_sub(idle);
            if lack > room.hard() {
                return Ok(Growth::Short(books.shortage(
                    request.size,
                    Some(lack),
                    true,
                )));
            }
            let excess = needed - room.easy();
            if needed > room.hard() {
                return Ok(Growth::Cluttered(excess));
            }
            if idle + room.sibling_bytes > 0 && !attempt.spared_headroom {
                return Ok(Growth::Crowded(excess));
            }
            if attempt.may_synchronize_early(request) && books.would_a_sync_free(excess) {
                return Ok(Growth::Unsynchronized);
            }
        }
        drop(books);

        let size = segment_size(request.size, idle, room);
        let start = match source.allocate(size) {
            Ok(start) => start,
            // Without the margin it may yet work.
            Err(error) => {
                return attempt.classify(
                    error,
                    if size > needed {
                        needed + GRANULE
                    } else {
                        size
                    },
                );
            }
        };
        let mut books = self.books.lock();
        self.count_taken(&mut books, size);
        let hole = books.heap.add_range(Span::at(start, size));
        Ok(Growth::Served(books.serve(hole, request)))
    }

    /// Frees idle segments, the largest first, until `bytes` are gone or none is left. The driver
    /// may wait for the device here, so the gate is open meanwhile.
    pub(super) fn free_segments(
        &self,
        gate: Gate,
        source: &dyn SegmentSource,
        bytes: u64,
    ) -> Result<(Gate, u64)> {
        let mut books = self.books.lock();
        let mut idle: Vec<_> = books.empty_ranges().collect();
        idle.sort_unstable_by_key(|&id| books.heap[id].span().size());
        let (mut chosen, mut total) = (Vec::new(), 0);
        while total < bytes && !idle.is_empty() {
            // The smallest that suffices, or else the largest.
            let at = idle.partition_point(|&id| books.heap[id].span().size() < bytes - total);
            let segment = books.heap.remove_range(idle.remove(at.min(idle.len() - 1)));
            total += segment.size();
            chosen.push(segment);
        }
        drop(books);
        if chosen.is_empty() {
            return Ok((gate, 0));
        }

        let (_alarm, releasing) = (self.books.alarm(), self.device.begin_release());
        // A pool that needs no driver goes on in a forked child, which must not catch it halfway.
        let kept_gate = (!source.free_may_wait()).then_some(gate);
        let mut result = Ok(());
        for segment in chosen {
            result = result.and_then(|()| source.free(segment.start));
            let mut books = self.books.lock();
            match result {
                Ok(()) => self.count_returned(&mut books, segment.size()),
                Err(_) => drop(books.heap.add_range(segment)),
            }
        }
        drop(releasing);
        result.map(|()| (kept_gate.unwrap_or_else(|| self.device.gate()), total))
    }
}

/// `idle` bytes of whole segments have just proved too small.
fn segment_size(request: u64, idle: u64, room: &Room) -> u64 {
    let needed = request.next_multiple_of(GRANULE);
    // One live block strands all of a shared segment, so it is no more than may be taken ahead.
    let page = room
        .page_size(request)
        .min(1 << room.overhang(request).ilog2());
    let generous = match idle {
        // Small blocks share a segment, as they would a page.
        _ if request <= page / 16 => page,
        // Sizes are creeping up. With a margin, the outgrown segments sum to a few times the last.
        _ if idle >= needed / 2 => needed + needed / 2,
        _ => needed,
    };
    // What a margin strands must never be what a later request lacks, so only ample room has one.
    let is_ample = room.easy() >= room.capacity() / 2 && generous - needed <= room.capacity() / 64;
    match is_ample && generous <= room.easy() {
        true => generous.next_multiple_of(GRANULE),
        false => needed,
    }
}

impl Books {
    /// The holes that are a whole range, or segment, which no work can touch any more.
    pub fn empty_ranges(&self) -> impl Iterator<Item = NodeId> {
        self.heap.tops().filter(move |&id| {
            let hole = self.heap[id]
                .hole()
                .filter(|_| self.heap.is_whole_range(id));
            hole.is_some_and(|hole| self.outlook_of(hole) == Outlook::Passed)
        })
    }

    pub fn idle_segment_bytes(&self) -> u64 {
        self.empty_ranges()
            .map(|id| self.heap[id].span().size())
            .sum()
    }
}
