//! A profile as JSON, with the field names of `weir_timing`.

use serde_json::{Value, json};

use super::names::text;
use super::profile::{Entry, EntryKind, Profile, sum};

pub fn render(profile: &Profile) -> String {
    let (spans, kernels) = (
        profile.sorted(EntryKind::Span),
        profile.sorted(EntryKind::Kernel),
    );
    let report = json!({
        "device": profile.device.to_string(),
        "total_ns": sum(&spans, |timing| timing.self_ns),
        "dropped": sum(&spans, |timing| timing.dropped),
        "spans": list(&spans),
        "kernels": list(&kernels),
    });
    format!("{report:#}\n")
}

fn list(entries: &[&Entry]) -> Value {
    let object = |Entry { name, timing, .. }: &Entry| {
        json!({
            "name": text(name),
            "count": timing.count,
            "dropped": timing.dropped,
            "total_ns": timing.total_ns,
            "self_ns": timing.self_ns,
            "min_ns": timing.min_ns,
            "max_ns": timing.max_ns,
            "mean_ns": timing.mean_ns,
            "p50_ns": timing.p50_ns,
            "p90_ns": timing.p90_ns,
            "p99_ns": timing.p99_ns,
        })
    };
    entries.iter().copied().map(object).collect()
}
