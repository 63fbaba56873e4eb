//! The way from a clock to the results. It takes their lock only for a new name or a full batch,
//! so threads that time spans at once seldom meet.

use std::sync::Arc;

use super::nesting::Closed;
use super::results::{NAME_BYTES, NameId, Names, OTHER_SPANS, Results};
use crate::os::poison::Poisonable;
use crate::report::profile::{EntryKind, Memory, Slice};
use crate::text::cut;

const BATCH: usize = 64;
const GUESSES: usize = 32;

#[derive(Default)]
pub struct Recorder {
    ids: Names,
    /// The newest name for each hash of an address. Only its bytes say whether it is the one.
    guesses: [Option<(Arc<[u8]>, NameId)>; GUESSES],
    batch: Vec<Slice>,
}

impl Recorder {
    pub const BYTES: usize = BATCH * size_of::<Slice>();
    /// The map is at least 7/16 full.
    pub const BYTES_PER_NAME: usize = 58;

    #[inline(always)]
    pub fn id(&mut self, name: &[u8], results: &Poisonable<Results>) -> NameId {
        match &self.guesses[guess_for(name)] {
            Some((guess, id)) if **guess == *name => *id,
            _ => self.look_up(name, results),
        }
    }

    #[inline(never)]
    fn look_up(&mut self, name: &[u8], results: &Poisonable<Results>) -> NameId {
        if let Some(&id) = self.ids.get(name) {
            return id;
        }
        let guess = &mut self.guesses[guess_for(name)];
        let name = cut(name, NAME_BYTES);
        let mut results = results.lock();
        let Some(id) = results.id(EntryKind::Span, &name) else {
            return OTHER_SPANS;
        };
        self.ids.insert(results.name(id).clone(), id);
        *guess = Some((results.name(id).clone(), id));
        id
    }

    #[cold]
    pub fn count_dropped(&mut self, name: &[u8], results: &Poisonable<Results>) {
        let id = self.id(name, results);
        results.lock().count_dropped(id, 1);
    }

    #[inline]
    pub fn add(
        &mut self,
        (entry, track): (NameId, u64),
        closed: Closed,
        memory: [Memory; 2],
        results: &Poisonable<Results>,
    ) {
        self.batch.push(Slice {
            entry,
            track,
            begin_ns: closed.begin_ns,
            ns: closed.ns,
            self_ns: closed.self_ns,
            memory,
        });
        if self.batch.len() == BATCH {
            self.flush(results);
        }
    }

    #[inline(never)]
    pub fn flush(&mut self, results: &Poisonable<Results>) {
        if !self.batch.is_empty() {
            let mut results = results.lock();
            self.batch.iter().for_each(|slice| results.add(slice));
            self.batch.clear();
        }
    }
}

/// Names are mostly string constants, whose address tells them apart sooner than a hash.
#[inline]
fn guess_for(name: &[u8]) -> usize {
    const SPREAD: usize = 0x9e37_79b9_7f4a_7c15;
    name.as_ptr().addr().wrapping_mul(SPREAD) >> (usize::BITS - GUESSES.ilog2())
}
