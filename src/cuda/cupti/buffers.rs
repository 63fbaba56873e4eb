//! The buffers that CUPTI writes its records into. When all that the tracers' budgets allow
//! are out, CUPTI gets none, and counts what it drops. One that would crash gets an overdraft.

use std::mem::MaybeUninit;

/// Small, because CUPTI keeps one for each launching thread and withholds it while any of its
/// kernels is unfinished. It holds about 150 records.
pub const BUFFER_BYTES: usize = 32 << 10;

/// Of words, since records must be 8-byte aligned.
type Buffer = Vec<MaybeUninit<u64>>;

struct Loan {
    buffer: Buffer,
    number: u64,
}

pub struct Buffers {
    allowed: usize,
    idle: Vec<Buffer>,
    lent: Vec<Loan>,
    loans: u64,
    /// Loans up to this number have been waited for in vain.
    written_off: u64,
}

impl Buffers {
    pub const fn new() -> Self {
        Self {
            allowed: 0,
            idle: Vec::new(),
            lent: Vec::new(),
            loans: 0,
            written_off: 0,
        }
    }

    pub fn allow(&mut self, buffers: usize) {
        self.allowed = buffers;
        self.idle.truncate(buffers.saturating_sub(self.lent.len()));
    }

    pub fn are_all_out(&self) -> bool {
        self.lent.len() >= self.allowed
    }

    pub fn are_half_back(&self) -> bool {
        self.lent.len() <= self.allowed / 2
    }

    /// CUPTI has handed all that are out to another tool.
    pub fn forget_loans(&mut self) {
        self.lent.clear();
    }

    pub fn lend(&mut self) -> *mut u8 {
        let new = || Box::new_uninit_slice(BUFFER_BYTES / size_of::<u64>()).into_vec();
        let mut buffer = self.idle.pop().unwrap_or_else(new);
        let address = buffer.as_mut_ptr().cast();
        self.loans += 1;
        let number = self.loans;
        self.lent.push(Loan { buffer, number });
        address
    }

    /// A buffer that an earlier client of CUPTI lent is not ours to keep.
    pub fn take_back(&mut self, address: *mut u8) {
        let is_it = |loan: &Loan| loan.buffer.as_ptr().cast() == address;
        if let Some(at) = self.lent.iter().position(is_it) {
            self.idle.push(self.lent.swap_remove(at).buffer);
            self.allow(self.allowed);
        }
    }

    pub fn any_lent(&self) -> bool {
        !self.lent.is_empty()
    }

    /// The number of the latest loan.
    pub fn loans(&self) -> u64 {
        self.loans
    }

    /// Whether a loan up to `number` is still out, and worth waiting for.
    pub fn awaits(&self, number: u64) -> bool {
        let awaited = self.written_off + 1..=number;
        self.lent.iter().any(|loan| awaited.contains(&loan.number))
    }

    pub fn write_off(&mut self, number: u64) {
        self.written_off = self.written_off.max(number);
    }
}
