//! What changed at the peak between two runs, by holder.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde_json::json;

use super::Answer;
use crate::run::Run;
use crate::words::{printable, size};

const ROWS_SHOWN: usize = 20;

fn change([before, after]: [u64; 2]) -> String {
    format!(
        "{}{}",
        if after < before { "-" } else { "+" },
        size(after.abs_diff(before))
    )
}

pub fn ask(runs: [&Run; 2]) -> Answer {
    let mut by_name = BTreeMap::<_, [u64; 2]>::new();
    for (side, run) in runs.iter().enumerate() {
        for holding in &run.peak.holdings {
            by_name.entry(holding.holder.name()).or_default()[side] += holding.bytes;
        }
    }
    let mut changed: Vec<_> = by_name.into_iter().filter(|(_, [a, b])| a != b).collect();
    changed.sort_by_key(|(_, [before, after])| Reverse(after.abs_diff(*before)));

    let peaks = runs.map(|run| run.peak.bytes);
    let [first, second] = runs.map(|run| printable(&run.name, 100));
    let mut findings = vec![format!(
        "The peak goes from {} in {first} to {} in {second}: {}.",
        size(peaks[0]),
        size(peaks[1]),
        change(peaks)
    )];
    let gap = |run: &Run| {
        Some(format!(
            "{} is not a whole run: {}.",
            printable(&run.name, 100),
            run.summary.gap?
        ))
    };
    findings.extend(runs.into_iter().filter_map(gap));
    findings.extend(changed.is_empty().then(|| "No holder has changed.".into()));

    let row = |name: &str, bytes: [u64; 2]| {
        vec![name.into(), size(bytes[0]), size(bytes[1]), change(bytes)]
    };
    let (shown, rest) = changed.split_at(changed.len().min(ROWS_SHOWN));
    let mut rows = vec![
        ["Holder", "Before", "After", "Change"]
            .map(String::from)
            .into(),
    ];
    rows.extend(shown.iter().map(|&(name, bytes)| row(name, bytes)));
    let others = [0, 1].map(|side| rest.iter().map(|(_, bytes)| bytes[side]).sum());
    rows.extend((!rest.is_empty()).then(|| row(&format!("({} others)", rest.len()), others)));

    let figures = |[before, after]: [u64; 2]| json!({"before_bytes": before, "after_bytes": after, "change_bytes": after as i64 - before as i64});
    let holder = |&(name, bytes): &(&str, [u64; 2])| {
        let mut holder = figures(bytes);
        holder["name"] = json!(name);
        holder
    };
    let mut json = figures(peaks);
    json["holders"] = changed.iter().map(holder).collect();
    json["notes"] = runs
        .iter()
        .flat_map(|run| run.summary.notes.clone())
        .collect();
    Answer {
        title: "What changed at the peak",
        findings,
        rows,
        json,
    }
}
