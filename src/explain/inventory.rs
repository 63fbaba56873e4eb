//! A census, with the names of its blocks.

use std::sync::Arc;

use crate::Map;
use crate::attribution::Source;
use crate::dtype::Dtype;
use crate::report::pool::LiveBlock;
use crate::space::{Block, Census};

/// Finds the type and shape of the block at an address, unless it has gone since.
type TensorOf<'a> = Box<dyn Fn(u64, Block) -> Option<(Dtype, Vec<i64>)> + 'a>;

pub struct Inventory<'a> {
    pub census: Census,
    /// By tag.
    names: Vec<Box<[u8]>>,
    sources: Map<u16, Arc<Source>>,
    tensor_of: TensorOf<'a>,
}

impl<'a> Inventory<'a> {
    pub fn new(
        census: Census,
        names: Vec<Box<[u8]>>,
        sources: Map<u16, Arc<Source>>,
        tensor_of: TensorOf<'a>,
    ) -> Self {
        Self {
            census,
            names,
            sources,
            tensor_of,
        }
    }

    pub fn tag_of(&self, block: Block) -> &[u8] {
        self.names.get(block.tag as usize).map_or(&[], |name| name)
    }

    pub fn source(&self, number: u16) -> Option<Arc<Source>> {
        self.sources.get(&number).cloned()
    }

    /// With its source in words, so no lock may be held.
    pub fn describe(&self, address: u64, block: Block) -> LiveBlock {
        let source = self.sources.get(&block.source);
        LiveBlock {
            source: source.map_or(Vec::new(), |source| source.text().into()),
            ..self.outline(address, block)
        }
    }

    /// The same without.
    pub fn outline(&self, address: u64, block: Block) -> LiveBlock {
        let tensor = (block.tensor != 0).then(|| (self.tensor_of)(address, block));
        LiveBlock {
            address,
            bytes: block.requested,
            tag: self.tag_of(block).to_vec(),
            source: Vec::new(),
            tensor: tensor.flatten(),
        }
    }
}
