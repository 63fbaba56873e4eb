//! A census, with the names of its blocks.

use crate::dtype::Dtype;
use crate::report::pool::LiveBlock;
use crate::space::{Block, Census};

/// Finds the type and shape of the block at an address, unless it has gone since.
type TensorOf<'a> = Box<dyn Fn(u64, Block) -> Option<(Dtype, Vec<i64>)> + 'a>;

pub struct Inventory<'a> {
    pub census: Census,
    /// By tag.
    names: Vec<Box<[u8]>>,
    tensor_of: TensorOf<'a>,
}

impl<'a> Inventory<'a> {
    pub fn new(census: Census, names: Vec<Box<[u8]>>, tensor_of: TensorOf<'a>) -> Self {
        Self {
            census,
            names,
            tensor_of,
        }
    }

    pub fn tag_of(&self, block: Block) -> &[u8] {
        self.names.get(block.tag as usize).map_or(&[], |name| name)
    }

    pub fn describe(&self, address: u64, block: Block) -> LiveBlock {
        let tensor = (block.tensor != 0).then(|| (self.tensor_of)(address, block));
        LiveBlock {
            address,
            bytes: block.requested,
            tag: self.tag_of(block).to_vec(),
            tensor: tensor.flatten(),
        }
    }
}
