//! What is under a pool's lock, and the steps that involve several of its parts.

use std::sync::Arc;

use super::attempt::Request;
use super::handler::Handlers;
use crate::Map;
use crate::attribution::Sampler;
use crate::blocks::Blocks;
use crate::error::Result;
use crate::fence::{OwnerId, WardId};
use crate::journal::{Action, Journal, LogFile, Present, Row};
use crate::limits::Limit;
use crate::source::Saved;
use crate::space::{Block, Claim, Keepers, Space, Stream, Terms, Usage, User};
use crate::stats::Meter;

pub(super) struct Books {
    pub space: Space,
    pub blocks: Blocks,
    pub meter: Meter,
    pub limit: Limit,
    pub journal: Journal,
    pub sampler: Sampler,
    pub handlers: Handlers,
    /// The contents of the wards that sleep.
    pub saved: Map<WardId, Arc<dyn Saved>>,
}

impl Books {
    #[inline(always)]
    fn is_unobserved(&mut self, bytes: u64) -> bool {
        !self.journal.is_listening() && self.sampler.skips(bytes)
    }

    #[inline(always)]
    pub fn try_alloc<const OWNED_TOO: bool>(
        &mut self,
        bytes: u64,
        stream: Stream,
        terms: Terms,
    ) -> Option<u64> {
        self.is_unobserved(bytes).then_some(())?;
        let start = self
            .space
            .try_take::<OWNED_TOO>((bytes, 0), stream, terms)?;
        self.count_alloc(bytes, OWNED_TOO && self.space.order().is_owned(terms));
        Some(start)
    }

    #[inline(always)]
    pub fn try_alloc_tagged(
        &mut self,
        bytes: u64,
        tag: &[u8],
        stream: Stream,
        terms: Terms,
    ) -> Option<u64> {
        self.is_unobserved(bytes).then_some(())?;
        self.space.ward_of(tag).is_none().then_some(())?;
        let tag = self.blocks.known_tag(tag)?;
        let start = self.space.try_take::<true>((bytes, tag), stream, terms)?;
        self.count_alloc(bytes, self.space.order().is_owned(terms));
        self.blocks.add_tagged(tag, bytes);
        Some(start)
    }

    /// With no label, source or owner. A red zone is not the warm path's to add.
    #[inline(always)]
    pub fn try_alloc_observed(&mut self, bytes: u64, stream: Stream, terms: Terms) -> Option<u64> {
        let is_plain = self.journal.is_listening() && self.journal.red_zone() == 0;
        (is_plain && self.sampler.skips(bytes)).then_some(())?;
        let start = self.space.try_take::<false>((bytes, 0), stream, terms)?;
        self.count_alloc(bytes, false);
        let row = Row {
            action: Action::Allocate,
            start,
            bytes,
            stream: stream.handle(),
            ..Row::default()
        };
        let (space, blocks) = (&self.space, &self.blocks);
        self.journal.note(&row, Present { space, blocks });
        Some(start)
    }

    #[inline(always)]
    pub fn try_alloc_for(&mut self, user: User, bytes: u64, stream: Stream) -> Option<u64> {
        self.is_unobserved(bytes).then_some(())?;
        let start = self.space.try_take_for(user, bytes, stream)?;
        self.count_alloc(bytes, user.owner != OwnerId::NONE);
        Some(start)
    }

    #[inline(always)]
    pub fn try_free<const OWNED_TOO: bool>(&mut self, address: u64, stream: Stream) -> Option<()> {
        if self.journal.is_listening() {
            return None;
        }
        self.free_warm::<OWNED_TOO>(address, stream).map(drop)
    }

    /// The warm path is open to no block or stream that a graph has a part in.
    #[inline(always)]
    pub fn try_free_observed(&mut self, address: u64, stream: Stream) -> Option<()> {
        self.journal.is_listening().then_some(())?;
        let block = self.free_warm::<false>(address, stream)?;
        self.note_free(address, block, stream, Keepers::default());
        Some(())
    }

    #[inline(always)]
    fn free_warm<const OWNED_TOO: bool>(&mut self, address: u64, stream: Stream) -> Option<Block> {
        let block = self.space.try_free::<OWNED_TOO>(address, stream)?;
        self.count_free(block.requested, OWNED_TOO && block.owner != OwnerId::NONE);
        if block.tag | block.source != 0 {
            self.blocks
                .remove_named((block.tag, block.source), block.requested);
        }
        Some(block)
    }

    #[inline(always)]
    fn count_alloc(&mut self, bytes: u64, has_owner: bool) {
        self.meter.count_alloc(bytes);
        if has_owner {
            (self.meter.breakdown).count_alloc(bytes);
        }
    }

    #[inline(always)]
    fn count_free(&mut self, bytes: u64, has_owner: bool) {
        self.meter.count_free(bytes);
        if has_owner {
            (self.meter.breakdown).count_free(bytes);
        }
    }

    /// After memory has been taken, moved or returned.
    pub fn recount_zones(&mut self) {
        self.meter.breakdown.note_small(self.space.small_units());
    }

    /// Serves a request if that takes no memory call.
    #[inline]
    pub fn try_serve(&mut self, request: &Request) -> Result<Option<u64>> {
        let usage = self.usage();
        let claim = (self.space).claim(request.size, request.user, usage)?;
        Ok(claim.map(|claim| self.serve(claim, request)))
    }

    #[inline]
    pub fn serve(&mut self, claim: Claim, request: &Request) -> u64 {
        let source = request.source.as_ref();
        let block = (self.blocks).add(request.bytes, request.label, source, request.user);
        let start = self.space.commit(claim, block, request.stream);
        self.count_alloc(request.bytes, block.owner != OwnerId::NONE);
        if self.journal.is_listening() {
            self.note_request((Action::Allocate, start, ""), block.tag, request);
        }
        start
    }

    #[inline(never)]
    pub fn note_request(
        &mut self,
        (action, start, notes): (Action, u64, &str),
        tag: u16,
        request: &Request,
    ) {
        let (space, blocks) = (&self.space, &self.blocks);
        let source = request.source.as_ref().and_then(|it| it.text_so_far());
        let row = Row {
            action,
            start,
            bytes: request.bytes,
            stream: request.stream.handle(),
            tag: blocks.tags().name(tag),
            source: source.unwrap_or_default(),
            stays_on_stream: request.user.owner != OwnerId::NONE,
            keepers: space.keepers_for(request.user),
            notes,
        };
        self.journal.note(&row, Present { space, blocks });
    }

    #[inline(never)]
    pub fn note_free(&mut self, start: u64, block: Block, stream: Stream, keepers: Keepers) {
        let (space, blocks) = (&self.space, &self.blocks);
        let row = Row {
            action: Action::Free,
            start,
            bytes: block.requested,
            stream: stream.handle(),
            tag: blocks.tags().name(block.tag),
            keepers,
            ..Row::default()
        };
        self.journal.note(&row, Present { space, blocks });
    }

    /// For a live block whose memory has come or gone.
    pub fn note_change(&mut self, action: Action, start: u64, block: Block, keepers: Keepers) {
        let present = Present {
            space: &self.space,
            blocks: &self.blocks,
        };
        if self.journal.is_listening() {
            self.journal.note(
                &Row {
                    action,
                    ..present.row(start, block, keepers)
                },
                present,
            );
        }
    }

    /// For bytes that come or go while their block lives.
    pub fn recount(&mut self, block: Block, allocated: i64, asleep: i64) {
        self.meter.recount(allocated, asleep);
        self.blocks
            .recount(block, |stats| stats.recount(allocated, asleep));
    }

    #[inline]
    pub fn usage(&self) -> Usage {
        Usage {
            reserved: self.meter.reserved(),
            live: self.meter.stats().allocated.now,
            most_live: self.meter.most_live(),
        }
    }

    /// The most that other pools and processes could have of it.
    pub fn beyond_minimum(&self) -> u64 {
        self.meter.reserved().saturating_sub(self.limit.minimum())
    }

    pub fn start_log(&mut self, file: Option<LogFile>) {
        let (space, blocks) = (&self.space, &self.blocks);
        self.sampler.note_log(file.is_some());
        self.journal.start(file, Present { space, blocks });
    }
}
