//! Snapshots of a profiler.

use std::cmp::Reverse;
use std::sync::Arc;

use crate::device_name::DeviceName;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Timing {
    pub count: u64,
    pub dropped: u64,
    pub total_ns: u64,
    pub self_ns: u64,
    pub min_ns: u64,
    pub max_ns: u64,
    pub mean_ns: u64,
    pub p50_ns: u64,
    pub p90_ns: u64,
    pub p99_ns: u64,
}

/// Kernels run inside spans, so the times of the two are never added up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum EntryKind {
    Span,
    Kernel,
}

impl EntryKind {
    pub fn word(self) -> &'static str {
        match self {
            Self::Span => "span",
            Self::Kernel => "kernel",
        }
    }
}

pub struct Entry {
    pub name: Arc<[u8]>,
    pub source: EntryKind,
    pub timing: Timing,
}

pub struct Profile {
    pub device: DeviceName,
    pub entries: Vec<Entry>,
}

impl Profile {
    /// The names that have had a span, the longest total first.
    pub fn sorted(&self, source: EntryKind) -> Vec<&Entry> {
        let listed = |entry: &&Entry| entry.source == source && entry.timing != Timing::default();
        let mut entries: Vec<_> = self.entries.iter().filter(listed).collect();
        entries.sort_by_key(|entry| (Reverse(entry.timing.total_ns), &entry.name));
        entries
    }
}

/// The sum of one figure over `entries`.
pub fn sum(entries: &[&Entry], figure: impl Fn(&Timing) -> u64) -> u64 {
    let figures = entries.iter().map(|entry| figure(&entry.timing));
    figures.fold(0, u64::saturating_add)
}

/// A device's bytes at one moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Memory {
    pub allocated: u64,
    pub reserved: u64,
}

/// The track of the legacy default stream.
pub const DEFAULT_STREAM: u64 = u64::MAX;

/// One span or kernel.
#[derive(Clone, Copy, Default)]
pub struct Slice {
    /// Its name's place among the entries.
    pub entry: u32,
    /// The number of its thread, or the id of its stream.
    pub track: u64,
    pub begin_ns: i64,
    pub ns: u64,
    pub self_ns: u64,
    /// At the calls that began and ended it. For a kernel, when its record came in.
    pub memory: [Memory; 2],
}

pub struct Trace {
    pub device: DeviceName,
    pub entries: Vec<Entry>,
    /// In the order in which they ended on each track.
    pub slices: Vec<Slice>,
}
