//! How `memory=` is shared out. Every table's worst case fits at once.

use super::budget::Budget;
use super::gpu::GpuClock;
use super::host::HostClock;
use super::results::Results;
use super::slots::MOST_SLOTS;
use crate::report::profile::Slice;

const MIB: usize = 1 << 20;
pub const LEAST_BYTES: u64 = MIB as u64;
pub const DEFAULT_BYTES: u64 = 16 * MIB as u64;
/// More is accepted, and left unused.
const MOST_BYTES: u64 = 1024 * MIB as u64;
const SPANS_PER_MIB: usize = 1280;
const _: () = assert!(SPANS_PER_MIB * (MOST_BYTES as usize / MIB) <= MOST_SLOTS);
/// Small tables, malloc's rounding, and a query's working copy of an aggregate.
const SUNDRY_BYTES: usize = 16 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Uses {
    Host,
    Gpu,
    GpuAndKernels,
}

pub fn share_out(bytes: u64, uses: Uses) -> Budget {
    let bytes = bytes.min(MOST_BYTES) as usize;
    let per_mib = |count: usize| count * bytes / MIB;
    let (streams, kernel_buffer_bytes) = match uses {
        Uses::Host => (0, 0),
        Uses::Gpu => (512, 0),
        Uses::GpuAndKernels => (32, 96 << 10),
    };
    let mut budget = Budget {
        names: per_mib(63),
        spans: per_mib(SPANS_PER_MIB),
        spans_per_track: per_mib(544),
        streams: per_mib(streams),
        kernel_buffer_bytes: per_mib(kernel_buffer_bytes),
        recent: 0,
    };
    let left = bytes - worst_case(&budget, uses);
    budget.recent = per_mib(1024).min(left / size_of::<Slice>());
    budget
}

fn worst_case(budget: &Budget, uses: Uses) -> usize {
    let names = budget.names + Results::OWN_NAMES;
    let clock = match uses {
        Uses::Host => {
            HostClock::BYTES
                + names * HostClock::BYTES_PER_NAME
                + budget.spans * HostClock::BYTES_PER_SPAN
        }
        Uses::Gpu | Uses::GpuAndKernels => GpuClock::bytes(names, budget.spans, budget.streams),
    };
    let results = names * Results::BYTES_PER_NAME + budget.recent * size_of::<Slice>();
    SUNDRY_BYTES + clock + results + budget.kernel_buffer_bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_size_holds_its_tables_and_a_useful_ring() {
        for uses in [Uses::Host, Uses::Gpu, Uses::GpuAndKernels] {
            for bytes in [LEAST_BYTES, 1_500_000, DEFAULT_BYTES, MOST_BYTES, u64::MAX] {
                let budget = share_out(bytes, uses);
                assert!(worst_case(&budget, uses) as u64 <= bytes);
                assert!(budget.recent >= 256, "{uses:?}, {bytes}: {}", budget.recent);
            }
            let budget = share_out(DEFAULT_BYTES, uses);
            assert!(budget.names >= 1000 && budget.spans_per_track >= 8192);
        }
    }
}
