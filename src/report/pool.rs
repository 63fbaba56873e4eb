//! What a pool's reports are made from.

use std::fmt;

use crate::device::name::DeviceName;
use crate::dtype::Dtype;
use crate::span::Span;
use crate::stats::Stats;

/// What the reserved bytes are doing. They add up to them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Parts {
    pub allocated: u64,
    pub stranded: u64,
    pub pending: u64,
    pub graph: u64,
    pub idle: u64,
}

impl Parts {
    pub fn named(&self) -> [(&'static str, u64); 5] {
        [
            ("allocated", self.allocated),
            ("stranded", self.stranded),
            ("pending", self.pending),
            ("graph", self.graph),
            ("idle", self.idle),
        ]
    }
}

pub struct Shape<'a>(pub Dtype, pub &'a [i64]);

impl fmt::Display for Shape<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 12;
        match self.1.len() {
            ..=SHOWN => write!(f, "{} {:?}", self.0.name(), self.1),
            rank => write!(f, "{} of {rank} dimensions", self.0.name()),
        }
    }
}

pub struct LiveBlock {
    pub address: u64,
    pub bytes: u64,
    /// Empty: none.
    pub tag: Vec<u8>,
    pub tensor: Option<(Dtype, Vec<i64>)>,
}

impl LiveBlock {
    pub fn shape(&self) -> Option<Shape<'_>> {
        self.tensor
            .as_ref()
            .map(|(dtype, shape)| Shape(*dtype, shape))
    }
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
    /// The largest first.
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
    pub span: Span,
    pub pieces: Vec<(Span, Use)>,
}

pub struct Layout {
    pub device: DeviceName,
    pub segments: Vec<Segment>,
}
