//! Draws blocks in the order of their addresses, in rows that read like text.

use maud::{Markup, html};

use super::bands::COLOURS;
use super::round;
use crate::census::{Block, Peak};
use crate::words::{count, printable, size};

const WIDTH: f64 = 1120.0;
const ROWS: u32 = 8;
const ROW_HEIGHT: f64 = 20.0;
const ROW_PITCH: f64 = 24.0;
/// Neighbours narrower than this many pixels are drawn as one, which bounds the page's size.
const THINNEST: f64 = 3.0;

/// A block, or several thin ones. It starts at `start` on the map, which shortens long gaps.
struct Run<'a> {
    start: u64,
    bytes: u64,
    blocks: u64,
    first_address: u64,
    largest: &'a Block,
}

struct Layout<'a> {
    runs: Vec<Run<'a>>,
    /// Their starts on the map, and their true lengths.
    long_gaps: Vec<(u64, u64)>,
    long_gap_bytes: u64,
    bytes_per_pixel: f64,
}

impl<'a> Layout<'a> {
    fn new(peak: &'a Peak) -> Self {
        let gap = |pair: &[Block]| {
            pair[1]
                .address
                .saturating_sub(pair[0].address + pair[0].bytes)
        };
        let gaps = || std::iter::once(0).chain(peak.blocks.windows(2).map(gap));
        let long_gap_bytes = (peak.bytes / 16).max(1);
        let length = peak.bytes as f64 + gaps().map(|g| g.min(long_gap_bytes) as f64).sum::<f64>();
        let bytes_per_pixel = length.max(1.0) / (WIDTH * f64::from(ROWS));
        let thinnest = (THINNEST * bytes_per_pixel) as u64;

        let (mut runs, mut long_gaps) = (Vec::<Run>::new(), Vec::new());
        let mut start = 0u64;
        for (block, gap) in peak.blocks.iter().zip(gaps()) {
            if gap > long_gap_bytes && long_gap_bytes > thinnest {
                long_gaps.push((start, gap));
            }
            start = start.saturating_add(gap.min(long_gap_bytes));
            match runs.last_mut() {
                Some(run) if block.bytes < thinnest && start - run.start < thinnest => {
                    run.bytes += block.bytes;
                    run.blocks += 1;
                    run.largest = std::cmp::max_by_key(run.largest, block, |block| block.bytes);
                }
                _ => runs.push(Run {
                    start,
                    bytes: block.bytes,
                    blocks: 1,
                    first_address: block.address,
                    largest: block,
                }),
            }
            start = start.saturating_add(block.bytes);
        }
        Self {
            runs,
            long_gaps,
            long_gap_bytes,
            bytes_per_pixel,
        }
    }

    /// One rectangle for each row that the range touches.
    fn outline(&self, start: u64, bytes: u64) -> String {
        let from = start as f64 / self.bytes_per_pixel;
        let to = from + (bytes as f64 / self.bytes_per_pixel).max(0.5);
        let mut path = String::new();
        for row in (0..ROWS).map(f64::from) {
            let (left, right) = ((from - row * WIDTH).max(0.0), (to - row * WIDTH).min(WIDTH));
            if left < right {
                // A hairline between wide neighbours shows where each ends.
                let width = round(right - left - if right - left > 4.0 { 0.7 } else { 0.0 });
                let (x, y) = (round(left), row * ROW_PITCH);
                path += &format!("M{x} {y}h{width}v{ROW_HEIGHT}H{x}z");
            }
        }
        path
    }
}

pub fn render(peak: &Peak) -> Markup {
    let layout = Layout::new(peak);
    let colour = |block: &Block| {
        let mut ranked = peak.holdings.iter().take(COLOURS);
        super::colour(ranked.position(|holding| holding.holder == block.holder))
    };
    html! {
        svg #map viewBox={"0 0 " (WIDTH) " " (f64::from(ROWS) * ROW_PITCH)} role="img"
            aria-label="Live blocks by address" {
            pattern #hatch width="6" height="6" patternUnits="userSpaceOnUse"
                patternTransform="rotate(45)" { rect width="2" height="6" {} }
            @for row in 0..ROWS {
                rect.empty y=(f64::from(row) * ROW_PITCH) width=(WIDTH) height=(ROW_HEIGHT) {}
            }
            @for &(start, bytes) in &layout.long_gaps {
                path.gap d=(layout.outline(start, layout.long_gap_bytes)) {
                    title { (size(bytes)) " of unused addresses, not to scale" }
                }
            }
            @for run in &layout.runs {
                path class=(colour(run.largest)) d=(layout.outline(run.start, run.bytes)) {
                    title {
                        @if run.blocks > 1 { (count(run.blocks, "block")) ", the largest of " }
                        (printable(run.largest.holder.name(), 48))
                        (format!("\n{} at {:#x}", size(run.bytes), run.first_address))
                    }
                }
            }
        }
        p.caption {
            "Each row spans " (size((layout.bytes_per_pixel * WIDTH) as u64)) " of addresses. "
            @if !layout.long_gaps.is_empty() { "Hatched gaps are longer than drawn. " }
            "Colours match the table below. Point at a block for its holder and size."
        }
    }
}
