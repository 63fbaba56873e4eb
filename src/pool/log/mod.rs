//! The allocation log: which file a pool writes to. `docs/logs.md` gives the format.

mod file;
mod open;
mod rows;

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use file::LogFile;
use open::{Effort, Goal, OpenLog};
pub use rows::Action;
use rows::Row;

use super::books::Books;
use super::{Device, Pool};
use crate::device::cancel;
use crate::device::lock::Backoff;
use crate::device::process::{self, Once};
use crate::device::stream::Stream;
use crate::error::{Error, Kind, Result};

/// Exit handlers that run after Weir's may still free blocks, and nobody will flush for them.
static EXITING: AtomicBool = AtomicBool::new(false);

#[derive(Default)]
pub struct Logging {
    log: Option<OpenLog>,
    /// Why the log stopped by itself, until the next `log_to` has said so.
    failure: Option<Error>,
    /// For a log in `$WEIR_LOG_DIR`: the folder, and the pool's part of the file's name.
    /// With no log, this is a forked child that has yet to start a file of its own.
    in_folder: Option<(PathBuf, String)>,
}

impl Logging {
    fn close(&mut self) {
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

    /// The log that `goal` is of, unless that has ended.
    fn log_for(&mut self, goal: Goal) -> Option<&mut OpenLog> {
        self.log.as_mut().filter(|log| log.is_for(goal))
    }
}

fn flush_at_exit() {
    static ONCE: Once = Once::new();
    extern "C" fn flush_all() {
        EXITING.store(true, Relaxed);
        Device::all_open().iter().for_each(|pool| pool.flush_log());
    }
    extern "C" fn register() {
        process::at_exit(flush_all);
    }
    ONCE.run(register);
}

impl Pool {
    /// None stops the log. The file is opened with the pool unlocked, since a pipe can block.
    pub fn log_to(&self, path: Option<&Path>) -> Result<()> {
        flush_at_exit();
        self.flush_log();
        let mut books = self.books.lock();
        if let Some(error) = books.logging.failure.take() {
            return Err(Error::new(
                Kind::Io,
                format_args!("the log is incomplete: {error}"),
            ));
        }
        // The same file again starts afresh, and the old log must not write into it.
        if path.is_some() && path == books.logging.log.as_ref().map(OpenLog::path) {
            books.logging.close();
        }
        drop(books);
        let log = path.map(LogFile::create).transpose()?.map(OpenLog::new);
        self.flush_log();
        let mut books = self.books.lock();
        books.logging.close();
        books.start_log(log, None);
        drop(books);
        self.write_log();
        Ok(())
    }

    pub(super) fn log_to_folder(&self, folder: &Path) -> Result<()> {
        flush_at_exit();
        let device = self.device_name.to_string().replace(':', "");
        let pool = format!("{}-{device}", self.number);
        let log = OpenLog::new(LogFile::create_in(folder, &pool)?);
        // A child may start its own file after the program has changed its directory.
        let folder = std::path::absolute(folder).unwrap_or_else(|_| folder.into());
        let mut books = self.books.lock();
        books.start_log(Some(log), None);
        books.logging.in_folder = Some((folder, pool));
        drop(books);
        self.write_log();
        Ok(())
    }

    /// Writes the rows that are due. To be called with no lock held, after some were added.
    #[inline]
    pub(super) fn write_log(&self) {
        self.write_log_with(None);
    }

    pub(super) fn flush_log(&self) {
        self.write_log_with(Some(Effort::Complete));
    }

    pub(super) fn close_log(&self) {
        self.flush_log();
        self.books.lock_anyway().logging.close();
    }

    fn write_log_with(&self, least: Option<Effort>) {
        let mut books = self.books.lock_anyway();
        let Some(goal) = (books.logging.log.as_mut()).and_then(|log| log.take_goal(least)) else {
            return;
        };
        let (_deferred, mut backoff) = (cancel::defer(), Backoff::default());
        while let Some(log) = books
            .logging
            .log_for(goal)
            .filter(|log| !log.has_reached(goal))
        {
            let lent = log.lend_file();
            drop(books);
            let tried = lent.map(|mut file| file.write_some().map(|taken| (file, taken)));
            books = self.books.lock_anyway();
            let Some(log) = books.logging.log_for(goal) else {
                return;
            };
            let goes_on = match tried.transpose() {
                Ok(Some((file, taken @ 1..))) => {
                    log.take_back(file, taken);
                    backoff = Backoff::default();
                    continue;
                }
                Ok(idle) => {
                    idle.into_iter()
                        .for_each(|(file, _)| log.take_back(file, 0));
                    log.is_worth_waiting(goal)
                }
                Err(error) => Err(error),
            };
            match goes_on {
                Ok(true) => {}
                Ok(false) => return,
                Err(error) => return books.logging.stop(error),
            }
            drop(books);
            backoff.pause();
            books = self.books.lock_anyway();
        }
    }
}

impl Books {
    /// Begins with the live blocks, but for the one at `except`.
    fn start_log(&mut self, mut log: Option<OpenLog>, except: Option<u64>) {
        self.observed = self.memcheck || log.is_some();
        if let Some(log) = &mut log {
            for (start, block) in self.heap.blocks().filter(|&(at, _)| Some(at) != except) {
                let row = Row {
                    action: Action::Allocate,
                    start,
                    bytes: block.requested,
                    tag: self.tags.name(block.tag),
                    stream: Stream::LEGACY,
                };
                log.add(row, false);
            }
        }
        self.logging.log = log;
    }

    /// Logs what has just happened.
    #[inline]
    pub fn log(&mut self, action: Action, start: u64, bytes: u64, tag: u32, stream: Stream) {
        if self.logging.log.is_none() && self.logging.in_folder.is_some() {
            self.start_childs_log(action, start, bytes, tag);
        }
        if let Some(log) = &mut self.logging.log {
            let tag = self.tags.name(tag);
            log.add(
                Row {
                    action,
                    start,
                    bytes,
                    tag,
                    stream,
                },
                EXITING.load(Relaxed),
            );
        }
    }

    /// The file begins with the blocks that were live just before this action.
    #[cold]
    fn start_childs_log(&mut self, action: Action, start: u64, bytes: u64, tag: u32) {
        let _deferred = cancel::defer();
        let (folder, pool) = self.logging.in_folder.as_ref().expect("a folder");
        match LogFile::create_in(folder, pool) {
            Ok(file) => self.start_log(Some(OpenLog::new(file)), Some(start)),
            Err(error) => self.logging.stop(error),
        }
        if action == Action::Free {
            self.log(Action::Allocate, start, bytes, tag, Stream::LEGACY);
        }
    }
}
