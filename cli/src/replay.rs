//! Plays operations on a virtual pool, up to the first that fails.

use anyhow::Result;
use weir_rs::{Block, Error, Flags, Pool, Stats, Stream, Verdict};

use crate::trace::{Holder, Op, Request, Slot};

pub struct Failure {
    /// Counts from 1.
    pub operation: u64,
    pub holder: Holder,
    /// None where it is the recording that shows the card to be too small.
    pub verdict: Option<Verdict>,
}

pub struct Replay {
    pool: Pool,
    block_by_slot: Vec<Option<Block<'static>>>,
    /// The thread's tag. Replays follow one another, so none finds it changed.
    holder: Holder,
    operations: u64,
    /// A request that the run died of is tried, but is no part of its peaks.
    stats_at_death: Option<Stats>,
    pub failure: Option<Failure>,
}

impl Replay {
    /// `options` override what the recorded pool had.
    pub fn new(is_plain: bool, options: &str) -> Result<Self> {
        weir_rs::set_tag(None)?;
        let backend = if is_plain { "plain" } else { "mapped" };
        let options = format!("streams=on,sources=off,backend={backend},{options}");
        Ok(Self {
            pool: Pool::new("virtual", &options)?,
            block_by_slot: Vec::new(),
            holder: Holder::default(),
            operations: 0,
            stats_at_death: None,
            failure: None,
        })
    }

    /// Returns whether everything has fitted so far. After a failure it does nothing.
    pub fn play(&mut self, op: Op, holder: &Holder) -> Result<bool> {
        if self.failure.is_some() {
            return Ok(false);
        }
        self.operations += 1;
        match op {
            Op::Allocate { slot, request } => {
                let block = self.allocate(request, holder)?;
                match self.block_by_slot.get_mut(slot) {
                    Some(old) => *old = block,
                    None => self.block_by_slot.push(block),
                }
            }
            Op::Free { slot, stream } => {
                let block = self.block_by_slot[slot].take();
                (block.expect("only live slots are freed")).free_on(Stream::imaginary(stream))?;
            }
            Op::Refused(request) => {
                self.stats_at_death = Some(self.pool.stats()?);
                drop(self.allocate(request, holder)?);
            }
        }
        Ok(self.failure.is_none())
    }

    pub fn address(&self, slot: Slot) -> Option<u64> {
        self.block_by_slot.get(slot)?.as_ref().map(Block::address)
    }

    pub fn operations(&self) -> u64 {
        self.operations
    }

    pub fn capacity(&self) -> Result<u64> {
        Ok(self.pool.parse_size("100%")? as u64)
    }

    pub fn stats(&self) -> Result<Stats> {
        Ok(self.stats_at_death.map_or_else(|| self.pool.stats(), Ok)?)
    }

    fn allocate(&mut self, request: Request, holder: &Holder) -> Result<Option<Block<'static>>> {
        if *holder != self.holder {
            weir_rs::set_tag(holder.tag())?;
            self.holder = holder.clone();
        }
        let flags = match request.stays_on_stream {
            true => Flags::REUSE_STREAM,
            false => Flags::NONE,
        };
        let stream = Stream::imaginary(request.stream);
        match self.pool.alloc_with(request.bytes as usize, stream, flags) {
            Err(Error::OutOfMemory(verdict)) => {
                self.failure = Some(Failure {
                    operation: self.operations,
                    holder: holder.clone(),
                    verdict: Some(*verdict),
                });
                Ok(None)
            }
            other => Ok(Some(other?)),
        }
    }
}
