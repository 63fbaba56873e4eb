//! A recording's live blocks, by address, and the memory that graphs keep after its free.
//!
//! A graph or an arena costs every address that its blocks have ever had, until it ends. So the
//! ledger gets only the part of such a block that is new to its keeper, and no free.

use std::collections::BTreeMap;

use anyhow::Result;
use foldhash::{HashMap, HashSet};

use super::ledger::Ledger;
use super::step::{Request, Slot, Who};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Keeper {
    Graph(u64),
    /// Or one of PyTorch's private pools.
    Arena(u64),
}

enum Live {
    Plain(Slot),
    Kept(Keeper),
}

#[derive(Default)]
struct Kept {
    /// The end of each run of addresses, by its start.
    runs: BTreeMap<u64, u64>,
    slots: Vec<Slot>,
    live: BTreeMap<u64, (Request, Who)>,
    /// Older blocks that were freed in its capture.
    freed: Vec<Slot>,
    /// Of an arena: the live graphs that use it, and whether it ends with the last of them.
    graphs: HashSet<u64>,
    is_closed: bool,
}

impl Kept {
    /// Says how many of the addresses are new.
    fn cover(&mut self, start: u64, bytes: u64) -> u64 {
        let (mut start, mut end, mut known) = (start, start.saturating_add(bytes), 0);
        while let Some((&from, &to)) = self
            .runs
            .range(..=end)
            .next_back()
            .filter(|run| *run.1 >= start)
        {
            self.runs.remove(&from);
            (start, end, known) = (start.min(from), end.max(to), known + to - from);
        }
        self.runs.insert(start, end);
        end - start - known
    }
}

#[derive(Default)]
pub struct Blocks {
    live: HashMap<u64, Live>,
    kept: HashMap<Keeper, Kept>,
    /// By graph: the arenas that it uses.
    arenas_of: HashMap<u64, Vec<u64>>,
    has_kept: bool,
}

impl Blocks {
    pub fn is_live(&self, address: u64) -> bool {
        self.live.contains_key(&address)
    }

    pub fn has_kept_any(&self) -> bool {
        self.has_kept
    }

    pub fn allocate(
        &mut self,
        address: u64,
        request: Request,
        who: Who,
        keeper: Option<Keeper>,
        ledger: &mut Ledger,
    ) -> Result<()> {
        let Some(keeper) = keeper else {
            self.live
                .insert(address, Live::Plain(ledger.allocate(request, who)?));
            return Ok(());
        };
        self.hold(address, request, who.clone(), keeper, ledger)?;
        self.live.insert(address, Live::Kept(keeper));
        self.kept
            .entry(keeper)
            .or_default()
            .live
            .insert(address, (request, who));
        Ok(())
    }

    /// Addresses that `keeper` has, whether or not a block is there.
    pub fn hold(
        &mut self,
        address: u64,
        request: Request,
        who: Who,
        keeper: Keeper,
        ledger: &mut Ledger,
    ) -> Result<()> {
        self.has_kept = true;
        let kept = self.kept.entry(keeper).or_default();
        if let bytes @ 1.. = kept.cover(address, request.bytes) {
            kept.slots
                .push(ledger.allocate(Request { bytes, ..request }, who)?);
        }
        Ok(())
    }

    pub fn note_use(&mut self, graph: u64, arena: u64) {
        let kept = self.kept.entry(Keeper::Arena(arena)).or_default();
        if kept.graphs.insert(graph) {
            self.arenas_of.entry(graph).or_default().push(arena);
        }
    }

    /// `stream` is none for the block's own, and `graph` is the one that it is capturing. Says
    /// whether there was such a block.
    pub fn free(
        &mut self,
        address: u64,
        stream: Option<u64>,
        graph: Option<u64>,
        ledger: &mut Ledger,
    ) -> Result<bool> {
        match (self.live.remove(&address), graph) {
            (None, _) => return Ok(false),
            (Some(Live::Kept(keeper)), _) => {
                self.kept.entry(keeper).or_default().live.remove(&address);
            }
            (Some(Live::Plain(slot)), Some(graph)) => {
                self.has_kept = true;
                self.kept
                    .entry(Keeper::Graph(graph))
                    .or_default()
                    .freed
                    .push(slot);
            }
            (Some(Live::Plain(slot)), None) => match stream {
                Some(stream) => ledger.free_on(slot, stream)?,
                None => ledger.free(slot)?,
            },
        }
        Ok(true)
    }

    /// It holds nothing until it is given addresses again.
    pub fn put_to_sleep(&mut self, keeper: Keeper, ledger: &mut Ledger) -> Result<()> {
        let kept = self.kept.entry(keeper).or_default();
        kept.runs.clear();
        (kept.slots.drain(..).chain(kept.freed.drain(..))).try_for_each(|slot| ledger.free(slot))
    }

    pub fn end(&mut self, keeper: Keeper, ledger: &mut Ledger) -> Result<()> {
        self.kept.entry(keeper).or_default().is_closed = true;
        if let Keeper::Graph(graph) = keeper {
            for arena in self.arenas_of.remove(&graph).unwrap_or_default() {
                self.kept
                    .entry(Keeper::Arena(arena))
                    .or_default()
                    .graphs
                    .remove(&graph);
                self.release_if_over(Keeper::Arena(arena), ledger)?;
            }
        }
        self.release_if_over(keeper, ledger)
    }

    /// The blocks that outlive it go on as ordinary ones.
    fn release_if_over(&mut self, keeper: Keeper, ledger: &mut Ledger) -> Result<()> {
        let kept = &self.kept[&keeper];
        // Those would pass for requests that the run went on to make.
        if !kept.is_closed
            || !kept.graphs.is_empty()
            || ledger.is_unwinding() && !kept.live.is_empty()
        {
            return Ok(());
        }
        let kept = self.kept.remove(&keeper).unwrap_or_default();
        (kept.slots.into_iter().chain(kept.freed)).try_for_each(|slot| ledger.free(slot))?;
        (kept.live.into_iter()).try_for_each(|(address, (request, who))| {
            self.allocate(address, request, who, None, ledger)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_keeper_counts_each_address_once() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let (mut kept, mut plain) = (Kept::default(), HashSet::default());
            for _ in 0..20 {
                let (start, bytes) = (random.u64(..200), random.u64(1..30));
                let new = (start..start + bytes)
                    .filter(|&at| plain.insert(at))
                    .count();
                assert_eq!(kept.cover(start, bytes), new as u64);
            }
        }
    }
}
