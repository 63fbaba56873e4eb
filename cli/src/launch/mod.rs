//! `weir run`: starts a program with the forwarder in front of its driver, and reports on it.

#[allow(unsafe_code)]
mod child;
#[allow(unsafe_code)]
mod driver;
mod links;
mod settings;
mod summary;

use std::ffi::OsString;
use std::io::{self, ErrorKind, Write};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};

use crate::arguments::Launch;
use crate::words::printable;

/// As `env` and `timeout` have them.
const OWN_FAILURE: u8 = 125;
const CANNOT_RUN: u8 = 126;
const NOT_FOUND: u8 = 127;

/// `inherited_logs` is what `$WEIR_LOG_DIR` was.
pub fn run(launch: &Launch, inherited_logs: Option<OsString>) -> ExitCode {
    supervise(launch, inherited_logs).unwrap_or_else(|error| {
        complain(&format!("{error:#}"));
        ExitCode::from(OWN_FAILURE)
    })
}

fn complain(message: &str) {
    _ = writeln!(io::stderr(), "weir: {}", printable(message, 2000));
}

fn supervise(launch: &Launch, inherited_logs: Option<OsString>) -> Result<ExitCode> {
    let (program, arguments) = launch.command.split_first().context("no command")?;
    let mut command = Command::new(program);
    command.args(arguments);

    let driver = driver::find()?;
    settings::pass_on(launch, inherited_logs, &mut command)?;
    let signals = child::Signals::hold();
    let records = tempfile::Builder::new()
        .prefix("weir-run-")
        .tempdir_in(std::path::absolute(std::env::temp_dir())?)
        .context("cannot make a temporary folder; set $TMPDIR")?;
    links::put_in_front(&driver, records.path(), &mut command)?;
    command.env("WEIR_RUN_RECORDS", records.path());

    let child = match signals.spawn(command) {
        Ok(child) => child,
        Err(error) => {
            complain(&format!("cannot run {}: {error}", program.display()));
            let is_missing = error.kind() == ErrorKind::NotFound;
            return Ok(ExitCode::from(match is_missing {
                true => NOT_FOUND,
                false => CANNOT_RUN,
            }));
        }
    };
    let status = signals.forward_until_end(child)?;
    _ = io::stderr().write_all(summary::of(records.path(), launch.kernels).as_bytes());
    drop(records);
    Ok(child::end_like(status))
}
