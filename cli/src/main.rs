//! The `weir` command. It uses the library through its C API alone.
#![deny(unsafe_code)]

mod arguments;
mod census;
mod commands;
#[allow(unsafe_code)]
mod library;
mod output;
mod page;
mod replay;
mod search;
mod tape;
mod trace;
mod words;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;

use arguments::{Arguments, Command};

fn main() -> ExitCode {
    let command = Arguments::parse().command;
    if !matches!(command, Command::Doctor { .. }) {
        library::disable_logs();
    }
    let fitted = match &command {
        Command::Replay { input, card, form } => {
            commands::replay(input, card.capacity.as_deref(), form.json)
        }
        Command::Fit { input, form } => commands::fit(input, form.json),
        Command::Report {
            input,
            card,
            output,
        } => commands::report(input, card.capacity.as_deref(), output),
        Command::Doctor { form } => commands::doctor(form.json),
    };
    match fitted {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::from(1),
        Err(error) => {
            let message = words::printable(&format!("{error:#}"), 2000);
            _ = writeln!(io::stderr(), "weir: {message}");
            ExitCode::from(2)
        }
    }
}
