//! The process's profilers, for a scrape of them all.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Weak};

use super::Profiler;
use crate::os::lock::{Backoff, Holdable, Lock};
use crate::os::process::{self, ForkSafe, Once};
use crate::report::profile::Profile;

type Numbered = (u64, Weak<Profiler>);

/// How many there have been, and those that live.
static ROSTER: Lock<(u64, Vec<Numbered>)> = Lock::new((0, Vec::new()));

struct Roster;

impl ForkSafe for Roster {
    fn locks(&self, visit: &mut dyn FnMut(&dyn Holdable)) {
        visit(&ROSTER);
    }
}

pub fn enlist(profiler: Profiler) -> Arc<Profiler> {
    static ONCE: Once = Once::new();
    extern "C" fn watch() {
        process::watch_for_good(Roster);
    }
    ONCE.run(watch);
    let (profiler, (created, live)) = (Arc::new(profiler), &mut *ROSTER.lock());
    live.push((*created, Arc::downgrade(&profiler)));
    *created += 1;
    profiler
}

/// It is gone on return, so that another may take CUPTI.
pub fn dismiss(profiler: Arc<Profiler>) {
    let is_other = |(_, other): &Numbered| other.as_ptr() != Arc::as_ptr(&profiler);
    ROSTER.lock().1.retain(is_other);
    // In a forked child, the thread that was scraping may not exist.
    let (mut backoff, mut turns) = (Backoff::default(), 0..4000);
    while Arc::strong_count(&profiler) > 1 && turns.next().is_some() {
        backoff.pause();
    }
}

/// One that fails, or that a bug has stopped, is left out.
pub fn profiles_so_far() -> Vec<(u64, Profile)> {
    let live = ROSTER.lock().1.clone();
    let so_far = |(number, profiler): Numbered| {
        let profiler = profiler.upgrade()?;
        let profile = catch_unwind(AssertUnwindSafe(|| profiler.profile_so_far()));
        Some((number, profile.ok()??))
    };
    live.into_iter().filter_map(so_far).collect()
}
