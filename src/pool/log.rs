//! Starting, writing and ending a pool's log. Files are opened and written with no lock held,
//! since a pipe can block.

use std::ops::DerefMut;
use std::path::Path;

use super::Pool;
use super::books::Books;
use super::devices::REGISTRIES;
use crate::error::Result;
use crate::journal::{self, Journal, LogFile};
use crate::os::frames::forget_debug_information;
use crate::os::lock::Guard;
use crate::os::poison::Locked;
use crate::os::process::{self, Once};

fn flush_at_exit() {
    static ONCE: Once = Once::new();
    extern "C" fn flush_all() {
        journal::note_exit();
        REGISTRIES.open().iter().for_each(|pool| pool.flush_log());
    }
    extern "C" fn register() {
        process::at_exit(flush_all);
    }
    ONCE.run(register);
}

impl Pool {
    /// None stops the log.
    pub fn log_to(&self, path: Option<&Path>) -> Result<()> {
        flush_at_exit();
        self.flush_log();
        self.books.lock().journal.prepare_for(path)?;
        let file = path.map(LogFile::create).transpose()?;
        self.flush_log();
        self.note_setting();
        if file.is_some() {
            self.name_sources();
        }
        self.books.lock().start_log(file);
        forget_debug_information();
        self.write_log();
        Ok(())
    }

    pub(super) fn log_to_folder(&self, folder: &Path) -> Result<()> {
        flush_at_exit();
        let device = self.title.device.to_string().replace(':', "");
        let pool = format!("{}-{device}", self.title.number);
        let file = LogFile::create_in(folder, &pool)?;
        self.note_setting();
        let mut books = self.books.lock();
        books.start_log(Some(file));
        books.journal.continue_in(folder, pool);
        drop(books);
        self.write_log();
        Ok(())
    }

    /// Tells the log of the card, and of the limits as they are now.
    pub(super) fn note_setting(&self) {
        let backend = self.backend;
        let mut books = self.books.lock();
        let (device, card, limit) = (self.title.device, self.device_bytes, self.capacity(&books));
        let setting = format!("device={device} backend={backend} card={card} limit={limit}");
        books.journal.note_setting(setting);
    }

    #[inline]
    pub(super) fn unlock_and_log(&self, books: Locked<Books>) {
        let is_due = books.journal.is_due();
        drop(books);
        if is_due {
            self.write_log();
        }
    }

    pub(super) fn write_log(&self) {
        journal::write_due(|| self.journal());
    }

    pub(super) fn flush_log(&self) {
        journal::flush(|| self.journal());
    }

    pub(super) fn close_log(&self) {
        self.flush_log();
        self.journal().close();
        forget_debug_information();
    }

    fn journal(&self) -> impl DerefMut<Target = Journal> {
        Guard::map(self.books.lock_anyway(), |books| &mut books.journal)
    }
}
