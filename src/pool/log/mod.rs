//! The allocation log: which file a pool writes to, and when. `docs/logs.md` gives the format.

mod writer;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub use writer::Action;
use writer::Writer;

use super::books::Books;
use super::{Device, Pool};
use crate::device::process::{self, Once};
use crate::device::stream::Stream;
use crate::error::{Error, Kind, Result};

/// Exit handlers that run after Weir's may still free blocks, and nobody will flush for them.
static EXITING: AtomicBool = AtomicBool::new(false);

#[derive(Default)]
pub struct Logging {
    writer: Option<Writer>,
    /// Why the log stopped by itself, until the next `log_to` has said so.
    failure: Option<Error>,
    /// For a log in `$WEIR_LOG_DIR`: the folder, and the pool's part of the file's name.
    /// With no writer, this is a forked child that has yet to start a file of its own.
    in_folder: Option<(PathBuf, String)>,
}

impl Logging {
    pub fn flush(&mut self) {
        if let Some(Err(error)) = self.writer.as_mut().map(Writer::flush) {
            self.stop(error);
        }
    }

    pub fn close(&mut self) {
        self.flush();
        (self.writer, self.in_folder) = (None, None);
    }

    fn stop(&mut self, error: Error) {
        *self = Self {
            failure: Some(error),
            ..Self::default()
        };
    }

    /// What is buffered is the parent's to write.
    pub fn forked(&mut self) {
        (self.writer, self.failure) = (None, None);
    }
}

fn create(path: &Path) -> Result<Writer> {
    Writer::new(File::create(path), path)
}

/// Never overwrites: process numbers come round again, in containers every time.
fn create_in(folder: &Path, pool: &str) -> Result<Writer> {
    let stem = format!("weir-{}-{pool}", std::process::id());
    for repeat in 1.. {
        let suffix = if repeat == 1 {
            String::new()
        } else {
            format!("-{repeat}")
        };
        let path = folder.join(format!("{stem}{suffix}.csv"));
        match File::create_new(&path) {
            Err(error) if error.kind() == std::io::ErrorKind::AlreadyExists => {}
            file => return Writer::new(file, &path),
        }
    }
    unreachable!("the names never run out")
}

fn flush_at_exit() {
    static ONCE: Once = Once::new();
    extern "C" fn flush_all() {
        EXITING.store(true, Relaxed);
        Device::find_open(|pool| {
            pool.books.lock_anyway().logging.flush();
            None::<()>
        });
    }
    extern "C" fn register() {
        process::at_exit(flush_all);
    }
    ONCE.run(register);
}

impl Pool {
    /// None stops the log. The file is opened with the pool unlocked, since a pipe can block.
    pub fn log_to(&self, path: Option<&Path>) -> Result<()> {
        flush_at_exit();
        let mut books = self.books.lock();
        books.logging.flush();
        if let Some(error) = books.logging.failure.take() {
            return Err(Error::new(
                Kind::Io,
                format_args!("the log is incomplete: {error}"),
            ));
        }
        // The same file again starts afresh, and the old writer must not write into it.
        if path.is_none() || path == books.logging.writer.as_ref().map(Writer::path) {
            books.logging.close();
        }
        drop(books);
        let writer = path.map(create).transpose()?;
        let mut books = self.books.lock();
        books.logging.close();
        books.start_log(writer, None);
        Ok(())
    }

    pub(super) fn log_to_folder(&self, folder: &Path) -> Result<()> {
        flush_at_exit();
        let device = self.device_name.to_string().replace(':', "");
        let pool = format!("{}-{device}", self.number);
        let writer = create_in(folder, &pool)?;
        // A child may start its own file after the program has changed its directory.
        let folder = std::path::absolute(folder).unwrap_or_else(|_| folder.into());
        let mut books = self.books.lock();
        books.start_log(Some(writer), None);
        books.logging.in_folder = Some((folder, pool));
        Ok(())
    }
}

impl Books {
    /// Begins with the live blocks, but for the one at `except`.
    fn start_log(&mut self, mut writer: Option<Writer>, except: Option<u64>) {
        self.observed = self.memcheck || writer.is_some();
        let live = self
            .heap
            .blocks()
            .filter(|&(start, _)| Some(start) != except);
        let written = writer.as_mut().map_or(Ok(()), |writer| {
            live.into_iter().try_for_each(|(start, block)| {
                let tag = self.tags.name(block.tag);
                writer.write(
                    Action::Allocate,
                    start,
                    block.requested,
                    tag,
                    Stream::LEGACY,
                )
            })
        });
        self.logging.writer = writer;
        match written {
            Ok(()) => self.logging.flush(),
            Err(error) => self.logging.stop(error),
        }
    }

    /// Logs what has just happened.
    #[inline]
    pub fn log(&mut self, action: Action, start: u64, bytes: u64, tag: u32, stream: Stream) {
        if self.logging.writer.is_none() && self.logging.in_folder.is_some() {
            self.start_childs_log(action, start, bytes, tag);
        }
        let Some(writer) = &mut self.logging.writer else {
            return;
        };
        match writer.write(action, start, bytes, self.tags.name(tag), stream) {
            Err(error) => self.logging.stop(error),
            // Many programs do not outlive a failure, and then the log is what tells why.
            Ok(()) if action == Action::Failure || EXITING.load(Relaxed) => self.logging.flush(),
            Ok(()) => {}
        }
    }

    /// The file begins with the blocks that were live just before this action.
    #[cold]
    fn start_childs_log(&mut self, action: Action, start: u64, bytes: u64, tag: u32) {
        let (folder, pool) = self.logging.in_folder.as_ref().expect("a folder");
        match create_in(folder, pool) {
            Ok(writer) => self.start_log(Some(writer), Some(start)),
            Err(error) => self.logging.stop(error),
        }
        if action == Action::Free {
            self.log(Action::Allocate, start, bytes, tag, Stream::LEGACY);
        }
    }
}
