//! Those who hear of each allocation, free and failure: the log, whose format is in
//! `docs/logs.md`, and Valgrind's memcheck.
#![forbid(unsafe_code)]

mod backlog;
mod ends;
mod file;
mod present;
mod rows;
mod writing;

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use backlog::OpenLog;
use ends::Ends;
pub use file::LogFile;
pub use present::Present;
pub use rows::{Action, Row};
pub use writing::{flush, write_due};

use crate::error::{Error, Kind, Result};
use crate::extent::{ALIGNMENT, Extent};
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
    ends: Ends,
    /// The pool's card and limits, as the notes of a log give them.
    setting: String,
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

    /// Whether `write_due` has anything to do.
    #[inline]
    pub fn is_due(&self) -> bool {
        self.log.as_ref().is_some_and(OpenLog::is_due)
    }

    /// Or would start one at the next row.
    pub fn has_log(&self) -> bool {
        self.log.is_some() || self.in_folder.is_some()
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

    /// Replaces the log.
    pub fn start(&mut self, file: Option<LogFile>, present: Present) {
        self.close();
        self.is_listening = self.memcheck || file.is_some();
        if let Some(file) = file {
            self.begin_log(file, present.rows());
        }
    }

    fn begin_log<'a>(&mut self, file: LogFile, rows: impl Iterator<Item = Row<'a>>) {
        let log = self.log.insert(OpenLog::new(file));
        log.remark(&self.setting);
        self.ends = Ends::default();
        for row in rows {
            self.ends.watch(row.keepers);
            log.add(&row, false);
        }
    }

    pub fn note_setting(&mut self, setting: String) {
        if setting != self.setting {
            self.log.iter_mut().for_each(|log| log.remark(&setting));
            self.setting = setting;
        }
    }

    pub fn note_committed(&self, extent: Extent) {
        if self.memcheck {
            memcheck::allow(extent);
        }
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

    /// `row` has just happened, and is part of the `present`.
    #[inline]
    pub fn note(&mut self, row: &Row, present: Present) {
        match row.action {
            Action::Allocate if self.memcheck => memcheck::allocated(row.start, row.bytes),
            Action::Wake if self.memcheck => memcheck::allow(Extent::at(row.start, row.bytes)),
            Action::Free if self.memcheck => memcheck::freed(row.start),
            _ => {}
        }
        if self.log.is_none() && self.in_folder.is_some() {
            self.start_childs_log(row, present);
        }
        let Some(log) = &mut self.log else { return };
        if row.action != Action::Free && self.ends.have_news(present.space) {
            for end in self.ends.take(present.space) {
                log.add(&end, false);
            }
        }
        self.ends.watch(row.keepers);
        log.add(row, EXITING.load(Relaxed));
    }

    /// The file begins with the blocks that were live just before `row`.
    #[cold]
    fn start_childs_log(&mut self, row: &Row, present: Present) {
        let _deferred = cancel::defer();
        let (action, stream) = (Action::Allocate, 0);
        let freed = (row.action == Action::Free).then_some(Row {
            action,
            stream,
            ..*row
        });
        let before = present.rows().filter(|other| other.start != row.start);
        let (folder, pool) = self.in_folder.as_ref().expect("a folder");
        match LogFile::create_in(folder, pool) {
            Ok(file) => self.begin_log(file, before.chain(freed)),
            Err(error) => self.stop(error),
        }
    }
}
