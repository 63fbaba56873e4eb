//! Reads any kind of trace as one sequence of allocations and frees.

mod blocks;
mod document;
mod holder;
mod json;
mod ledger;
mod limits;
mod log;
mod pickle;
mod profiler;
mod repair;
mod snapshot;
mod source;
mod stacks;
mod step;
mod timeline;
mod viewer_page;

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, bail};
use indicatif::ProgressBar;

pub use holder::Holder;
pub use step::{Death, Op, Request, Sink, Slot, Step, Summary, Who};

use json::Json;
use ledger::Ledger;
use source::Source;

const GRAPHS_COUNT: &str = "memory that graphs hold counts as allocated, until they are gone";

/// Passes every step of the trace at `path` to `sink`. `gpu` defaults to the busiest.
pub fn read(path: &Path, gpu: Option<u64>, progress: &ProgressBar, sink: Sink) -> Result<Summary> {
    let mut ledger = Ledger::new(sink);
    Source::open(path, progress)
        .and_then(|source| read_by_content(source, gpu, &mut ledger))
        .with_context(|| path.display().to_string())?;
    ledger.finish()
}

fn read_by_content(source: Source, gpu: Option<u64>, ledger: &mut Ledger) -> Result<()> {
    let (start, source) = source.peek(8)?;
    if pickle::recognises(&start) {
        return snapshot::read(&pickle::parse(source.limit_expansion())?, gpu, ledger);
    }
    let (text, source) = source.decode_text().peek(limits::HEADER_BYTES)?;
    if viewer_page::recognises(&text) {
        let pickle = viewer_page::open(source.limit_expansion())?;
        return snapshot::read(&pickle::parse(pickle)?, gpu, ledger);
    }
    if let Some(layout) = log::Layout::find(&text) {
        if let Some(gpu) = gpu {
            ledger.note(format!(
                "a log holds one device, so --gpu {gpu} has no effect"
            ));
        }
        return log::read(source, &layout, ledger);
    }
    if !json::recognises(&text) {
        bail!(unrecognised(&text, source.gauge().was_cut_off()));
    }
    match json::parse(source.limit_expansion(), ledger)? {
        Json::Profiler(recording) => profiler::read(recording, gpu, ledger),
        Json::Timeline(timeline) => timeline.read(ledger),
        Json::Snapshot(document) => snapshot::read(&document, gpu, ledger),
    }
}

fn unrecognised(start: &[u8], cut_off: bool) -> String {
    const CONTAINERS: [(&[u8], &str); 5] = [
        (
            b"PK\x03\x04",
            "a zip archive: unpack it or, from a spreadsheet, save it as CSV",
        ),
        (b"\x28\xb5\x2f\xfd", "compressed with zstd: unpack it first"),
        (b"\xfd7zXZ", "compressed with xz: unpack it first"),
        (b"BZh", "compressed with bzip2: unpack it first"),
        (b"\x1f\x8b", "gzipped twice: unpack it once first"),
    ];
    if let Some((_, what)) = CONTAINERS
        .iter()
        .find(|(magic, _)| start.starts_with(magic))
    {
        return format!("the file is {what}");
    }
    if cut_off {
        return "the gzip data is cut off before anything can be recognised".into();
    }
    match start.trim_ascii().split(|&byte| byte == b'\n').next() {
        None | Some([]) => "the file is empty".into(),
        Some(line) => format!(
            "not a trace: line 1 is {}. Expected a Weir or RMM log (a header with the columns \
             Action, Pointer and Size, in the first {} KiB), or PyTorch's memory snapshot, profiler \
             trace or memory timeline",
            crate::words::quote(line),
            limits::HEADER_BYTES >> 10
        ),
    }
}

/// Takes the wanted GPU's part of a file, or the busiest one's; of equals, the first.
fn choose_gpu<Part, Load: Ord>(
    mut parts: BTreeMap<u64, Part>,
    wanted: Option<u64>,
    load: impl Fn(&Part) -> Load,
    ledger: &mut Ledger,
) -> Result<Part> {
    let list: Vec<String> = parts.keys().take(64).map(u64::to_string).collect();
    let list = list.join(", ");
    let busiest = parts
        .iter()
        .rev()
        .max_by_key(|(_, part)| load(part))
        .map(|(gpu, _)| *gpu);
    let busiest = busiest.context("the file holds no GPU memory")?;
    if wanted.is_none() && parts.len() > 1 {
        ledger.note(format!(
            "the file holds GPUs {list}; this is GPU {busiest}, the busiest (--gpu picks another)"
        ));
    }
    let gpu = wanted.unwrap_or(busiest);
    ledger.summary.gpu = Some(gpu);
    parts
        .remove(&gpu)
        .with_context(|| format!("the file holds nothing for GPU {gpu}; --gpu can be {list}"))
}
