//! What a trace of any format is read as.

use anyhow::Result;

use super::holder::Holder;

/// Names a live block. Slots are reused, so they stay below the peak number of live blocks, and
/// a slot's first use follows the first use of the one before it.
pub type Slot = usize;

#[derive(Clone, Copy, Default)]
pub struct Request {
    pub bytes: u64,
    /// The recording's handle.
    pub stream: u64,
    /// `reuse=stream`.
    pub stays_on_stream: bool,
}

impl Request {
    pub fn of(bytes: u64) -> Self {
        Self {
            bytes,
            ..Self::default()
        }
    }
}

#[derive(Clone, Copy)]
pub enum Op {
    Allocate {
        slot: Slot,
        request: Request,
    },
    Free {
        slot: Slot,
        stream: u64,
    },
    /// The request that the run died of. Only frees follow it.
    Refused(Request),
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Who {
    /// The tag, or else the line.
    pub holder: Holder,
    /// The line, where there is a tag too.
    pub source: Holder,
    /// The holder is a line that a sample found, so it may stand for blocks that were left out.
    pub is_sampled: bool,
}

impl From<Holder> for Who {
    fn from(holder: Holder) -> Self {
        Self {
            holder,
            ..Self::default()
        }
    }
}

pub struct Step {
    pub op: Op,
    /// Of a request.
    pub who: Who,
    /// Counts from 1.
    pub number: u64,
    /// After the operation.
    pub live_bytes: u64,
    /// Since the first operation that has a time.
    pub elapsed_us: Option<u64>,
    /// What PyTorch held from the device at that moment.
    pub recorded_reserved_bytes: Option<u64>,
    /// The recorded pool has `backend=plain`.
    pub is_plain: bool,
}

pub type Sink<'a> = &'a mut dyn FnMut(&Step) -> Result<()>;

/// The failure that a recording ends in.
#[derive(Clone, Default)]
pub struct Death {
    pub operation: u64,
    pub request: Request,
    pub who: Who,
    /// With the blocks that were live.
    pub needed_bytes: u64,
    pub refusal: Option<Refusal>,
}

/// What a log says of a failure.
#[derive(Clone)]
pub struct Refusal {
    pub cause: String,
    /// The card, or the limit that was hit.
    pub limit_bytes: u64,
    /// Other pools, libraries and processes.
    pub others_bytes: u64,
}

#[derive(Default)]
pub struct Summary {
    pub format: &'static str,
    pub gpu: Option<u64>,
    pub operations: u64,
    pub preexisting_blocks: u64,
    pub peak_live_bytes: u64,
    pub recorded_peak_reserved_bytes: Option<u64>,
    /// The least of the recording's card and its limits.
    pub recorded_capacity_bytes: Option<u64>,
    pub is_plain: bool,
    /// The operations after which the first few requests failed.
    pub failed_after: Vec<u64>,
    pub death: Option<Death>,
    /// Why the run may have needed more than the file shows.
    pub gap: Option<&'static str>,
    pub notes: Vec<String>,
}
