//! The report: one page that has no script and loads nothing. maud escapes all text.

mod bands;
mod chart;
mod map;
mod timeline;

use maud::{DOCTYPE, Markup, PreEscaped, html};

pub use bands::Bands;
use bands::COLOURS;
pub use timeline::Timeline;

use crate::census::Peak;
use crate::output::Outcome;
use crate::questions::Answer;
use crate::words::{count, number, printable, share, size};

const HOLDERS: usize = 25;

pub fn render(
    file_name: &str,
    outcome: &Outcome,
    over_time: (&Timeline, &Bands),
    peak: &Peak,
    answers: &[Answer],
) -> String {
    let file_name = printable(file_name, 200);
    let moment = if outcome.failure.is_some() || outcome.summary.death.is_some() {
        "failure"
    } else {
        "peak"
    };
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy"
                    content="default-src 'none'; style-src 'unsafe-inline'";
                title { (file_name) " · Weir memory report" }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body {
                h1 { (file_name) }
                p.caption { (outcome.describe_trace()) ". Replayed by Weir on a virtual GPU." }
                @for note in &outcome.summary.notes { p.note { "Note: " (note) "." } }
                (figures(outcome))
                @if let Some(failure) = outcome.describe_failure() { pre #verdict { (failure) } }

                header { h2 { "Memory by holder over time" } (legend(outcome)) }
                (chart::render(over_time, outcome.summary, peak.operation, moment))
                (key(peak))

                header {
                    h2 { "Address map at the " (moment) }
                    span.caption {
                        (size(peak.bytes)) " in " (count(peak.blocks.len() as u64, "block"))
                        ", at operation " (number(peak.operation))
                    }
                }
                (map::render(peak))

                header { h2 { "Largest holders at the " (moment) } }
                (holders(peak))

                @for answer in answers { (section(answer)) }
            }
        }
    };
    page.into_string()
}

fn figures(outcome: &Outcome) -> Markup {
    html! {
        dl #figures {
            @for (name, bytes, remark) in outcome.peaks() {
                div {
                    dt { (name) }
                    dd title=(count(bytes, "byte")) { (size(bytes)) " " small { (remark) } }
                }
            }
        }
    }
}

fn legend(outcome: &Outcome) -> Markup {
    html! {
        ul.legend {
            li { i.reserved {} "reserved by Weir" }
            @if outcome.summary.recorded_peak_reserved_bytes.is_some() {
                li { i.recorded {} "reserved by PyTorch" }
            }
            @if !outcome.summary.failed_after.is_empty() {
                li { i.failed {} "a request failed in the recording" }
            }
        }
    }
}

fn key(peak: &Peak) -> Markup {
    html! {
        ul.legend {
            @for (rank, holding) in peak.holdings.iter().take(COLOURS).enumerate() {
                li class=(colour(Some(rank))) { i {} bdi { (printable(holding.holder.name(), 60)) } }
            }
            li.rest { i {} "all others" }
        }
    }
}

fn section(answer: &Answer) -> Markup {
    html! {
        section {
            header { h2 { (answer.title) } }
            p { (answer.findings.join(" ")) }
            @if let [head, rows @ ..] = &answer.rows[..] {
                @if !rows.is_empty() {
                    table {
                        thead { tr { @for cell in head { th { (cell) } } } }
                        tbody {
                            @for row in rows {
                                tr { @for cell in row { td { bdi { (printable(cell, 1000)) } } } }
                            }
                        }
                    }
                }
            }
        }
    }
}

fn holders(peak: &Peak) -> Markup {
    html! {
        table #holders {
            thead { tr {
                th { "Tag or line" } th { "Size" } th colspan="2" { "Share" }
                th { "Blocks" } th { "Largest block" }
            } }
            tbody {
                @for (rank, holding) in peak.largest(HOLDERS).iter().enumerate() {
                    @let share = share(holding.bytes, peak.bytes);
                    tr class=(colour(Some(rank))) {
                        td { i {} bdi { (printable(holding.holder.name(), 1000)) } }
                        td title=(count(holding.bytes, "byte")) { (size(holding.bytes)) }
                        td { (share) }
                        td.bar { div style={"width:" (share)} {} }
                        td { (number(holding.blocks)) }
                        td { (size(holding.largest_bytes)) }
                    }
                }
            }
        }
    }
}

/// The class of the holder with that rank.
fn colour(rank: Option<usize>) -> String {
    rank.filter(|&rank| rank < COLOURS)
        .map_or("rest".into(), |rank| format!("c{rank}"))
}

/// To a tenth of a pixel, which keeps coordinates short.
fn round(pixels: f64) -> f64 {
    (pixels * 10.0).round() / 10.0
}
