//! A file's bytes: unzipped, decoded, and held to the limits on size.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, Cursor, ErrorKind, Read};
use std::path::Path;
use std::rc::Rc;

use anyhow::Result;
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;
use indicatif::ProgressBar;

use super::limits::{ENTRY_BYTES, EXPANSION, FREE_EXPANSION_BYTES};
use crate::words::MIB;

/// What a parser, which owns its source, needs to share with the layers beneath it.
#[derive(Default)]
pub struct Gauge {
    stored_bytes: Cell<u64>,
    entry_bytes: Cell<u64>,
    cut_off: Cell<bool>,
}

impl Gauge {
    /// Whether the gzip data ended early. Known once the source has been read to its end.
    pub fn was_cut_off(&self) -> bool {
        self.cut_off.get()
    }

    pub fn start_entry(&self) {
        self.entry_bytes.set(0);
    }
}

pub struct Source {
    reader: Box<dyn Read>,
    gauge: Rc<Gauge>,
}

impl Source {
    /// "-" is standard input. Nothing seeks, so pipes work too.
    pub fn open(path: &Path, progress: &ProgressBar) -> Result<Self> {
        let reader: Box<dyn Read> = if path.as_os_str() == "-" {
            Box::new(progress.wrap_read(io::stdin()))
        } else {
            let file = File::open(path)?;
            let metadata = file.metadata()?;
            if metadata.is_file() {
                progress.set_length(metadata.len());
            }
            Box::new(progress.wrap_read(file))
        };
        let stored = Self {
            reader,
            gauge: Rc::default(),
        }
        .watch(|gauge, outcome| {
            outcome.inspect(|&bytes| gauge.stored_bytes.update(|sum| sum + bytes as u64))
        });
        let (magic, stored) = stored.peek(2)?;
        Ok(if magic == b"\x1f\x8b" {
            stored.unzip()
        } else {
            stored
        })
    }

    pub fn gauge(&self) -> Rc<Gauge> {
        self.gauge.clone()
    }

    /// Returns up to `bytes` bytes, which will be read again.
    pub fn peek(mut self, bytes: u64) -> io::Result<(Vec<u8>, Self)> {
        let mut start = Vec::new();
        self.reader.by_ref().take(bytes).read_to_end(&mut start)?;
        Ok((
            start.clone(),
            self.wrap(|rest| Cursor::new(start).chain(rest)),
        ))
    }

    /// Follows a byte-order mark. Other bytes pass unchanged, since a tag may be any bytes.
    pub fn decode_text(self) -> Self {
        let mut decoder = DecodeReaderBytesBuilder::new();
        self.wrap(|bytes| decoder.utf8_passthru(true).strip_bom(true).build(bytes))
    }

    pub fn replace_invalid_utf8(self) -> Self {
        let mut decoder = DecodeReaderBytesBuilder::new();
        self.wrap(|bytes| decoder.encoding(Some(encoding_rs::UTF_8)).build(bytes))
    }

    /// For formats whose contents are kept in memory.
    pub fn limit_expansion(self) -> Self {
        let mut expanded = 0;
        self.watch(move |gauge, outcome| {
            let bytes = outcome?;
            expanded += bytes as u64;
            if expanded > FREE_EXPANSION_BYTES + EXPANSION * gauge.stored_bytes.get() {
                return Err(io::Error::other(format!(
                    "the gzip data expands past the limit of {EXPANSION} times its size"
                )));
            }
            Ok(bytes)
        })
    }

    /// Fails once too much has been read since `Gauge::start_entry`.
    pub fn limit_entries(self, entry: &'static str) -> Self {
        self.watch(move |gauge, outcome| {
            if gauge.entry_bytes.get() > ENTRY_BYTES {
                let limit = ENTRY_BYTES / MIB;
                return Err(io::Error::other(format!(
                    "{entry} is past the limit of {limit} MiB"
                )));
            }
            outcome.inspect(|&bytes| gauge.entry_bytes.update(|sum| sum + bytes as u64))
        })
    }

    fn unzip(self) -> Self {
        self.wrap(MultiGzDecoder::new)
            .watch(|gauge, outcome| match outcome {
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                    gauge.cut_off.set(true);
                    Ok(0)
                }
                Err(error) if error.kind() == ErrorKind::InvalidInput => Err(io::Error::other(
                    format!("the gzip data is damaged ({error})"),
                )),
                other => other,
            })
    }

    fn wrap<R: Read + 'static>(self, layer: impl FnOnce(Box<dyn Read>) -> R) -> Self {
        Self {
            reader: Box::new(layer(self.reader)),
            gauge: self.gauge,
        }
    }

    fn watch(self, mut check: impl FnMut(&Gauge, Outcome) -> Outcome + 'static) -> Self {
        let gauge = self.gauge();
        self.wrap(|reader| Watched {
            reader,
            check: move |outcome| check(&gauge, outcome),
        })
    }
}

impl Read for Source {
    fn read(&mut self, buffer: &mut [u8]) -> Outcome {
        self.reader.read(buffer)
    }
}

type Outcome = io::Result<usize>;

/// A reader whose every outcome passes through `check`.
struct Watched<Check> {
    reader: Box<dyn Read>,
    check: Check,
}

impl<Check: FnMut(Outcome) -> Outcome> Read for Watched<Check> {
    fn read(&mut self, buffer: &mut [u8]) -> Outcome {
        (self.check)(self.reader.read(buffer))
    }
}
