//! The options of `weir run`, checked and turned into the program's environment.

use std::env::var_os;
use std::ffi::OsString;
use std::path::{PathBuf, absolute};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use weir_rs::{Format, budget_report};

use crate::arguments::Launch;
use crate::library::parse_size;
use crate::words::size;

#[derive(Clone, Copy, PartialEq)]
enum Size {
    Bytes(u64),
    /// Of the card, in units of 2^-40.
    Share(u64),
}

impl Size {
    fn parse(text: &str) -> Result<Self> {
        let bytes = parse_size(text.trim())?;
        ensure!(bytes > 0, "a size of 0 leaves the program nothing");
        Ok(match text.trim_end().ends_with('%') {
            true => Self::Share(bytes),
            false => Self::Bytes(bytes),
        })
    }

    fn is_surely_within(self, other: Self) -> bool {
        matches!((self, other), (Self::Bytes(a), Self::Bytes(b)) | (Self::Share(a), Self::Share(b)) if a <= b)
    }
}

struct Budget {
    path: PathBuf,
    size: Size,
    size_text: String,
}

impl Budget {
    /// The path is made absolute, since children may change their folder.
    fn parse(text: &str) -> Result<Self> {
        let (path, size) = (text.rsplit_once(':').filter(|(path, _)| !path.is_empty()))
            .context("give a file and a size, as in /run/user/1000/gpu:20GiB")?;
        Ok(Self {
            path: absolute(path)?,
            size: Size::parse(size)?,
            size_text: size.into(),
        })
    }

    /// Says now what the program would otherwise learn at its first request.
    fn check(&self) -> Result<()> {
        // The first member makes the file, in the folder if the path is one.
        if self.path.is_dir() || self.path.symlink_metadata().is_err() {
            let has_folder = self.path.parent().is_none_or(|folder| folder.is_dir());
            ensure!(
                has_folder,
                "the folder of {} is missing",
                self.path.display()
            );
            return Ok(());
        }
        let found: Value = serde_json::from_str(&budget_report(&self.path, Format::Json)?)?;
        // Each GPU may have a size of its own, and the program may use any.
        if let (Size::Bytes(bytes), Some([device])) =
            (self.size, found["devices"].as_array().map(Vec::as_slice))
            && let Some(theirs) = device["budget_bytes"].as_u64().filter(|it| *it != bytes)
        {
            let theirs = size(theirs);
            super::complain(&format!(
                "the budget's members have chosen {theirs}, so on their GPU the program will get no \
                 memory; give them all one size"
            ));
        }
        Ok(())
    }
}

fn inherited(name: &str) -> Result<Option<String>> {
    match var_os(name).map(OsString::into_string).transpose() {
        Ok(text) => Ok(text.filter(|text| !text.trim().is_empty())),
        Err(_) => bail!("${name} is not UTF-8"),
    }
}

/// The variable is the operator's word, so the option may only lower it.
fn pass_on_limit(option: Option<&str>, command: &mut Command) -> Result<()> {
    let operators = inherited("WEIR_GPU_LIMIT")?;
    let ceiling = (operators.as_deref().map(Size::parse).transpose()).context("$WEIR_GPU_LIMIT")?;
    if let Some(text) = option {
        let limit = Size::parse(text).context("--limit")?;
        ensure!(
            ceiling.is_none_or(|ceiling| limit.is_surely_within(ceiling)),
            "$WEIR_GPU_LIMIT is {}, and --limit can only lower it: bytes by bytes, or a share by a share",
            operators.unwrap_or_default()
        );
        command.env("WEIR_GPU_LIMIT", text);
    }
    Ok(())
}

fn pass_on_budget(option: Option<&str>, command: &mut Command) -> Result<()> {
    let operators = inherited("WEIR_BUDGET")?;
    let operators =
        (operators.as_deref().map(Budget::parse).transpose()).context("$WEIR_BUDGET")?;
    let asked = option.map(Budget::parse).transpose().context("--budget")?;
    if let (Some(a), Some(b)) = (&operators, &asked) {
        ensure!(
            a.path == b.path && a.size == b.size,
            "$WEIR_BUDGET names another budget, and --budget cannot replace it"
        );
    }
    let Some(budget) = operators.or(asked) else {
        return Ok(());
    };
    budget.check()?;
    let mut text = budget.path.into_os_string();
    text.extend([":", &budget.size_text].map(OsString::from));
    command.env("WEIR_BUDGET", text);
    match budget.size {
        Size::Bytes(bytes) => command.env("WEIR_RUN_BUDGET_BYTES", bytes.to_string()),
        Size::Share(share) => command.env("WEIR_RUN_BUDGET_SHARE", share.to_string()),
    };
    Ok(())
}

pub fn pass_on(
    launch: &Launch,
    inherited_logs: Option<OsString>,
    command: &mut Command,
) -> Result<()> {
    for name in ["POOL", "KERNELS", "BUDGET_BYTES", "BUDGET_SHARE"] {
        command.env_remove(format!("WEIR_RUN_{name}"));
    }
    pass_on_limit(launch.limit.as_deref(), command)?;
    pass_on_budget(launch.budget.as_deref(), command)?;
    let inherited_logs = inherited_logs.filter(|folder| !folder.is_empty());
    if let Some(folder) = launch.log.clone().or(inherited_logs.map(PathBuf::from)) {
        std::fs::create_dir_all(&folder)
            .with_context(|| format!("cannot make the folder {}", folder.display()))?;
        command.env("WEIR_LOG_DIR", absolute(folder)?);
    }
    for (name, is_on) in [
        ("WEIR_RUN_POOL", launch.pool),
        ("WEIR_RUN_KERNELS", launch.kernels),
    ] {
        if is_on {
            command.env(name, "1");
        }
    }
    Ok(())
}
