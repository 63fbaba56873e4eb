//! The rows with which a log begins.

use super::rows::{Action, Row};
use crate::blocks::Blocks;
use crate::fence::OwnerId;
use crate::space::{Block, Keepers, Space};

/// What a pool has now.
#[derive(Clone, Copy)]
pub struct Present<'a> {
    pub space: &'a Space,
    pub blocks: &'a Blocks,
}

impl<'a> Present<'a> {
    /// The block's allocation, on the default stream.
    #[inline]
    pub fn row(self, start: u64, block: Block, keepers: Keepers) -> Row<'a> {
        let source = self.blocks.sources().get(block.source);
        Row {
            action: Action::Allocate,
            start,
            bytes: block.requested,
            stream: 0,
            tag: self.blocks.tags().name(block.tag),
            source: source.and_then(|it| it.text_so_far()).unwrap_or_default(),
            stays_on_stream: block.owner != OwnerId::NONE,
            keepers,
            notes: "",
        }
    }

    pub(super) fn rows(self) -> impl Iterator<Item = Row<'a>> {
        let live = (self.space).blocks_with_keepers(move |block| self.blocks.graph(block));
        let live = live.map(move |(start, block, keepers)| self.row(start, block, keepers));
        live.chain(self.space.kept_memory().map(|(extent, keepers)| Row {
            action: Action::Hold,
            start: extent.start,
            bytes: extent.size(),
            keepers,
            ..Row::default()
        }))
        .filter(move |row| !self.space.sleeps_at(row.start))
    }
}
