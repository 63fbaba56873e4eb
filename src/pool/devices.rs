//! A pool among the others of its device.

use std::sync::Arc;

use super::Pool;
use super::config::gpu_limit;
use crate::cuda::gpu::Gpu;
use crate::device_name::DeviceName;
use crate::error::Result;
use crate::limits::UNLIMITED;
use crate::os::process::{self, Once};
use crate::registry::{Member, Registries};
use crate::report::pool::Summary;
use crate::stats::{Meter, Stats};

pub(super) static REGISTRIES: Registries<Pool> = Registries::new();

/// For a caller that may be the first to use a device.
pub fn registries() -> &'static Registries<Pool> {
    static ONCE: Once = Once::new();
    extern "C" fn watch() {
        process::watch_for_good(&REGISTRIES);
    }
    ONCE.run(watch);
    &REGISTRIES
}

/// The device's figures and its limit.
pub fn device_stats(name: DeviceName) -> Result<(Stats, u64)> {
    let (stats, limit) = registries().stats(name);
    let limit = match (limit, name) {
        (None, DeviceName::Cuda(ordinal)) => match gpu_limit()? {
            Some(size) => size.of(Gpu::open(ordinal)?.total_bytes()?),
            None => UNLIMITED,
        },
        _ => limit.unwrap_or(UNLIMITED),
    };
    Ok((stats, limit))
}

/// The pool that has a live block at `address`, and the block's bytes and capacity.
pub fn find_block(address: u64) -> Option<(*const Pool, [u64; 2])> {
    REGISTRIES.find_open(|pool| {
        let find = |pool: &Pool| {
            let space = &pool.books.lock().space;
            space
                .live(address)
                .map(|live| [live.block.requested, space.capacity_of(live)])
        };
        let sizes = pool.is_usable().then(|| pool.contain(find))???;
        Some((Arc::as_ptr(pool), sizes))
    })
}

/// Of every open pool that can be asked.
pub fn all_figures() -> Vec<Summary> {
    let pools = REGISTRIES
        .open()
        .into_iter()
        .filter(|pool| pool.is_usable());
    pools
        .filter_map(|pool| pool.contain(Pool::figures))
        .collect()
}

impl Member for Pool {
    fn is_usable(&self) -> bool {
        Self::is_usable(self)
    }

    fn with_meter<T>(&self, call: impl FnOnce(&mut Meter) -> T) -> T {
        call(&mut self.books.lock_anyway().meter)
    }
}

impl Pool {
    /// The other pools that share its memory. A virtual pool has a card to itself.
    pub(super) fn siblings(&self) -> Vec<Arc<Self>> {
        match self.title.device {
            DeviceName::Virtual => Vec::new(),
            _ => self.registry.others(self),
        }
    }

    pub(super) fn for_each_sibling(&self, call: impl Fn(&Self) -> Result<()>) -> Result<()> {
        (self.siblings().iter()).try_for_each(|pool| pool.contain(&call).unwrap_or(Ok(())))
    }
}
