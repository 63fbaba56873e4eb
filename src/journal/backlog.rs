//! A log that is being written: when its rows go to the file, and how long anybody waits for that.
//!
//! Rows are added under the pool's lock and written outside it, by the one thread that has
//! borrowed the file. So a reader or a disk that stalls holds up no other pool, fork or exit.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::file::{LogFile, cannot_write};
use super::rows::{Action, Row, Rows};
use crate::error::Result;
use crate::os::process;
use crate::os::system::coarse_time;

/// A row is written at once while there is credit, so that a killed process loses nothing. A
/// busier pool writes in batches.
const MOST_CREDIT: u64 = 4096;
const CREDIT_PERIOD: Duration = Duration::from_micros(200);
const BATCH_BYTES: u64 = 64 << 10;
/// With more than this unwritten, the pool's callers wait.
const MOST_BACKLOG: u64 = 32 << 20;
/// A file that takes nothing for this long, while somebody waits for it, is given up.
const PATIENCE: Duration = Duration::from_secs(3);
/// How long an urgent row waits for a file that is busy.
const URGENT_PATIENCE: Duration = Duration::from_millis(100);

/// How hard a thread tries to get the rows so far into the file.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effort {
    Once,
    /// The process may end without warning.
    Urgent,
    Complete,
}

/// The rows that a thread has set out to write.
#[derive(Clone, Copy)]
pub struct Goal {
    log: u64,
    bytes: u64,
    effort: Effort,
    since: Instant,
}

pub struct OpenLog {
    /// No other log of the process has it.
    number: u64,
    path: PathBuf,
    rows: Rows,
    /// None while a thread has borrowed it.
    file: Option<LogFile>,
    /// Bytes that have left `rows`, and how many of those the file has taken.
    handed_over: u64,
    written: u64,
    stalled_since: Option<Instant>,
    credit: u64,
    credited_at: Duration,
    due: Option<Effort>,
    /// All that there was at the last attempt.
    tried: u64,
    /// A forked worker, which mostly leaves through `_exit`.
    is_worker: bool,
}

impl OpenLog {
    pub fn new(file: LogFile) -> Self {
        static OPENED: AtomicU64 = AtomicU64::new(0);
        Self {
            number: OPENED.fetch_add(1, Relaxed),
            path: file.path().into(),
            rows: Rows::new(),
            file: Some(file),
            handed_over: 0,
            written: 0,
            stalled_since: None,
            credit: MOST_CREDIT,
            credited_at: coarse_time(),
            due: Some(Effort::Once),
            tried: 0,
            is_worker: process::was_forked(),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    fn bytes(&self) -> u64 {
        self.handed_over + self.rows.bytes() as u64
    }

    pub fn remark(&mut self, notes: &str) {
        self.rows.remark(notes);
    }

    #[inline]
    pub fn add(&mut self, row: &Row, is_exiting: bool) {
        // Many programs do not outlive a failure, and then the log is what tells why.
        let is_urgent = self.is_worker || is_exiting || row.action == Action::Failure;
        let now = coarse_time();
        self.rows.push(row, now);
        if now != self.credited_at {
            let passed = now.saturating_sub(std::mem::replace(&mut self.credited_at, now));
            let earned = passed.as_micros() / CREDIT_PERIOD.as_micros();
            self.credit = (self.credit + earned as u64).min(MOST_CREDIT);
        }
        let effort = match self.bytes() {
            all if all - self.written > MOST_BACKLOG => Some(Effort::Complete),
            _ if is_urgent => Some(Effort::Urgent),
            all if self.credit > 0 || all - self.tried >= BATCH_BYTES => Some(Effort::Once),
            _ => None,
        };
        self.credit = self.credit.saturating_sub(1);
        self.due = self.due.max(effort);
    }

    #[inline]
    pub fn is_due(&self) -> bool {
        self.due.is_some()
    }

    /// What is due, or else `least`, as this thread's to write.
    #[inline]
    pub fn take_goal(&mut self, least: Option<Effort>) -> Option<Goal> {
        let effort = self.due.take().max(least)?;
        self.tried = self.bytes();
        Some(Goal {
            log: self.number,
            bytes: self.tried,
            effort,
            since: Instant::now(),
        })
    }

    pub fn is_for(&self, goal: Goal) -> bool {
        self.number == goal.log
    }

    pub fn has_reached(&self, goal: Goal) -> bool {
        self.written >= goal.bytes
    }

    pub fn lend_file(&mut self) -> Option<LogFile> {
        let (mut file, all) = (self.file.take()?, self.bytes());
        file.refill(&mut self.rows);
        self.handed_over = all - self.rows.bytes() as u64;
        Some(file)
    }

    pub fn take_back(&mut self, file: LogFile, taken: usize) {
        self.file = Some(file);
        self.written += taken as u64;
        if taken > 0 {
            self.stalled_since = None;
        }
    }

    /// After a try that wrote nothing: whether to try again. An error ends the log.
    pub fn is_worth_waiting(&mut self, goal: Goal) -> Result<bool> {
        let stalled = self
            .stalled_since
            .get_or_insert_with(Instant::now)
            .elapsed();
        match goal.effort {
            Effort::Once => Ok(false),
            Effort::Urgent => Ok(stalled < URGENT_PATIENCE),
            Effort::Complete if stalled.min(goal.since.elapsed()) < PATIENCE => Ok(true),
            Effort::Complete => Err(cannot_write(
                &self.path,
                format_args!("it has taken nothing for {} s", PATIENCE.as_secs()),
            )),
        }
    }
}
