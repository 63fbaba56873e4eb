//! A verdict in words: the cause, where the memory is, who holds it, and what would help.

use std::cmp::Reverse;

use super::Title;
use super::holders::in_blocks;
use super::verdict::{Refusal, Verdict};
use crate::attribution::Source;
use crate::device_name::DeviceName;
use crate::limits::Cause;
use crate::report::budget;
use crate::text::{Bytes, printable};

impl Refusal {
    /// For the failure's row in a log.
    pub fn notes(&self) -> String {
        let cause = match self.verdict.cause {
            Cause::PoolLimit => "pool_limit",
            Cause::ProcessLimit => "process_limit",
            Cause::SharedBudget => "shared_budget",
            Cause::DeviceFull => "device_full",
            Cause::AddressSpace => "address_space",
        };
        let (limit, others) = (
            self.verdict.limit,
            self.verdict.sibling + self.verdict.foreign,
        );
        format!("cause={cause} refused_at={limit} others={others}")
    }

    /// No lock may be held.
    pub fn message(&self, pool: &Title, asker: Option<&Source>) -> String {
        let (verdict, holders) = (&self.verdict, self.holders.largest());
        let (limit, short) = (Bytes(verdict.limit), Bytes(verdict.shortfall));
        let cause = match verdict.cause {
            Cause::PoolLimit => format!("its limit of {limit} is {short} too low"),
            Cause::ProcessLimit => format!("$WEIR_GPU_LIMIT, {limit}, is {short} too low"),
            Cause::SharedBudget => {
                format!("the budget of {limit} that it shares is {short} too low")
            }
            Cause::DeviceFull => format!("the device is full, and {short} short"),
            Cause::AddressSpace => "no range of addresses that large can be reserved".into(),
        };
        let mut lines = vec![
            format!(
                "out of memory: {pool} cannot give {}: {cause}.",
                Bytes(verdict.requested)
            ),
            format!(
                "Of the device's {}: {}.",
                Bytes(verdict.device_bytes()),
                parts(self)
            ),
        ];
        if self.guaranteed > 0 && verdict.cause != Cause::PoolLimit {
            lines.push(format!(
                "Of the other pools' memory, {} is idle but guaranteed to them by min=.",
                Bytes(self.guaranteed)
            ));
        }
        if self.asleep > 0 {
            lines.push(format!(
                "Blocks of {} are asleep, and hold no memory.",
                Bytes(self.asleep)
            ));
        }
        if !self.members.is_empty() {
            lines.push(format!(
                "Members of the budget: {}.",
                budget::sentence(&self.members)
            ));
        }
        if !holders.is_empty() {
            lines.push(format!("Largest holders: {holders}."));
        }
        if let Some(asker) = asker.map(Source::text).filter(|text| !text.is_empty()) {
            lines.push(format!("The request is from {}.", printable(asker)));
        }
        lines.push(format!(
            "Remedy: {}.",
            self.remedies(pool.device).join("; or ")
        ));
        lines.join("\n")
    }

    /// What would make up the shortfall, with memory that does nobody any good first.
    fn remedies(&self, device: DeviceName) -> Vec<String> {
        let verdict = &self.verdict;
        let Verdict {
            cause,
            shortfall,
            limit,
            ..
        } = *verdict;
        if cause == Cause::AddressSpace {
            let other = match device {
                DeviceName::Host => "raise `ulimit -v`",
                _ => "create the pool with backend=plain",
            };
            return vec!["ask for smaller blocks".into(), other.into()];
        }
        let stranded = match self.is_paged {
            true => {
                "free the scattered blocks that pin half-used pages, or give long-lived small \
                     blocks a pool of their own"
            }
            false => "free the scattered blocks that pin half-used segments, or use a mapped pool",
        };
        // Rounding and a CUDA context are always there, and no advice will remove them.
        let notable = |bytes: u64| if bytes >= limit / 10 { bytes } else { 0 };
        let mut culprits = vec![
            (
                if self.is_out_of_time {
                    verdict.pending
                } else {
                    0
                },
                "synchronise the streams that freed memory, or raise wait=",
            ),
            (
                if self.is_behind_capture {
                    verdict.pending
                } else {
                    0
                },
                "trim the pool before a capture begins, or ask again once it has ended",
            ),
            (
                verdict.graph,
                "destroy captured graphs and their executables",
            ),
            (notable(verdict.stranded), stranded),
        ];
        if cause != Cause::PoolLimit {
            culprits.push((
                self.guaranteed,
                "lower the min= of this process's other pools",
            ));
            culprits.push((
                verdict.sibling.saturating_sub(self.guaranteed),
                "free blocks of this process's other pools",
            ));
        }
        // The host overcommits, so there what others use refuses no request.
        if cause == Cause::DeviceFull && !device.is_in_host_memory() {
            let foreign = "stop the other processes or libraries that use the device";
            culprits.push((notable(verdict.foreign), foreign));
        }
        culprits.retain(|&(bytes, _)| bytes >= shortfall);
        culprits.sort_by_key(|&(bytes, _)| Reverse(bytes));
        let mut remedies: Vec<_> = culprits
            .into_iter()
            .map(|(_, text)| text.to_owned())
            .collect();

        let enough = format!("{}MiB", limit.saturating_add(shortfall).div_ceil(1 << 20));
        match cause {
            Cause::PoolLimit if self.outside_shortfall == 0 => {
                remedies.push(format!(
                    "raise the limit to {enough} (limit=, weir_pool_set_limit)"
                ));
            }
            Cause::ProcessLimit => remedies.push(format!("raise $WEIR_GPU_LIMIT to {enough}")),
            Cause::SharedBudget => remedies.push(format!(
                "stop another member, or give all of them a budget of {enough}"
            )),
            _ => {}
        }
        if verdict.allocated >= shortfall {
            remedies.push(format!(
                "free at least {} of the pool's own blocks",
                Bytes(shortfall)
            ));
        }
        if self.largest_fit > 0 {
            remedies.push(format!(
                "work in batches of at most {}MiB",
                self.largest_fit >> 20
            ));
        }
        if remedies.is_empty() {
            remedies.push(format!("use a device, and limits, of {enough} or more"));
        }
        remedies
    }
}

fn parts(refusal: &Refusal) -> String {
    let verdict = &refusal.verdict;
    let live = format!("in this pool's {}", in_blocks(refusal.holders.live_blocks));
    let parts = [
        (verdict.allocated, live.as_str()),
        (verdict.stranded, "stranded beside them"),
        (verdict.pending, "freed but not finished with"),
        (verdict.graph, "held for graphs"),
        (verdict.sibling, "in other pools"),
        (verdict.foreign, "in other libraries and processes"),
    ];
    let shown = parts
        .into_iter()
        .filter(|&(bytes, _)| bytes > 0)
        .chain([(verdict.free, "free")]);
    shown
        .map(|(bytes, what)| format!("{} {what}", Bytes(bytes)))
        .collect::<Vec<_>>()
        .join(", ")
}
