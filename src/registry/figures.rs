//! A device's figures: its pools', past and present, and what other allocators have accounted.

use super::{Member, Registries};
use crate::device_name::DeviceName;
use crate::error::{Error, Result};
use crate::stats::{Ledger, Stats, Writers, ledger};

impl<M: Member> Registries<M> {
    /// With the process's limit, which is known only while the device has pools.
    pub fn stats(&self, name: DeviceName) -> (Stats, Option<u64>) {
        let registry = self.of(name);
        let members = registry.members.lock();
        let (mut counts, mut asleep) = (members.destroyed, 0);
        for pool in &members.open {
            let stats = pool.with_meter(|meter| *meter.stats());
            counts.add(stats.counts);
            asleep += stats.asleep;
        }
        let stats = Stats {
            allocated: ledger(name).allocated.read(),
            reserved: ledger(name).reserved.read(),
            counts,
            asleep,
        };
        let limit = (!members.open.is_empty()).then(|| registry.process_limit());
        (stats, limit)
    }

    /// Runs `write` where it may change the ledger as one of many writers.
    fn write_ledger<T>(
        &self,
        name: DeviceName,
        write: impl FnOnce(&mut [u64; 2], &Ledger) -> T,
    ) -> T {
        let members = &mut *self.of(name).members.lock();
        match &members.open[..] {
            [sole_writer] => {
                sole_writer.with_meter(|_| write(&mut members.accounted, ledger(name)))
            }
            _ => write(&mut members.accounted, ledger(name)),
        }
    }

    pub fn reset_peaks(&self, name: DeviceName) {
        self.write_ledger(name, |_, ledger| {
            ledger.allocated.reset_peak();
            ledger.reserved.reset_peak();
        });
    }

    /// `changes` are to the allocated and to the reserved bytes.
    pub fn account(&self, name: DeviceName, changes: [i64; 2]) -> Result<()> {
        self.write_ledger(name, |accounted, ledger| {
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
