//! What `weir run` prints at the end, from the records that forwarder/record.c leaves.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use crate::words::{count, decode, printable, size};

const PROCESSES_SHOWN: usize = 16;

/// One process that started the driver.
#[derive(Default)]
struct Record {
    pid: u64,
    name: String,
    /// By GPU.
    peaks: Vec<(u64, u64)>,
    refusals: u64,
    uncounted: Vec<String>,
    /// If it was not shown at once.
    last_verdict: Option<String>,
    kernels: Option<String>,
}

/// Without what could steer a terminal.
fn read(path: &Path) -> Option<String> {
    let bytes = fs::read(path).ok()?;
    let text = decode(bytes.split(|&byte| byte == 0).next()?);
    Some(text.lines().map(|it| printable(it, 4000) + "\n").collect())
}

impl Record {
    fn at(path: &Path) -> Option<Self> {
        let mut record = Self {
            last_verdict: read(&path.with_extension("verdict")),
            kernels: read(&path.with_extension("kernels")),
            ..Self::default()
        };
        // A process that was killed may have left half a line.
        for (key, value) in read(path)?.lines().filter_map(|line| line.split_once(' ')) {
            let numbers: Vec<u64> = value.split(' ').map_while(|it| it.parse().ok()).collect();
            match (key, &numbers[..]) {
                ("pid", &[pid]) => record.pid = pid,
                ("name", _) => record.name = value.into(),
                ("peak", &[gpu, bytes]) => record.peaks.push((gpu, bytes)),
                ("refusals", &[refusals]) => record.refusals = refusals,
                ("uncounted", _) => record.uncounted.push(value.into()),
                _ => {}
            }
        }
        Some(record)
    }

    fn has_news(&self) -> bool {
        !self.peaks.is_empty() || self.refusals > 0 || self.kernels.is_some()
    }

    fn describe(&self) -> String {
        let peak = |&(gpu, bytes): &(u64, u64)| format!("peak {} on GPU {gpu}", size(bytes));
        let mut facts = Vec::from_iter(self.peaks.iter().map(peak));
        if facts.is_empty() {
            facts.push("no memory".into());
        }
        if self.refusals > 0 {
            facts.push(format!("{} refused", count(self.refusals, "request")));
        }
        let (pid, name, facts) = (self.pid, &self.name, facts.join(", "));
        let verdict = (self.last_verdict.as_ref()).map(|text| format!("The last refusal: {text}"));
        let details: String = verdict.into_iter().chain(self.kernels.clone()).collect();
        format!("weir: process {pid} ({name}): {facts}\n{details}")
    }
}

pub fn of(folder: &Path, wants_kernels: bool) -> String {
    let paths = fs::read_dir(folder).into_iter().flatten().flatten();
    let paths = (paths.map(|entry| entry.path())).filter(|path| path.extension().is_none());
    let mut records: Vec<Record> = paths.filter_map(|path| Record::at(&path)).collect();
    if records.is_empty() {
        return "weir: the program never came through Weir, so nothing was counted or limited. It \
                did not start CUDA, or it opened the driver by a full path, or it cleared $LD_PRELOAD.\n"
            .into();
    }
    let uncounted = records.iter().flat_map(|record| record.uncounted.clone());
    let uncounted = Vec::from_iter(BTreeSet::from_iter(uncounted));

    records.retain(Record::has_news);
    let highest = |record: &Record| record.peaks.iter().map(|peak| peak.1).max();
    records.sort_by_key(|it| (Reverse((it.refusals > 0, highest(it))), it.pid));
    let shown = records.iter().take(PROCESSES_SHOWN);
    let mut text: String = shown.map(Record::describe).collect();
    match records.len() {
        0 => text += "weir: the program started CUDA, but left no peak\n",
        all if all > PROCESSES_SHOWN => {
            text += &format!("weir: and {} more\n", all - PROCESSES_SHOWN);
        }
        _ => {}
    }
    if wants_kernels && records.iter().all(|record| record.kernels.is_none()) {
        text += "weir: no kernel table: that takes CUPTI, and a program that ends by exit()\n";
    }
    if !uncounted.is_empty() {
        text += &format!("weir: not counted: {}\n", uncounted.join("; "));
    }
    text
}
