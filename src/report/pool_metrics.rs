//! A pool as Prometheus metrics.

use super::pool::Summary;
use super::prometheus::{Kind, Page, label};
use crate::stats::Stats;

/// The end of a family's name, its kind and help, and how to get its value.
type Family = (&'static str, Kind, &'static str, fn(&Stats) -> u64);

/// The first four are tags' figures too.
const FAMILIES: [Family; 9] = [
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
        "asleep_bytes",
        Kind::Gauge,
        "Live blocks that sleep, and hold no memory.",
        |s| s.asleep,
    ),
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
    let mut page = Page::default();
    write(&mut page, &[(labels(pool), pool)]);
    page.finish()
}

pub fn labels(pool: &Summary) -> String {
    let name = pool.name.clone().unwrap_or_else(|| pool.number.to_string());
    [
        label("device", pool.device.to_string()),
        label("pool", name),
    ]
    .join(",")
}

/// Each pool comes with its labels.
pub fn write(page: &mut Page, pools: &[(String, &Summary)]) {
    type Samples<'a> = &'a dyn Fn(&Summary) -> Vec<(Option<String>, u64)>;
    let mut family = |family: &str, kind, help, samples: Samples| {
        let all: Vec<_> = (pools.iter())
            .flat_map(|(labels, pool)| samples(pool).into_iter().map(move |one| (labels, one)))
            .collect();
        if !all.is_empty() {
            page.family(family, kind, help);
        }
        for (labels, (more, value)) in &all {
            let labels: Vec<_> = [*labels]
                .into_iter()
                .chain(more)
                .map(String::as_str)
                .collect();
            page.sample(family, &labels, value);
        }
    };
    for (figure, kind, help, value) in FAMILIES {
        family(&format!("weir_pool_{figure}"), kind, help, &|pool| {
            vec![(None, value(&pool.stats))]
        });
    }
    family(
        "weir_pool_limit_bytes",
        Kind::Gauge,
        "The pool's own limit.",
        &|pool| Vec::from_iter(pool.limit.map(|limit| (None, limit))),
    );
    family(
        "weir_pool_use_bytes",
        Kind::Gauge,
        "What the reserved bytes are doing.",
        &|pool| {
            let parts = pool.parts.named();
            parts
                .map(|(part, bytes)| (Some(label("use", part)), bytes))
                .into()
        },
    );
    for (figure, kind, help, value) in &FAMILIES[..4] {
        let sample = |(tag, stats): &(Vec<u8>, Stats)| (Some(label("tag", tag)), value(stats));
        family(&format!("weir_tag_{figure}"), *kind, help, &|pool| {
            pool.tags.iter().map(sample).collect()
        });
    }
}
