//! A pool as Prometheus metrics.

use super::pool::Summary;
use super::prometheus::{Kind, Page, label};
use crate::stats::Stats;

/// The end of a family's name, its kind and help, and how to get its value.
type Family = (&'static str, Kind, &'static str, fn(&Stats) -> u64);

/// The first three are tags' figures too.
const FAMILIES: [Family; 8] = [
    (
        "allocated_bytes",
        Kind::Gauge,
        "Live blocks, as requested.",
        |s| s.allocated.now,
    ),
    (
        "peak_allocated_bytes",
        Kind::Gauge,
        "The most that was allocated.",
        |s| s.allocated.peak,
    ),
    ("live_blocks", Kind::Gauge, "Blocks not yet freed.", |s| {
        s.counts.live_blocks()
    }),
    (
        "reserved_bytes",
        Kind::Gauge,
        "Memory held from the device.",
        |s| s.reserved.now,
    ),
    (
        "peak_reserved_bytes",
        Kind::Gauge,
        "The most that was reserved.",
        |s| s.reserved.peak,
    ),
    ("allocs_total", Kind::Counter, "Blocks allocated.", |s| {
        s.counts.allocs
    }),
    ("frees_total", Kind::Counter, "Blocks freed.", |s| {
        s.counts.frees
    }),
    (
        "ooms_total",
        Kind::Counter,
        "Requests that ran out of memory.",
        |s| s.counts.ooms,
    ),
];

pub fn render(pool: &Summary) -> String {
    let device = label("device", pool.device.to_string());
    let name = label(
        "pool",
        pool.name.clone().unwrap_or_else(|| pool.number.to_string()),
    );
    let mut page = Page::default();
    let mut family = |family: &str, kind, help, samples: &[(Option<String>, u64)]| {
        if !samples.is_empty() {
            page.family(family, kind, help);
        }
        for (more, value) in samples {
            let labels: Vec<_> = [&device, &name]
                .into_iter()
                .chain(more)
                .map(|l| l.as_str())
                .collect();
            page.sample(family, &labels, value);
        }
    };
    for (figure, kind, help, value) in FAMILIES {
        family(
            &format!("weir_pool_{figure}"),
            kind,
            help,
            &[(None, value(&pool.stats))],
        );
    }
    let limit = pool.limit.map(|limit| (None, limit));
    family(
        "weir_pool_limit_bytes",
        Kind::Gauge,
        "The pool's own limit.",
        limit.as_slice(),
    );
    let parts = pool
        .parts
        .named()
        .map(|(part, bytes)| (Some(label("use", part)), bytes));
    family(
        "weir_pool_use_bytes",
        Kind::Gauge,
        "What the reserved bytes are doing.",
        &parts,
    );
    for (figure, kind, help, value) in &FAMILIES[..3] {
        let sample = |(tag, stats): &(Vec<u8>, Stats)| (Some(label("tag", tag)), value(stats));
        let samples: Vec<_> = pool.tags.iter().map(sample).collect();
        family(&format!("weir_tag_{figure}"), *kind, help, &samples);
    }
    page.finish()
}
