//! What has been measured: an aggregate for each name, and a ring of the most recent spans.

use std::collections::HashMap;
use std::sync::Arc;

use foldhash::fast::FixedState;

use super::aggregate::Aggregate;
use crate::error::{Error, Result};
use crate::report::profile::{Entry, EntryKind, Slice, Timing};
use crate::text::{cut, quoted};

/// Longer names are cut, and end in a hash of the whole.
pub const NAME_BYTES: usize = 1024;
pub const KERNEL_PREFIX: &str = "kernel/";

/// A name's place among the results, until they are cleared.
pub type NameId = u32;
pub const OTHER_SPANS: NameId = 0;
pub const OTHER_KERNELS: NameId = 1;
const OTHERS: [(EntryKind, &str); 2] = [
    (EntryKind::Span, "(other)"),
    (EntryKind::Kernel, "kernel/(other)"),
];

/// A random seed would be set up under a lock, which a fork could catch held.
pub type Names = HashMap<Arc<[u8]>, NameId, FixedState>;

struct Named {
    name: Arc<[u8]>,
    source: EntryKind,
    aggregate: Aggregate,
}

pub struct Results {
    most_names: usize,
    named: Vec<Named>,
    /// By [`EntryKind`], since a span may bear a kernel's name.
    ids: [Names; 2],
    /// From the hash of a kernel's symbol, so that it is demangled once.
    symbols: HashMap<u64, NameId, FixedState>,
    ring: Vec<Slice>,
    /// Where the next slice goes, and whether the places from there on hold older ones.
    ring_next: usize,
    ring_full: bool,
}

impl Results {
    /// At worst: the longest name with its counts and malloc's header, and its share of the maps.
    pub const BYTES_PER_NAME: usize = size_of::<Named>() + NAME_BYTES + 32 + 160;
    pub const OWN_NAMES: usize = OTHERS.len();

    pub fn new(names: usize, recent: usize) -> Self {
        // Written through now, so that resident memory does not creep up as the ring fills.
        let unused = Slice {
            entry: NameId::MAX,
            ..Slice::default()
        };
        let mut results = Self {
            most_names: names + Self::OWN_NAMES,
            named: Vec::with_capacity(names + Self::OWN_NAMES),
            ids: Default::default(),
            symbols: HashMap::default(),
            ring: vec![unused; recent],
            ring_next: 0,
            ring_full: false,
        };
        results.clear();
        results
    }

    pub fn clear(&mut self) {
        self.named.clear();
        self.ids = Default::default();
        self.symbols = HashMap::default();
        (self.ring_next, self.ring_full) = (0, false);
        for (source, name) in OTHERS {
            self.insert(source, name.as_bytes());
        }
    }

    fn insert(&mut self, source: EntryKind, name: &[u8]) -> NameId {
        let (id, name) = (self.named.len() as NameId, Arc::<[u8]>::from(name));
        self.ids[source as usize].insert(name.clone(), id);
        self.named.push(Named {
            name,
            source,
            aggregate: Aggregate::default(),
        });
        id
    }

    fn has_room(&self, source: EntryKind) -> bool {
        // A program's own spans are few and chosen, so kernels leave some names to them.
        let kernels = self.ids[EntryKind::Kernel as usize].len();
        self.named.len() < self.most_names
            && (source == EntryKind::Span || kernels < self.most_names - self.most_names / 16)
    }

    /// The id of a name that has been cut, or nothing if it is new and finds no room.
    pub fn id(&mut self, source: EntryKind, name: &[u8]) -> Option<NameId> {
        match self.ids[source as usize].get(name) {
            Some(&id) => Some(id),
            None => self.has_room(source).then(|| self.insert(source, name)),
        }
    }

    pub fn kernel_id(&mut self, symbol_hash: u64, name: impl FnOnce() -> Vec<u8>) -> NameId {
        if let Some(&id) = self.symbols.get(&symbol_hash) {
            return id;
        }
        if !self.has_room(EntryKind::Kernel) {
            return OTHER_KERNELS;
        }
        let id = (self.id(EntryKind::Kernel, &cut(&name(), NAME_BYTES))).unwrap_or(OTHER_KERNELS);
        if self.symbols.len() < self.most_names {
            self.symbols.insert(symbol_hash, id);
        }
        id
    }

    pub fn name(&self, id: NameId) -> &Arc<[u8]> {
        &self.named[id as usize].name
    }

    #[inline(always)]
    pub fn add(&mut self, slice: &Slice) {
        let aggregate = &mut self.named[slice.entry as usize].aggregate;
        aggregate.add(slice.ns, slice.self_ns);
        self.ring[self.ring_next] = *slice;
        self.ring_next += 1;
        if self.ring_next == self.ring.len() {
            (self.ring_next, self.ring_full) = (0, true);
        }
    }

    pub fn count_dropped(&mut self, id: NameId, spans: u64) {
        self.named[id as usize].aggregate.dropped += spans;
    }

    pub fn timing(&self, name: &[u8]) -> Result<Timing> {
        self.exactly(&cut(name, NAME_BYTES)).ok_or_else(|| {
            Error::not_found(format_args!(
                "no span named {} since the profiler was cleared; names are matched literally \
                 and whole, and spans count only while it is started",
                quoted(name)
            ))
        })
    }

    pub fn prefix_timing(&self, prefix: &[u8]) -> Result<Timing> {
        // Past the cut, only a whole name can still be told from the others.
        let whole = (prefix.len() > NAME_BYTES).then(|| self.exactly(&cut(prefix, NAME_BYTES)));
        let with_kernels = prefix.starts_with(KERNEL_PREFIX.as_bytes());
        let matching = self.named.iter().filter(|named| {
            (with_kernels || named.source == EntryKind::Span) && may_start_with(&named.name, prefix)
        });
        whole.flatten().or_else(|| merge(matching)).ok_or_else(|| {
            Error::not_found(format_args!(
                "no name starts with {} since the profiler was cleared; spans count only while \
                 it is started",
                quoted(prefix)
            ))
        })
    }

    fn exactly(&self, name: &[u8]) -> Option<Timing> {
        let ids = self.ids.iter().filter_map(|ids| ids.get(name));
        merge(ids.map(|&id| &self.named[id as usize]))
    }

    /// By id, those without a span included.
    pub fn entries(&self) -> Vec<Entry> {
        let entry = |named: &Named| Entry {
            name: named.name.clone(),
            source: named.source,
            timing: named.aggregate.timing(),
        };
        self.named.iter().map(entry).collect()
    }

    /// Oldest first.
    pub fn recent(&self) -> Vec<Slice> {
        let (newer, older) = self.ring.split_at(self.ring_next);
        [if self.ring_full { older } else { &[] }, newer].concat()
    }
}

/// Of a cut name, only the part before the cut can be compared.
fn may_start_with(name: &[u8], prefix: &[u8]) -> bool {
    const HASH_BYTES: usize = "~0123456789abcdef".len();
    // The cut moves back by up to three bytes, to split no character.
    let was_cut = name.len() >= NAME_BYTES - 3 && name[name.len() - HASH_BYTES] == b'~';
    name.starts_with(prefix) || was_cut && prefix.starts_with(&name[..name.len() - HASH_BYTES])
}

fn merge<'a>(named: impl Iterator<Item = &'a Named>) -> Option<Timing> {
    let mut merged = Aggregate::default();
    named.for_each(|named| merged.merge(&named.aggregate));
    (!merged.is_empty()).then(|| merged.timing())
}
