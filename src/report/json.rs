//! Lists that are written as they are made: a tree of a million blocks would take gigabytes.

use serde::{Serialize, Serializer};

/// The items that its function gives.
pub struct List<F>(pub F);

impl<F: Fn() -> I, I: Iterator<Item: Serialize>> Serialize for List<F> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0())
    }
}

pub fn line(document: &impl Serialize) -> String {
    serde_json::to_string(document).expect("keys that are text") + "\n"
}
