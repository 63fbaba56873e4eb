//! A recorded run, read from its file.

use std::io::{self, Write};
use std::path::Path;

use anyhow::Result;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::census::{Census, Peak};
use crate::tape::Tape;
use crate::trace::{self, Sink, Summary};

/// Read whole, for questions that take several passes.
pub struct Run {
    /// The file's.
    pub name: String,
    pub summary: Summary,
    pub tape: Tape,
    pub peak: Peak,
}

impl Run {
    pub fn load(path: &Path, gpu: Option<u64>) -> Result<Self> {
        Self::load_beside(path, gpu, &mut |_| Ok(()))
    }

    pub fn load_beside(path: &Path, gpu: Option<u64>, sink: Sink) -> Result<Self> {
        let (mut tape, mut census) = (Tape::new(), Census::default());
        let summary = read(path, gpu, &mut |step| {
            census.record(step, 0);
            tape.record(step).and_then(|()| sink(step))
        })?;
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        Ok(Self {
            name: if name == "-" {
                "standard input".into()
            } else {
                name.into()
            },
            summary,
            tape,
            peak: census.finish(),
        })
    }
}

/// In one pass. The notes go to standard error.
pub fn read(path: &Path, gpu: Option<u64>, sink: Sink) -> Result<Summary> {
    let progress = progress_bar(match path.is_file() {
        true => "Reading {wide_bar} {bytes} {percent:>3}% ({eta} left)",
        false => "Reading {bytes} ({bytes_per_sec})",
    });
    let summary = trace::read(path, gpu, &progress, sink);
    progress.finish_and_clear();
    for note in summary.iter().flat_map(|summary| &summary.notes) {
        _ = writeln!(io::stderr(), "weir: note: {note}");
    }
    summary
}

/// Drawn on standard error, and only if that is a terminal.
pub fn progress_bar(template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the template is valid");
    ProgressBar::no_length()
        .with_style(style)
        .with_finish(ProgressFinish::AndClear)
}
