//! The pools of one device, and their figures together.
#![forbid(unsafe_code)]

mod figures;

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU64, AtomicUsize};

use crate::cuda::state;
use crate::device_name::DeviceName;
use crate::limits::UNLIMITED;
use crate::os::lock::{Guard, Holdable, Lock};
use crate::os::process::ForkSafe;
use crate::stats::{Counts, Meter, Writers};

/// The devices that a forked child goes on using come first.
const DRIVERLESS: usize = 2;

/// Proof that no other thread is changing what the device's pools hold.
pub type Gate = Guard<'static, ()>;

pub trait Member: Send + Sync + 'static {
    fn is_usable(&self) -> bool;
    /// Runs `call` under the pool's lock, even if a bug has stopped the pool.
    fn with_meter<T>(&self, call: impl FnOnce(&mut Meter) -> T) -> T;
}

/// Every device's.
pub struct Registries<M> {
    all: [Registry<M>; DeviceName::COUNT],
    /// The devices from here on have never been used.
    in_use: AtomicUsize,
}

pub struct Registry<M> {
    gate: Lock<()>,
    members: Lock<Members<M>>,
    /// By the pools alone, without accounted memory.
    held: AtomicU64,
    process_limit: AtomicU64,
    /// Threads that are freeing segments, outside the gate.
    releasing: AtomicUsize,
}

struct Members<M> {
    open: Vec<Arc<M>>,
    /// Destroyed, but with memory that a graph or the driver has not let go of.
    lingering: Vec<Arc<M>>,
    destroyed: Counts,
    /// Allocated and reserved bytes of other allocators.
    accounted: [u64; 2],
}

/// On all devices, so that a look for them takes no lock while there are none.
static LINGERING: AtomicUsize = AtomicUsize::new(0);

pub struct Release(&'static AtomicUsize);

impl Drop for Release {
    fn drop(&mut self) {
        self.0.fetch_sub(1, SeqCst);
    }
}

impl<M: Member> ForkSafe for &'static Registries<M> {
    fn locks(&self, visit: &mut dyn FnMut(&dyn Holdable)) {
        for registry in &self.all[..DRIVERLESS] {
            visit(&registry.gate);
            visit(&registry.members);
        }
    }
}

impl<M: Member> Registries<M> {
    pub const fn new() -> Self {
        Self {
            all: [const { Registry::new() }; DeviceName::COUNT],
            in_use: AtomicUsize::new(0),
        }
    }

    pub fn of(&self, device: DeviceName) -> &Registry<M> {
        self.in_use.fetch_max(device.index() + 1, SeqCst);
        &self.all[device.index()]
    }

    /// Those that may have pools, and whose locks are safe to take.
    fn reachable(&self) -> impl Iterator<Item = &Registry<M>> {
        let most = match state::inherited_driver() {
            true => DRIVERLESS,
            false => DeviceName::COUNT,
        };
        self.all[..self.in_use.load(SeqCst).min(most)].iter()
    }

    pub fn lingering(&self) -> Vec<Arc<M>> {
        if LINGERING.load(Relaxed) == 0 {
            return Vec::new();
        }
        let lingering = |registry: &Registry<M>| registry.members.lock().lingering.clone();
        self.reachable().flat_map(lingering).collect()
    }

    pub fn open(&self) -> Vec<Arc<M>> {
        let open = |registry: &Registry<M>| registry.members.lock().open.clone();
        self.reachable().flat_map(open).collect()
    }

    /// The first answer that an open pool gives.
    pub fn find_open<T>(&self, mut ask: impl FnMut(&Arc<M>) -> Option<T>) -> Option<T> {
        (self.reachable()).find_map(|one| one.members.lock().open.iter().find_map(&mut ask))
    }
}

impl<M: Member> Registry<M> {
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

    pub fn gate(&'static self) -> Gate {
        self.gate.lock()
    }

    pub fn try_gate(&'static self) -> Option<Gate> {
        self.gate.try_lock()
    }

    /// Memory is on its way back to the device until the result is dropped.
    pub fn begin_release(&'static self) -> Release {
        self.releasing.fetch_add(1, SeqCst);
        Release(&self.releasing)
    }

    pub fn is_releasing(&self) -> bool {
        self.releasing.load(SeqCst) > 0
    }

    pub fn held(&self) -> u64 {
        self.held.load(Relaxed)
    }

    pub fn process_limit(&self) -> u64 {
        self.process_limit.load(Relaxed)
    }

    pub fn count_taken(&self, bytes: u64) {
        self.held.fetch_add(bytes, Relaxed);
    }

    pub fn count_returned(&self, bytes: u64) {
        self.held.fetch_sub(bytes, Relaxed);
    }

    /// While the device has pools, a changed environment can lower its limit but not lift it.
    pub fn join(&self, pool: &Arc<M>, process_limit: u64) {
        let mut members = self.members.lock();
        match members.open.is_empty() {
            true => self.process_limit.store(process_limit, Relaxed),
            false => drop(self.process_limit.fetch_min(process_limit, Relaxed)),
        }
        members.open.push(pool.clone());
        members.tell_writers();
    }

    /// Moves a pool to the lingering ones. False if it was not open.
    pub fn leave(&self, pool: &Arc<M>) -> bool {
        let mut members = self.members.lock();
        let Some(at) = members.open.iter().position(|open| Arc::ptr_eq(open, pool)) else {
            return false;
        };
        members.open.remove(at);
        let counts = pool.with_meter(|meter| meter.stats().counts);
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

    pub fn forget(&self, pool: &Arc<M>) {
        let lingering = &mut self.members.lock().lingering;
        if let Some(at) = lingering.iter().position(|other| Arc::ptr_eq(other, pool)) {
            lingering.swap_remove(at);
            LINGERING.fetch_sub(1, Relaxed);
        }
    }

    pub fn pool_count(&self) -> usize {
        self.members.lock().open.len()
    }

    /// The usable pools, the destroyed ones first.
    pub fn all(&self) -> Vec<Arc<M>> {
        let members = self.members.lock();
        let all = members.lingering.iter().chain(&members.open);
        all.filter(|pool| pool.is_usable()).cloned().collect()
    }

    pub fn others(&self, pool: &M) -> Vec<Arc<M>> {
        let mut all = self.all();
        all.retain(|other| !std::ptr::eq(&**other, pool));
        all
    }
}

impl<M: Member> Members<M> {
    /// A new pool starts as one of many, so only the first can need telling.
    fn tell_writers(&self) {
        let writers = match self.open.len() {
            1 => Writers::One,
            _ => Writers::Many,
        };
        if let Some(first) = self.open.first() {
            first.with_meter(|meter| meter.set_writers(writers));
        }
    }
}
