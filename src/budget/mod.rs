//! One budget for several processes, with no daemon.
//!
//! A member takes bytes from the budget before it takes them from the device, and gives them back
//! afterwards. Its lock is taken with no pool's held.
#![forbid(unsafe_code)]

mod file;
mod member;

use std::cell::Cell;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub use file::Figure;
use file::{BudgetFile, MOST_BYTES};
use member::{Member, cannot_use, holders_in};

use crate::device_name::DeviceName;
use crate::error::{Error, Kind, Result};
use crate::limits::{Allowance, Cause, UNLIMITED};
use crate::os::lock::{Holdable, Lock};
use crate::os::process::{self, ForkSafe, Once};
use crate::report::budget::Holder;
use crate::text::{Bytes, printable};

/// The process's part in one device's budget, if it has joined one.
pub struct Budget {
    bytes: AtomicU64,
    member: Lock<Option<Member>>,
}

static BUDGETS: [Budget; DeviceName::COUNT] = [const {
    Budget {
        bytes: AtomicU64::new(UNLIMITED),
        member: Lock::new(None),
    }
}; DeviceName::COUNT];

thread_local! {
    static OTHERS_LAST_SEEN: Cell<u64> = const { Cell::new(0) };
}

/// What the other members held in this thread's last `allowance`, on which its verdict rests.
pub fn others_last_seen() -> u64 {
    OTHERS_LAST_SEEN.get()
}

struct Budgets;

impl ForkSafe for Budgets {
    fn locks(&self, visit: &mut dyn FnMut(&dyn Holdable)) {
        BUDGETS.iter().for_each(|budget| visit(&budget.member));
    }

    fn forked(&self) {
        BUDGETS
            .iter()
            .for_each(|budget| budget.member.lock().iter_mut().for_each(Member::forked));
    }
}

pub fn of(device: DeviceName) -> &'static Budget {
    &BUDGETS[device.index()]
}

/// Before the first `join`, and with no lock held.
pub fn prepare() {
    static ONCE: Once = Once::new();
    extern "C" fn watch() {
        process::watch_for_good(Budgets);
    }
    ONCE.run(watch);
}

/// Of all devices. It takes no seat.
pub fn holders_at(path: &Path) -> Result<Vec<Holder>> {
    let holders = BudgetFile::open(path, false).and_then(|file| holders_in(&file));
    holders.map_err(|error| cannot_use(path, error))
}

impl Budget {
    pub fn bytes(&self) -> u64 {
        self.bytes.load(Relaxed)
    }

    fn with<T>(&self, call: impl FnOnce(&mut Member) -> T) -> Option<T> {
        (self.bytes() != UNLIMITED).then(|| self.member.lock().as_mut().map(call))?
    }

    /// `device` is the same in every process. The process holds `held`, and cannot grow meanwhile.
    pub fn join(&self, path: &Path, device: String, bytes: u64, held: u64) -> Result<()> {
        if bytes > MOST_BYTES {
            return Err(Error::invalid(format_args!(
                "a budget is at most {}",
                Bytes(MOST_BYTES)
            )));
        }
        match &mut *self.member.lock() {
            Some(member) if member.is(path, bytes) => Ok(()),
            Some(member) => Err(Error::wrong_state(format_args!(
                "the process is in the budget {} of {} already, and stays there until it ends",
                printable(member.path().as_os_str().as_encoded_bytes()),
                Bytes(member.budget_bytes())
            ))),
            vacant => {
                *vacant = Some(Member::join(path, device, bytes, held)?);
                self.bytes.store(bytes, Relaxed);
                Ok(())
            }
        }
    }

    pub fn allowance(&self) -> Result<Allowance> {
        let used = self.with(|member| {
            member.seated()?;
            OTHERS_LAST_SEEN.set(member.sum_of_others(Figure::Held)?);
            Ok(member.held() + others_last_seen())
        });
        Ok(Allowance::new(
            Cause::SharedBudget,
            self.bytes(),
            used.unwrap_or(Ok(0))?,
        ))
    }

    /// Takes `bytes` from the budget, and keeps them if `take` then gets them from the device.
    pub fn paying<T>(&self, bytes: u64, take: impl FnOnce() -> Result<T>) -> Result<T> {
        if !self
            .with(|member| member.try_take(bytes))
            .unwrap_or(Ok(true))?
        {
            return Err(Error::new(
                Kind::Outbid,
                "another member of the budget was quicker",
            ));
        }
        take().inspect_err(|_| self.give_back(bytes))
    }

    pub fn give_back(&self, bytes: u64) {
        self.with(|member| member.give_back(bytes));
    }

    /// These two are hints, so a failure loses nothing.
    pub fn publish(&self, figure: Figure, bytes: u64) {
        self.with(|member| member.publish(figure, bytes));
    }

    pub fn sum_of_others(&self, figure: Figure) -> u64 {
        (self.with(|member| member.sum_of_others(figure).ok()))
            .flatten()
            .unwrap_or(0)
    }

    /// Takes a seat again, should the file have been deleted or closed.
    pub fn stay_seated(&self) {
        self.with(Member::seated);
    }

    pub fn holders(&self) -> Vec<Holder> {
        self.with(|member| member.holders()).unwrap_or_default()
    }
}
