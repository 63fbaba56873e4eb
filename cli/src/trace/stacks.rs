//! Which frame of a snapshot's stack a block is charged to.

use anyhow::{Context, Result};
use foldhash::HashMap;

use super::document::{Id, Value};
use super::holder::{self, Holder, Holders};
use super::limits::NAME_BYTES;

/// How well a frame says who wanted the memory, from worst to best.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Native,
    /// An autograd node. The backward pass runs on threads that have no Python stack.
    Backward,
    Framework,
    Program,
}

/// Names stacks, looking at each shared list and frame once.
#[derive(Default)]
pub struct Stacks {
    by_list: HashMap<Id, Holder>,
    by_frame: HashMap<Id, (Rank, Holder)>,
    holders: Holders,
}

impl Stacks {
    pub fn holder(&mut self, frames: Value) -> Result<Holder> {
        if !frames.is_list() {
            return Ok(Holder::default());
        }
        if let Some(holder) = self.by_list.get(&frames.id) {
            return Ok(holder.clone());
        }
        let mut best = (Rank::Native, Holder::default());
        // Innermost first, so of equals the first wins.
        for frame in frames.items()? {
            let (rank, holder) = self.frame(frame).context("frames")?;
            if rank > best.0 {
                best = (rank, holder);
            }
        }
        self.by_list.insert(frames.id, best.1.clone());
        Ok(best.1)
    }

    fn frame(&mut self, frame: Value) -> Result<(Rank, Holder)> {
        if let Some(known) = self.by_frame.get(&frame.id) {
            return Ok(known.clone());
        }
        let [path, line, function] = frame.fields(["filename", "line", "name"])?;
        let [path, function] = [path, function].map(|value| {
            let text = value.text().unwrap_or_default();
            &text[..text.len().min(NAME_BYTES)]
        });
        frame.visit((path.len() + function.len()) / 16)?;
        let (rank, name) = if is_python(path) {
            let line = line.number().unwrap_or(0).to_string();
            let rank = if holder::is_framework(path) {
                Rank::Framework
            } else {
                Rank::Program
            };
            (rank, holder::python_frame(path, line.as_bytes(), function))
        } else if path == b"tag" && function == b"(untagged)" {
            (Rank::Native, Vec::new())
        } else if path == b"tag" || path == b"source" {
            // Where Weir's snapshots keep them, in that order.
            (Rank::Program, function.to_vec())
        } else if let Some(node) = autograd_node(function) {
            (Rank::Backward, [node, b" (backward pass)"].concat())
        } else {
            (Rank::Native, Vec::new())
        };
        let known = (rank, self.holders.get(&name));
        self.by_frame.insert(frame.id, known.clone());
        Ok(known)
    }
}

/// Files, "<stdin>" and the like, and notebook cells.
fn is_python(path: &[u8]) -> bool {
    path.ends_with(b".py") || path.ends_with(b".ipynb") || path.starts_with(b"<")
}

fn autograd_node(function: &[u8]) -> Option<&[u8]> {
    let name = function.strip_prefix(b"torch::autograd::generated::")?;
    name.split(|&byte| byte == b':')
        .next()
        .filter(|&node| node != b"details")
}
