//! Recent spans in Chrome's trace event format, which Perfetto opens.

use std::cmp::Reverse;
use std::fmt::{self, Write};

use serde_json::Value;

use super::names::text;
use super::profile::{DEFAULT_STREAM, EntryKind, Memory, Slice, Trace};
use crate::device_name::DeviceName;

/// The format's microseconds, written digit by digit: an `f64` loses nanoseconds after 100 days.
struct Micros(u64);

impl fmt::Display for Micros {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{:03}", self.0 / 1000, self.0 % 1000)
    }
}

const PID: u32 = 1;

struct Writer {
    out: String,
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
    let names: Vec<Value> = (trace.entries.iter().map(|e| text(&e.name).into())).collect();

    let mut writer = Writer {
        out: format!(
            "{{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n\
             {{\"ph\":\"M\",\"name\":\"process_name\",\"pid\":{PID},\"tid\":0,\
             \"args\":{{\"name\":\"Weir {}\"}}}}",
            trace.device
        ),
        origin_ns: slices.iter().map(|slice| slice.begin_ns).fold(0, i64::min),
        tid: PID as usize,
    };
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
    writer.out + "\n]}\n"
}

impl Writer {
    fn event(&mut self, phase: char, tid: usize, fields: fmt::Arguments<'_>) {
        let _ = write!(
            self.out,
            ",\n{{\"ph\":\"{phase}\",\"pid\":{PID},\"tid\":{tid},{fields}}}"
        );
    }

    fn time(&self, ns: i64) -> Micros {
        Micros(ns.abs_diff(self.origin_ns))
    }

    fn track(&mut self, title: &str, source: EntryKind, slices: &[&Slice], names: &[Value]) {
        let (first_tid, mut lanes) = (self.tid + 1, Lanes::default());
        for slice in slices {
            let lane = lanes.place(slice.begin_ns, end_ns(slice));
            let tid = first_tid + lane;
            if tid > self.tid {
                self.tid = tid;
                let suffix = if lane > 0 { ", overlapping" } else { "" };
                let args = format!("\"args\":{{\"name\":\"{title}{suffix}\"}}");
                self.event('M', tid, format_args!("\"name\":\"thread_name\",{args}"));
            }
            let (name, kind) = (&names[slice.entry as usize], source.word());
            let (ts, dur, self_ns) = (self.time(slice.begin_ns), Micros(slice.ns), slice.self_ns);
            self.event(
                'X',
                tid,
                format_args!(
                    "\"name\":{name},\"cat\":\"{kind}\",\"ts\":{ts},\"dur\":{dur},\
                     \"args\":{{\"self_ns\":{self_ns}}}"
                ),
            );
        }
    }

    /// Writes the samples that differ from the one before, and the last.
    fn counters<'a>(&mut self, slices: impl Iterator<Item = &'a Slice>) {
        let both = |s: &Slice| [(s.begin_ns, s.memory[0]), (end_ns(s), s.memory[1])];
        let mut samples: Vec<(i64, Memory)> = slices.flat_map(both).collect();
        samples.sort_by_key(|sample| sample.0);
        let last = samples.last().copied();
        samples.dedup_by_key(|sample| sample.1);
        samples.extend(last.filter(|last| Some(last) != samples.last()));
        for (ns, memory) in samples {
            let (ts, allocated, reserved) = (self.time(ns), memory.allocated, memory.reserved);
            self.event(
                'C',
                0,
                format_args!(
                    "\"name\":\"memory\",\"ts\":{ts},\
                     \"args\":{{\"allocated_bytes\":{allocated},\"reserved_bytes\":{reserved}}}"
                ),
            );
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
