//! A profile as a person reads it.

use super::profile::{Entry, EntryKind, Profile, sum};
use super::table::table;
use crate::device_name::DeviceName;
use crate::stats::Level;
use crate::text::{Bytes, printable};

pub fn render(profile: &Profile) -> String {
    let device = profile.device;
    let (spans, kernels) = (
        profile.sorted(EntryKind::Span),
        profile.sorted(EntryKind::Kernel),
    );
    let mut sections = Vec::new();
    if !spans.is_empty() {
        sections.push(section(&format!("Spans on {device}"), &spans));
    }
    if !kernels.is_empty() {
        sections.push(section(&format!("Kernels on {device}"), &kernels));
    }
    if sections.is_empty() {
        return format!("No spans on {device}.\n");
    }
    sections.join("\n")
}

fn section(title: &str, entries: &[&Entry]) -> String {
    let whole_ns = sum(entries, |timing| timing.self_ns);
    let share = |ns: u64| format!("{:.1}%", 100.0 * ns as f64 / whole_ns.max(1) as f64);
    let row = |entry: &&Entry| {
        let timing = &entry.timing;
        let time = |ns| match timing.count {
            0 => "-".to_owned(),
            _ => duration(ns),
        };
        [
            share(timing.total_ns),
            time(timing.total_ns),
            time(timing.self_ns),
            timing.count.to_string(),
            time(timing.min_ns),
            time(timing.mean_ns),
            time(timing.p50_ns),
            time(timing.p99_ns),
            time(timing.max_ns),
            timing.dropped.to_string(),
            printable(&entry.name),
        ]
    };
    let headings = [
        "share", "total", "self", "count", "min", "mean", "p50", "p99", "max", "dropped", "name",
    ];
    format!(
        "{title}: {} measured, {} dropped, {} in all\n{}",
        sum(entries, |timing| timing.count),
        sum(entries, |timing| timing.dropped),
        duration(whole_ns),
        table(headings, entries.iter().map(row))
    )
}

/// In the largest unit that keeps the number at 1 or above, once it is rounded.
fn duration(ns: u64) -> String {
    match ns {
        0..1_000 => format!("{ns} ns"),
        1_000..999_995 => format!("{:.2} us", ns as f64 / 1e3),
        999_995..999_995_000 => format!("{:.2} ms", ns as f64 / 1e6),
        _ => format!("{:.2} s", ns as f64 / 1e9),
    }
}

/// What `log=on` prints after a span.
pub fn log_line(device: DeviceName, name: &[u8], allocated: Level, reserved: Level) -> String {
    let size = |bytes: u64| format!("{bytes} ({})", Bytes(bytes));
    format!(
        "weir: {device} allocated {}, reserved {}, peak allocated {}, peak reserved {} after {}\n",
        size(allocated.now),
        size(reserved.now),
        size(allocated.peak),
        size(reserved.peak),
        printable(name)
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_never_round_up_to_a_thousand() {
        let shown = [999, 1_000, 999_994, 999_999, 999_999_999].map(duration);
        assert_eq!(
            shown,
            ["999 ns", "1.00 us", "999.99 us", "1.00 ms", "1.00 s"]
        );
    }
}
