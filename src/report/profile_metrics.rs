//! A profile as Prometheus metrics.

use super::profile::{EntryKind, Profile, Timing};
use super::prometheus::{Kind, Page, label};

const DURATION: &str = "weir_profiler_duration_seconds";

/// A family's name, kind and help, and how to get its value.
type Family = (&'static str, Kind, &'static str, fn(&Timing) -> f64);

const FAMILIES: [Family; 4] = [
    (
        "weir_profiler_self_seconds_total",
        Kind::Counter,
        "Time in spans, less the spans inside them.",
        |timing| seconds(timing.self_ns),
    ),
    (
        "weir_profiler_dropped_total",
        Kind::Counter,
        "Spans and kernels that could not be measured.",
        |timing| timing.dropped as f64,
    ),
    (
        "weir_profiler_min_seconds",
        Kind::Gauge,
        "The shortest duration since the last clear.",
        |timing| if_measured(timing, timing.min_ns),
    ),
    (
        "weir_profiler_max_seconds",
        Kind::Gauge,
        "The longest duration since the last clear.",
        |timing| if_measured(timing, timing.max_ns),
    ),
];

pub fn render(profile: &Profile) -> String {
    let mut page = Page::default();
    write(&mut page, &[(labels(profile), profile)]);
    page.finish()
}

pub fn labels(profile: &Profile) -> String {
    label("device", profile.device.to_string())
}

/// Each profile comes with its labels.
pub fn write(page: &mut Page, profiles: &[(String, &Profile)]) {
    let mut series = Vec::new();
    for (labels, profile) in profiles {
        let entries = [EntryKind::Span, EntryKind::Kernel].map(|source| profile.sorted(source));
        series.extend(entries.into_iter().flatten().map(|entry| {
            let (kind, name) = (
                label("kind", entry.source.word()),
                label("name", &entry.name),
            );
            (format!("{labels},{kind},{name}"), &entry.timing)
        }));
    }
    let help = "Durations of spans and kernels since the last clear.";
    page.family(DURATION, Kind::Summary, help);
    for (labels, timing) in &series {
        let quantiles = [timing.p50_ns, timing.p90_ns, timing.p99_ns];
        for (quantile, ns) in ["0.5", "0.9", "0.99"].into_iter().zip(quantiles) {
            let quantile = label("quantile", quantile);
            page.sample(DURATION, &[labels, &quantile], if_measured(timing, ns));
        }
        let total = seconds(timing.total_ns);
        page.sample(&format!("{DURATION}_sum"), &[labels], total);
        page.sample(&format!("{DURATION}_count"), &[labels], timing.count);
    }
    for (name, kind, help, value) in FAMILIES {
        page.family(name, kind, help);
        for (labels, timing) in &series {
            page.sample(name, &[labels], value(timing));
        }
    }
}

fn seconds(ns: u64) -> f64 {
    ns as f64 / 1e9
}

/// Prometheus's word for a statistic of nothing is NaN.
fn if_measured(timing: &Timing, ns: u64) -> f64 {
    match timing.count {
        0 => f64::NAN,
        _ => seconds(ns),
    }
}
