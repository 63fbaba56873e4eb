//! A shared budget and its members.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde_json::json;

use super::prometheus::{Kind, Page, label};
use super::table::table;
use crate::text::{Bytes, printable};

pub struct Holder {
    pub device: String,
    pub budget_bytes: u64,
    /// In the member's own namespace.
    pub pid: u32,
    pub name: String,
    pub held_bytes: u64,
    /// What a request of its own is waiting for.
    pub wanted_bytes: u64,
}

/// Each device's, the largest first.
fn by_device(holders: &[Holder]) -> BTreeMap<&str, Vec<&Holder>> {
    let mut devices = BTreeMap::<_, Vec<_>>::new();
    holders
        .iter()
        .for_each(|it| devices.entry(&*it.device).or_default().push(it));
    devices
        .values_mut()
        .for_each(|all| all.sort_by_key(|it| (Reverse(it.held_bytes), it.pid)));
    devices
}

fn held(holders: &[&Holder]) -> u64 {
    holders.iter().map(|holder| holder.held_bytes).sum()
}

/// For a verdict.
pub fn sentence(holders: &[Holder]) -> String {
    const SHOWN: usize = 8;
    let all = by_device(holders)
        .into_values()
        .flatten()
        .take(SHOWN)
        .map(|holder| {
            let whose = if holder.pid == std::process::id() {
                "this process"
            } else {
                "process"
            };
            let name = printable(holder.name.as_bytes());
            format!(
                "{whose} {} ({name}) {}",
                holder.pid,
                Bytes(holder.held_bytes)
            )
        });
    all.collect::<Vec<_>>().join("; ")
}

pub fn text(holders: &[Holder]) -> String {
    let part = |(device, holders): (&str, Vec<&Holder>)| {
        let row = |holder: &&Holder| {
            let wanted = if holder.wanted_bytes > 0 {
                Bytes(holder.wanted_bytes).to_string()
            } else {
                "-".into()
            };
            [
                Bytes(holder.held_bytes).to_string(),
                wanted,
                holder.pid.to_string(),
                printable(holder.name.as_bytes()),
            ]
        };
        let rows = table(
            ["held", "short of", "pid", "program"],
            holders.iter().map(row),
        );
        let (device, budget) = (printable(device.as_bytes()), Bytes(holders[0].budget_bytes));
        format!("{device}: {} of {budget}\n{rows}", Bytes(held(&holders)))
    };
    match holders.is_empty() {
        true => "The budget has no members.\n".into(),
        false => by_device(holders)
            .into_iter()
            .map(part)
            .collect::<Vec<_>>()
            .join("\n"),
    }
}

pub fn json(holders: &[Holder]) -> String {
    let member = |it: &&Holder| json!({"pid": it.pid, "name": it.name, "held_bytes": it.held_bytes, "wanted_bytes": it.wanted_bytes});
    let devices = by_device(holders).into_iter().map(|(device, holders)| {
        json!({
            "device": device,
            "budget_bytes": holders[0].budget_bytes,
            "held_bytes": held(&holders),
            "members": Vec::from_iter(holders.iter().map(member)),
        })
    });
    format!("{:#}\n", json!({"devices": Vec::from_iter(devices)}))
}

pub fn metrics(holders: &[Holder]) -> String {
    const BUDGET: &str = "weir_budget_bytes";
    const MEMBER: &str = "weir_budget_member_bytes";
    let (devices, mut page) = (by_device(holders), Page::default());
    page.family(
        BUDGET,
        Kind::Gauge,
        "The most that the members may hold together.",
    );
    for (device, holders) in &devices {
        page.sample(BUDGET, &[&label("device", device)], holders[0].budget_bytes);
    }
    // Members in different containers may have the same pid and name.
    let mut series = BTreeMap::<_, u64>::new();
    for holder in holders {
        let labels = [
            label("device", &holder.device),
            label("pid", holder.pid.to_string()),
            label("name", &holder.name),
        ];
        *series.entry(labels.join(",")).or_default() += holder.held_bytes;
    }
    page.family(MEMBER, Kind::Gauge, "What one member holds.");
    series
        .iter()
        .for_each(|(labels, bytes)| page.sample(MEMBER, &[labels], bytes));
    page.finish()
}
