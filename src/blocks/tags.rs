//! Statistics by tag, in bounded memory. A block is charged to its tag and to each ancestor of
//! it ("a/b" and "a" for "a/b/c"), so that their peaks are exact too.
//!
//! When the table is full, an idle tag makes way: one with no live block and no tag below it.

use std::collections::{HashMap, VecDeque};

use crate::stats::Stats;
use crate::text::cut;

pub const MAX_TAG_BYTES: usize = 255;
/// Ancestors count too.
const MAX_TAGS: usize = 4096;
const OTHER: &[u8] = b"(other)";

#[derive(Default)]
struct Tag {
    name: Box<[u8]>,
    parent: u16,
    /// Stands for the children that found no room. It has this tag and "(other)" as parents.
    overflow: u16,
    second_parent: u16,
    children: u32,
    /// Its allocations when it joined the queue of idle tags, if it is there.
    queued_at: Option<u64>,
    stats: Stats,
}

impl Tag {
    fn is_idle(&self) -> bool {
        self.children == 0 && self.stats.counts.live_blocks() == 0 && *self.name != *OTHER
    }
}

/// Tag 0 is none.
#[derive(Default)]
pub struct Tags {
    all: Vec<Tag>,
    unused: Vec<u16>,
    by_name: HashMap<Box<[u8]>, u16>,
    /// Every idle tag, the longest idle first, and some that have been used again since.
    idle: VecDeque<u16>,
    /// Programs allocate under one tag many times in a row.
    latest: u16,
}

impl Tags {
    /// The number is good until the next call, or for as long as it has a live block.
    #[inline]
    pub fn intern(&mut self, name: &[u8]) -> u16 {
        if name.is_empty() {
            return 0;
        }
        if self.name(self.latest) != name {
            self.latest = self.find_or_add(&cut(name, MAX_TAG_BYTES));
        }
        self.latest
    }

    /// The same for a tag that is there already, and not empty.
    #[inline(always)]
    pub fn find(&mut self, name: &[u8]) -> Option<u16> {
        if self.name(self.latest) != name {
            self.latest = *self.by_name.get(name)?;
        }
        Some(self.latest)
    }

    fn find_or_add(&mut self, name: &[u8]) -> u16 {
        if let Some(&tag) = self.by_name.get(name) {
            return tag;
        }
        if self.all.is_empty() {
            self.all.push(Tag::default());
        }
        let parent = match name.iter().rposition(|&byte| byte == b'/') {
            Some(slash @ 1..) => self.find_or_add(&name[..slash]),
            _ => 0,
        };
        if *self.all[parent as usize].name == *OTHER {
            return parent;
        }
        // Counted first, so that the parent is not what makes way.
        self.all[parent as usize].children += 1;
        if self.by_name.len() < MAX_TAGS || name == OTHER || self.retire_one() {
            let tag = self.add(name, parent, 0);
            self.by_name.insert(name.into(), tag);
            return tag;
        }
        self.all[parent as usize].children -= 1;
        let other = self.find_or_add(OTHER);
        match &self.all[parent as usize] {
            _ if parent == 0 => other,
            Tag { overflow: 0, .. } => {
                let overflow = self.add(OTHER, parent, other);
                self.all[parent as usize].overflow = overflow;
                overflow
            }
            tag => tag.overflow,
        }
    }

    fn add(&mut self, name: &[u8], parent: u16, second_parent: u16) -> u16 {
        let tag = self.unused.pop().unwrap_or_else(|| {
            self.all.push(Tag::default());
            self.all.len() as u16 - 1
        });
        self.all[tag as usize] = Tag {
            name: name.into(),
            parent,
            second_parent,
            ..Tag::default()
        };
        tag
    }

    #[inline]
    fn queue_if_idle(&mut self, tag: u16) {
        let entry = &mut self.all[tag as usize];
        if tag != 0 && entry.queued_at.is_none() && entry.is_idle() {
            entry.queued_at = Some(entry.stats.counts.allocs);
            self.idle.push_back(tag);
        }
    }

    /// Forgets the tag that has been idle longest, if any is. Its ancestors keep its figures.
    fn retire_one(&mut self) -> bool {
        while let Some(tag) = self.idle.pop_front() {
            let entry = &mut self.all[tag as usize];
            if entry.queued_at.take() != Some(entry.stats.counts.allocs) || !entry.is_idle() {
                self.queue_if_idle(tag);
                continue;
            }
            let Tag {
                name,
                parent,
                overflow,
                ..
            } = std::mem::take(entry);
            self.by_name.remove(&name);
            self.unused.push(tag);
            if overflow != 0 {
                self.all[overflow as usize] = Tag::default();
                self.unused.push(overflow);
            }
            self.all[parent as usize].children -= 1;
            self.queue_if_idle(parent);
            return true;
        }
        false
    }

    #[inline]
    pub fn name(&self, tag: u16) -> &[u8] {
        self.all.get(tag as usize).map_or(&[], |tag| &tag.name)
    }

    #[inline(always)]
    pub(super) fn charge(&mut self, mut tag: u16, change: impl Fn(&mut Stats)) {
        let mut second = 0;
        while tag != 0 {
            let entry = &mut self.all[tag as usize];
            change(&mut entry.stats);
            second |= entry.second_parent;
            tag = entry.parent;
        }
        if second != 0 {
            change(&mut self.all[second as usize].stats);
        }
    }

    #[inline]
    pub fn count_alloc(&mut self, tag: u16, bytes: u64) {
        self.charge(tag, |stats| stats.count_alloc(bytes));
    }

    #[inline]
    pub fn count_free(&mut self, tag: u16, bytes: u64) {
        self.charge(tag, |stats| stats.count_free(bytes));
        self.may_be_idle(tag);
    }

    pub fn count_oom(&mut self, tag: u16) {
        self.charge(tag, |stats| stats.counts.ooms += 1);
        self.may_be_idle(tag);
    }

    #[inline]
    fn may_be_idle(&mut self, tag: u16) {
        if tag != 0 {
            let entry = &self.all[tag as usize];
            self.queue_if_idle(if entry.second_parent == 0 {
                tag
            } else {
                entry.parent
            });
        }
    }

    pub fn reset_peaks(&mut self) {
        self.all.iter_mut().for_each(|tag| tag.stats.reset_peaks());
    }

    pub fn stats(&self, name: &[u8]) -> Option<Stats> {
        let tag = self.by_name.get(&*cut(name, MAX_TAG_BYTES))?;
        Some(self.all[*tag as usize].stats)
    }

    /// By tag.
    pub fn names(&self) -> Vec<Box<[u8]>> {
        self.all.iter().map(|tag| tag.name.clone()).collect()
    }

    /// Every name with its figures, in no order.
    pub fn iter(&self) -> impl Iterator<Item = (&[u8], Stats)> {
        (self.by_name.iter()).map(|(name, &tag)| (&**name, self.all[tag as usize].stats))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allocated(tags: &Tags, name: &str) -> Option<u64> {
        tags.stats(name.as_bytes()).map(|stats| stats.allocated.now)
    }

    #[test]
    fn a_parent_includes_even_children_that_found_no_room() {
        let mut tags = Tags::default();
        for request in 0..10_000 {
            let tag = tags.intern(format!("request/{request}/kv").as_bytes());
            tags.count_alloc(tag, 1);
        }
        assert_eq!(allocated(&tags, "request"), Some(10_000));
        assert_eq!(allocated(&tags, "request/7"), Some(1));
        assert_eq!(allocated(&tags, "request/9999"), None);
        assert_eq!(allocated(&tags, "(other)"), Some(10_000 - 2047));
        assert!(tags.all.len() < MAX_TAGS + 8);
    }

    #[test]
    fn live_blocks_keep_their_tags_while_others_come_and_go() {
        let (mut tags, mut random) = (Tags::default(), fastrand::Rng::with_seed(1));
        let mut live = Vec::new();
        // The live tags overflow the table at first, and then leave room.
        for (steps, most_live) in [(20_000, 5000), (40_000, 100)] {
            for _ in 0..steps {
                let name = format!("{}/{}/kv", random.u32(..3000), random.u32(..4));
                let tag = tags.intern(name.as_bytes());
                tags.count_alloc(tag, 1);
                live.push((tag, tags.name(tag).to_vec()));
                while live.len() > most_live {
                    let (tag, name) = live.swap_remove(random.usize(..live.len()));
                    assert_eq!(tags.name(tag), name);
                    tags.count_free(tag, 1);
                }
            }
            assert!(tags.all.len() <= 2 * MAX_TAGS + 2);
        }
        for (_, name) in &live {
            let count = live.iter().filter(|other| other.1 == *name).count();
            assert_eq!(tags.stats(name).unwrap().allocated.now, count as u64);
        }
        assert_eq!(allocated(&tags, "(other)"), Some(0));
    }
}
