//! This process's place in one device's budget.

use std::io;
use std::path::{Path, PathBuf};

use super::file::{BudgetFile, Card, Figure};
use crate::error::{Error, Kind, Result};
use crate::report::budget::Holder;
use crate::text::{Bytes, printable};

const MOST_NAME_CHARACTERS: usize = 60;

pub struct Member {
    path: PathBuf,
    card: Card,
    /// None in a forked child, until it takes a seat of its own.
    seat: Option<(BudgetFile, u64)>,
    held: u64,
    /// False in a forked child, whose pages are still its parent's, until it grows.
    has_paid: bool,
}

pub fn cannot_use(path: &Path, why: io::Error) -> Error {
    let path = printable(path.as_os_str().as_encoded_bytes());
    Error::new(
        Kind::Io,
        format_args!("cannot use the budget {path}: {why}"),
    )
}

/// The program, and the first file that it was given, such as a script, without their folders.
fn own_name() -> String {
    let short = |word: std::ffi::OsString| {
        let is_shown = |c: &char| !c.is_control() && !"\"\\".contains(*c);
        let word = Path::new(&word)
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned();
        word.chars().filter(is_shown).collect::<String>()
    };
    // Other arguments may be secrets, and the budget's file may be a group's.
    let mut words = std::env::args_os();
    let shown = [
        words.next(),
        words.take(8).find(|it| Path::new(it).is_file()),
    ];
    let name = Vec::from_iter(shown.into_iter().flatten().map(short)).join(" ");
    name.chars().take(MOST_NAME_CHARACTERS).collect()
}

impl Member {
    /// `held` is what the process has already, which must fit.
    pub fn join(path: &Path, device: String, budget_bytes: u64, held: u64) -> Result<Self> {
        let card = Card {
            device,
            budget_bytes,
            pid: 0,
            name: own_name(),
        };
        let mut member = Self {
            path: path.into(),
            card,
            seat: None,
            held: 0,
            has_paid: true,
        };
        member.seated()?;
        if held > 0 && !member.try_take(held)? {
            return Err(Error::wrong_state(format_args!(
                "this process holds {}, and the budget of {} has less left; trim its pools, or join \
                 before they grow",
                Bytes(held),
                Bytes(budget_bytes)
            )));
        }
        Ok(member)
    }

    pub fn is(&self, path: &Path, budget_bytes: u64) -> bool {
        let is_there = |file: BudgetFile| same_file(file.path(), &self.path);
        budget_bytes == self.card.budget_bytes && BudgetFile::open(path, false).is_ok_and(is_there)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn budget_bytes(&self) -> u64 {
        self.card.budget_bytes
    }

    /// Closing the file ends none of the parent's locks, and keeping it would keep them alive.
    pub fn forked(&mut self) {
        self.forget_closed_file();
        (self.seat, self.has_paid) = (None, false);
    }

    fn forget_closed_file(&mut self) {
        self.seat = (self.seat.take()).and_then(|(file, seat)| Some((file.if_open()?, seat)));
    }

    fn paid(&self) -> u64 {
        if self.has_paid { self.held } else { 0 }
    }

    /// Takes a seat if it has none, or if the file has been deleted or closed.
    pub fn seated(&mut self) -> Result<()> {
        self.forget_closed_file();
        if self
            .seat
            .as_ref()
            .is_some_and(|(file, _)| file.is_current())
        {
            return Ok(());
        }
        self.card.pid = std::process::id();
        let sit = || {
            let file = BudgetFile::open(&self.path, true)?;
            let seat = file.take_seat(&self.card)?;
            file.publish(&self.card.device, Figure::Held, seat, self.paid())?;
            Ok((file.others_cards()?, file, seat))
        };
        let (others, file, seat) = match sit() {
            // With its folder gone, the members go on in the file that they have.
            Err(_) if self.seat.is_some() => return Ok(()),
            sat => sat.map_err(|error| cannot_use(&self.path, error))?,
        };
        let differs = |card: &Card| {
            card.device == self.card.device && card.budget_bytes != self.card.budget_bytes
        };
        if let Some((_, other)) = others.iter().find(|(_, card)| differs(card)) {
            return Err(Error::wrong_state(format_args!(
                "the budget's members have chosen {}, as process {} has, and not {}; give them all one size",
                Bytes(other.budget_bytes),
                other.pid,
                Bytes(self.card.budget_bytes)
            )));
        }
        self.path = file.path().into();
        self.seat = Some((file, seat));
        Ok(())
    }

    pub fn publish(&self, figure: Figure, bytes: u64) -> Result<()> {
        let publish = |(file, seat): &(BudgetFile, u64)| {
            file.publish(&self.card.device, figure, *seat, bytes)
        };
        (self.seat.as_ref().map_or(Ok(()), publish)).map_err(|error| cannot_use(&self.path, error))
    }

    pub fn sum_of_others(&self, figure: Figure) -> Result<u64> {
        let others = self
            .seat
            .as_ref()
            .map(|(file, _)| file.others(&self.card.device, figure));
        let others = others
            .transpose()
            .map_err(|error| cannot_use(&self.path, error))?;
        Ok(others.into_iter().flatten().map(|(_, bytes)| bytes).sum())
    }

    pub fn held(&self) -> u64 {
        self.held
    }

    /// It raises its own figure before it adds up the others', so of two that race at least one
    /// sees the other.
    pub fn try_take(&mut self, bytes: u64) -> Result<bool> {
        if self.seat.is_none() {
            self.seated()?;
        }
        let wanted = self.held + bytes;
        let others = self
            .publish(Figure::Held, wanted)
            .and_then(|()| self.sum_of_others(Figure::Held));
        let fits = others.map(|others| others + wanted <= self.card.budget_bytes);
        match fits {
            Ok(true) => (self.held, self.has_paid) = (wanted, true),
            _ => self.give_back(0),
        }
        fits
    }

    /// A figure that cannot be lowered stays too high until the next change, which is safe.
    pub fn give_back(&mut self, bytes: u64) {
        self.held = self.held.saturating_sub(bytes);
        let _ = self.publish(Figure::Held, self.paid());
    }

    /// The members on this device, this one included.
    pub fn holders(&self) -> Vec<Holder> {
        let others = self
            .seat
            .iter()
            .flat_map(|(file, _)| holders_in(file).unwrap_or_default());
        let others = others.filter(|holder| holder.device == self.card.device);
        others
            .chain([holder(self.card.clone(), self.paid(), 0)])
            .collect()
    }
}

fn same_file(a: &Path, b: &Path) -> bool {
    a.canonicalize().ok() == b.canonicalize().ok()
}

fn holder(card: Card, held_bytes: u64, wanted_bytes: u64) -> Holder {
    let Card {
        device,
        budget_bytes,
        pid,
        name,
    } = card;
    Holder {
        device,
        budget_bytes,
        pid,
        name,
        held_bytes,
        wanted_bytes,
    }
}

/// All but the one who has `file` open.
pub fn holders_in(file: &BudgetFile) -> io::Result<Vec<Holder>> {
    let mut by_device = crate::Map::default();
    let mut holders = Vec::new();
    for (seat, card) in file.others_cards()? {
        if !by_device.contains_key(&card.device) {
            let figures = [
                file.others(&card.device, Figure::Held)?,
                file.others(&card.device, Figure::Wanted)?,
            ];
            by_device.insert(card.device.clone(), figures);
        }
        let own = |all: &Vec<(u64, u64)>| all.iter().filter(|it| it.0 == seat).map(|it| it.1).sum();
        let [held, wanted] = by_device[&card.device].each_ref().map(own);
        holders.push(holder(card, held, wanted));
    }
    Ok(holders)
}
