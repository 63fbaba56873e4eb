//! PyTorch's memory snapshots: the segments at the end, and the latest events that led there.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use foldhash::{HashMap, HashSet};

use super::blocks::{Blocks, Keeper};
use super::document::{Document, Value};
use super::holder::{BEFORE_RECORDING, HELD_FOR_GRAPHS, Holder};
use super::ledger::Ledger;
use super::stacks::Stacks;
use super::step::Request;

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
    request: Request,
    holder: Holder,
    /// The private pool that it is in.
    pool: Option<u64>,
}

impl Block {
    /// An address that is taken again was freed, even if the trace missed that.
    fn allocate(self, blocks: &mut Blocks, ledger: &mut Ledger) -> Result<()> {
        blocks.free(self.address, None, None, ledger)?;
        let keeper = self.pool.map(Keeper::Arena);
        blocks.allocate(
            self.address,
            self.request,
            self.holder.into(),
            keeper,
            ledger,
        )
    }
}

enum Event {
    Allocate(Block),
    Free(Block),
    Reserve { bytes: u64, pool: Option<u64> },
    Release { bytes: u64, pool: Option<u64> },
    Failure(Block),
}

type Timed = (Event, Option<u64>);

impl Event {
    fn pool(&self) -> Option<u64> {
        match self {
            Self::Allocate(block) | Self::Free(block) => block.pool,
            Self::Reserve { pool, .. } | Self::Release { pool, .. } => *pool,
            Self::Failure(_) => None,
        }
    }

    fn filled_pool(&self) -> Option<u64> {
        self.pool().filter(|_| matches!(self, Self::Allocate(_)))
    }
}

/// The private pools' segments at the end: by address, each one's size and pool.
#[derive(Default)]
struct Pools(BTreeMap<u64, (u64, u64)>);

impl Pools {
    fn segments(&self) -> impl Iterator<Item = (u64, u64, u64)> {
        (self.0.iter()).map(|(&address, &(bytes, pool))| (address, bytes, pool))
    }

    fn at(&self, address: u64) -> Option<u64> {
        let (&start, &(bytes, pool)) = self.0.range(..=address).next_back()?;
        (address - start < bytes).then_some(pool)
    }
}

/// One number for a pair of them, and none for the default pool's (0, 0).
fn private_pool(id: Value) -> Option<u64> {
    let mut parts = id.items().ok()?.map(|part| part.number().unwrap_or(0));
    Some(parts.next()?.rotate_left(32) ^ parts.next()?).filter(|&pool| pool != 0)
}

/// PyTorch gives a freed block only to the stream that made it.
fn request(bytes: u64, stream: Value) -> Request {
    Request {
        bytes,
        stream: stream.number().unwrap_or(0),
        stays_on_stream: true,
    }
}

pub fn read(document: &Document, wanted: Option<u64>, ledger: &mut Ledger) -> Result<()> {
    let root = document.value(document.root);
    let gpus = split_by_gpu(root)?;
    let load = |gpu: &Gpu| (gpu.trace.map(|(_, events)| events), gpu.reserved_bytes);
    let gpu = super::choose_gpu(gpus, wanted, load, ledger)?;
    let index = ledger.summary.gpu.unwrap_or(0);

    let mut stacks = Stacks::default();
    let (mut last_blocks, mut pools) = (Vec::new(), Pools::default());
    for &(at, segment) in &gpu.segments {
        read_live_blocks(segment, &mut stacks, &mut last_blocks, &mut pools)
            .with_context(|| format!("segments[{at}]"))?;
    }
    if is_weirs(root) {
        return play_one_moment(last_blocks, ledger);
    }
    ledger.summary.format = "PyTorch memory snapshot";
    let (mut events, mut reader) = (
        Vec::new(),
        EventReader {
            stacks,
            pools: &pools,
            frees_when_asked: true,
        },
    );
    if let Some((trace, _)) = gpu.trace {
        // With skip_actions=["free_completed"], the requests are all there is to go by.
        let is_completed = |entry: Value| {
            entry
                .fields(["action"])
                .is_ok_and(|[it]| it.text() == Some(b"free_completed"))
        };
        reader.frees_when_asked = !trace.items()?.any(is_completed);
        for (at, entry) in trace.items()?.enumerate() {
            let event = reader.read(entry);
            events.extend(event.with_context(|| format!("device_traces[{index}][{at}]"))?);
        }
    }
    let has = |is_it: fn(&Event) -> bool| events.iter().any(|(event, _)| is_it(event));
    let (has_allocations, has_frees) = (
        has(|it| matches!(it, Event::Allocate(_))),
        has(|it| matches!(it, Event::Free(_))),
    );
    let lacks_frees = !has_frees && drop_unless_live(&mut events, &last_blocks);
    let is_late = play(events, last_blocks, (gpu.reserved_bytes, &pools), ledger)?;
    let (gap, note) = match (has_allocations, has_frees) {
        (false, false) => (
            "it has no history",
            "the snapshot has no history, so these are the blocks of one moment, not the run's \
             peak; call torch.cuda.memory._record_memory_history() before the run",
        ),
        _ if lacks_frees => (
            "its history has no frees",
            "the history has no frees, so these are the blocks of its last moment, not the run's \
             peak; leave \"free_completed\" out of skip_actions",
        ),
        _ if is_late || !has_allocations => (
            "its history begins after the run did",
            "the history begins after the run did, so an earlier peak would be missing; record \
             from the start, with a max_entries that holds it all",
        ),
        _ => return Ok(()),
    };
    ledger.note_gap(gap, note.into());
    Ok(())
}

/// For a history with no frees: keeps the allocations that the last blocks came from. Says whether
/// there were others.
fn drop_unless_live(events: &mut Vec<Timed>, last_blocks: &[Block]) -> bool {
    // Without segments there is nothing to go by.
    if last_blocks.is_empty() {
        return false;
    }
    let (mut live, before) = (
        last_blocks
            .iter()
            .map(|it| it.address)
            .collect::<HashSet<_>>(),
        events.len(),
    );
    events.reverse();
    events.retain(
        |(event, _)| !matches!(event, Event::Allocate(block) if !live.remove(&block.address)),
    );
    events.reverse();
    events.len() < before
}

fn is_weirs(root: Value) -> bool {
    let settings = root.fields(["allocator_settings"]);
    let allocator = settings.and_then(|[settings]| settings.fields(["allocator"]));
    allocator.is_ok_and(|[name]| name.text() == Some(b"weir"))
}

/// The trace in Weir's snapshot is there for the viewer's sake, and is no history.
fn play_one_moment(blocks: Vec<Block>, ledger: &mut Ledger) -> Result<()> {
    ledger.summary.format = "Weir pool snapshot";
    ledger.note_gap(
        "it has no history",
        "these are the blocks of one moment, not the run's peak; set $WEIR_LOG_DIR to record a run"
            .into(),
    );
    for block in blocks {
        ledger.allocate(Request::of(block.request.bytes), block.holder)?;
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

fn read_live_blocks(
    segment: Value,
    stacks: &mut Stacks,
    live: &mut Vec<Block>,
    pools: &mut Pools,
) -> Result<()> {
    let [address, size, blocks, stream, pool] = segment.fields([
        "address",
        "total_size",
        "blocks",
        "stream",
        "segment_pool_id",
    ])?;
    // Old versions give blocks no address, but blocks tile their segment.
    let (mut next_address, pool) = (whole_number(address, "address")?, private_pool(pool));
    (pools.0).extend(
        pool.zip(size.number())
            .map(|(pool, bytes)| (next_address, (bytes, pool))),
    );
    for (at, block) in blocks.items().context("blocks")?.enumerate() {
        let block = read_block(block, &mut next_address, stacks);
        let block = block.with_context(|| format!("blocks[{at}]"))?;
        live.extend(block.map(|(address, bytes, holder)| Block {
            address,
            request: request(bytes, stream),
            holder,
            pool,
        }));
    }
    Ok(())
}

/// Its address, its bytes and its holder.
fn read_block(
    block: Value,
    next_address: &mut u64,
    stacks: &mut Stacks,
) -> Result<Option<(u64, u64, Holder)>> {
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
    Ok(Some((
        address,
        requested.unwrap_or(size),
        stacks.holder(frames)?,
    )))
}

struct EventReader<'a> {
    stacks: Stacks,
    pools: &'a Pools,
    frees_when_asked: bool,
}

impl EventReader<'_> {
    /// Actions that change no figure, new ones included, give nothing.
    fn read(&mut self, entry: Value) -> Result<Option<Timed>> {
        let [action, address, size, time, frames, stream, pool_id] = entry.fields([
            "action", "addr", "size", "time_us", "frames", "stream", "pool_id",
        ])?;
        // Older versions say which pool it is only in the segments.
        let pool = match pool_id.is_list() {
            true => private_pool(pool_id),
            false => address.number().and_then(|at| self.pools.at(at)),
        };
        let bytes = || whole_number(size, "size");
        let block = |address, bytes, holder| Block {
            address,
            request: request(bytes, stream),
            holder,
            pool,
        };
        let address = || whole_number(address, "addr");
        let event = match action.text().context("'action' is missing")? {
            b"free_requested" if !self.frees_when_asked => return Ok(None),
            b"alloc" | b"free_requested" | b"free_completed" | b"free" if bytes()? == 0 => {
                return Ok(None);
            }
            b"alloc" => Event::Allocate(block(address()?, bytes()?, self.stacks.holder(frames)?)),
            b"free_requested" | b"free_completed" | b"free" => {
                Event::Free(block(address()?, bytes()?, Holder::default()))
            }
            b"segment_alloc" | b"segment_map" => Event::Reserve {
                bytes: bytes()?,
                pool,
            },
            b"segment_free" | b"segment_unmap" => Event::Release {
                bytes: bytes()?,
                pool,
            },
            b"oom" => Event::Failure(block(
                0,
                size.number().unwrap_or(0),
                self.stacks.holder(frames)?,
            )),
            _ => return Ok(None),
        };
        Ok(Some((event, time.number())))
    }
}

/// The blocks that were live before the first event: those freed unseen, and those never seen.
/// Takes the latter out of `last_blocks`.
fn blocks_before(events: &[Timed], last_blocks: &mut Vec<Block>) -> Vec<Block> {
    let mut seen = HashSet::default();
    let mut blocks = Vec::new();
    for (event, _) in events {
        match event {
            Event::Allocate(block) => _ = seen.insert(block.address),
            Event::Free(block) if seen.insert(block.address) => blocks.push(block.clone()),
            _ => {}
        }
    }
    blocks.extend(last_blocks.extract_if(.., |block| seen.insert(block.address)));
    blocks.sort_by_key(|block| block.address);
    blocks
}

/// Says whether the history begins after the run did.
fn play(
    events: Vec<Timed>,
    mut last_blocks: Vec<Block>,
    (last_reserved, pools): (u64, &Pools),
    ledger: &mut Ledger,
) -> Result<bool> {
    let growth = |event: &Event| match *event {
        Event::Reserve { bytes, .. } => i128::from(bytes),
        Event::Release { bytes, .. } => -i128::from(bytes),
        _ => 0,
    };
    let as_bytes = |reserved: i128| reserved.clamp(0, u64::MAX.into()) as u64;
    let total_growth: i128 = events.iter().map(|(event, _)| growth(event)).sum();
    let mut reserved = (i128::from(last_reserved) - total_growth).max(0);
    ledger.set_recorded_reserved(as_bytes(reserved));
    let had_segments = reserved > 0 && events.iter().any(|(event, _)| growth(event) != 0);

    let mut blocks = Blocks::default();
    let unknown = Holder::new(BEFORE_RECORDING);
    for mut block in blocks_before(&events, &mut last_blocks) {
        block.holder = Some(block.holder)
            .filter(|it| it.tag().is_some())
            .unwrap_or(unknown.clone());
        ledger.summary.preexisting_blocks += 1;
        block.allocate(&mut blocks, ledger)?;
    }
    let is_late = had_segments || ledger.summary.preexisting_blocks > 0;
    // Where the history does not show a pool being filled, all that it has at the end was there.
    let is_filled: HashSet<_> = events
        .iter()
        .filter_map(|(event, _)| event.filled_pool())
        .collect();
    let hold = |is_due: &dyn Fn(u64) -> bool, blocks: &mut Blocks, ledger: &mut Ledger| {
        let mut due = pools.segments().filter(|&(.., pool)| is_due(pool));
        due.try_for_each(|(address, bytes, pool)| {
            let who = Holder::new(HELD_FOR_GRAPHS).into();
            blocks.hold(
                address,
                Request::of(bytes),
                who,
                Keeper::Arena(pool),
                ledger,
            )
        })
    };
    hold(
        &|pool| is_late || !is_filled.contains(&pool),
        &mut blocks,
        ledger,
    )?;

    let lasting: HashSet<_> = pools.segments().map(|(.., pool)| pool).collect();
    let last_uses =
        (events.iter().enumerate()).filter_map(|(at, (event, _))| Some((event.pool()?, at)));
    let last_uses: HashMap<_, _> = last_uses
        .filter(|(pool, _)| !lasting.contains(pool))
        .collect();
    for (at, (event, time_us)) in events.into_iter().enumerate() {
        ledger.set_time(time_us);
        reserved += growth(&event);
        ledger.set_recorded_reserved(as_bytes(reserved));
        let ended = event.pool().filter(|pool| last_uses.get(pool) == Some(&at));
        match event {
            Event::Allocate(block) => block.allocate(&mut blocks, ledger)?,
            Event::Free(block) => _ = blocks.free(block.address, None, None, ledger)?,
            Event::Failure(block) => ledger.failed_request(block.request, block.holder, None)?,
            Event::Reserve { .. } | Event::Release { .. } => {}
        }
        ended.map_or(Ok(()), |pool| blocks.end(Keeper::Arena(pool), ledger))?;
    }
    // These reuse an address that the trace freed, so they came after its end.
    for block in last_blocks {
        if !blocks.is_live(block.address) {
            block.allocate(&mut blocks, ledger)?;
        }
    }
    if blocks.has_kept_any() {
        ledger.note(super::GRAPHS_COUNT.into());
    }
    Ok(is_late)
}
