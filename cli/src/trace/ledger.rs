//! What every reader writes to. It numbers the blocks, keeps the totals and feeds the sink.

use anyhow::{Result, ensure};

use super::limits::{LIVE_BLOCKS, LIVE_BYTES};
use super::step::{Death, Op, Refusal, Request, Sink, Slot, Step, Summary, Who};
use crate::words::{count, number, size};

const FAILURES_MARKED: usize = 32;

/// Requests that failed in the recording, and that it went on from.
#[derive(Default)]
struct Survived {
    count: u64,
    /// Of the one that needed the most.
    bytes: u64,
    needed_bytes: u64,
}

/// A failure is the run's last if no request follows. Until that is known, frees are kept back.
struct Undecided {
    death: Death,
    frees: Vec<(Slot, u64)>,
    freed_bytes: u64,
}

pub struct Ledger<'a> {
    pub summary: Summary,
    sink: Sink<'a>,
    by_slot: Vec<Request>,
    vacant: Vec<Slot>,
    live_bytes: u64,
    first_us: Option<u64>,
    elapsed_us: Option<u64>,
    reserved_bytes: Option<u64>,
    survived: Survived,
    undecided: Option<Undecided>,
}

impl<'a> Ledger<'a> {
    pub fn new(sink: Sink<'a>) -> Self {
        Self {
            summary: Summary::default(),
            sink,
            by_slot: Vec::new(),
            vacant: Vec::new(),
            live_bytes: 0,
            first_us: None,
            elapsed_us: None,
            reserved_bytes: None,
            survived: Survived::default(),
            undecided: None,
        }
    }

    pub fn live_bytes(&self) -> u64 {
        self.live_bytes - self.undecided.as_ref().map_or(0, |it| it.freed_bytes)
    }

    pub fn note(&mut self, note: String) {
        self.summary.notes.push(note);
    }

    /// The file is not the whole run, because of `gap`.
    pub fn note_gap(&mut self, gap: &'static str, note: String) {
        self.summary.gap.get_or_insert(gap);
        self.note(note);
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

    /// Its bytes are not 0.
    pub fn allocate(&mut self, request: Request, who: impl Into<Who>) -> Result<Slot> {
        self.note_survival()?;
        self.live_bytes = self.live_bytes.saturating_add(request.bytes);
        ensure!(
            self.live_bytes <= LIVE_BYTES,
            "a block of {} bytes takes the live memory past the limit of {}",
            number(request.bytes),
            size(LIVE_BYTES)
        );
        self.summary.peak_live_bytes = self.summary.peak_live_bytes.max(self.live_bytes);
        let slot = self.vacant.pop().unwrap_or_else(|| {
            self.by_slot.push(request);
            self.by_slot.len() - 1
        });
        ensure!(
            slot < LIVE_BLOCKS,
            "past the limit of {}",
            count(LIVE_BLOCKS as u64, "live block")
        );
        self.by_slot[slot] = request;
        self.emit(Op::Allocate { slot, request }, who.into())?;
        Ok(slot)
    }

    pub fn allocate_preexisting(&mut self, request: Request, who: impl Into<Who>) -> Result<Slot> {
        self.summary.preexisting_blocks += 1;
        self.allocate(request, who)
    }

    /// On the stream that made it.
    pub fn free(&mut self, slot: Slot) -> Result<()> {
        self.free_on(slot, self.by_slot[slot].stream)
    }

    pub fn free_on(&mut self, slot: Slot, stream: u64) -> Result<()> {
        let bytes = self.by_slot[slot].bytes;
        if let Some(undecided) = &mut self.undecided {
            undecided.frees.push((slot, stream));
            undecided.freed_bytes += bytes;
            return Ok(());
        }
        self.live_bytes -= bytes;
        self.vacant.push(slot);
        self.emit(Op::Free { slot, stream }, Who::default())
    }

    pub fn failed_request(
        &mut self,
        request: Request,
        who: impl Into<Who>,
        refusal: Option<Refusal>,
    ) -> Result<()> {
        self.note_survival()?;
        if self.summary.failed_after.len() < FAILURES_MARKED {
            self.summary.failed_after.push(self.summary.operations);
        }
        let bytes = request.bytes.clamp(1, LIVE_BYTES);
        let death = Death {
            operation: self.summary.operations + 1,
            request: Request { bytes, ..request },
            who: who.into(),
            needed_bytes: self.live_bytes.saturating_add(request.bytes),
            refusal,
        };
        self.undecided = Some(Undecided {
            death,
            frees: Vec::new(),
            freed_bytes: 0,
        });
        Ok(())
    }

    /// Whether nothing has been asked for since a failure.
    pub fn is_unwinding(&self) -> bool {
        self.undecided.is_some()
    }

    fn note_survival(&mut self) -> Result<()> {
        let Some(Undecided { death, frees, .. }) = self.undecided.take() else {
            return Ok(());
        };
        let survived = &mut self.survived;
        survived.count += 1;
        if death.needed_bytes > survived.needed_bytes {
            (survived.bytes, survived.needed_bytes) = (death.request.bytes, death.needed_bytes);
        }
        (frees.into_iter()).try_for_each(|(slot, stream)| self.free_on(slot, stream))
    }

    pub fn finish(mut self) -> Result<Summary> {
        if self.survived.count > 0 {
            self.note(format!(
                "left out {} that failed in the recording, which went on; with the worst, for {}, \
                 {} would have been live",
                count(self.survived.count, "request"),
                size(self.survived.bytes),
                size(self.survived.needed_bytes)
            ));
        }
        if let Some(Undecided { death, frees, .. }) = self.undecided.take() {
            self.note(format!(
                "the recording ends in 1 request that failed, for {}; with it, {} would have been live",
                size(death.request.bytes),
                size(death.needed_bytes)
            ));
            self.summary.gap =
                Some("the run ran out of memory, and what it would have needed next is unknown");
            self.emit(Op::Refused(death.request), death.who.clone())?;
            (frees.into_iter()).try_for_each(|(slot, stream)| self.free_on(slot, stream))?;
            self.summary.death = Some(death);
        }
        if self.summary.operations == 0 {
            self.note_gap(
                "it holds no allocations",
                "the file holds no allocations".into(),
            );
        }
        Ok(self.summary)
    }

    fn emit(&mut self, op: Op, who: Who) -> Result<()> {
        let number = self.summary.operations + 1;
        self.summary.operations += u64::from(!matches!(op, Op::Refused(_)));
        (self.sink)(&Step {
            op,
            who,
            number,
            live_bytes: self.live_bytes,
            elapsed_us: self.elapsed_us,
            recorded_reserved_bytes: self.reserved_bytes,
            is_plain: self.summary.is_plain,
        })
    }
}
