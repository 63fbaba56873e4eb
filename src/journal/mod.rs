//! Those who hear of each allocation, free and failure: the log, whose format is in
//! `docs/logs.md`, and Valgrind's memcheck.
#![forbid(unsafe_code)]

mod backlog;
mod file;
mod rows;
mod writing;

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use backlog::OpenLog;
pub use file::LogFile;
pub use rows::{Action, Row};
pub use writing::{flush, write_due};

use crate::error::{Error, Kind, Result};
use crate::extent::ALIGNMENT;
use crate::os::{cancel, memcheck};

/// Exit handlers that run after Weir's may still free blocks, and nobody will flush for them.
static EXITING: AtomicBool = AtomicBool::new(false);

/// From now on each row is written at once.
pub fn note_exit() {
    EXITING.store(true, Relaxed);
}

#[derive(Default)]
pub struct Journal {
    is_listening: bool,
    memcheck: bool,
    red_zone: u64,
    log: Option<OpenLog>,
    /// Why the log stopped by itself, until that has been reported.
    failure: Option<Error>,
    /// For a log in `$WEIR_LOG_DIR`: the folder, and the pool's part of the file's name.
    /// With no log, this is a forked child that has yet to start a file of its own.
    in_folder: Option<(PathBuf, String)>,
}

impl Journal {
    pub fn new(is_host_pool: bool, has_limit: bool) -> Self {
        let memcheck = is_host_pool && memcheck::is_running();
        Self {
            is_listening: memcheck,
            memcheck,
            // What fits under a limit must not depend on who is watching.
            red_zone: if memcheck && !has_limit { ALIGNMENT } else { 0 },
            ..Self::default()
        }
    }

    #[inline(always)]
    pub fn is_listening(&self) -> bool {
        self.is_listening
    }

    /// Added to every block, so that memcheck sees an overrun.
    #[inline(always)]
    pub fn red_zone(&self) -> u64 {
        self.red_zone
    }

    /// Before the log changes to `path`: reports, once, a log that has stopped by itself.
    pub fn prepare_for(&mut self, path: Option<&Path>) -> Result<()> {
        if let Some(error) = self.failure.take() {
            let message = format_args!("the log is incomplete: {error}");
            return Err(Error::new(Kind::Io, message));
        }
        // The same file again starts afresh, and the old log must not write into it.
        if path.is_some() && path == self.log.as_ref().map(OpenLog::path) {
            self.close();
        }
        Ok(())
    }

    /// Replaces the log. The new one begins with the `live` blocks.
    pub fn start<'a>(&mut self, file: Option<LogFile>, live: impl Iterator<Item = Row<'a>>) {
        self.close();
        self.is_listening = self.memcheck || file.is_some();
        self.log = file.map(|file| begin_log(file, live));
    }

    /// A forked child is to start a log of its own there.
    pub fn continue_in(&mut self, folder: &Path, pool: String) {
        // The program may have changed its directory by then.
        let folder = std::path::absolute(folder).unwrap_or_else(|_| folder.into());
        self.in_folder = Some((folder, pool));
    }

    pub fn close(&mut self) {
        (self.log, self.in_folder) = (None, None);
    }

    fn stop(&mut self, error: Error) {
        self.close();
        self.failure = Some(error);
    }

    /// What is buffered is the parent's to write.
    pub fn forked(&mut self) {
        (self.log, self.failure) = (None, None);
    }

    /// `row` has just happened. `live` gives the blocks that are live after it.
    #[inline]
    pub fn note<'a, I: Iterator<Item = Row<'a>>>(&mut self, row: Row<'a>, live: impl Fn() -> I) {
        match row.action {
            Action::Allocate if self.memcheck => memcheck::allocated(row.start, row.bytes),
            Action::Free if self.memcheck => memcheck::freed(row.start),
            _ => {}
        }
        if self.log.is_none() && self.in_folder.is_some() {
            self.start_childs_log(row, live());
        }
        if let Some(log) = &mut self.log {
            log.add(row, EXITING.load(Relaxed));
        }
    }

    /// The file begins with the blocks that were live just before `row`.
    #[cold]
    fn start_childs_log<'a>(&mut self, row: Row<'a>, live: impl Iterator<Item = Row<'a>>) {
        let _deferred = cancel::defer();
        let freed = (row.action == Action::Free).then(|| Row::live(row.start, row.bytes, row.tag));
        let before = live.filter(|other| other.start != row.start).chain(freed);
        let (folder, pool) = self.in_folder.as_ref().expect("a folder");
        match LogFile::create_in(folder, pool) {
            Ok(file) => self.log = Some(begin_log(file, before)),
            Err(error) => self.stop(error),
        }
    }
}

fn begin_log<'a>(file: LogFile, live: impl Iterator<Item = Row<'a>>) -> OpenLog {
    let mut log = OpenLog::new(file);
    live.for_each(|row| log.add(row, false));
    log
}
