//! What a pool's reports are made from.

use crate::device_name::DeviceName;
use crate::dtype::{Dtype, Shape};
use crate::extent::Extent;
use crate::stats::{Parts, Stats};

pub struct LiveBlock {
    pub address: u64,
    pub bytes: u64,
    /// Each is empty if there is none.
    pub tag: Vec<u8>,
    pub source: Vec<u8>,
    pub tensor: Option<(Dtype, Vec<i64>)>,
}

impl LiveBlock {
    pub fn shape(&self) -> Option<Shape<'_>> {
        self.tensor
            .as_ref()
            .map(|(dtype, shape)| Shape(*dtype, shape))
    }
}

/// The live blocks of one source.
pub struct SourceTotal {
    pub text: Vec<u8>,
    pub bytes: u64,
    pub blocks: u64,
    /// The part that is known only by the sizes of its blocks.
    pub inferred_bytes: u64,
}

pub struct Summary {
    /// The pool as messages call it.
    pub title: String,
    pub name: Option<String>,
    /// Tells apart the process's pools, whatever their names.
    pub number: u64,
    pub device: DeviceName,
    pub backend: &'static str,
    pub stats: Stats,
    pub limit: Option<u64>,
    pub parts: Parts,
    /// The most allocated first.
    pub tags: Vec<(Vec<u8>, Stats)>,
    /// Both with the largest first.
    pub sources: Vec<SourceTotal>,
    pub largest: Vec<LiveBlock>,
}

pub enum Use {
    Live(LiveBlock),
    /// Freed, but the device or a graph may still use it.
    Pending,
    Free,
}

/// Consecutive addresses with memory under them, and the pieces that tile them.
pub struct Segment {
    pub extent: Extent,
    pub pieces: Vec<(Extent, Use)>,
}

pub struct Layout {
    pub device: DeviceName,
    pub segments: Vec<Segment>,
}
