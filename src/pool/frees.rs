//! Frees, and blocks that have several owners or are used on several streams.

use super::Pool;
use super::books::{Books, index, key};
use crate::device::poison::StillLocked;
use crate::device::stream::Stream;
use crate::error::{Error, Result};
use crate::heap::{Block, Found, NodeId};
use crate::order::{Fence, Fences, Origin, Outlook};

#[derive(Default)]
pub struct Sharing {
    /// Besides the first.
    more_owners: u64,
    /// To be fenced at the last free.
    recorded: Vec<Stream>,
    /// Of the frees so far, at most one for each lane.
    fences: Vec<Fence>,
    /// Of the capture that the block was allocated in.
    graph: Option<Fence>,
}

impl Sharing {
    pub fn for_graph(graph: Fence) -> Self {
        Self {
            graph: Some(graph),
            ..Self::default()
        }
    }
}

impl Pool {
    #[inline(always)]
    pub fn free(&self, address: u64, stream: Stream) -> Result<()> {
        (self
            .books
            .try_first(|books| books.try_free(address, stream)))
        .or_else(|books| self.free_in_full(books, address, stream))
    }

    /// Everything that can fail comes first, so that a failed free leaves the block live.
    #[inline(never)]
    fn free_in_full(&self, books: StillLocked<Books>, address: u64, stream: Stream) -> Result<()> {
        let mut books = books.go_on();
        let (found, block) = self.live_block(&books, address)?;
        let sharing = index(block.sharing);
        let origin = Origin {
            span: books.heap[found.id].span(),
            owner: block.owner,
            graph: sharing.and_then(|sharing| books.sharing[sharing].graph),
        };
        let fences = books.order.fences(stream, origin)?;
        if fences
            .all()
            .any(|fence| books.order.outlook(fence) == Outlook::Graph)
        {
            // Idle pages beside the block keep their own fences, and so stay out of the graph's.
            books.track();
        }
        match (sharing, fences.single()) {
            (None, Some(fence)) => {
                let held = books.heap.hold(found);
                books.return_to_heap(held, fence);
            }
            (Some(sharing), _) if books.sharing[sharing].more_owners > 0 => {
                books.drop_owner(sharing, fences);
                return Ok(());
            }
            _ => books.free_shared(found, sharing, fences, origin)?,
        }
        books.order.disown(block.owner);
        if let Some(tensor) = index(block.tensor) {
            books.tensors.remove(tensor);
        }
        books.count_free(address, block, stream);
        books.tags.count_free(block.tag, block.requested);
        books.forget_finished_streams();
        if books.observed {
            drop(books);
            self.write_log();
        }
        Ok(())
    }

    pub fn retain(&self, address: u64) -> Result<()> {
        let mut books = self.books.lock();
        let (found, block) = self.live_block(&books, address)?;
        books.share(found.id, block).more_owners += 1;
        Ok(())
    }

    pub fn record_stream(&self, address: u64, stream: Stream) -> Result<()> {
        let mut books = self.books.lock();
        let (found, block) = self.live_block(&books, address)?;
        if books.order.ignores_streams() {
            return Ok(());
        }
        if stream == Stream::PER_THREAD {
            return Err(Error::invalid(
                "cudaStreamPerThread cannot be recorded, since the thread that frees the block \
                 may be another; call weir_pool_retain, and free on cudaStreamPerThread here",
            ));
        }
        if stream == Stream::OWN {
            return Err(Error::invalid(
                "WEIR_STREAM_OWN is for frees; name the other stream that uses the block",
            ));
        }
        // The free may come from another context, where NULL is another stream.
        let stream = match stream == Stream::LEGACY && books.order.meaning_of(stream)? != stream {
            true => Stream::ANY,
            false => stream,
        };
        let recorded = &mut books.share(found.id, block).recorded;
        if !recorded.contains(&stream) {
            recorded.push(stream);
        }
        Ok(())
    }

    #[inline]
    fn live_block(&self, books: &Books, address: u64) -> Result<(Found, Block)> {
        let found = books.heap.find(address);
        let live = found.and_then(|found| Some((found, books.heap[found.id].block()?)));
        live.ok_or_else(|| self.not_a_block(books, address))
    }

    #[cold]
    fn not_a_block(&self, books: &Books, address: u64) -> Error {
        let is_ours =
            |(range, _): (crate::span::Span, _)| (range.start..range.end).contains(&address);
        let why = match books.heap.ranges().any(is_ours) {
            true => "it was already freed, or points into the middle of a block",
            false => "it is from another pool or allocator, or was already freed",
        };
        Error::invalid(format_args!(
            "{address:#x} is not a live block of {self}: {why}; pass a pointer as this pool gave it"
        ))
    }
}

impl Books {
    fn share(&mut self, live: NodeId, mut block: Block) -> &mut Sharing {
        let sharing =
            index(block.sharing).unwrap_or_else(|| self.sharing.insert(Sharing::default()));
        block.sharing = key(sharing);
        self.heap.set_block(live, block);
        &mut self.sharing[sharing]
    }

    fn drop_owner(&mut self, sharing: usize, fences: Fences) {
        let sharing = &mut self.sharing[sharing];
        sharing.more_owners -= 1;
        for fence in fences.all() {
            (sharing.fences).retain(|&old| old.lane != fence.lane && !self.order.has_passed(old));
            sharing.fences.push(fence);
        }
        self.forget_finished_streams();
    }

    fn free_shared(
        &mut self,
        found: Found,
        sharing: Option<usize>,
        own: Fences,
        origin: Origin,
    ) -> Result<()> {
        let (last, graph, mut fences) = (own.first, origin.graph, Vec::from_iter(own.all()));
        if let Some(sharing) = sharing {
            for &stream in &self.sharing[sharing].recorded {
                fences.extend(self.order.fences(stream, origin)?.all());
            }
            fences.extend(self.sharing.remove(sharing).fences);
        }
        // One fence for each lane, the latest; the freeing stream's is waited for last.
        fences.sort_by_key(|f| (f.lane != last.lane, f.lane, std::cmp::Reverse(f.tick)));
        fences.dedup_by_key(|fence| fence.lane);
        // Within its own capture the caller orders the free after the allocation. Outside it,
        // the graph is waited for first, so that not even the capture gets the block again.
        let graph =
            graph.filter(|&g| !self.order.has_passed(g) && !self.order.same_capture(g, last));
        fences.extend(graph);
        // Not even its own stream can reuse such a block, so its fences are sure to be wanted.
        if fences.len() > 1 {
            for &fence in &fences {
                self.order.record_wanted(fence);
            }
        }
        let held = self.heap.hold(found);
        self.await_fences(held, fences);
        Ok(())
    }

    /// Puts a freed block into the heap, which knows one fence for a hole, or else into limbo.
    pub fn await_fences(&mut self, held: NodeId, mut fences: Vec<Fence>) {
        let is_next_a_graph =
            fences.len() > 1 && self.order.outlook(fences[fences.len() - 1]) == Outlook::Graph;
        fences.retain(|&fence| !self.order.has_passed(fence));
        match fences[..] {
            [] => self.return_to_heap(held, Fence::PASSED),
            [only] if !is_next_a_graph => self.return_to_heap(held, only),
            [.., next] => {
                self.order.wait_for(next, held.0);
                self.limbo.insert(held, fences);
            }
        }
    }
}
