//! How much more memory a pool may take, by each of the four things that can stop it.

use crate::extent::GRANULE;

/// Segments are made for several blocks once their ends waste this fraction of a pool.
const WASTE_DIVISOR: u64 = 24;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    PoolLimit,
    ProcessLimit,
    SharedBudget,
    DeviceFull,
    AddressSpace,
}

#[derive(Clone, Copy, Debug)]
pub struct Allowance {
    pub cause: Cause,
    pub limit: u64,
    used: u64,
}

impl Allowance {
    pub fn new(cause: Cause, limit: u64, used: u64) -> Self {
        Self { cause, limit, used }
    }

    pub fn room(self) -> u64 {
        self.limit.saturating_sub(self.used)
    }

    /// By how much the limit is too low for `more` bytes.
    pub fn shortfall(self, more: u64) -> u64 {
        match more {
            0 => 0,
            _ => self.used.saturating_add(more).saturating_sub(self.limit),
        }
    }
}

/// True while the device's gate is held, but for what other libraries and processes do.
#[derive(Clone, Copy, Debug)]
pub struct Room {
    pub pool: Allowance,
    pub process: Allowance,
    pub budget: Allowance,
    pub device: Allowance,
    /// What the process's other pools hold.
    pub sibling_bytes: u64,
    pub headroom: u64,
    /// The pool's capacity when it was created, which bounds its pages for good.
    pub first_capacity: u64,
}

impl Room {
    /// In whole granules.
    pub fn hard(&self) -> u64 {
        self.with_headroom(0)
    }

    /// The same, leaving the headroom alone.
    pub fn easy(&self) -> u64 {
        self.with_headroom(self.headroom)
    }

    /// How much of the headroom is not free.
    pub fn headroom_taken(&self) -> u64 {
        self.headroom.saturating_sub(self.device.room())
    }

    fn with_headroom(&self, headroom: u64) -> u64 {
        let device = self.device.room().saturating_sub(headroom);
        device.min(self.pool.room()).min(self.shared_room()) / GRANULE * GRANULE
    }

    fn shared_room(&self) -> u64 {
        self.process.room().min(self.budget.room())
    }

    /// New memory that is sure to be had, once the other pools have given back `from_siblings`.
    pub fn promised(&self, from_siblings: u64, is_gpu: bool) -> u64 {
        // A real driver keeps a little of what it reports free, for page tables.
        let margin = u64::from(is_gpu) * (self.device.limit / 400).min(64 << 20);
        let device = self
            .device
            .room()
            .saturating_sub(margin / GRANULE * GRANULE);
        (self.pool.room()).min(self.shared_room().min(device) + from_siblings)
    }

    /// What the other pools would have to give up for `more` bytes.
    pub fn outside_shortfall(&self, more: u64) -> u64 {
        self.process
            .shortfall(more)
            .max(self.budget.shortfall(more))
            .max(self.device.shortfall(more))
    }

    pub fn after_siblings_give(mut self, bytes: u64) -> Self {
        self.process.used = self.process.used.saturating_sub(bytes);
        self.budget.used = self.budget.used.saturating_sub(bytes);
        self.device.used = self.device.used.saturating_sub(bytes);
        self
    }

    /// The allowance that is shortest of `more` bytes.
    pub fn tightest(&self, more: u64) -> Allowance {
        // Of equals `max_by_key` gives the last, and the pool's limit is the easiest to raise.
        let all = [self.device, self.budget, self.process, self.pool].into_iter();
        all.max_by_key(|allowance| allowance.shortfall(more))
            .expect("four")
    }

    /// The most that the pool could ever hold.
    pub fn capacity(&self) -> u64 {
        self.pool
            .limit
            .min(self.process.limit)
            .min(self.budget.limit)
            .min(self.device.limit)
    }

    /// The size for new pages, and for segments of small blocks, once `more` bytes are added.
    ///
    /// The driver's cost is per page, so pages grow with the pool. But a small block can pin a
    /// whole page, so they stay small beside what the pool holds, and tiny beside what it may.
    pub fn page_size(&self, more: u64) -> u64 {
        let held = self.pool.used.saturating_add(more);
        let capacity = self.capacity().min(self.first_capacity);
        let size = (held / 8)
            .min((held / 128).max(32 << 20))
            .min((capacity / 1024).max(more / 128))
            .min(capacity / 512);
        1 << size.max(GRANULE).ilog2()
    }

    /// The most memory to take ahead of need. What the last request took so is never used.
    pub fn overhang(&self, more: u64) -> u64 {
        (self.pool.used.saturating_add(more) / 2048).max(14 << 20)
    }

    /// `outgrown` bytes of whole segments have just proved too small, and `unusable` bytes lie in
    /// the others' holes.
    pub fn segment_size(&self, request: u64, outgrown: u64, unusable: u64) -> u64 {
        let needed = request.next_multiple_of(GRANULE);
        // One live block strands all of a shared segment, so it is no more than may be taken ahead.
        let page = self
            .page_size(request)
            .min(1 << self.overhang(request).ilog2());
        let generous = match outgrown {
            // Small blocks share a segment, as they would a page.
            _ if request <= page / 16 => page,
            // Sizes are creeping up. With a margin, few segments are outgrown.
            _ if outgrown >= needed / 2 => needed + needed / 4,
            _ => needed,
        };
        // What a margin strands must never be what a later request lacks, so only ample room has one.
        let is_ample =
            self.easy() >= self.capacity() / 2 && generous - needed <= self.capacity() / 64;
        match is_ample && generous <= self.easy() && generous > needed {
            true => generous.next_multiple_of(GRANULE),
            false if unusable > self.pool.used / WASTE_DIVISOR => self.for_several(request),
            false => needed,
        }
    }

    /// A segment for as few blocks of this size as waste little of it, or else for as many as may be.
    fn for_several(&self, request: u64) -> u64 {
        let most = (self.pool.used.min(self.easy())).min(WASTE_DIVISOR * GRANULE);
        let mut size = request.next_multiple_of(GRANULE);
        while size % request > size / WASTE_DIVISOR && size + request + GRANULE <= most {
            size = (size - size % request + request).next_multiple_of(GRANULE);
        }
        size
    }
}
