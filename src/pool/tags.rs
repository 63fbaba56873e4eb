//! Statistics by tag, in bounded memory. A block is charged to its tag and to each ancestor of
//! it ("a/b" and "a" for "a/b/c"), so that their peaks are exact too.

use std::collections::HashMap;

use crate::stats::Stats;
use crate::text::cut;

pub const MAX_TAG_BYTES: usize = 255;
/// Ancestors count too.
const MAX_TAGS: usize = 4096;
const OTHER: &[u8] = b"(other)";

#[derive(Default)]
struct Tag {
    name: Box<[u8]>,
    parent: u32,
    /// Stands for the children that found no room. It has this tag and "(other)" as parents.
    overflow: u32,
    second_parent: u32,
    stats: Stats,
}

/// Tag 0 is none.
#[derive(Default)]
pub struct Tags {
    all: Vec<Tag>,
    by_name: HashMap<Box<[u8]>, u32>,
    /// Programs allocate under one tag many times in a row.
    latest: u32,
}

impl Tags {
    #[inline]
    pub fn intern(&mut self, name: &[u8]) -> u32 {
        if name.is_empty() {
            return 0;
        }
        if self.name(self.latest) != name {
            self.latest = self.find_or_add(&cut(name, MAX_TAG_BYTES));
        }
        self.latest
    }

    fn find_or_add(&mut self, name: &[u8]) -> u32 {
        if let Some(&tag) = self.by_name.get(name) {
            return tag;
        }
        let parent = match name.iter().rposition(|&byte| byte == b'/') {
            Some(slash @ 1..) => self.find_or_add(&name[..slash]),
            _ => 0,
        };
        if self.by_name.len() < MAX_TAGS || name == OTHER {
            let tag = self.add(name, parent, 0);
            self.by_name.insert(name.into(), tag);
            return tag;
        }
        let other = self.find_or_add(OTHER);
        match &self.all[parent as usize] {
            _ if parent == 0 => other,
            tag if *tag.name == *OTHER => parent,
            Tag { overflow: 0, .. } => {
                let overflow = self.add(OTHER, parent, other);
                self.all[parent as usize].overflow = overflow;
                overflow
            }
            tag => tag.overflow,
        }
    }

    fn add(&mut self, name: &[u8], parent: u32, second_parent: u32) -> u32 {
        if self.all.is_empty() {
            self.all.push(Tag::default());
        }
        self.all.push(Tag {
            name: name.into(),
            parent,
            second_parent,
            ..Tag::default()
        });
        self.all.len() as u32 - 1
    }

    #[inline]
    pub fn name(&self, tag: u32) -> &[u8] {
        self.all.get(tag as usize).map_or(&[], |tag| &tag.name)
    }

    #[inline]
    fn charge(&mut self, mut tag: u32, change: impl Fn(&mut Stats)) {
        let mut second = 0;
        while tag != 0 {
            let entry = &mut self.all[tag as usize];
            change(&mut entry.stats);
            second = if *entry.name == *OTHER {
                entry.second_parent
            } else {
                second
            };
            tag = entry.parent;
        }
        if second != 0 {
            change(&mut self.all[second as usize].stats);
        }
    }

    #[inline]
    pub fn count_alloc(&mut self, tag: u32, bytes: u64) {
        self.charge(tag, |stats| stats.count_alloc(bytes));
    }

    #[inline]
    pub fn count_free(&mut self, tag: u32, bytes: u64) {
        self.charge(tag, |stats| stats.count_free(bytes));
    }

    pub fn count_oom(&mut self, tag: u32) {
        self.charge(tag, |stats| stats.counts.ooms += 1);
    }

    pub fn reset_peaks(&mut self) {
        self.all.iter_mut().for_each(|tag| tag.stats.reset_peaks());
    }

    pub fn stats(&self, name: &[u8]) -> Option<Stats> {
        let tag = self.by_name.get(&*cut(name, MAX_TAG_BYTES))?;
        Some(self.all[*tag as usize].stats)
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
}
