//! Trying whether a driver really gives mapped memory, and leaving nothing behind.

use parking_lot::Mutex;

use super::driver::{is_declined, is_fatal};
use super::state;
use crate::error::{Error, Kind, Result};
use crate::extent::{Extent, GRANULE};
use crate::source::PageSource;

pub enum Outcome {
    Works,
    /// There is no memory, or no address, to try it with.
    NoRoom,
    NoAccess(Error),
}

struct Trial {
    source: Box<dyn PageSource>,
    range: Option<Extent>,
    page: Option<u64>,
    is_mapped: bool,
}

/// What the driver refused to take back. Locked only while it runs, so never in a forked child.
static LEFTOVERS: Mutex<Vec<Trial>> = Mutex::new(Vec::new());

pub fn of_one_page(source: Box<dyn PageSource>) -> Result<Outcome> {
    let mut trial = Trial {
        source,
        range: None,
        page: None,
        is_mapped: false,
    };
    let outcome = match trial.run() {
        Err(error) if error.kind() == Kind::Refused => Ok(Outcome::NoRoom),
        Err(error) if is_declined(&error) => Ok(Outcome::NoAccess(error)),
        outcome => outcome,
    };
    let undone = trial.undo();
    if undone.is_err() && trial.undo().is_err() {
        LEFTOVERS.lock().push(trial);
    }
    outcome.and_then(|outcome| undone.map(|()| outcome))
}

pub fn release_leftovers() {
    if state::is_driver_running() {
        LEFTOVERS.lock().retain_mut(|trial| trial.undo().is_err());
    }
}

impl Trial {
    fn run(&mut self) -> Result<Outcome> {
        let Some(start) = self.source.reserve(GRANULE)? else {
            return Ok(Outcome::NoRoom);
        };
        let range = *self.range.insert(Extent::at(start, GRANULE));
        let page = *self.page.insert(self.source.create(GRANULE)?);
        self.source.map(page, range)?;
        self.is_mapped = true;
        // Twice, so that a passing fault does not decide what the pool will be.
        match (self.source.grant(range)).or_else(|_| self.source.grant(range)) {
            Err(error) if error.kind() != Kind::Refused && !is_fatal(&error) => {
                Ok(Outcome::NoAccess(error))
            }
            granted => granted.map(|()| Outcome::Works),
        }
    }

    /// After a failure it can be repeated.
    fn undo(&mut self) -> Result<()> {
        let Some(range) = self.range else {
            return Ok(());
        };
        if self.is_mapped {
            self.source.unmap(range)?;
            self.is_mapped = false;
        }
        if let Some(page) = self.page {
            self.source.release(page)?;
            self.page = None;
        }
        self.source.unreserve(range)
    }
}
