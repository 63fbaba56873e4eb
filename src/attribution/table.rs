//! The sources of a pool's live blocks, in bounded memory.

use std::sync::Arc;

use slab::Slab;

use super::source::Source;
use crate::Map;

const MOST_SOURCES: usize = 4096;

/// A source's number counts from 1, so that 0 is none.
#[derive(Default)]
pub struct Sources {
    /// With its live blocks.
    all: Slab<(Arc<Source>, u64)>,
    places: Map<Arc<Source>, usize>,
    in_use: usize,
}

impl Sources {
    /// The pool's own copy, whose text may be known already.
    pub fn share(&mut self, source: Source) -> Arc<Source> {
        let source = Arc::new(source);
        (self.place_of(&source)).map_or(source, |at| self.all[at].0.clone())
    }

    /// None while every place is taken by a source that has live blocks.
    fn place_of(&mut self, source: &Arc<Source>) -> Option<usize> {
        if let Some(&at) = self.places.get(source) {
            return Some(at);
        }
        if self.all.len() == MOST_SOURCES {
            (self.in_use < MOST_SOURCES).then_some(())?;
            self.all.retain(|_, (_, blocks)| *blocks > 0);
            self.places.retain(|_, at| self.all.contains(*at));
        }
        let at = self.all.insert((source.clone(), 0));
        self.places.insert(source.clone(), at);
        Some(at)
    }

    pub fn add_block(&mut self, source: &Arc<Source>) -> u16 {
        self.place_of(source).map_or(0, |at| {
            self.in_use += usize::from(self.all[at].1 == 0);
            self.all[at].1 += 1;
            at as u16 + 1
        })
    }

    #[inline]
    pub fn remove_block(&mut self, number: u16) {
        if let Some(at) = usize::from(number).checked_sub(1) {
            self.all[at].1 -= 1;
            self.in_use -= usize::from(self.all[at].1 == 0);
        }
    }

    pub fn get(&self, number: u16) -> Option<&Source> {
        Some(&self.all[usize::from(number).checked_sub(1)?].0)
    }

    /// Those that have live blocks, with their numbers.
    pub fn in_use(&self) -> impl Iterator<Item = (u16, Arc<Source>)> {
        let used = self.all.iter().filter(|(_, (_, blocks))| *blocks > 0);
        used.map(|(at, (source, _))| (at as u16 + 1, source.clone()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn live_blocks_keep_their_sources_while_others_come_and_go() {
        let (mut sources, mut random) = (Sources::default(), fastrand::Rng::with_seed(1));
        let mut live = Vec::new();
        for (steps, most_live) in [(10_000, 6000), (20_000, 100)] {
            for _ in 0..steps {
                let text = random.u32(..50_000).to_string();
                let source = sources.share(Source::named(text.as_bytes()));
                let (was_full, number) =
                    (sources.in_use == MOST_SOURCES, sources.add_block(&source));
                assert!(number != 0 || was_full);
                live.push((number, text));
                while live.len() > most_live {
                    let (number, text) = live.swap_remove(random.usize(..live.len()));
                    assert!(
                        sources
                            .get(number)
                            .is_none_or(|s| s.text() == text.as_bytes())
                    );
                    sources.remove_block(number);
                }
            }
            assert!(sources.places.len() <= MOST_SOURCES);
        }
    }
}
