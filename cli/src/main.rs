//! The `weir` command. It uses the library through its C API alone.
#![deny(unsafe_code)]

mod arguments;
mod census;
mod commands;
#[allow(unsafe_code)]
mod host_memory;
mod inference;
mod launch;
#[allow(unsafe_code)]
mod library;
mod output;
mod page;
mod questions;
mod replay;
mod run;
mod search;
mod tape;
mod top;
mod trace;
mod words;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;

use arguments::{Arguments, Command};

fn main() -> ExitCode {
    let command = Arguments::parse().command;
    let log_folder = std::env::var_os("WEIR_LOG_DIR");
    if !matches!(command, Command::Doctor { .. }) {
        library::disable_logs();
    }
    let fitted = match &command {
        Command::Run(launch) => return launch::run(launch, log_folder),
        Command::Top(top) => top::show(top),
        Command::Replay { input, card, form } => {
            commands::replay(input, card.capacity.as_deref(), form.json)
        }
        Command::Fit {
            input,
            second,
            batches,
            capacity,
            form,
        } => match second.as_ref().zip(batches.batch) {
            Some((second, batches)) => {
                commands::batch(input, second, batches, capacity.as_deref(), form.json)
            }
            None => commands::fit(input, form.json),
        },
        Command::Leaks {
            file,
            gpu,
            capacity,
            form,
        } => commands::leaks(file, gpu.number, capacity.as_deref(), form.json),
        Command::Diff {
            before,
            after,
            gpu,
            form,
        } => commands::diff([before, after], gpu.number, form.json),
        Command::Report {
            input,
            second,
            batches,
            card,
            output,
        } => commands::report(
            input,
            (second.as_deref(), batches.batch),
            card.capacity.as_deref(),
            output,
        ),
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
