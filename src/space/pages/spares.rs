//! The idle pages that one plan may take, found only as they are needed.

use std::iter::Peekable;

use super::{PageId, Pages};

/// A page, after the pool's clock when it fell idle.
pub type Spare = (u64, PageId);
type Queue<'a> = Peekable<Box<dyn Iterator<Item = Spare> + 'a>>;

/// For each size, from the smallest up.
#[derive(Default)]
pub struct Spares<'a>(Vec<(u64, Queue<'a>)>);

impl<'a> Spares<'a> {
    pub fn new(pages: &'a Pages, is_free: &'a impl Fn(PageId) -> bool) -> Self {
        let queues = pages.idle.by_size().map(|(size, queue)| {
            let free = queue.filter(|&id| is_free(id));
            let dated = free.filter_map(|id| Some((pages.page(id).idle?.since, id)));
            (
                size,
                (Box::new(dated) as Box<dyn Iterator<Item = Spare>>).peekable(),
            )
        });
        Self(queues.collect())
    }

    /// The longest idle page of each size.
    pub fn firsts(&mut self) -> impl Iterator<Item = (u64, Spare)> {
        (self.0.iter_mut()).filter_map(|(size, queue)| Some((*size, *queue.peek()?)))
    }

    pub fn take(&mut self, size: u64) -> Option<PageId> {
        let (_, queue) = self.0.iter_mut().find(|(of, _)| *of == size)?;
        queue.next().map(|(_, page)| page)
    }

    /// The longest idle of all, with its size.
    pub fn take_oldest(&mut self) -> Option<(PageId, u64)> {
        let (size, _) = self.firsts().min_by_key(|&(_, (since, _))| since)?;
        Some((self.take(size)?, size))
    }
}
