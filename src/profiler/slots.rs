//! The spans in flight, and the handles that callers hold for them.

use std::cmp::Reverse;
use std::hash::{BuildHasher, RandomState};
use std::ops::{Index, IndexMut, Range, RangeInclusive};

use crate::error::{Error, Result};

/// From the low bits up: the slot's number plus one, its table's number, and a serial number that
/// tells the slot's users apart. Never 0, but for [`Handle::NONE`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Handle(pub u64);

const SLOT_BITS: u32 = 21;
const TABLE_BITS: u32 = 4;
const SERIAL_SHIFT: u32 = SLOT_BITS + TABLE_BITS;
pub const MOST_SLOTS: usize = (1 << SLOT_BITS) - 1;
/// Tables shrink to multiples of this, since malloc keeps freed chunks of every small size for each
/// thread.
const SIZE_STEP: usize = 16;
pub const TABLES: usize = 1 << TABLE_BITS;

impl Handle {
    /// A span that is not measured.
    pub const NONE: Self = Self(0);

    #[inline]
    pub fn table(self) -> usize {
        (self.0 >> SLOT_BITS) as usize % TABLES
    }

    #[inline]
    fn slot(self) -> u32 {
        (self.0 as u32 & MOST_SLOTS as u32).wrapping_sub(1)
    }

    /// How many serial numbers this one comes after `serial`, as far as its bits tell.
    #[inline]
    fn after(self, serial: u64) -> u64 {
        self.0.wrapping_sub(serial << SERIAL_SHIFT) >> SERIAL_SHIFT
    }
}

struct Slot<T> {
    serial: u64,
    /// Whether the caller has yet to end the span. The slot is free once neither it nor the
    /// profiler, which holds `span`, needs it.
    open: bool,
    next_free: u32,
    span: Option<T>,
}

impl<T> Slot<T> {
    fn is_free(&self) -> bool {
        !self.open && self.span.is_none()
    }
}

const END_OF_LIST: u32 = u32::MAX;

pub struct Slots<T> {
    slots: Vec<Slot<T>>,
    table: u64,
    capacity: usize,
    used: usize,
    first_free: u32,
    serial: u64,
    /// Slots that are kept only so that a span that no longer counts can be ended once.
    void: usize,
    /// Void slots with these serial numbers were needed again, so any such end is believed.
    forgiven: Option<RangeInclusive<u64>>,
}

impl<T> Slots<T> {
    /// With its place in the list that `likely_leaks` sorts.
    pub const BYTES_PER_SPAN: usize = size_of::<Slot<T>>() + size_of::<(u32, u32)>();

    pub fn new(table: usize) -> Self {
        Self {
            slots: Vec::new(),
            table: table as u64,
            capacity: 0,
            used: 0,
            first_free: END_OF_LIST,
            // At random, so that one profiler refuses the spans of another.
            serial: RandomState::new().hash_one(()) >> SERIAL_SHIFT,
            void: 0,
            forgiven: None,
        }
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    #[inline]
    pub fn room(&self) -> usize {
        self.capacity - self.used
    }

    pub fn grow(&mut self, more: usize) {
        self.capacity += more;
        self.slots.reserve_exact(self.capacity - self.slots.len());
    }

    /// Gives up the capacity above the last slot in use, and returns how much that was.
    pub fn shrink(&mut self) -> usize {
        self.reclaim_void();
        let needed = (self.slots.iter().rposition(|slot| !slot.is_free())).map_or(0, |at| at + 1);
        let kept = needed.next_multiple_of(SIZE_STEP).min(self.capacity);
        if needed < self.slots.len() {
            self.slots.truncate(needed);
            self.recount();
        }
        self.slots.shrink_to(kept);
        std::mem::replace(&mut self.capacity, kept) - kept
    }

    /// There must be room.
    #[inline]
    pub fn insert(&mut self, span: T) -> (u32, Handle) {
        self.serial += 1;
        self.used += 1;
        let slot = Slot {
            serial: self.serial,
            open: true,
            next_free: END_OF_LIST,
            span: Some(span),
        };
        let mut number = self.first_free;
        if let Some(free) = self.slots.get_mut(number as usize) {
            self.first_free = free.next_free;
            *free = slot;
        } else {
            number = self.slots.len() as u32;
            self.slots.push(slot);
        }
        let handle = self.serial << SERIAL_SHIFT | self.table << SLOT_BITS | u64::from(number + 1);
        (number, Handle(handle))
    }

    /// Uses up a handle. Returns its slot, or nothing if the span no longer counts.
    #[inline]
    pub fn end(&mut self, handle: Handle) -> Result<Option<u32>> {
        let number = handle.slot();
        match self.slots.get_mut(number as usize) {
            Some(slot) if slot.open && handle.after(slot.serial) == 0 => {
                slot.open = false;
                if slot.span.is_some() {
                    return Ok(Some(number));
                }
                self.void -= 1;
                self.free(number);
                Ok(None)
            }
            _ => self.end_unknown(handle),
        }
    }

    #[cold]
    fn end_unknown(&self, handle: Handle) -> Result<Option<u32>> {
        match &self.forgiven {
            Some(serials) if handle.after(*serials.start()) <= serials.end() - serials.start() => {
                Ok(None)
            }
            _ => Err(unknown(handle)),
        }
    }

    /// Takes back `end`, so that a call that failed may be made again.
    pub fn reopen(&mut self, number: u32) {
        self.slots[number as usize].open = true;
    }

    #[inline]
    pub fn remove(&mut self, number: u32) -> T {
        let slot = &mut self.slots[number as usize];
        let span = slot.span.take().expect("a span in flight");
        if slot.open {
            self.void += 1;
        } else {
            self.free(number);
        }
        span
    }

    /// Removes every span. Those that are still open may be ended.
    pub fn drain(&mut self, each: impl FnMut(T)) {
        let spans = self.slots.iter_mut().filter_map(|slot| slot.span.take());
        spans.for_each(each);
        self.recount();
    }

    /// The eighth of the open spans that is likeliest never to be ended, of those that `name_of`
    /// names. A leak begins many spans of one name, so these are the ones with the most newer
    /// spans of their name, and of equals the oldest. One long span around everything is safe.
    pub fn likely_leaks(
        &self,
        name_of: &dyn Fn(&T) -> Option<u32>,
    ) -> impl Iterator<Item = u32> + use<T> {
        let named = |(number, slot): (u32, &Slot<T>)| Some((name_of(slot.span.as_ref()?)?, number));
        let serial = |number: u32| self.slots[number as usize].serial;
        let mut spans = Vec::with_capacity(self.capacity);
        spans.extend((0..).zip(&self.slots).filter_map(named));
        spans.sort_unstable_by_key(|&(name, number)| (name, Reverse(serial(number))));
        for namesakes in spans.chunk_by_mut(|a, b| a.0 == b.0) {
            (0..)
                .zip(namesakes)
                .for_each(|(newer, span)| span.0 = newer);
        }
        spans.sort_unstable_by_key(|&(newer, number)| (Reverse(newer), serial(number)));
        spans.truncate(spans.len().div_ceil(8));
        spans.into_iter().map(|(_, number)| number)
    }

    /// The last eighth of the slots, whose spans stand in the way of `shrink`.
    pub fn topmost(&self) -> Range<u32> {
        (self.slots.len() * 7 / 8 / SIZE_STEP * SIZE_STEP) as u32..self.slots.len() as u32
    }

    pub fn has_span(&self, number: u32) -> bool {
        self.slots[number as usize].span.is_some()
    }

    /// Makes room of the spans that no longer count but were never ended.
    pub fn reclaim_void(&mut self) {
        if self.void == 0 {
            return;
        }
        for slot in &mut self.slots {
            if slot.open && slot.span.is_none() {
                slot.open = false;
                let (first, last) = (self.forgiven.take())
                    .map_or((slot.serial, slot.serial), RangeInclusive::into_inner);
                self.forgiven = Some(first.min(slot.serial)..=last.max(slot.serial));
            }
        }
        self.recount();
    }

    #[inline]
    fn free(&mut self, number: u32) {
        self.slots[number as usize].next_free = self.first_free;
        self.first_free = number;
        self.used -= 1;
    }

    fn recount(&mut self) {
        (self.used, self.void, self.first_free) = (self.slots.len(), 0, END_OF_LIST);
        for number in (0..self.slots.len()).rev() {
            let slot = &self.slots[number];
            if slot.is_free() {
                self.free(number as u32);
            } else if slot.span.is_none() {
                self.void += 1;
            }
        }
    }
}

#[cold]
pub fn unknown(handle: Handle) -> Error {
    Error::invalid(format_args!(
        "span {:#x} is not open: it has been ended already, or is not this profiler's; \
         end each span once",
        handle.0
    ))
}

impl<T> Index<u32> for Slots<T> {
    type Output = T;

    fn index(&self, number: u32) -> &T {
        (self.slots[number as usize].span.as_ref()).expect("a span in flight")
    }
}

impl<T> IndexMut<u32> for Slots<T> {
    fn index_mut(&mut self, number: u32) -> &mut T {
        (self.slots[number as usize].span.as_mut()).expect("a span in flight")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn handles_work_while_the_serial_number_wraps() {
        let mut slots = Slots::new(TABLES - 1);
        slots.grow(1);
        slots.serial = (u64::MAX >> SERIAL_SHIFT) - 2;
        for span in 0..5 {
            let (number, handle) = slots.insert(span);
            assert_eq!(handle.table(), TABLES - 1);
            assert_eq!(slots.end(handle).unwrap(), Some(number));
            assert_eq!(slots.remove(number), span);
            assert!(slots.end(handle).is_err());
        }
    }

    #[test]
    fn a_void_span_may_be_ended_after_its_slot_has_gone_to_another() {
        let mut slots = Slots::new(0);
        slots.grow(1);
        let (_, old) = slots.insert("old");
        slots.drain(drop);
        assert_eq!(slots.room(), 0);
        slots.reclaim_void();
        let (number, new) = slots.insert("new");
        assert_eq!(slots.end(old).unwrap(), None);
        assert_eq!(slots.end(new).unwrap(), Some(number));
        assert!(slots.end(new).is_err());
    }
}
