//! Draws the timeline.

use maud::{Markup, html};

use super::bands::{Bands, COLOURS};
use super::timeline::{Column, Timeline};
use crate::trace::Summary;
use crate::words::{number, size};

const WIDTH: f64 = 1120.0;
const HEIGHT: f64 = 290.0;
const LEFT: f64 = 76.0;
const RIGHT: f64 = WIDTH - 24.0;
const TOP: f64 = 24.0;
const BOTTOM: f64 = HEIGHT - 42.0;

struct Axes<'a> {
    timeline: &'a Timeline,
    top_bytes: u64,
}

impl Axes<'_> {
    fn x(&self, operations: u64) -> f64 {
        let share = operations as f64 / self.timeline.operations.max(1) as f64;
        super::round(LEFT + (RIGHT - LEFT) * share)
    }

    fn y(&self, bytes: u64) -> f64 {
        super::round(BOTTOM - (BOTTOM - TOP) * bytes as f64 / self.top_bytes as f64)
    }

    /// A stepped line through the columns that have a value; `filled` closes it along the axis.
    fn path(&self, value: impl Fn(usize, &Column) -> Option<u64>, filled: bool) -> String {
        let heights = self.timeline.columns.iter().enumerate();
        let heights: Vec<_> = heights
            .filter_map(|(at, it)| Some((at, self.y(value(at, it)?))))
            .collect();
        let mut path = String::new();
        for level in heights.chunk_by(|a, b| a.1 == b.1) {
            let ((first, y), (last, _)) = (level[0], level[level.len() - 1]);
            if path.is_empty() {
                let x = self.x(self.timeline.start_of(first));
                path = format!("M{x} {}", if filled { BOTTOM } else { y });
            }
            path += &format!("V{y}H{}", self.x(self.timeline.start_of(last + 1)));
        }
        if filled && !path.is_empty() {
            path += &format!("V{BOTTOM}Z");
        }
        path
    }
}

/// Marks `operation` with `label`.
pub fn render(
    (timeline, bands): (&Timeline, &Bands),
    summary: &Summary,
    operation: u64,
    label: &str,
) -> Markup {
    let columns = &timeline.columns;
    let tallest = |c: &Column| {
        Some(c.most_allocated)
            .max(c.reserved)
            .max(c.recorded_reserved)
    };
    let most_bytes = columns.iter().filter_map(tallest).max().unwrap_or(0).max(1);
    let needed_bytes = summary
        .death
        .as_ref()
        .map(|death| death.needed_bytes.min(2 * most_bytes));
    let most_bytes = most_bytes.max(needed_bytes.unwrap_or(0));
    let byte_tick = most_bytes.div_ceil(8).next_power_of_two();
    let axes = Axes {
        timeline,
        top_bytes: (most_bytes + most_bytes / 40).max(byte_tick),
    };
    let has_clock = columns
        .last()
        .is_some_and(|column| column.elapsed_us > Some(0));
    let elapsed_us = |operations: u64| {
        let column = columns
            .get(timeline.index_of(operations))
            .filter(|_| has_clock)?;
        column.elapsed_us
    };
    let marker = axes.x(operation.min(timeline.operations));
    html! {
        svg #timeline viewBox={"0 0 " (WIDTH) " " (HEIGHT)} role="img"
            aria-label="Memory by holder over time, and what was reserved" {
            @for bytes in (0..=axes.top_bytes).step_by(byte_tick as usize) {
                line.grid x1=(LEFT) x2=(RIGHT) y1=(axes.y(bytes)) y2=(axes.y(bytes)) {}
                text x=(LEFT - 8.0) y=(axes.y(bytes) + 4.0) text-anchor="end" {
                    (size(bytes).replace(".00 ", " "))
                }
            }
            path.reserved-area d=(axes.path(|_, column| column.reserved, true)) {}
            // Each is drawn over the taller ones.
            @for rank in (0..=COLOURS).rev() {
                @if bands.0.iter().any(|band| band[rank] > 0) {
                    path class={"band " (super::colour(Some(rank)))}
                        d=(axes.path(|at, _| Some(bands.0[at][..=rank].iter().sum()), true)) {}
                }
            }
            path.recorded d=(axes.path(|_, column| column.recorded_reserved, false)) {}
            path.reserved d=(axes.path(|_, column| column.reserved, false)) {}
            @for &after in &summary.failed_after {
                line.failed x1=(axes.x(after)) x2=(axes.x(after)) y1=(TOP) y2=(BOTTOM) {}
            }
            @if let Some((death, bytes)) = summary.death.as_ref().zip(needed_bytes) {
                circle.failed cx=(axes.x(death.operation - 1)) cy=(axes.y(bytes)) r="5" {
                    title { "With the request that failed: " (size(death.needed_bytes)) }
                }
            }
            line.marker x1=(marker) x2=(marker) y1=(TOP - 6.0) y2=(BOTTOM) {}
            text.strong x=(marker) y=(TOP - 10.0) text-anchor="middle" { (label) }

            text x=(LEFT - 16.0) y=(BOTTOM + 18.0) text-anchor="end" { "operation" }
            @for at in (0..=timeline.operations).step_by(round_tick(timeline.operations)) {
                text x=(axes.x(at)) y=(BOTTOM + 18.0) text-anchor="middle" { (number(at)) }
                @if let Some(elapsed_us) = elapsed_us(at) {
                    text x=(axes.x(at)) y=(BOTTOM + 34.0) text-anchor="middle" {
                        (duration(elapsed_us))
                    }
                }
            }
            @if has_clock {
                text x=(LEFT - 16.0) y=(BOTTOM + 34.0) text-anchor="end" { "time" }
            }
        }
    }
}

/// 1, 2 or 5 times a power of ten, for at most eight intervals.
fn round_tick(range: u64) -> usize {
    let least = range.div_ceil(8).max(1);
    let power = 10u64.pow(least.ilog10());
    let tick = [1, 2, 5]
        .map(|digit| digit * power)
        .into_iter()
        .find(|&tick| tick >= least);
    tick.unwrap_or(10 * power) as usize
}

fn duration(microseconds: u64) -> String {
    let seconds = microseconds as f64 / 1e6;
    match seconds {
        0.0 => "0".into(),
        ..1.0 => format!("{:.1} ms", seconds * 1e3),
        ..600.0 => format!("{seconds:.2} s"),
        _ => format!("{:.1} min", seconds / 60.0),
    }
}
