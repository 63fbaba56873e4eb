//! What every reader writes to. It numbers the blocks, keeps the totals and feeds the sink.

use anyhow::{Result, ensure};

use super::holder::Holder;
use super::limits::{LIVE_BLOCKS, LIVE_BYTES};
use crate::words::{count, number, size};

/// Names a live block. Slots are reused, so they stay below the peak number of live blocks, and
/// a slot's first use follows the first use of the one before it.
pub type Slot = usize;

#[derive(Clone, Copy)]
pub enum Op {
    Allocate { slot: Slot, bytes: u64 },
    Free { slot: Slot },
}

pub struct Step {
    pub op: Op,
    /// Of an allocation.
    pub holder: Holder,
    /// Counts from 1.
    pub number: u64,
    /// After the operation.
    pub live_bytes: u64,
    /// Since the first operation that has a time.
    pub elapsed_us: Option<u64>,
    /// What PyTorch held from the device at that moment.
    pub recorded_reserved_bytes: Option<u64>,
}

pub type Sink<'a> = &'a mut dyn FnMut(&Step) -> Result<()>;

#[derive(Default)]
pub struct Summary {
    pub format: &'static str,
    pub gpu: Option<u64>,
    pub operations: u64,
    pub preexisting_blocks: u64,
    pub peak_live_bytes: u64,
    pub recorded_peak_reserved_bytes: Option<u64>,
    pub notes: Vec<String>,
}

/// Requests that failed in the recording.
#[derive(Default)]
struct Failures {
    count: u64,
    /// Of the one that needed the most.
    bytes: u64,
    needed_bytes: u64,
}

pub struct Ledger<'a> {
    pub summary: Summary,
    sink: Sink<'a>,
    bytes_by_slot: Vec<u64>,
    vacant: Vec<Slot>,
    live_bytes: u64,
    first_us: Option<u64>,
    elapsed_us: Option<u64>,
    reserved_bytes: Option<u64>,
    failures: Failures,
}

impl<'a> Ledger<'a> {
    pub fn new(sink: Sink<'a>) -> Self {
        Self {
            summary: Summary::default(),
            sink,
            bytes_by_slot: Vec::new(),
            vacant: Vec::new(),
            live_bytes: 0,
            first_us: None,
            elapsed_us: None,
            reserved_bytes: None,
            failures: Failures::default(),
        }
    }

    pub fn live_bytes(&self) -> u64 {
        self.live_bytes
    }

    pub fn note(&mut self, note: String) {
        self.summary.notes.push(note);
    }

    pub fn set_time(&mut self, time_us: Option<u64>) {
        if let Some(time_us) = time_us {
            let elapsed_us = time_us.saturating_sub(*self.first_us.get_or_insert(time_us));
            self.elapsed_us = self.elapsed_us.max(Some(elapsed_us));
        }
    }

    pub fn set_recorded_reserved(&mut self, bytes: u64) {
        self.reserved_bytes = Some(bytes);
        let peak = &mut self.summary.recorded_peak_reserved_bytes;
        *peak = self.reserved_bytes.max(*peak);
    }

    /// `bytes` is not 0.
    pub fn allocate(&mut self, bytes: u64, holder: Holder) -> Result<Slot> {
        self.live_bytes = self.live_bytes.saturating_add(bytes);
        ensure!(
            self.live_bytes <= LIVE_BYTES,
            "a block of {} bytes takes the live memory past the limit of {}",
            number(bytes),
            size(LIVE_BYTES)
        );
        self.summary.peak_live_bytes = self.summary.peak_live_bytes.max(self.live_bytes);
        let slot = self.vacant.pop().unwrap_or_else(|| {
            self.bytes_by_slot.push(0);
            self.bytes_by_slot.len() - 1
        });
        ensure!(
            slot < LIVE_BLOCKS,
            "past the limit of {}",
            count(LIVE_BLOCKS as u64, "live block")
        );
        self.bytes_by_slot[slot] = bytes;
        self.emit(Op::Allocate { slot, bytes }, holder)?;
        Ok(slot)
    }

    pub fn allocate_preexisting(&mut self, bytes: u64, holder: Holder) -> Result<Slot> {
        self.summary.preexisting_blocks += 1;
        self.allocate(bytes, holder)
    }

    pub fn free(&mut self, slot: Slot) -> Result<()> {
        self.live_bytes -= self.bytes_by_slot[slot];
        self.vacant.push(slot);
        self.emit(Op::Free { slot }, Holder::default())
    }

    /// A request that failed has no free, so it cannot be replayed; it is only reported.
    pub fn failed_request(&mut self, bytes: u64) {
        let failures = &mut self.failures;
        failures.count += 1;
        let needed_bytes = self.live_bytes.saturating_add(bytes);
        if needed_bytes > failures.needed_bytes {
            (failures.bytes, failures.needed_bytes) = (bytes, needed_bytes);
        }
    }

    pub fn finish(mut self) -> Summary {
        if self.failures.count > 0 {
            self.note(format!(
                "left out {} that failed in the recording; with the worst, for {}, \
                 {} would have been live",
                count(self.failures.count, "request"),
                size(self.failures.bytes),
                size(self.failures.needed_bytes)
            ));
        }
        if self.summary.operations == 0 {
            self.note("the file holds no allocations".into());
        }
        self.summary
    }

    fn emit(&mut self, op: Op, holder: Holder) -> Result<()> {
        self.summary.operations += 1;
        (self.sink)(&Step {
            op,
            holder,
            number: self.summary.operations,
            live_bytes: self.live_bytes,
            elapsed_us: self.elapsed_us,
            recorded_reserved_bytes: self.reserved_bytes,
        })
    }
}
