//! PyTorch's memory snapshots: the segments at the end, and the latest events that led there.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use foldhash::{HashMap, HashSet};

use super::document::{Document, Id, Value};
use super::holder::{self, BEFORE_RECORDING, Holder, Holders};
use super::ledger::{Ledger, Slot};
use super::limits::NAME_BYTES;

/// What reading a block costs in visits, so that sharing cannot multiply the blocks kept.
const VISITS_PER_BLOCK: usize = 64;

#[derive(Default)]
struct Gpu<'a> {
    trace: Option<(Value<'a>, usize)>,
    /// With their places in the file's list.
    segments: Vec<(usize, Value<'a>)>,
    reserved_bytes: u64,
}

#[derive(Clone)]
struct Block {
    address: u64,
    bytes: u64,
    holder: Holder,
}

enum Event {
    Allocate(Block),
    Free { address: u64, bytes: u64 },
    Reserve(u64),
    Release(u64),
    Failure(u64),
}

pub fn read(document: &Document, wanted: Option<u64>, ledger: &mut Ledger) -> Result<()> {
    let root = document.value(document.root);
    let gpus = split_by_gpu(root)?;
    let load = |gpu: &Gpu| (gpu.trace.map(|(_, events)| events), gpu.reserved_bytes);
    let gpu = super::choose_gpu(gpus, wanted, load, ledger)?;
    let index = ledger.summary.gpu.unwrap_or(0);

    let mut stacks = Stacks::default();
    let mut last_blocks = Vec::new();
    for &(at, segment) in &gpu.segments {
        read_live_blocks(segment, &mut stacks, &mut last_blocks)
            .with_context(|| format!("segments[{at}]"))?;
    }
    if is_weirs(root) {
        return play_one_moment(last_blocks, ledger);
    }
    ledger.summary.format = "PyTorch memory snapshot";
    let mut events = Vec::new();
    if let Some((trace, _)) = gpu.trace {
        for (at, entry) in trace.items()?.enumerate() {
            let event = read_event(entry, &mut stacks);
            events.extend(event.with_context(|| format!("device_traces[{index}][{at}]"))?);
        }
    }
    if !events
        .iter()
        .any(|(event, _)| matches!(event, Event::Allocate(_) | Event::Free { .. }))
    {
        ledger.note(
            "the snapshot has no history, so these are the blocks of one moment, not the run's \
             peak; call torch.cuda.memory._record_memory_history() before the run"
                .into(),
        );
    }
    play(events, last_blocks, gpu.reserved_bytes, ledger)
}

fn is_weirs(root: Value) -> bool {
    let settings = root.fields(["allocator_settings"]);
    let allocator = settings.and_then(|[settings]| settings.fields(["allocator"]));
    allocator.is_ok_and(|[name]| name.text() == Some(b"weir"))
}

/// The trace in Weir's snapshot is there for the viewer's sake, and is no history.
fn play_one_moment(blocks: Vec<Block>, ledger: &mut Ledger) -> Result<()> {
    ledger.summary.format = "Weir pool snapshot";
    ledger.note(
        "these are the blocks of one moment, not the run's peak; set $WEIR_LOG_DIR to record a run"
            .into(),
    );
    for block in blocks {
        ledger.allocate(block.bytes, block.holder)?;
    }
    Ok(())
}

fn split_by_gpu(root: Value) -> Result<BTreeMap<u64, Gpu>> {
    const NOT_A_SNAPSHOT: &str = "not a PyTorch memory snapshot: it has no list of 'segments'";
    let mut gpus: BTreeMap<u64, Gpu> = BTreeMap::new();
    // The oldest snapshots are just the list of segments.
    let mut segments = root;
    if !root.is_list() {
        let traces;
        [segments, traces] = root
            .fields(["segments", "device_traces"])
            .context(NOT_A_SNAPSHOT)?;
        ensure!(segments.is_list() || traces.is_list(), NOT_A_SNAPSHOT);
        for (trace, gpu) in traces.items().context("device_traces")?.zip(0..) {
            let events = trace
                .items()
                .with_context(|| format!("device_traces[{gpu}]"))?
                .len();
            if events > 0 {
                trace.visit(VISITS_PER_BLOCK)?;
                gpus.entry(gpu).or_default().trace = Some((trace, events));
            }
        }
    }
    for (at, segment) in segments.items().context("segments")?.enumerate() {
        let place = || format!("segments[{at}] of the snapshot");
        let [device, bytes] = segment
            .fields(["device", "total_size"])
            .with_context(place)?;
        let bytes = whole_number(bytes, "total_size").with_context(place)?;
        let gpu = gpus.entry(device.number().unwrap_or(0)).or_default();
        gpu.segments.push((at, segment));
        gpu.reserved_bytes = gpu.reserved_bytes.saturating_add(bytes);
    }
    Ok(gpus)
}

fn whole_number(value: Value, key: &str) -> Result<u64> {
    value
        .number()
        .with_context(|| format!("'{key}' is missing, or not a whole number from 0 up"))
}

fn read_live_blocks(segment: Value, stacks: &mut Stacks, live: &mut Vec<Block>) -> Result<()> {
    let [address, blocks] = segment.fields(["address", "blocks"])?;
    // Old versions give blocks no address, but blocks tile their segment.
    let mut next_address = whole_number(address, "address")?;
    for (at, block) in blocks.items().context("blocks")?.enumerate() {
        let block = read_block(block, &mut next_address, stacks);
        live.extend(block.with_context(|| format!("blocks[{at}]"))?);
    }
    Ok(())
}

fn read_block(block: Value, next_address: &mut u64, stacks: &mut Stacks) -> Result<Option<Block>> {
    block.visit(VISITS_PER_BLOCK)?;
    let [address, size, requested, state, mut frames, history] = block.fields([
        "address",
        "size",
        "requested_size",
        "state",
        "frames",
        "history",
    ])?;
    let size = whole_number(size, "size")?;
    let address = address.number().unwrap_or(*next_address);
    *next_address = address.saturating_add(size);
    // A block whose free is pending is still active: its `free_completed` is yet to come.
    if size == 0
        || !state
            .text()
            .context("'state' is missing")?
            .starts_with(b"active")
    {
        return Ok(None);
    }
    let mut requested = requested.number().filter(|&bytes| bytes > 0);
    if let Some(latest) = history.items().context("history")?.next() {
        let real_size;
        [real_size, frames] = latest.fields(["real_size", "frames"]).context("history")?;
        requested = requested.or(real_size.number().filter(|&bytes| bytes > 0));
    }
    Ok(Some(Block {
        address,
        bytes: requested.unwrap_or(size),
        holder: stacks.holder(frames)?,
    }))
}

/// An event and its time. Actions that change no figure, new ones included, give nothing.
fn read_event(entry: Value, stacks: &mut Stacks) -> Result<Option<(Event, Option<u64>)>> {
    let [action, address, size, time, frames] =
        entry.fields(["action", "addr", "size", "time_us", "frames"])?;
    let address = || whole_number(address, "addr");
    let bytes = || whole_number(size, "size");
    let event = match action.text().context("'action' is missing")? {
        b"alloc" | b"free_completed" | b"free" if bytes()? == 0 => return Ok(None),
        b"alloc" => {
            let holder = stacks.holder(frames)?;
            Event::Allocate(Block {
                address: address()?,
                bytes: bytes()?,
                holder,
            })
        }
        b"free_completed" | b"free" => Event::Free {
            address: address()?,
            bytes: bytes()?,
        },
        b"segment_alloc" | b"segment_map" => Event::Reserve(bytes()?),
        b"segment_free" | b"segment_unmap" => Event::Release(bytes()?),
        b"oom" => Event::Failure(size.number().unwrap_or(0)),
        _ => return Ok(None),
    };
    Ok(Some((event, time.number())))
}

/// The blocks that were live before the first event: those freed unseen, and those never seen.
/// Takes the latter out of `last_blocks`.
fn blocks_before(events: &[(Event, Option<u64>)], last_blocks: &mut Vec<Block>) -> Vec<Block> {
    let mut seen = HashSet::default();
    let mut blocks = Vec::new();
    for (event, _) in events {
        match *event {
            Event::Allocate(Block { address, .. }) => _ = seen.insert(address),
            Event::Free { address, bytes } if seen.insert(address) => {
                blocks.push(Block {
                    address,
                    bytes,
                    holder: Holder::default(),
                });
            }
            _ => {}
        }
    }
    blocks.extend(last_blocks.extract_if(.., |block| seen.insert(block.address)));
    blocks.sort_by_key(|block| block.address);
    blocks
}

fn play(
    events: Vec<(Event, Option<u64>)>,
    mut last_blocks: Vec<Block>,
    last_reserved: u64,
    ledger: &mut Ledger,
) -> Result<()> {
    let growth = |event: &Event| match *event {
        Event::Reserve(bytes) => i128::from(bytes),
        Event::Release(bytes) => -i128::from(bytes),
        _ => 0,
    };
    let as_bytes = |reserved: i128| reserved.clamp(0, u64::MAX.into()) as u64;
    let total_growth: i128 = events.iter().map(|(event, _)| growth(event)).sum();
    let mut reserved = (i128::from(last_reserved) - total_growth).max(0);
    ledger.set_recorded_reserved(as_bytes(reserved));

    let mut live: HashMap<u64, Slot> = HashMap::default();
    let unknown = Holder::new(BEFORE_RECORDING);
    for block in blocks_before(&events, &mut last_blocks) {
        let holder = if block.holder.tag().is_some() {
            block.holder
        } else {
            unknown.clone()
        };
        live.insert(
            block.address,
            ledger.allocate_preexisting(block.bytes, holder)?,
        );
    }
    for (event, time_us) in events {
        ledger.set_time(time_us);
        reserved += growth(&event);
        ledger.set_recorded_reserved(as_bytes(reserved));
        match event {
            Event::Allocate(block) => {
                // An address that is taken again was freed, even if the trace missed that.
                live.remove(&block.address)
                    .map_or(Ok(()), |slot| ledger.free(slot))?;
                live.insert(block.address, ledger.allocate(block.bytes, block.holder)?);
            }
            Event::Free { address, .. } => {
                live.remove(&address)
                    .map_or(Ok(()), |slot| ledger.free(slot))?;
            }
            Event::Failure(bytes) => ledger.failed_request(bytes),
            Event::Reserve(_) | Event::Release(_) => {}
        }
    }
    // These reuse an address that the trace freed, so they came after its end.
    for block in last_blocks
        .into_iter()
        .filter(|block| !live.contains_key(&block.address))
    {
        ledger.allocate(block.bytes, block.holder)?;
    }
    Ok(())
}

/// How well a frame says who wanted the memory, from worst to best.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Native,
    /// An autograd node. The backward pass runs on threads that have no Python stack.
    Backward,
    Framework,
    Program,
}

/// Names stacks, looking at each shared list and frame once.
#[derive(Default)]
struct Stacks {
    by_list: HashMap<Id, Holder>,
    by_frame: HashMap<Id, (Rank, Holder)>,
    holders: Holders,
}

impl Stacks {
    fn holder(&mut self, frames: Value) -> Result<Holder> {
        if !frames.is_list() {
            return Ok(Holder::default());
        }
        if let Some(holder) = self.by_list.get(&frames.id) {
            return Ok(holder.clone());
        }
        let mut best = (Rank::Native, Holder::default());
        // Innermost first, so of equals the first wins.
        for frame in frames.items()? {
            let (rank, holder) = self.frame(frame).context("frames")?;
            if rank > best.0 {
                best = (rank, holder);
            }
        }
        self.by_list.insert(frames.id, best.1.clone());
        Ok(best.1)
    }

    fn frame(&mut self, frame: Value) -> Result<(Rank, Holder)> {
        if let Some(known) = self.by_frame.get(&frame.id) {
            return Ok(known.clone());
        }
        let [path, line, function] = frame.fields(["filename", "line", "name"])?;
        let [path, function] = [path, function].map(|value| {
            let text = value.text().unwrap_or_default();
            &text[..text.len().min(NAME_BYTES)]
        });
        frame.visit((path.len() + function.len()) / 16)?;
        let (rank, name) = if is_python(path) {
            let line = line.number().unwrap_or(0).to_string();
            let rank = if holder::is_framework(path) {
                Rank::Framework
            } else {
                Rank::Program
            };
            (rank, holder::python_frame(path, line.as_bytes(), function))
        } else if path == b"tag" {
            // Where Weir's snapshots keep a block's tag.
            (Rank::Program, function.to_vec())
        } else if let Some(node) = autograd_node(function) {
            (Rank::Backward, [node, b" (backward pass)"].concat())
        } else {
            (Rank::Native, Vec::new())
        };
        let known = (rank, self.holders.get(&name));
        self.by_frame.insert(frame.id, known.clone());
        Ok(known)
    }
}

/// Files, "<stdin>" and the like, and notebook cells.
fn is_python(path: &[u8]) -> bool {
    path.ends_with(b".py") || path.ends_with(b".ipynb") || path.starts_with(b"<")
}

fn autograd_node(function: &[u8]) -> Option<&[u8]> {
    let name = function.strip_prefix(b"torch::autograd::generated::")?;
    name.split(|&byte| byte == b':')
        .next()
        .filter(|&node| node != b"details")
}
