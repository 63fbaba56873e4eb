//! The two forms of PyTorch's `export_memory_timeline`. Neither has addresses or names its device.

use anyhow::{Result, bail, ensure};
use foldhash::HashMap;

use super::holder::Holder;
use super::ledger::Ledger;
use super::step::{Request, Slot};

const CATEGORIES: [&str; 8] = [
    "parameter",
    "optimizer state",
    "input",
    "temporary",
    "activation",
    "gradient",
    "autograd detail",
    "unknown",
];
const UNKNOWN: usize = 7;

const PREEXISTING: i64 = 1;
const ALLOCATE: i64 = 2;
const RECATEGORISE: i64 = 3;
const FREE: i64 = 4;

pub enum Timeline {
    /// Nanoseconds, action, bytes and category.
    Raw(Vec<[i64; 4]>),
    /// Microseconds; and for each a 0, and then the bytes of each category.
    Totals(Vec<i64>, Vec<[i64; 9]>),
}

fn holders() -> [Holder; 8] {
    CATEGORIES.map(|name| Holder::new(name.as_bytes()))
}

impl Timeline {
    pub fn read(self, ledger: &mut Ledger) -> Result<()> {
        ledger.summary.format = "PyTorch memory timeline";
        match self {
            Self::Raw(events) => read_raw(&events, ledger),
            Self::Totals(times, rows) => read_totals(&times, &rows, ledger),
        }
    }
}

fn read_totals(times: &[i64], rows: &[[i64; 9]], ledger: &mut Ledger) -> Result<()> {
    ensure!(
        times.len() == rows.len(),
        "the timeline has {} times, but {} rows of sizes",
        times.len(),
        rows.len()
    );
    ledger.note_gap(
        "it has totals, and no blocks",
        "this is a timeline of totals by category, so each stands as one block and fragmentation \
         is unknown; the form .raw.json.gz has the blocks"
            .into(),
    );
    let (holders, mut live) = (holders(), [None::<(Slot, i64)>; 8]);
    for (&time_us, row) in times.iter().zip(rows) {
        ledger.set_time(time_us.try_into().ok());
        for (live, &bytes) in live.iter_mut().zip(&row[1..]) {
            if let Some((slot, _)) = live.take_if(|(_, old)| *old != bytes) {
                ledger.free(slot)?;
            }
        }
        for ((live, &bytes), holder) in live.iter_mut().zip(&row[1..]).zip(&holders) {
            if live.is_none() && bytes > 0 {
                *live = Some((
                    ledger.allocate(Request::of(bytes as u64), holder.clone())?,
                    bytes,
                ));
            }
        }
    }
    Ok(())
}

/// The live blocks of each size and category, as the events that made them, the newest last.
#[derive(Default)]
struct Open(HashMap<u64, [Vec<usize>; 8]>);

impl Open {
    /// A block's category may be another at its free.
    fn take(&mut self, bytes: u64, category: usize) -> Option<usize> {
        let lists = self.0.get_mut(&bytes)?;
        lists[category]
            .pop()
            .or_else(|| lists.iter_mut().find_map(Vec::pop))
    }
}

fn read_raw(events: &[[i64; 4]], ledger: &mut Ledger) -> Result<()> {
    // A block is charged to the first category that it is known by, which may come later.
    let mut categories = vec![UNKNOWN; events.len()];
    let (mut made_by, mut open, mut moving) = (vec![None; events.len()], Open::default(), None);
    for (at, &[_, action, change, category]) in events.iter().enumerate() {
        let category = usize::try_from(category).map_or(UNKNOWN, |it| it.min(UNKNOWN));
        let bytes = change.unsigned_abs();
        let block = match action {
            PREEXISTING | ALLOCATE => Some(at),
            RECATEGORISE if change > 0 => moving.take(),
            RECATEGORISE | FREE => {
                made_by[at] = open.take(bytes, category);
                moving = made_by[at].filter(|_| action == RECATEGORISE);
                None
            }
            _ => bail!("event {at} of the timeline has the action {action}, and not 1 to 4"),
        };
        if let Some(block) = block {
            open.0.entry(bytes).or_default()[category].push(block);
            if categories[block] == UNKNOWN {
                categories[block] = category;
            }
        }
    }
    let (holders, mut slots) = (holders(), HashMap::default());
    for (at, &[time_ns, action, change, _]) in events.iter().enumerate() {
        ledger.set_time(u64::try_from(time_ns).ok().map(|ns| ns / 1000));
        let (request, holder) = (
            Request::of(change.unsigned_abs()),
            holders[categories[at]].clone(),
        );
        match action {
            _ if change == 0 => {}
            PREEXISTING => _ = slots.insert(at, ledger.allocate_preexisting(request, holder)?),
            ALLOCATE => _ = slots.insert(at, ledger.allocate(request, holder)?),
            FREE => {
                let slot = made_by[at].and_then(|block| slots.remove(&block));
                slot.map_or(Ok(()), |slot| ledger.free(slot))?;
            }
            _ => {}
        }
    }
    Ok(())
}
