//! A pool as a snapshot for PyTorch's memory viewer. A block's tag and shape stand in for the
//! stack that PyTorch would show.

use serde_json::{Value, json};

use super::names::text_without;
use super::pool::{Layout, LiveBlock, Segment, Use};
use crate::span::Span;

pub fn render(layout: &Layout) -> String {
    let device = layout.device.gpu().unwrap_or(0);
    let traces = json!(vec![[(); 0]; device as usize + 1]);
    let segments = list(
        layout
            .segments
            .iter()
            .map(|segment| self::segment(segment, device)),
    );
    format!("{{\"device_traces\":{traces},\"segments\":{segments}}}\n")
}

/// From items that are already text: a tree of a million blocks would take gigabytes.
fn list(items: impl Iterator<Item = String>) -> String {
    format!("[{}]", items.collect::<Vec<_>>().join(","))
}

fn segment(segment: &Segment, device: u32) -> String {
    let sum = |size: fn(&(Span, Use)) -> u64| segment.pieces.iter().map(size).sum::<u64>();
    let head = json!({
        "device": device,
        "address": segment.span.start,
        "total_size": segment.span.size(),
        "allocated_size": sum(|(span, used)| if let Use::Live(_) = used { span.size() } else { 0 }),
        "active_size": sum(|(span, used)| if let Use::Free = used { 0 } else { span.size() }),
        "stream": 0,
        "segment_type": "large",
        "segment_pool_id": [0, 0],
        "frames": [],
    });
    let blocks = list(
        segment
            .pieces
            .iter()
            .map(|(span, used)| block(*span, used).to_string()),
    );
    format!(
        "{},\"blocks\":{blocks}}}",
        head.to_string().trim_end_matches('}')
    )
}

fn block(span: Span, used: &Use) -> Value {
    let (state, requested, frames) = match used {
        Use::Live(block) => ("active_allocated", block.bytes, frames(block)),
        Use::Pending => ("active_pending_free", span.size(), Vec::new()),
        Use::Free => ("inactive", 0, Vec::new()),
    };
    json!({
        "address": span.start,
        "size": span.size(),
        "requested_size": requested,
        "state": state,
        "frames": frames,
    })
}

/// The innermost comes first.
fn frames(block: &LiveBlock) -> Vec<Value> {
    let tag = (!block.tag.is_empty()).then(|| ("tag", text_without(&block.tag, char::is_control)));
    let shape = block.shape().map(|shape| ("tensor", shape.to_string()));
    let frame = |(kind, name)| json!({"filename": kind, "line": 0, "name": name});
    tag.into_iter().chain(shape).map(frame).collect()
}
