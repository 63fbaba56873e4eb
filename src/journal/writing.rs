//! Writing a log's rows to its file. `lock` gives the journal, and is let go for each write and
//! each pause, so the caller must hold no lock.

use std::ops::DerefMut;

use super::Journal;
use super::backlog::{Effort, Goal, OpenLog};
use crate::os::cancel;
use crate::os::lock::Backoff;

/// To be called after rows were added.
pub fn write_due<J: DerefMut<Target = Journal>>(lock: impl Fn() -> J) {
    write(lock, None);
}

pub fn flush<J: DerefMut<Target = Journal>>(lock: impl Fn() -> J) {
    write(lock, Some(Effort::Complete));
}

/// The log that `goal` is of, unless that has ended.
fn log_for(journal: &mut Journal, goal: Goal) -> Option<&mut OpenLog> {
    journal.log.as_mut().filter(|log| log.is_for(goal))
}

fn write<J: DerefMut<Target = Journal>>(lock: impl Fn() -> J, least: Option<Effort>) {
    let mut journal = lock();
    let Some(goal) = journal.log.as_mut().and_then(|log| log.take_goal(least)) else {
        return;
    };
    let (_deferred, mut backoff) = (cancel::defer(), Backoff::default());
    while let Some(log) = log_for(&mut journal, goal).filter(|log| !log.has_reached(goal)) {
        let lent = log.lend_file();
        drop(journal);
        let tried = lent.map(|mut file| file.write_some().map(|taken| (file, taken)));
        journal = lock();
        let Some(log) = log_for(&mut journal, goal) else {
            return;
        };
        let goes_on = match tried.transpose() {
            Ok(Some((file, taken @ 1..))) => {
                log.take_back(file, taken);
                backoff = Backoff::default();
                continue;
            }
            Ok(idle) => {
                if let Some((file, _)) = idle {
                    log.take_back(file, 0);
                }
                log.is_worth_waiting(goal)
            }
            Err(error) => Err(error),
        };
        match goes_on {
            Ok(true) => {}
            Ok(false) => return,
            Err(error) => return journal.stop(error),
        }
        drop(journal);
        backoff.pause();
        journal = lock();
    }
}
