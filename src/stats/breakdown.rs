//! A pool's figures as PyTorch keeps its own: by size, and with running totals.

/// A block of up to this is small.
const LARGEST_SMALL: u64 = 1 << 20;

#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub now: u64,
    pub peak: u64,
    pub added: u64,
    /// `now`, when the totals were last reset.
    base: u64,
}

impl Tally {
    #[inline(always)]
    fn add(&mut self, amount: u64) {
        self.now += amount;
        self.added += amount;
        if self.now > self.peak {
            self.raise_peak();
        }
    }

    #[cold]
    fn raise_peak(&mut self) {
        self.peak = self.now;
    }

    fn set(&mut self, now: u64) {
        self.add(now.saturating_sub(self.now));
        self.now = now;
    }

    pub fn removed(&self) -> u64 {
        self.base + self.added - self.now
    }
}

#[derive(Clone, Copy, Default)]
pub struct Class {
    pub blocks: Tally,
    pub requested_bytes: Tally,
    /// Pages, or segments.
    pub units: Tally,
    pub reserved_bytes: Tally,
}

#[derive(Clone, Copy, Default)]
pub struct Breakdown {
    /// All, small and large.
    pub classes: [Class; 3],
    pub shortages: u64,
    pub synchronizations: u64,
    pub ooms: u64,
}

impl Breakdown {
    #[inline(always)]
    fn classes_of(&mut self, size: u64) -> [&mut Class; 2] {
        let [all, small, large] = &mut self.classes;
        [all, if size <= LARGEST_SMALL { small } else { large }]
    }

    #[inline(always)]
    pub fn count_alloc(&mut self, bytes: u64) {
        for class in self.classes_of(bytes) {
            class.blocks.add(1);
            class.requested_bytes.add(bytes);
        }
    }

    #[inline(always)]
    pub fn count_free(&mut self, bytes: u64) {
        for class in self.classes_of(bytes) {
            class.blocks.now -= 1;
            class.requested_bytes.now -= bytes;
        }
    }

    /// The pool has taken or returned one unit, and now holds `reserved` bytes.
    pub fn count_unit(&mut self, is_taken: bool, reserved: u64) {
        let all = &mut self.classes[0];
        let units = all.units.now;
        all.units.set(if is_taken {
            units + 1
        } else {
            units.saturating_sub(1)
        });
        all.reserved_bytes.set(reserved);
    }

    /// Of what it holds, this many units and bytes are for small blocks.
    pub fn note_small(&mut self, (units, bytes): (u64, u64)) {
        let [all, small, large] = &mut self.classes;
        small.units.set(units);
        small.reserved_bytes.set(bytes);
        large.units.set(all.units.now.saturating_sub(units));
        (large.reserved_bytes).set(all.reserved_bytes.now.saturating_sub(bytes));
    }

    fn tallies(&mut self) -> impl Iterator<Item = &mut Tally> {
        self.classes.iter_mut().flat_map(|class| {
            let Class {
                blocks,
                requested_bytes,
                units,
                reserved_bytes,
            } = class;
            [blocks, requested_bytes, units, reserved_bytes]
        })
    }

    pub fn reset_peaks(&mut self) {
        self.tallies().for_each(|tally| tally.peak = tally.now);
    }

    pub fn reset_totals(&mut self) {
        (self.tallies()).for_each(|tally| (tally.added, tally.base) = (0, tally.now));
        (self.shortages, self.synchronizations, self.ooms) = (0, 0, 0);
    }
}
