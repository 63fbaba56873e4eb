//! A pool as JSON, with the field names of `weir_stats` and `weir_oom`.

use serde_json::{Value, json};

use super::names::text;
use super::pool::{LiveBlock, SourceTotal, Summary};
use crate::stats::Stats;

pub fn render(pool: &Summary) -> String {
    let mut report = figures(&pool.stats);
    report["name"] = json!(pool.name);
    report["device"] = json!(pool.device.to_string());
    report["backend"] = json!(pool.backend);
    report["reserved_bytes"] = json!(pool.stats.reserved.now);
    report["peak_reserved_bytes"] = json!(pool.stats.reserved.peak);
    report["limit_bytes"] = json!(pool.limit);
    for (part, bytes) in pool.parts.named() {
        report[format!("{part}_bytes")] = json!(bytes);
    }
    report["tags"] = pool
        .tags
        .iter()
        .map(|(name, stats)| tag(name, stats))
        .collect();
    report["sources"] = pool.sources.iter().map(source).collect();
    report["largest_blocks"] = pool.largest.iter().map(block).collect();
    format!("{report:#}\n")
}

fn figures(stats: &Stats) -> Value {
    json!({
        "allocated_bytes": stats.allocated.now,
        "peak_allocated_bytes": stats.allocated.peak,
        "asleep_bytes": stats.asleep,
        "live_blocks": stats.counts.live_blocks(),
        "alloc_count": stats.counts.allocs,
        "free_count": stats.counts.frees,
        "oom_count": stats.counts.ooms,
    })
}

fn tag(name: &[u8], stats: &Stats) -> Value {
    let mut tag = figures(stats);
    tag["name"] = json!(text(name));
    tag
}

fn source(total: &SourceTotal) -> Value {
    json!({
        "name": text(&total.text),
        "allocated_bytes": total.bytes,
        "inferred_bytes": total.inferred_bytes,
        "live_blocks": total.blocks,
    })
}

/// The address is text, since many readers round numbers above 2^53.
fn block(block: &LiveBlock) -> Value {
    json!({
        "address": format!("{:#x}", block.address),
        "bytes": block.bytes,
        "tag": (!block.tag.is_empty()).then(|| text(&block.tag)),
        "source": (!block.source.is_empty()).then(|| text(&block.source)),
        "dtype": block.shape().map(|shape| shape.0.name()),
        "shape": block.shape().map(|shape| shape.1),
    })
}
