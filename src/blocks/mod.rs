//! What is known of a live block besides its place: its tag, source and shape, and who shares it.
#![forbid(unsafe_code)]

mod labels;
mod tags;

use std::sync::Arc;

pub use labels::Label;
use labels::Tensor;
use slab::Slab;
pub use tags::{MAX_TAG_BYTES, Tags};

use crate::attribution::{Source, Sources};
use crate::dtype::Shape;
use crate::fence::Fence;
use crate::space::{Block, Fences, Stream, User};
use crate::stats::Stats;

#[derive(Default)]
pub struct Blocks {
    tags: Tags,
    sources: Sources,
    tensors: Slab<Tensor>,
    sharing: Slab<Sharing>,
}

/// For a block that has several holders or streams, or was made in a capture.
#[derive(Default)]
struct Sharing {
    /// Besides the first.
    more_holders: u64,
    /// To be fenced at the last free.
    recorded: Vec<Stream>,
    /// Of the frees so far, at most one for each lane.
    fences: Vec<Fence>,
    graph: Option<Fence>,
}

/// A block's keys count from 1, so that 0 is none.
fn key(index: usize) -> u32 {
    index as u32 + 1
}

fn index(key: u32) -> Option<usize> {
    (key as usize).checked_sub(1)
}

impl Blocks {
    pub fn tags(&self) -> &Tags {
        &self.tags
    }

    pub fn sources(&self) -> &Sources {
        &self.sources
    }

    pub fn share_source(&mut self, source: Source) -> Arc<Source> {
        self.sources.share(source)
    }

    #[inline]
    pub fn add(
        &mut self,
        bytes: u64,
        label: Label,
        source: Option<&Arc<Source>>,
        user: User,
    ) -> Block {
        let tag = self.tags.intern(label.tag);
        self.tags.count_alloc(tag, bytes);
        let add_tensor = |(dtype, shape)| key(self.tensors.insert(Tensor::new(dtype, shape)));
        let add_graph = |graph| {
            key(self.sharing.insert(Sharing {
                graph: Some(graph),
                ..Sharing::default()
            }))
        };
        Block {
            requested: bytes,
            tag,
            source: source.map_or(0, |source| self.sources.add_block(source)),
            tensor: label.tensor.map_or(0, add_tensor),
            owner: user.owner,
            sharing: user.graph.map_or(0, add_graph),
            ..Block::default()
        }
    }

    /// The number of a tag that the pool has.
    #[inline(always)]
    pub fn known_tag(&mut self, name: &[u8]) -> Option<u16> {
        self.tags.find(name)
    }

    /// For a block that has nothing but a tag.
    #[inline(always)]
    pub fn add_tagged(&mut self, tag: u16, bytes: u64) {
        self.tags.count_alloc(tag, bytes);
    }

    /// For a block that has nothing but a tag or a source.
    #[cold]
    #[inline(never)]
    pub fn remove_named(&mut self, (tag, source): (u16, u16), bytes: u64) {
        self.tags.count_free(tag, bytes);
        self.sources.remove_block(source);
    }

    /// Its tag keeps its name until the next `add` or `count_oom`.
    #[inline]
    pub fn remove(&mut self, block: Block) {
        if let Some(tensor) = index(block.tensor) {
            self.tensors.remove(tensor);
        }
        if let Some(sharing) = index(block.sharing) {
            self.sharing.remove(sharing);
        }
        self.tags.count_free(block.tag, block.requested);
        self.sources.remove_block(block.source);
    }

    /// Gives the tag that was charged.
    pub fn count_oom(&mut self, label: Label) -> u16 {
        let tag = self.tags.intern(label.tag);
        self.tags.count_oom(tag);
        tag
    }

    /// For bytes that come or go while their block lives.
    pub fn recount(&mut self, block: Block, change: impl Fn(&mut Stats)) {
        self.tags.charge(block.tag, change);
    }

    pub fn reset_peaks(&mut self) {
        self.tags.reset_peaks();
    }

    pub fn shape(&self, block: Block) -> Option<Shape<'_>> {
        Some(self.tensors.get(index(block.tensor)?)?.shape())
    }

    #[inline]
    fn sharing(&self, block: Block) -> Option<&Sharing> {
        Some(&self.sharing[index(block.sharing)?])
    }

    fn share(&mut self, block: &mut Block) -> &mut Sharing {
        let at = index(block.sharing).unwrap_or_else(|| self.sharing.insert(Sharing::default()));
        block.sharing = key(at);
        &mut self.sharing[at]
    }

    /// The fence of the capture that the block was made in.
    #[inline]
    pub fn graph(&self, block: Block) -> Option<Fence> {
        self.sharing(block)?.graph
    }

    /// The streams that were recorded on a shared block, and the fences of its earlier frees.
    #[inline]
    pub fn other_uses(&self, block: Block) -> Option<(&[Stream], &[Fence])> {
        let sharing = self.sharing(block)?;
        Some((&sharing.recorded, &sharing.fences))
    }

    pub fn add_holder(&mut self, block: &mut Block) {
        self.share(block).more_holders += 1;
    }

    pub fn record_stream(&mut self, block: &mut Block, stream: Stream) {
        let recorded = &mut self.share(block).recorded;
        if !recorded.contains(&stream) {
            recorded.push(stream);
        }
    }

    #[inline]
    pub fn has_more_holders(&self, block: Block) -> bool {
        (self.sharing(block)).is_some_and(|sharing| sharing.more_holders > 0)
    }

    /// A free that is not the last.
    pub fn drop_holder(
        &mut self,
        mut block: Block,
        fences: Fences,
        passed: impl Fn(Fence) -> bool,
    ) {
        let sharing = self.share(&mut block);
        sharing.more_holders -= 1;
        for fence in fences.all() {
            (sharing.fences).retain(|&old| old.lane != fence.lane && !passed(old));
            sharing.fences.push(fence);
        }
    }
}
