//! A pool as a snapshot for PyTorch's memory viewer. A block's tag, source and shape stand in for the
//! stack that PyTorch would show.
//!
//! The viewer opens on a timeline, and colours and labels only the events of a trace. A pool keeps
//! no history, so its trace allocates the live blocks afresh, tag by tag.

use std::cmp::Reverse;

use foldhash::HashMap;
use serde::Serialize;
use serde_json::{Value, json};

use super::json::{List, line};
use super::names::text_without;
use super::pool::{Layout, LiveBlock, Segment, Use};
use crate::extent::Extent;

/// The viewer makes an element for each event. It draws the other blocks from the segments.
const TRACED_BLOCKS: usize = 10_000;
/// It has ten colours, and one is for `NO_CATEGORY`.
const COLOURED_TAGS: usize = 9;
/// The viewer's own name. It throws if there are categories and this is not among them.
const NO_CATEGORY: &str = "unknown";

#[derive(Serialize)]
struct Snapshot<Segments> {
    allocator_settings: Value,
    device_traces: Vec<Vec<Value>>,
    segments: Segments,
}

#[derive(Serialize)]
struct WithBlocks<Blocks> {
    #[serde(flatten)]
    head: Value,
    blocks: Blocks,
}

pub fn render(layout: &Layout) -> String {
    let device = layout.device.gpu().unwrap_or(0);
    let settings = json!({
        "allocator": "weir",
        "note": "One moment of a pool. The timeline stacks its live blocks by tag; it is not time.",
    });
    let mut device_traces = vec![Vec::new(); device as usize];
    device_traces.push(trace(layout));
    line(&Snapshot {
        allocator_settings: settings,
        device_traces,
        segments: List(|| layout.segments.iter().map(|one| segment(one, device))),
    })
}

/// The largest tag first, and within a tag the largest block.
fn trace(layout: &Layout) -> Vec<Value> {
    let pieces = layout.segments.iter().flat_map(|segment| &segment.pieces);
    let mut blocks: Vec<&LiveBlock> = pieces
        .filter_map(|(_, used)| match used {
            Use::Live(block) => Some(block),
            Use::Pending | Use::Free => None,
        })
        .collect();
    let mut bytes_by_tag: HashMap<&[u8], u64> = HashMap::default();
    for block in &blocks {
        *bytes_by_tag.entry(&block.tag).or_default() += block.bytes;
    }
    blocks.sort_by_key(|block| Reverse(block.bytes));
    blocks.truncate(TRACED_BLOCKS);
    blocks.sort_by_key(|block| (Reverse(bytes_by_tag[&block.tag[..]]), &block.tag));

    let groups = blocks.chunk_by(|a, b| a.tag == b.tag).enumerate();
    let events = groups.flat_map(|(rank, group)| {
        let category = match rank {
            ..COLOURED_TAGS => tag_name(group[0]),
            _ => NO_CATEGORY.into(),
        };
        group.iter().map(move |block| {
            json!({
                "action": "alloc",
                "addr": block.address,
                "size": block.bytes,
                "stream": 0,
                "category": category,
                "frames": frames(block),
            })
        })
    });
    let end = json!({
        "action": "snapshot",
        "addr": 0,
        "size": 0,
        "stream": 0,
        "category": NO_CATEGORY,
        "frames": [frame("weir", "weir_pool_report")],
    });
    events.chain([end]).collect()
}

fn segment(segment: &Segment, device: u32) -> impl Serialize {
    let sum = |size: fn(&(Extent, Use)) -> u64| segment.pieces.iter().map(size).sum::<u64>();
    let head = json!({
        "device": device,
        "address": segment.extent.start,
        "total_size": segment.extent.size(),
        "allocated_size": sum(|(extent, used)| if let Use::Live(_) = used { extent.size() } else { 0 }),
        "active_size": sum(|(extent, used)| if let Use::Free = used { 0 } else { extent.size() }),
        "stream": 0,
        "segment_type": "large",
        "segment_pool_id": [0, 0],
        "frames": [frame("weir", "reserved memory")],
    });
    let blocks = List(|| (segment.pieces.iter()).map(|(extent, used)| block(*extent, used)));
    WithBlocks { head, blocks }
}

fn block(extent: Extent, used: &Use) -> Value {
    let (state, requested, frames) = match used {
        Use::Live(block) => ("active_allocated", block.bytes, frames(block)),
        Use::Pending => {
            let frames = vec![frame("tag", "(freed, but the device may still use it)")];
            ("active_pending_free", extent.size(), frames)
        }
        Use::Free => ("inactive", 0, Vec::new()),
    };
    json!({
        "address": extent.start,
        "size": extent.size(),
        "requested_size": requested,
        "state": state,
        "frames": frames,
    })
}

/// Never empty, or the viewer advises on PyTorch's settings.
fn frames(block: &LiveBlock) -> Vec<Value> {
    let mut frames = vec![frame("tag", &tag_name(block))];
    let source = Some(&block.source).filter(|source| !source.is_empty());
    frames.extend(source.map(|text| frame("source", &text_without(text, char::is_control))));
    frames.extend((block.shape()).map(|shape| frame("tensor", &shape.to_string())));
    frames
}

fn frame(kind: &str, name: &str) -> Value {
    json!({"filename": kind, "line": 0, "name": name})
}

fn tag_name(block: &LiveBlock) -> String {
    match &block.tag[..] {
        [] => "(untagged)".into(),
        tag => text_without(tag, char::is_control),
    }
}
