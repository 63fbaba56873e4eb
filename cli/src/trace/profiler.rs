//! PyTorch's profiler traces: `[memory]` events among the operators and Python calls.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use foldhash::HashMap;
use serde::Deserialize;
use serde_json::Value;

use super::holder::{self, BEFORE_RECORDING, Holder, Holders};
use super::ledger::Ledger;
use super::limits::MEMORY_BYTES;
use super::step::{Request, Slot};
use crate::words::size;

/// Every other type is some maker's accelerator.
const DEVICE_TYPE_CPU: u64 = 0;

/// Any event of a trace. The types of its fields vary with its kind and the version.
#[derive(Deserialize, Default)]
#[serde(default, expecting = "a trace event")]
pub struct Event {
    name: Value,
    cat: Value,
    pid: Value,
    tid: Value,
    ts: Value,
    dur: Value,
    args: Option<Arguments>,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "PascalCase", expecting = "an event's arguments")]
struct Arguments {
    bytes: Value,
    addr: Value,
    #[serde(rename = "Device Type")]
    device_type: Value,
    #[serde(rename = "Device Id")]
    device_id: Value,
    #[serde(rename = "Total Allocated")]
    total_allocated: Value,
    #[serde(rename = "Total Reserved")]
    total_reserved: Value,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Allocate,
    Free,
    Failure,
}

/// What pairs a free with its allocation. Version 1.9 has only the size.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Key {
    Address(u64),
    Size(u64),
}

struct Change {
    time_us: f64,
    thread: usize,
    kind: Kind,
    key: Key,
    bytes: u64,
    /// Both after the change.
    total_allocated: Option<u64>,
    total_reserved: Option<u64>,
}

/// An operator, or a call in the user's Python.
struct Span {
    start_us: f64,
    end_us: f64,
    is_python: bool,
    holder: Holder,
}

/// The events that matter, in the file's order.
#[derive(Default)]
pub struct Recording {
    changes_by_gpu: BTreeMap<u64, Vec<Change>>,
    changes_on_cpu: Vec<Change>,
    threads: HashMap<String, usize>,
    spans_by_thread: Vec<Vec<Span>>,
    holders: Holders,
    used_bytes: usize,
}

impl Recording {
    pub fn add(&mut self, event: &Event) -> Result<()> {
        let name = event.name.as_str().unwrap_or_default();
        match (name, event.cat.as_str().unwrap_or_default(), &event.args) {
            ("[memory]" | "[OutOfMemory]", _, Some(args)) => self.add_change(name, event, args)?,
            (_, "cpu_op" | "Operator", _) if !name.starts_with("ProfilerStep#") => {
                let name = name.trim_start_matches("autograd::engine::evaluate_function: ");
                self.add_span(event, name.as_bytes(), false);
            }
            (_, "python_function", _) => {
                if let Some(frame) = program_frame(name) {
                    self.add_span(event, &frame, true);
                }
            }
            _ => {}
        }
        ensure!(
            self.used_bytes < MEMORY_BYTES,
            "the events are past the limit of {}",
            size(MEMORY_BYTES as u64)
        );
        Ok(())
    }

    fn add_change(&mut self, name: &str, event: &Event, args: &Arguments) -> Result<()> {
        let device_type =
            (args.device_type.as_u64()).context("a memory event lacks a whole 'Device Type'")?;
        let bytes = args
            .bytes
            .as_i64()
            .context("a memory event lacks a whole number of 'Bytes'")?;
        let time_us = event
            .ts
            .as_f64()
            .context("a memory event lacks a number as its 'ts'")?;
        let kind = match bytes {
            _ if name == "[OutOfMemory]" => Kind::Failure,
            0 => return Ok(()),
            1.. => Kind::Allocate,
            _ => Kind::Free,
        };
        let bytes = bytes.unsigned_abs();
        let address = args
            .addr
            .as_u64()
            .or(args.addr.as_i64().map(i64::cast_unsigned));
        let change = Change {
            time_us,
            thread: self.thread(event),
            kind,
            key: address.map_or(Key::Size(bytes), Key::Address),
            bytes,
            total_allocated: args.total_allocated.as_u64(),
            total_reserved: args.total_reserved.as_u64(),
        };
        self.used_bytes += size_of::<Change>();
        match (device_type, args.device_id.as_u64().unwrap_or(0)) {
            (DEVICE_TYPE_CPU, _) => self.changes_on_cpu.push(change),
            (_, gpu) => self.changes_by_gpu.entry(gpu).or_default().push(change),
        }
        Ok(())
    }

    fn add_span(&mut self, event: &Event, name: &[u8], is_python: bool) {
        if let (Some(start_us), Some(duration)) = (event.ts.as_f64(), event.dur.as_f64()) {
            let (thread, holder) = (self.thread(event), self.holders.get(name));
            self.used_bytes += size_of::<Span>() + holder.name().len();
            let span = Span {
                start_us,
                end_us: start_us + duration,
                is_python,
                holder,
            };
            self.spans_by_thread[thread].push(span);
        }
    }

    fn thread(&mut self, event: &Event) -> usize {
        // Old versions quote the numbers in some events and not in others.
        let name = format!("{}/{}", event.pid, event.tid).replace('"', "");
        *self.threads.entry(name).or_insert_with_key(|name| {
            self.used_bytes += name.len() + 4 * size_of::<Vec<Span>>();
            self.spans_by_thread.push(Vec::new());
            self.spans_by_thread.len() - 1
        })
    }
}

/// Names "train.py(12): step", unless it is PyTorch's own code or a built-in.
fn program_frame(name: &str) -> Option<Vec<u8>> {
    let (place, function) = name.split_once("): ")?;
    let (path, line) = place.rsplit_once('(')?;
    let frame = holder::python_frame(path.as_bytes(), line.as_bytes(), function.as_bytes());
    (!holder::is_framework(path.as_bytes())).then_some(frame)
}

/// One thread's spans, walked forward in time.
struct Thread {
    /// Latest first.
    upcoming: Vec<Span>,
    /// Outermost first.
    calls: Vec<Span>,
    outermost_operator: Option<Span>,
}

impl Thread {
    fn new(mut spans: Vec<Span>) -> Self {
        spans.sort_by(|a, b| {
            b.start_us
                .total_cmp(&a.start_us)
                .then(a.end_us.total_cmp(&b.end_us))
        });
        Self {
            upcoming: spans,
            calls: Vec::new(),
            outermost_operator: None,
        }
    }

    /// The innermost Python call that is under way or, without one, the outermost operator.
    fn holder_at(&mut self, time_us: f64) -> Holder {
        self.outermost_operator
            .take_if(|span| span.end_us < time_us);
        while let Some(span) = self.upcoming.pop_if(|span| span.start_us <= time_us) {
            if span.is_python {
                self.calls.push(span);
            } else if span.end_us >= time_us {
                self.outermost_operator.get_or_insert(span);
            }
        }
        while self.calls.pop_if(|span| span.end_us < time_us).is_some() {}
        let span = self.calls.last().or(self.outermost_operator.as_ref());
        span.map(|span| span.holder.clone()).unwrap_or_default()
    }
}

pub fn read(recording: Recording, wanted: Option<u64>, ledger: &mut Ledger) -> Result<()> {
    ledger.summary.format = "PyTorch profiler trace";
    let mut changes = recording.changes_on_cpu;
    if recording.changes_by_gpu.is_empty() && wanted.is_none() && !changes.is_empty() {
        ledger.note_gap(
            "it has only what the CPU allocated under the profiler",
            "the trace has no GPU memory, so this is the CPU's; tensors from before the profiler \
             started are missing"
                .into(),
        );
    } else {
        let advice = match changes.is_empty() {
            true => "record it with profile_memory=True",
            false => "without --gpu, the CPU's are read",
        };
        ensure!(
            !recording.changes_by_gpu.is_empty(),
            "the profiler trace has no [memory] events of a GPU; {advice}"
        );
        changes = super::choose_gpu(recording.changes_by_gpu, wanted, Vec::len, ledger)?;
    }
    changes.sort_by(|a, b| a.time_us.total_cmp(&b.time_us));
    if changes
        .iter()
        .all(|change| change.total_allocated.is_none())
    {
        ledger.note_gap(
            "it leaves out memory that is live throughout",
            "this version of the profiler records no totals, so memory that is live throughout, \
             such as weights, is missing"
                .into(),
        );
    }
    let mut threads: Vec<Thread> = recording
        .spans_by_thread
        .into_iter()
        .map(Thread::new)
        .collect();
    let mut blocks = Blocks {
        ledger,
        live: HashMap::default(),
        unseen: Vec::new(),
    };
    blocks.begin(&changes)?;
    for change in &changes {
        let holder = threads[change.thread].holder_at(change.time_us);
        blocks
            .apply(change, holder)
            .with_context(|| format!("at ts {}", change.time_us))?;
    }
    Ok(())
}

struct Blocks<'a, 'sink> {
    ledger: &'a mut Ledger<'sink>,
    /// Newest last.
    live: HashMap<Key, Vec<Slot>>,
    /// Stand-ins for memory that shows only in the totals.
    unseen: Vec<Slot>,
}

impl Blocks<'_, '_> {
    /// Allocates the blocks that are freed without an allocation, and one for all the rest.
    fn begin(&mut self, changes: &[Change]) -> Result<()> {
        let holder = Holder::new(BEFORE_RECORDING);
        let mut open: HashMap<Key, usize> = HashMap::default();
        let mut older = Vec::new();
        for change in changes {
            let is_known_address =
                matches!(change.key, Key::Address(_)) && open.contains_key(&change.key);
            match (change.kind, open.entry(change.key).or_default()) {
                (Kind::Allocate, count) => *count += 1,
                (Kind::Free, 0) if is_known_address => {}
                (Kind::Free, 0) => older.push(change),
                (Kind::Free, count) => *count -= 1,
                (Kind::Failure, _) => {}
            }
        }
        if let Some(bytes) = changes[0].total_reserved {
            self.ledger.set_recorded_reserved(bytes);
        }
        // Blocks allocated unseen during the recording are freed like older ones. Only as many
        // can be older as the first total has room for.
        let mut room = total_before(&changes[0]);
        older.retain(|change| match room {
            Some(bytes) if bytes < change.bytes => false,
            _ => {
                room = room.map(|bytes| bytes - change.bytes);
                true
            }
        });
        if let Some(bytes) = room.filter(|&bytes| bytes > 0) {
            self.unseen.push(
                self.ledger
                    .allocate_preexisting(Request::of(bytes), holder.clone())?,
            );
        }
        for change in older {
            let slot = self
                .ledger
                .allocate_preexisting(Request::of(change.bytes), holder.clone())?;
            self.live.entry(change.key).or_default().push(slot);
        }
        Ok(())
    }

    fn apply(&mut self, change: &Change, holder: Holder) -> Result<()> {
        self.ledger.set_time(Some(change.time_us as u64));
        if let Some(bytes) = change.total_reserved {
            self.ledger.set_recorded_reserved(bytes);
        }
        // An address that is taken again was freed, even if the trace missed that.
        if change.kind == Kind::Allocate && matches!(change.key, Key::Address(_)) {
            self.free(change.key)?;
        }
        if let Some(total) = total_before(change) {
            self.follow_total(total)?;
        }
        match change.kind {
            Kind::Allocate => {
                let slot = self.ledger.allocate(Request::of(change.bytes), holder)?;
                self.live.entry(change.key).or_default().push(slot);
            }
            Kind::Free => self.free(change.key)?,
            Kind::Failure => self
                .ledger
                .failed_request(Request::of(change.bytes), holder, None)?,
        }
        Ok(())
    }

    fn free(&mut self, key: Key) -> Result<()> {
        self.live
            .get_mut(&key)
            .and_then(Vec::pop)
            .map_or(Ok(()), |slot| self.ledger.free(slot))
    }

    /// Threads that the profiler does not watch move the totals without an event.
    fn follow_total(&mut self, total: u64) -> Result<()> {
        while let Some(slot) = self.unseen.pop_if(|_| self.ledger.live_bytes() > total) {
            self.ledger.free(slot)?;
        }
        let missing = total.saturating_sub(self.ledger.live_bytes());
        if missing > 0 && !self.ledger.is_unwinding() {
            self.unseen.push(
                self.ledger
                    .allocate(Request::of(missing), Holder::new(b"(not recorded)"))?,
            );
        }
        Ok(())
    }
}

fn total_before(change: &Change) -> Option<u64> {
    change.total_allocated.map(|total| match change.kind {
        Kind::Allocate => total.saturating_sub(change.bytes),
        Kind::Free => total.saturating_add(change.bytes),
        Kind::Failure => total,
    })
}
