//! The questions that follow an out-of-memory. Each answer comes as a table, for the terminal and
//! for the page, and as JSON.

pub mod batch;
pub mod diff;
pub mod leaks;
mod pairing;
mod steps;

use serde_json::Value;

pub struct Answer {
    pub title: &'static str,
    /// Sentences, which come before the table.
    pub findings: Vec<String>,
    /// The first is the header. The first column is users' text, and the rest are numbers.
    pub rows: Vec<Vec<String>>,
    pub json: Value,
}
