//! A pool in a budget that it shares with other processes: joining, asking the others for their
//! idle memory, and a thread that answers them while the program makes no call.

use std::panic::catch_unwind;
use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::{Duration, Instant};

use super::Pool;
use super::attempt::Request;
use super::devices::registries;
use crate::budget::{self, Budget, Figure};
use crate::cuda::gpu::Gpu;
use crate::cuda::{forwarder, state};
use crate::device_name::DeviceName;
use crate::error::{Error, Kind, Result};
use crate::extent::GRANULE;
use crate::os::lock::Backoff;
use crate::os::threads;

const LOOK_EVERY: Duration = Duration::from_millis(25);
/// For the others to notice, and for one that has begun to give back.
const PATIENCE: Duration = Duration::from_millis(300);
const MOST_PATIENCE: Duration = Duration::from_secs(3);

pub fn join_budget(device: DeviceName, path: &Path, bytes: u64) -> Result<()> {
    if device.gpu().is_some()
        && forwarder::counts_our_memory()
        && let Some(theirs) = std::env::var_os("WEIR_BUDGET").filter(|it| !it.is_empty())
    {
        return join_through_forwarder(&theirs.to_string_lossy(), path);
    }
    let name = match device {
        DeviceName::Cuda(ordinal) => Gpu::open(ordinal)?.uuid()?,
        DeviceName::Host => "host".into(),
        _ => {
            return Err(Error::invalid(format_args!(
                "{device} has no budget; give \"cuda:N\" or \"host\""
            )));
        }
    };
    let registry = registries().of(device);
    budget::prepare();
    let gate = registry.gate();
    budget::of(device).join(path, name, bytes, registry.held())?;
    drop(gate);
    start_answering(device)
}

/// The forwarder has a seat for this copy's memory, which a second seat would count twice.
fn join_through_forwarder(theirs: &str, path: &Path) -> Result<()> {
    let their_path = theirs.rsplit_once(':').map(|(path, _)| Path::new(path));
    match std::path::absolute(path).ok().as_deref() == their_path {
        true => Ok(()),
        false => Err(Error::wrong_state(format_args!(
            "the process is in the budget of `weir run` already, and stays there until it ends"
        ))),
    }
}

/// Does nothing if this process has the thread already. A forked child has not.
pub(super) fn start_answering(device: DeviceName) -> Result<()> {
    static STARTED_IN: [AtomicU32; DeviceName::COUNT] =
        [const { AtomicU32::new(0) }; DeviceName::COUNT];
    let (started_in, process) = (&STARTED_IN[device.index()], std::process::id());
    if started_in.swap(process, SeqCst) == process {
        return Ok(());
    }
    let answer_for_good = move || {
        let mut pulse = 0;
        loop {
            std::thread::sleep(LOOK_EVERY);
            pulse = catch_unwind(|| look(device, pulse)).unwrap_or(0);
        }
    };
    threads::spawn_unsignalled("weir-budget", answer_for_good).map_err(|error| {
        started_in.store(0, SeqCst);
        Error::new(
            Kind::Io,
            format_args!("cannot start the budget's thread: {error}"),
        )
    })
}

fn next_pulse() -> u64 {
    static BEATS: AtomicU32 = AtomicU32::new(0);
    u64::from(BEATS.fetch_add(1, SeqCst) % (1 << 20) + 1) * GRANULE
}

/// Returns the others' pulse. One that stands still would have the pools drained for ever.
fn look(device: DeviceName, last_pulse: u64) -> u64 {
    let budget = budget::of(device);
    budget.stay_seated();
    let pulse = budget.sum_of_others(Figure::Pulse);
    if pulse != last_pulse {
        answer(device, budget);
    }
    pulse
}

fn answer(device: DeviceName, budget: &Budget) {
    if budget.sum_of_others(Figure::Wanted) == 0
        || device.gpu().is_some() && state::check_driver().is_err()
    {
        return;
    }
    budget.publish(Figure::Giving, 1);
    for pool in registries().of(device).all() {
        // A failure is the pool's next request's to report.
        pool.contain(|pool| pool.give_to_members(budget));
    }
    budget.publish(Figure::Giving, 0);
}

impl Pool {
    pub(super) fn budget(&self) -> &'static Budget {
        budget::of(self.title.device)
    }

    /// Takes the same steps as for a sibling that is short, but waits for no queued free.
    fn give_to_members(&self, budget: &Budget) -> Result<()> {
        let wanted = budget.sum_of_others(Figure::Wanted);
        let may_free = !self.backing.may_wait() || self.books.lock().space.can_synchronize()?;
        if wanted == 0 || !may_free {
            return Ok(());
        }
        let lacking = wanted.saturating_sub(self.give_to_sibling(self.registry.gate(), wanted)?.1);
        let usage = self.books.lock().usage();
        if lacking > 0 && usage.spare() >= GRANULE {
            self.books.lock().space.fence_legacy()?;
            self.synchronize_alone()?;
            self.give_to_sibling(self.registry.gate(), lacking)
                .map(drop)?;
        }
        Ok(())
    }

    /// Asks the other members for `bytes`. Says whether they came.
    pub(super) fn ask_members(&self, request: &Request, bytes: u64) -> bool {
        let budget = self.budget();
        // They may have given some back since the verdict.
        let Some(enough) = budget::others_last_seen().checked_sub(bytes) else {
            return false;
        };
        let (started, mut backoff) = (Instant::now(), Backoff::default());
        let has_come = loop {
            let lacking = budget.sum_of_others(Figure::Held).saturating_sub(enough);
            let is_giving = budget.sum_of_others(Figure::Giving) > 0;
            let patience = request
                .wait
                .min(if is_giving { MOST_PATIENCE } else { PATIENCE });
            if lacking == 0 || started.elapsed() >= patience {
                break lacking == 0;
            }
            // At each turn, since another thread that has stopped asking takes the figure down.
            budget.publish(Figure::Wanted, lacking);
            budget.publish(Figure::Pulse, next_pulse());
            backoff.pause();
        };
        budget.publish(Figure::Wanted, 0);
        has_come
    }
}
