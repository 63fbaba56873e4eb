//! `weir top`: a budget's members.

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use weir_rs::{Format, budget_report};

use crate::arguments::Top;
use crate::library::parse_size;
use crate::output::print;
use crate::words::printable;

const REDRAW_EVERY: Duration = Duration::from_millis(500);

pub fn show(top: &Top) -> Result<bool> {
    let named = (top.budget.clone())
        .or_else(|| std::env::var_os("WEIR_BUDGET").map(PathBuf::from))
        .filter(|path| !path.as_os_str().is_empty());
    let path = without_size(named.context("name the budget's file, or set $WEIR_BUDGET")?);
    if top.json {
        print(budget_report(&path, Format::Json)?.trim_end())?;
    } else if top.plain || !io::stdout().is_terminal() {
        print(budget_report(&path, Format::Text)?.trim_end())?;
    } else {
        follow(&path)?;
    }
    Ok(true)
}

/// PATH:SIZE will do for PATH, so that one text serves `--budget` too.
fn without_size(named: PathBuf) -> PathBuf {
    match named.to_str().and_then(|text| text.rsplit_once(':')) {
        Some((path, size)) if !named.exists() && parse_size(size.trim()).is_ok() => path.into(),
        _ => named,
    }
}

/// It changes no mode of the terminal, so any signal may end it.
fn follow(path: &Path) -> Result<()> {
    const HOME: &str = "\x1b[H";
    const CLEAR_LINE: &str = "\x1b[K";
    const CLEAR_BELOW: &str = "\x1b[J";
    let title = printable(&format!("{} (Ctrl-C ends)", path.display()), 200);
    let mut members = budget_report(path, Format::Text)?;
    loop {
        let lines = [&title, ""].into_iter().chain(members.lines());
        let page: String = lines.flat_map(|line| [line, CLEAR_LINE, "\n"]).collect();
        let mut terminal = io::stdout().lock();
        write!(terminal, "{HOME}{page}{CLEAR_BELOW}")?;
        terminal.flush()?;
        std::thread::sleep(REDRAW_EVERY);
        // A file that was deleted is soon made again by its members.
        members = budget_report(path, Format::Text)
            .unwrap_or_else(|error| printable(&error.to_string(), 400));
    }
}
