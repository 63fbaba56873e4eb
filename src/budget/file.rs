//! A budget's file. All that matters in it is locks, which end with the process that has them, so
//! a member that dies leaves nothing. Nobody ever waits for a lock, so one that stops blocks nobody.
//!
//! A member owns a *seat* by a lock on one byte. Each of its figures is the length of a lock in
//! that seat's part of a range, in granules. The text in the file only names the members.

use std::fs::{File, Metadata, OpenOptions};
use std::hash::Hasher;
use std::io;
use std::ops::Range;
use std::os::fd::IntoRawFd;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use siphasher::sip::SipHasher13;

use crate::extent::GRANULE;
use crate::os::range_locks::{others_locks, try_lock, unlock};

pub const SEATS: u64 = 1024;
pub const MOST_BYTES: u64 = (SEAT_LENGTH - 1) * GRANULE;
const MAGIC: &[u8] = b"weir budget 1\n";
const CARD_BYTES: u64 = 512;
const SEAT_LENGTH: u64 = 1 << 26;
const FIGURE_LENGTH: u64 = SEATS * SEAT_LENGTH;

#[derive(Clone, Copy)]
pub enum Figure {
    Held,
    /// What a request lacks.
    Wanted,
    /// Not 0 while it is giving memory back.
    Giving,
    /// Keeps changing while it asks, so that a member that was stopped meanwhile is told apart.
    Pulse,
}

/// What a member says of itself.
#[derive(Clone, Serialize, Deserialize)]
pub struct Card {
    /// The same in every process, unlike a GPU's number.
    pub device: String,
    pub budget_bytes: u64,
    pub pid: u32,
    pub name: String,
}

pub struct BudgetFile {
    file: File,
    path: PathBuf,
    identity: Identity,
}

type Identity = Option<(u64, u64)>;

fn identity(metadata: io::Result<Metadata>) -> Identity {
    metadata.ok().map(|it| (it.dev(), it.ino()))
}

/// Two bytes a seat, apart so that locks never merge: one for owning it, one once its card is written.
fn seat_byte(seat: u64, is_written: bool) -> Range<u64> {
    let start = 4 * seat + 2 * u64::from(is_written);
    start..start + 1
}

/// Two devices that hash alike, one pair in 16 million, would only count against each other.
fn range_of(device: &str, figure: Figure) -> Range<u64> {
    let mut hasher = SipHasher13::new();
    hasher.write(device.as_bytes());
    let start = (hasher.finish() % (1 << 24) * 4 + 1 + figure as u64) * FIGURE_LENGTH;
    start..start + FIGURE_LENGTH
}

impl BudgetFile {
    /// A file that is there keeps its permissions, so an operator can share it with a group.
    pub fn open(path: &Path, is_member: bool) -> io::Result<Self> {
        let path = std::path::absolute(if path.is_dir() {
            path.join("weir-budget")
        } else {
            path.into()
        })?;
        let mut options = OpenOptions::new();
        options
            .read(true)
            .write(is_member)
            .create(is_member)
            .truncate(false);
        let file = (options
            .mode(0o600)
            .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK))
        .open(&path)?;
        let mut start = [0; MAGIC.len()];
        match file
            .metadata()?
            .is_file()
            .then(|| file.read_at(&mut start, 0))
            .transpose()?
        {
            Some(0) if is_member => file.write_all_at(MAGIC, 0)?,
            Some(0) => {}
            Some(_) if start == MAGIC => {}
            _ => {
                return Err(io::Error::other(
                    "it is something else than a budget; name a new file",
                ));
            }
        }
        Ok(Self {
            identity: identity(file.metadata()),
            file,
            path,
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether newcomers would still find this file, and not another that took its name.
    pub fn is_current(&self) -> bool {
        identity(self.path.metadata()) == self.identity
    }

    /// None if the program has closed the descriptor, whose number may be another file's by now.
    pub fn if_open(self) -> Option<Self> {
        if identity(self.file.metadata()) == self.identity {
            return Some(self);
        }
        _ = self.file.into_raw_fd();
        None
    }

    pub fn take_seat(&self, card: &Card) -> io::Result<u64> {
        for seat in 0..SEATS {
            if try_lock(&self.file, seat_byte(seat, false))? {
                let line = serde_json::to_string(card)? + "\n";
                let mut text = line.into_bytes();
                text.resize(CARD_BYTES as usize, b' ');
                self.file.write_all_at(&text, (seat + 1) * CARD_BYTES)?;
                try_lock(&self.file, seat_byte(seat, true))?;
                return Ok(seat);
            }
        }
        Err(io::Error::other(format!("it has {SEATS} members already")))
    }

    /// By seat.
    pub fn others_cards(&self) -> io::Result<Vec<(u64, Card)>> {
        let locks = others_locks(&self.file, 0..seat_byte(SEATS, false).start)?;
        let written = locks
            .into_iter()
            .filter(|lock| *lock == seat_byte(lock.start / 4, true));
        let card = |seat: u64| {
            let mut text = [0; CARD_BYTES as usize];
            self.file
                .read_exact_at(&mut text, (seat + 1) * CARD_BYTES)
                .ok()?;
            Some((seat, serde_json::from_slice(&text).ok()?))
        };
        let mut cards: Vec<(u64, Card)> = written.filter_map(|lock| card(lock.start / 4)).collect();
        cards.sort_by_key(|(seat, _)| *seat);
        Ok(cards)
    }

    /// A figure that rises is never seen lower than it was, nor one that falls lower than it is.
    pub fn publish(&self, device: &str, figure: Figure, seat: u64, bytes: u64) -> io::Result<()> {
        let start = range_of(device, figure).start + seat * SEAT_LENGTH;
        let end = start + bytes.min(MOST_BYTES).div_ceil(GRANULE);
        if !try_lock(&self.file, start..end)? {
            return Err(io::Error::other("another program has locked it"));
        }
        unlock(&self.file, end..start + SEAT_LENGTH)
    }

    /// Each other seat that has any, with its bytes.
    pub fn others(&self, device: &str, figure: Figure) -> io::Result<Vec<(u64, u64)>> {
        let range = range_of(device, figure);
        let figure = |lock: Range<u64>| {
            (
                (lock.start - range.start) / SEAT_LENGTH,
                (lock.end - lock.start) * GRANULE,
            )
        };
        Ok(others_locks(&self.file, range.clone())?
            .into_iter()
            .map(figure)
            .collect())
    }
}
