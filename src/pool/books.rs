//! What is under a pool's lock, and the steps that involve several of its parts.

use super::attempt::Request;
use super::handler::Handlers;
use crate::blocks::Blocks;
use crate::error::Result;
use crate::fence::OwnerId;
use crate::journal::{Action, Journal, LogFile, Row};
use crate::limits::Limit;
use crate::space::{Claim, Space, Stream, Terms, Usage, User};
use crate::stats::Meter;

pub(super) struct Books {
    pub space: Space,
    pub blocks: Blocks,
    pub meter: Meter,
    pub limit: Limit,
    pub journal: Journal,
    pub handlers: Handlers,
}

impl Books {
    #[inline(always)]
    pub fn try_alloc<const OWNED_TOO: bool>(
        &mut self,
        bytes: u64,
        stream: Stream,
        terms: Terms,
    ) -> Option<u64> {
        if self.journal.is_listening() {
            return None;
        }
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
        if self.journal.is_listening() {
            return None;
        }
        let tag = self.blocks.known_tag(tag)?;
        let start = self.space.try_take::<true>((bytes, tag), stream, terms)?;
        self.count_alloc(bytes, self.space.order().is_owned(terms));
        self.blocks.add_tagged(tag, bytes);
        Some(start)
    }

    #[inline(always)]
    pub fn try_alloc_for(&mut self, user: User, bytes: u64) -> Option<u64> {
        (!self.journal.is_listening()).then_some(())?;
        let start = self.space.try_take_for(user, bytes)?;
        self.count_alloc(bytes, user.owner != OwnerId::NONE);
        Some(start)
    }

    #[inline(always)]
    pub fn try_free<const OWNED_TOO: bool>(&mut self, address: u64, stream: Stream) -> Option<()> {
        if self.journal.is_listening() {
            return None;
        }
        let block = self.space.try_free::<OWNED_TOO>(address, stream)?;
        self.count_free(block.requested, OWNED_TOO && block.owner != OwnerId::NONE);
        if block.tag != 0 {
            self.blocks.remove_tagged(block.tag, block.requested);
        }
        Some(())
    }

    #[inline(always)]
    fn count_alloc(&mut self, bytes: u64, has_owner: bool) {
        self.meter.count_alloc(bytes);
        if has_owner {
            (self.meter.breakdown).count_alloc(bytes);
        }
    }

    #[inline(always)]
    pub fn count_free(&mut self, bytes: u64, has_owner: bool) {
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
        let block = self.blocks.add(request.bytes, request.label, request.user);
        let start = self.space.commit(claim, block);
        self.count_alloc(request.bytes, block.owner != OwnerId::NONE);
        self.note(
            Action::Allocate,
            start,
            request.bytes,
            block.tag,
            request.stream,
        );
        start
    }

    #[inline(always)]
    pub fn note(&mut self, action: Action, start: u64, bytes: u64, tag: u32, stream: Stream) {
        if self.journal.is_listening() {
            self.tell_journal(action, start, bytes, tag, stream);
        }
    }

    #[inline(never)]
    fn tell_journal(&mut self, action: Action, start: u64, bytes: u64, tag: u32, stream: Stream) {
        let row = Row {
            action,
            start,
            bytes,
            tag: self.blocks.tags().name(tag),
            stream: stream.handle(),
        };
        (self.journal).note(row, || live_rows(&self.space, &self.blocks));
    }

    #[inline]
    pub fn usage(&self) -> Usage {
        Usage {
            reserved: self.meter.reserved(),
            live: self.meter.stats().allocated.now,
            most_live: self.meter.most_live(),
        }
    }

    pub fn start_log(&mut self, file: Option<LogFile>) {
        (self.journal).start(file, live_rows(&self.space, &self.blocks));
    }
}

fn live_rows<'a>(space: &'a Space, blocks: &'a Blocks) -> impl Iterator<Item = Row<'a>> {
    (space.blocks())
        .map(|(at, block)| Row::live(at, block.requested, blocks.tags().name(block.tag)))
}
