//! Recent spans in Chrome's trace event format, which Perfetto opens.

use std::cmp::Reverse;

use serde::{Serialize, Serializer};
use serde_json::value::RawValue;

use super::json::line;
use super::names::text;
use super::profile::{DEFAULT_STREAM, EntryKind, Memory, Slice, Trace};
use crate::device_name::DeviceName;

/// The format's microseconds, written digit by digit: an `f64` loses nanoseconds after 100 days.
struct Micros(u64);

impl Serialize for Micros {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let digits = format!("{}.{:03}", self.0 / 1000, self.0 % 1000);
        (RawValue::from_string(digits).expect("a number")).serialize(serializer)
    }
}

const PID: u32 = 1;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Document<'a> {
    display_time_unit: &'static str,
    trace_events: Vec<Event<'a>>,
}

#[derive(Serialize)]
struct Event<'a> {
    ph: char,
    pid: u32,
    tid: usize,
    name: &'a str,
    #[serde(flatten)]
    rest: Rest,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Rest {
    Title {
        args: Args,
    },
    Slice {
        cat: &'static str,
        ts: Micros,
        dur: Micros,
        args: Args,
    },
    Sample {
        ts: Micros,
        args: Args,
    },
}

#[derive(Serialize)]
#[serde(untagged)]
enum Args {
    Title {
        name: String,
    },
    Slice {
        self_ns: u64,
    },
    Sample {
        allocated_bytes: u64,
        reserved_bytes: u64,
    },
}

struct Writer<'a> {
    events: Vec<Event<'a>>,
    /// Viewers refuse negative times.
    origin_ns: i64,
    /// The last thread id given to a track.
    tid: usize,
}

pub fn render(trace: &Trace) -> String {
    let source = |slice: &Slice| trace.entries[slice.entry as usize].source;
    let track = |slice: &Slice| (source(slice), slice.track.wrapping_sub(DEFAULT_STREAM));
    // Of two spans with the same times, the one that ended later is the outer one.
    let mut slices: Vec<_> = trace.slices.iter().rev().collect();
    slices.sort_by_key(|slice| (track(slice), slice.begin_ns, Reverse(slice.ns)));
    let names: Vec<_> = trace.entries.iter().map(|e| text(&e.name)).collect();

    let mut writer = Writer {
        events: Vec::new(),
        origin_ns: slices.iter().map(|slice| slice.begin_ns).fold(0, i64::min),
        tid: PID as usize,
    };
    writer.title(0, "process_name", format!("Weir {}", trace.device));
    for slices in slices.chunk_by(|a, b| track(a) == track(b)) {
        let source = source(slices[0]);
        // Viewers add the thread id, a second number, to the title.
        let title = match (source, trace.device, slices[0].track) {
            (EntryKind::Kernel, _, id) => format!("kernels of stream ({id})"),
            (_, DeviceName::Host, number) => format!("thread ({number})"),
            (_, _, DEFAULT_STREAM) => "default stream".to_owned(),
            (_, _, id) => format!("stream ({id})"),
        };
        writer.track(&title, source, slices, &names);
    }
    // A kernel's sample is taken late, so it serves only where there are no spans.
    let best = trace.slices.iter().map(source).min();
    writer.counters(trace.slices.iter().filter(|s| Some(source(s)) == best));
    line(&Document {
        display_time_unit: "ns",
        trace_events: writer.events,
    })
}

impl<'a> Writer<'a> {
    fn event(&mut self, ph: char, tid: usize, name: &'a str, rest: Rest) {
        self.events.push(Event {
            ph,
            pid: PID,
            tid,
            name,
            rest,
        });
    }

    fn title(&mut self, tid: usize, of: &'static str, name: String) {
        let args = Args::Title { name };
        self.event('M', tid, of, Rest::Title { args });
    }

    fn time(&self, ns: i64) -> Micros {
        Micros(ns.abs_diff(self.origin_ns))
    }

    fn track(&mut self, title: &str, source: EntryKind, slices: &[&Slice], names: &'a [String]) {
        let (first_tid, mut lanes) = (self.tid + 1, Lanes::default());
        for slice in slices {
            let lane = lanes.place(slice.begin_ns, end_ns(slice));
            let tid = first_tid + lane;
            if tid > self.tid {
                self.tid = tid;
                let suffix = if lane > 0 { ", overlapping" } else { "" };
                self.title(tid, "thread_name", format!("{title}{suffix}"));
            }
            let rest = Rest::Slice {
                cat: source.word(),
                ts: self.time(slice.begin_ns),
                dur: Micros(slice.ns),
                args: Args::Slice {
                    self_ns: slice.self_ns,
                },
            };
            self.event('X', tid, &names[slice.entry as usize], rest);
        }
    }

    /// Writes the samples that differ from the one before, and the last.
    fn counters<'s>(&mut self, slices: impl Iterator<Item = &'s Slice>) {
        let both = |s: &Slice| [(s.begin_ns, s.memory[0]), (end_ns(s), s.memory[1])];
        let mut samples: Vec<(i64, Memory)> = slices.flat_map(both).collect();
        samples.sort_by_key(|sample| sample.0);
        let last = samples.last().copied();
        samples.dedup_by_key(|sample| sample.1);
        samples.extend(last.filter(|last| Some(last) != samples.last()));
        for (ns, memory) in samples {
            let args = Args::Sample {
                allocated_bytes: memory.allocated,
                reserved_bytes: memory.reserved,
            };
            let ts = self.time(ns);
            self.event('C', 0, "memory", Rest::Sample { ts, args });
        }
    }
}

fn end_ns(slice: &Slice) -> i64 {
    slice.begin_ns.saturating_add_unsigned(slice.ns)
}

/// The slices of one thread id must nest, so one that merely overlaps moves to a further lane.
/// Each lane is the ends of its open slices, outermost first.
#[derive(Default)]
struct Lanes(Vec<Vec<i64>>);

impl Lanes {
    /// Slices must come in the order of their begins, and of equal begins the longest first.
    fn place(&mut self, begin_ns: i64, end_ns: i64) -> usize {
        let fits = |open: &mut Vec<i64>| {
            while open.pop_if(|end| *end <= begin_ns).is_some() {}
            open.last().is_none_or(|&outer_end| end_ns <= outer_end)
        };
        let lane = self.0.iter_mut().position(fits).unwrap_or(self.0.len());
        if lane == self.0.len() {
            self.0.push(Vec::new());
        }
        self.0[lane].push(end_ns);
        lane
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_partial_overlap_takes_another_lane() {
        let mut lanes = Lanes::default();
        let slices = [(0, 10), (0, 4), (4, 10), (5, 12), (6, 7), (8, 13), (10, 20)];
        let placed = slices.map(|(begin, end)| lanes.place(begin, end));
        assert_eq!(placed, [0, 0, 0, 1, 0, 2, 0]);
    }
}
