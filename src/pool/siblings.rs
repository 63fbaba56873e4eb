//! The pools of one device, and their figures together.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU64, AtomicUsize};

use super::config::gpu_limit;
use super::{Pool, UNLIMITED};
use crate::device::gpu::Gpu;
use crate::device::lock::{Guard, Holdable, Lock};
use crate::device::name::DeviceName;
use crate::device::process::{self, ForkSafe, Once};
use crate::error::{Error, Result};
use crate::stats::{Counts, Ledger, Stats, Writers, ledger};

/// Proof that no other thread is changing what the device's pools hold.
pub type Gate = Guard<'static, ()>;

pub struct Device {
    gate: Lock<()>,
    members: Lock<Members>,
    /// By the pools alone, without accounted memory.
    held: AtomicU64,
    process_limit: AtomicU64,
    /// Threads that are freeing segments, outside the gate.
    releasing: AtomicUsize,
}

pub struct Release(&'static AtomicUsize);

impl Drop for Release {
    fn drop(&mut self) {
        self.0.fetch_sub(1, SeqCst);
    }
}

struct Members {
    open: Vec<Arc<Pool>>,
    /// Destroyed, but with memory that a graph or the driver has not let go of.
    lingering: Vec<Arc<Pool>>,
    destroyed: Counts,
    /// Allocated and reserved bytes of other allocators.
    accounted: [u64; 2],
}

static DEVICES: [Device; DeviceName::COUNT] = [const { Device::new() }; DeviceName::COUNT];
/// The devices from here on have never been used.
static DEVICES_IN_USE: AtomicUsize = AtomicUsize::new(0);
static LINGERING: AtomicUsize = AtomicUsize::new(0);
/// The devices that a forked child goes on using come first.
const DRIVERLESS: usize = 2;

struct DriverlessDevices;

impl ForkSafe for DriverlessDevices {
    fn locks(&self, visit: &mut dyn FnMut(&dyn Holdable)) {
        for device in &DEVICES[..DRIVERLESS] {
            visit(&device.gate);
            visit(&device.members);
        }
    }
}

impl Device {
    const fn new() -> Self {
        Self {
            gate: Lock::new(()),
            members: Lock::new(Members {
                open: Vec::new(),
                lingering: Vec::new(),
                destroyed: Counts::NONE,
                accounted: [0; 2],
            }),
            held: AtomicU64::new(0),
            process_limit: AtomicU64::new(UNLIMITED),
            releasing: AtomicUsize::new(0),
        }
    }

    pub(super) fn get(name: DeviceName) -> &'static Self {
        static ONCE: Once = Once::new();
        extern "C" fn watch() {
            let devices: Arc<dyn ForkSafe> = Arc::new(DriverlessDevices);
            process::watch(Arc::downgrade(&devices));
            std::mem::forget(devices);
        }
        ONCE.run(watch);
        DEVICES_IN_USE.fetch_max(name.index() + 1, SeqCst);
        &DEVICES[name.index()]
    }

    /// The devices that may have pools, and whose locks are safe to take.
    pub(super) fn all() -> &'static [Self] {
        let in_use = DEVICES_IN_USE.load(SeqCst);
        &DEVICES[..if process::inherited_driver() {
            in_use.min(DRIVERLESS)
        } else {
            in_use
        }]
    }

    pub(super) fn gate(&'static self) -> Gate {
        self.gate.lock()
    }

    /// Memory is on its way back to the device until the result is dropped.
    pub(super) fn begin_release(&'static self) -> Release {
        self.releasing.fetch_add(1, SeqCst);
        Release(&self.releasing)
    }

    pub(super) fn is_releasing(&self) -> bool {
        self.releasing.load(SeqCst) > 0
    }

    pub(super) fn held(&self) -> u64 {
        self.held.load(Relaxed)
    }

    pub(super) fn process_limit(&self) -> u64 {
        self.process_limit.load(Relaxed)
    }

    pub(super) fn count_taken(&self, bytes: u64, ledger: &Ledger) {
        self.held.fetch_add(bytes, Relaxed);
        ledger.reserved.add(bytes, Writers::Many);
    }

    pub(super) fn count_returned(&self, bytes: u64, ledger: &Ledger) {
        self.held.fetch_sub(bytes, Relaxed);
        ledger.reserved.subtract(bytes, Writers::Many);
    }

    /// While the device has pools, a changed environment can lower its limit but not lift it.
    pub(super) fn join(&self, pool: &Arc<Pool>, process_limit: u64) {
        let mut members = self.members.lock();
        match members.open.is_empty() {
            true => self.process_limit.store(process_limit, Relaxed),
            false => drop(self.process_limit.fetch_min(process_limit, Relaxed)),
        }
        members.open.push(pool.clone());
        members.tell_writers();
    }

    /// Moves a pool to the lingering ones. False if it was not open.
    pub(super) fn leave(&self, pool: &Arc<Pool>) -> bool {
        let mut members = self.members.lock();
        let Some(at) = members.open.iter().position(|open| Arc::ptr_eq(open, pool)) else {
            return false;
        };
        members.open.remove(at);
        let counts = pool.books.lock_anyway().stats.counts;
        // Only a stopped pool leaves with live blocks, and they go with it.
        members.destroyed.add(Counts {
            frees: counts.allocs,
            ..counts
        });
        members.lingering.push(pool.clone());
        LINGERING.fetch_add(1, Relaxed);
        members.tell_writers();
        true
    }

    pub(super) fn forget(&self, pool: &Arc<Pool>) {
        let lingering = &mut self.members.lock().lingering;
        if let Some(at) = lingering.iter().position(|other| Arc::ptr_eq(other, pool)) {
            lingering.swap_remove(at);
            LINGERING.fetch_sub(1, Relaxed);
        }
    }

    pub(super) fn all_lingering() -> Vec<Arc<Pool>> {
        let devices = if LINGERING.load(Relaxed) == 0 {
            &[]
        } else {
            Self::all()
        };
        (devices
            .iter()
            .flat_map(|device| device.members.lock().lingering.clone()))
        .collect()
    }

    pub(super) fn all_open() -> Vec<Arc<Pool>> {
        let open = |device: &Self| device.members.lock().open.clone();
        Self::all().iter().flat_map(open).collect()
    }

    /// The first answer that an open pool gives.
    pub(super) fn find_open<T>(mut ask: impl FnMut(&Arc<Pool>) -> Option<T>) -> Option<T> {
        (Self::all().iter()).find_map(|device| device.members.lock().open.iter().find_map(&mut ask))
    }

    pub(super) fn pool_count(&self) -> usize {
        self.members.lock().open.len()
    }

    /// The other pools that share `pool`'s memory, the destroyed ones first.
    pub(super) fn siblings(&self, pool: &Pool) -> Vec<Arc<Pool>> {
        if pool.device_name == DeviceName::Virtual {
            return Vec::new();
        }
        let members = self.members.lock();
        let all = members.lingering.iter().chain(&members.open);
        all.filter(|other| !std::ptr::eq(&***other, pool) && other.is_usable())
            .cloned()
            .collect()
    }

    /// The device's figures and its limit.
    pub fn stats(name: DeviceName) -> Result<(Stats, u64)> {
        let device = Self::get(name);
        let members = device.members.lock();
        let mut counts = members.destroyed;
        (members.open.iter()).for_each(|pool| counts.add(pool.books.lock_anyway().stats.counts));
        let stats = Stats {
            allocated: ledger(name).allocated.read(),
            reserved: ledger(name).reserved.read(),
            counts,
        };
        let has_pools = !members.open.is_empty();
        drop(members);
        let limit = match name {
            DeviceName::Cuda(ordinal) if !has_pools => match gpu_limit()? {
                Some(size) => size.of(Gpu::open(ordinal)?.total_bytes()?),
                None => UNLIMITED,
            },
            _ => device.process_limit(),
        };
        Ok((stats, limit))
    }

    /// Runs `write` where it may change the ledger as one of many writers.
    fn write_ledger<T>(name: DeviceName, write: impl FnOnce(&mut [u64; 2], &Ledger) -> T) -> T {
        let members = &mut *Self::get(name).members.lock();
        let _sole_writer = (members.open.len() == 1).then(|| members.open[0].books.lock_anyway());
        write(&mut members.accounted, ledger(name))
    }

    pub fn reset_peaks(name: DeviceName) {
        Self::write_ledger(name, |_, ledger| {
            ledger.allocated.reset_peak();
            ledger.reserved.reset_peak();
        });
    }

    /// `changes` are to the allocated and to the reserved bytes.
    pub fn account(name: DeviceName, changes: [i64; 2]) -> Result<()> {
        Self::write_ledger(name, |accounted, ledger| {
            let total = |at: usize, figure: &str| {
                let total = (accounted[at] as i64)
                    .checked_add(changes[at])
                    .filter(|&sum| sum >= 0);
                total.map(|total| total as u64).ok_or_else(|| {
                    Error::invalid(format_args!(
                        "`{figure}` is {}, but other allocators are accounted {} on {name}, and \
                         that figure must stay from 0 to INT64_MAX",
                        changes[at], accounted[at]
                    ))
                })
            };
            *accounted = [total(0, "allocated_bytes")?, total(1, "reserved_bytes")?];
            for (gauge, change) in [&ledger.allocated, &ledger.reserved]
                .into_iter()
                .zip(changes)
            {
                match change {
                    0.. => gauge.add(change.unsigned_abs(), Writers::Many),
                    _ => gauge.subtract(change.unsigned_abs(), Writers::Many),
                }
            }
            Ok(())
        })
    }
}

impl Members {
    /// A new pool starts as one of many, so only the first can need telling.
    fn tell_writers(&self) {
        if let Some(first) = self.open.first() {
            first.books.lock_anyway().writers = if self.open.len() == 1 {
                Writers::One
            } else {
                Writers::Many
            };
        }
    }
}
