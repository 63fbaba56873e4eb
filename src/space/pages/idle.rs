//! The idle pages, in the order in which they are taken: a queue for each size.

use super::PageId;

#[derive(Clone, Copy, Default)]
struct Links {
    before: Option<PageId>,
    after: Option<PageId>,
}

#[derive(Default)]
pub struct IdlePages {
    /// By the logarithm of the size: the last as `before`, and the first as `after`.
    ends: Vec<Links>,
    /// By page.
    links: Vec<Links>,
}

impl IdlePages {
    fn links(&mut self, page: Option<PageId>, size: u64) -> &mut Links {
        match page {
            Some(page) => &mut self.links[page.0 as usize],
            None => &mut self.ends[size.ilog2() as usize],
        }
    }

    /// Makes room for a new page.
    pub fn admit(&mut self, page: PageId, size: u64) {
        let (sizes, pages) = (size.ilog2() as usize + 1, page.0 as usize + 1);
        (self.ends).resize(self.ends.len().max(sizes), Links::default());
        (self.links).resize(self.links.len().max(pages), Links::default());
    }

    pub fn push(&mut self, page: PageId, size: u64) {
        let before = self.links(None, size).before.replace(page);
        self.links(before, size).after = Some(page);
        let after = None;
        *self.links(Some(page), size) = Links { before, after };
    }

    pub fn remove(&mut self, page: PageId, size: u64) {
        let Links { before, after } = *self.links(Some(page), size);
        self.links(before, size).after = after;
        self.links(after, size).before = before;
    }

    /// Each size that has any, from the smallest up, with its queue.
    pub fn by_size(&self) -> impl DoubleEndedIterator<Item = (u64, impl Iterator<Item = PageId>)> {
        let next = |page: &PageId| self.links[page.0 as usize].after;
        let firsts = self.ends.iter().enumerate();
        firsts.filter_map(move |(log, ends)| {
            Some((1 << log, std::iter::successors(Some(ends.after?), next)))
        })
    }

    /// No page has ever been larger.
    pub fn largest_size(&self) -> u64 {
        1 << self.ends.len().saturating_sub(1)
    }
}
