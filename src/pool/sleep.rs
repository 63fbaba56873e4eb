//! Sleep and wake. A ward changes its state only under the gate.

use super::Pool;
use super::attempt::Target;
use super::books::Books;
use crate::backing::PageBacking;
use crate::blocks::MAX_TAG_BYTES;
use crate::error::{Error, Kind, Result};
use crate::extent::Extent;
use crate::fence::WardId;
use crate::journal::Action;
use crate::os::poison::Locked;
use crate::registry::Gate;
use crate::space::{Block, Rest, Stream, User};
use crate::text::{Bytes, cut, quoted};

fn sleeping(books: &Books, wards: &[WardId]) -> Vec<WardId> {
    let is_asleep = |&ward: &WardId| books.space.rest(ward) == Rest::Asleep;
    wards.iter().copied().filter(is_asleep).collect()
}

fn runs_of(books: &Books, ward: WardId) -> Vec<Extent> {
    books
        .space
        .memory_of(ward)
        .iter()
        .map(|it| it.extent)
        .collect()
}

/// Moves the ward's blocks between the allocated and the sleeping, and tells the log.
fn switch(books: &mut Books, ward: WardId, rest: Rest) {
    let ranges = books.space.addresses_in(ward);
    let is_own = |address| {
        ranges
            .iter()
            .any(|range| range.covers(Extent::at(address, 1)))
    };
    let blocks = books
        .space
        .blocks_with_keepers(|block| books.blocks.graph(block));
    let blocks: Vec<_> = blocks.filter(|&(address, ..)| is_own(address)).collect();
    let kept = books
        .journal
        .is_listening()
        .then(|| books.space.kept_memory());
    let kept: Vec<_> = kept
        .into_iter()
        .flatten()
        .filter(|(extent, _)| is_own(extent.start))
        .collect();
    let (sign, action, for_kept) = match rest {
        Rest::Asleep => (-1, Action::Sleep, Action::Sleep),
        _ => (1, Action::Wake, Action::Hold),
    };
    for (address, block, keepers) in blocks {
        let bytes = sign * block.requested as i64;
        books.recount(block, bytes, -bytes);
        books.note_change(action, address, block, keepers);
    }
    for (extent, keepers) in kept {
        let block = Block {
            requested: extent.size(),
            ..Block::default()
        };
        books.note_change(for_kept, extent.start, block, keepers);
    }
    books.space.set_rest(ward, rest);
}

impl Pool {
    pub fn set_apart(&self, tag: &[u8]) -> Result<()> {
        self.pages_for("set a tag apart")?;
        if tag.is_empty() {
            return Err(Error::invalid(
                "`tag` is empty; give a name such as \"model\"",
            ));
        }
        let _gate = self.registry.gate();
        self.books.lock().space.set_apart(&cut(tag, MAX_TAG_BYTES));
        Ok(())
    }

    /// Those of `tag` that are not yet as `rest` says.
    fn wards_to_change(&self, tag: &[u8], rest: Rest) -> Result<Vec<WardId>> {
        self.pages_for("let a tag sleep")?;
        let mut books = self.books.lock();
        let mut wards = books.space.wards_under(&cut(tag, MAX_TAG_BYTES));
        if wards.is_empty() {
            return Err(Error::not_found(format_args!(
                "{self} has not set the tag {} apart; call weir_pool_set_apart before its blocks are made",
                quoted(tag)
            )));
        }
        wards.retain(|&ward| books.space.rest(ward) != rest);
        let waits_for_device = |ward| rest == Rest::Asleep || books.saved.contains_key(ward);
        if !books.space.order().ignores_streams()
            && wards.iter().any(waits_for_device)
            && !books.space.can_synchronize()?
        {
            return Err(capture_in_the_way());
        }
        Ok(wards)
    }

    pub fn sleep(&self, tag: &[u8], keeps_contents: bool) -> Result<()> {
        let mut wards = self.wards_to_change(tag, Rest::Asleep)?;
        if wards.is_empty() {
            return Ok(());
        }
        if !self.try_synchronize()? {
            return Err(capture_in_the_way());
        }
        // Dropped after the gate, since that may wait for the device.
        let mut copies = Vec::new();
        let (pages, gate) = (self.pages_for("let a tag sleep")?, self.registry.gate());
        let mut books = self.books.lock();
        books.space.recover_idle()?;
        wards.retain(|&ward| books.space.rest(ward) == Rest::Awake);
        wards
            .iter()
            .for_each(|&ward| books.space.set_rest(ward, Rest::Drowsy));
        let runs: Vec<_> = wards.iter().map(|&ward| runs_of(&books, ward)).collect();
        drop(books);
        let saved = runs.iter().filter(|_| keeps_contents).try_for_each(|runs| {
            copies.push(pages.save(runs).map_err(|error| cannot_keep(error, runs))?);
            Ok(())
        });
        let mut books = self.books.lock();
        saved.inspect_err(|_| {
            wards
                .iter()
                .for_each(|&ward| books.space.set_rest(ward, Rest::Awake))
        })?;
        let copies = wards.iter().zip(copies.drain(..));
        books
            .saved
            .extend(copies.filter_map(|(&ward, copy)| Some((ward, copy?))));
        wards
            .iter()
            .for_each(|&ward| switch(&mut books, ward, Rest::Asleep));
        let emptied = self.empty_wards(&gate, books, pages, &wards);
        drop(gate);
        self.write_log();
        emptied
    }

    /// Of those that sleep. Pages that the driver will not let go of are idle ones of the pool.
    fn empty_wards<'a>(
        &'a self,
        gate: &Gate,
        mut books: Locked<'a, Books>,
        pages: &PageBacking,
        wards: &[WardId],
    ) -> Result<()> {
        let asleep = sleeping(&books, wards);
        let plan = books.space.plan_emptying(&asleep);
        let (mut books, emptied) = self.carry_out(gate, books, pages, &plan);
        books.recount_zones();
        emptied.map_err(|(error, _)| error)
    }

    pub fn wake(&self, tag: &[u8]) -> Result<()> {
        let wards = self.wards_to_change(tag, Rest::Awake)?;
        if wards.is_empty() {
            return Ok(());
        }
        let books = self.books.lock();
        let bytes = wards
            .iter()
            .flat_map(|&ward| runs_of(&books, ward))
            .map(Extent::size)
            .sum();
        // So that the last reference goes here, with no lock held.
        let _copies: Vec<_> = wards
            .iter()
            .map(|ward| books.saved.get(ward).cloned())
            .collect();
        drop(books);
        let woken = self.obtain(
            Target::Wake(&wards),
            bytes,
            tag,
            (Stream::ANY, User::NOBODY),
        );
        if woken.is_err() {
            let (pages, gate) = (self.pages_for("let a tag sleep")?, self.registry.gate());
            // The first failure is the one to report.
            let _ = self.empty_wards(&gate, self.books.lock(), pages, &wards);
        }
        woken
    }

    /// They have all their pages.
    pub(super) fn finish_wake<'a>(
        &'a self,
        _: &Gate,
        books: Locked<'a, Books>,
        wards: &[WardId],
    ) -> Result<()> {
        let wards = sleeping(&books, wards);
        let copy_of = |&ward| Some((books.saved.get(&ward)?.clone(), runs_of(&books, ward)));
        let copies: Vec<_> = wards.iter().filter_map(copy_of).collect();
        drop(books);
        copies
            .iter()
            .try_for_each(|(copy, runs)| copy.restore(runs))?;
        let mut books = self.books.lock();
        for ward in wards {
            books.saved.remove(&ward);
            switch(&mut books, ward, Rest::Awake);
        }
        drop(books);
        Ok(())
    }

    pub(super) fn end_wards(&self) {
        let mut books = self.books.lock();
        books.space.end_wards();
        let saved = std::mem::take(&mut books.saved);
        drop((books, saved));
    }
}

fn capture_in_the_way() -> Error {
    Error::wrong_state(
        "this has to wait for the device, which would end a capture; call it once that has ended",
    )
}

fn cannot_keep(error: Error, runs: &[Extent]) -> Error {
    let bytes = Bytes(runs.iter().map(|run| run.size()).sum());
    match error.kind() {
        Kind::Refused => Error::new(
            Kind::OutOfMemory,
            format_args!(
                "out of memory: the host cannot keep {bytes} of contents ({error}); free host memory, or discard them"
            ),
        ),
        _ => error,
    }
}
