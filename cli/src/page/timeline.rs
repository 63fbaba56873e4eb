//! Memory over a whole trace, in a bounded number of columns that lose no peak.

use crate::trace::{Op, Step};

/// No more than the chart has pixels, so that the briefest spike is visible.
const MAX_COLUMNS: usize = 1024;

/// The extremes of a run of operations.
#[derive(Clone, Copy)]
pub struct Column {
    pub most_allocated: u64,
    pub reserved: Option<u64>,
    pub recorded_reserved: Option<u64>,
    /// At its first operation.
    pub elapsed_us: Option<u64>,
}

impl Column {
    fn merge(self, later: Self) -> Self {
        Self {
            most_allocated: self.most_allocated.max(later.most_allocated),
            reserved: self.reserved.max(later.reserved),
            recorded_reserved: self.recorded_reserved.max(later.recorded_reserved),
            elapsed_us: self.elapsed_us.or(later.elapsed_us),
        }
    }
}

#[derive(Default)]
pub struct Timeline {
    pub columns: Vec<Column>,
    pub operations: u64,
    /// Each column but the last covers 2 to this power of operations.
    scale: u32,
}

impl Timeline {
    pub fn record(&mut self, step: &Step, reserved: Option<u64>) {
        if let Op::Refused(_) = step.op {
            return;
        }
        let column = Column {
            most_allocated: step.live_bytes,
            reserved,
            recorded_reserved: step.recorded_reserved_bytes,
            elapsed_us: step.elapsed_us,
        };
        if self.index_of(self.operations) == MAX_COLUMNS {
            self.columns = self
                .columns
                .chunks(2)
                .map(|pair| pair[0].merge(pair[1]))
                .collect();
            self.scale += 1;
        }
        let index = self.index_of(self.operations);
        match self.columns.get_mut(index) {
            Some(last) => *last = last.merge(column),
            None => self.columns.push(column),
        }
        self.operations += 1;
    }

    /// The column that follows that many operations.
    pub fn index_of(&self, operations: u64) -> usize {
        (operations >> self.scale) as usize
    }

    /// The operations before a column.
    pub fn start_of(&self, index: usize) -> u64 {
        ((index as u64) << self.scale).min(self.operations)
    }
}
