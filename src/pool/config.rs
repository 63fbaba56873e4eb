//! A pool's options, and the environment's word on them.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use crate::attribution::Coverage;
use crate::device_name::DeviceName;
use crate::error::{Error, Result};
use crate::limits::UNLIMITED;
use crate::options::{self, Size};
use crate::text::{cut, quoted};

const KEYS: [&str; 12] = [
    "name", "limit", "headroom", "backend", "peers", "reuse", "wait", "capacity", "export",
    "sources", "streams", "min",
];
const COVERAGES: [(&str, Coverage); 3] = [
    ("some", Coverage::Some),
    ("all", Coverage::All),
    ("off", Coverage::Off),
];
pub const DEFAULT_WAIT: Duration = Duration::from_secs(30);
const MAX_NAME_BYTES: usize = 255;
/// The page tables of a virtual card take 4 bytes of host memory for each MiB in use.
const MAX_CAPACITY: u64 = 1 << 46;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backend {
    Mapped,
    Plain,
    /// Addresses without memory, which count against the GPU's limits.
    Counted,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Peers {
    Off,
    On,
    /// `cudaMemcpy` works between all GPUs.
    Copy,
}

#[derive(Clone, Debug)]
pub struct Config {
    pub name: Option<String>,
    pub limit: Option<Size>,
    pub minimum: Option<Size>,
    pub headroom: Size,
    /// None: mapped where that works.
    pub backend: Option<Backend>,
    pub peers: Peers,
    pub is_exportable: bool,
    /// `reuse=stream`.
    pub stays_on_stream: bool,
    /// None: `DEFAULT_WAIT`, or as long as a request asks.
    pub wait: Option<Duration>,
    pub sources: Coverage,
    pub capacity: u64,
    /// Whether a virtual card tells streams apart.
    pub has_streams: bool,
    /// `$WEIR_GPU_LIMIT`, on the devices that it covers.
    pub process_limit: Option<Size>,
    /// `$WEIR_BUDGET`, likewise.
    pub budget: Option<(PathBuf, Size)>,
    pub log_folder: Option<PathBuf>,
}

pub fn gpu_limit() -> Result<Option<Size>> {
    options::from_environment("WEIR_GPU_LIMIT", options::size)
}

impl Config {
    /// Only the kind of `device` matters, not its number.
    pub fn read(device: DeviceName, text: &str) -> Result<Self> {
        let is_card = matches!(device, DeviceName::Cuda(_) | DeviceName::Virtual);
        let log_folder = std::env::var_os("WEIR_LOG_DIR").filter(|path| !path.is_empty());
        let mut config = Self {
            name: None,
            limit: None,
            minimum: None,
            headroom: Size::percent(is_card.into()),
            backend: None,
            peers: Peers::Off,
            is_exportable: false,
            stays_on_stream: false,
            wait: None,
            sources: Coverage::Some,
            capacity: 1 << 40,
            has_streams: false,
            process_limit: None,
            budget: None,
            log_folder: log_folder.map(PathBuf::from),
        };
        if let DeviceName::Cuda(_) = device {
            config.process_limit = gpu_limit()?;
            config.budget = options::from_environment("WEIR_BUDGET", budget)?;
            options::from_environment("WEIR_POOL_OPTIONS", |text| config.apply(device, text))?;
        }
        config.apply(device, text)?;
        Ok(config)
    }

    /// The pool's own and the process's, in bytes.
    pub fn limits(&self, device_bytes: u64) -> [u64; 2] {
        [self.limit, self.process_limit].map(|size| size.map_or(UNLIMITED, |s| s.of(device_bytes)))
    }

    fn apply(&mut self, device: DeviceName, text: &str) -> Result<()> {
        options::read(text, &KEYS, |key, value| {
            match key {
                "name" => self.name = Some(name(value)?),
                "limit" => self.limit = Some(options::size(value)?),
                "min" => self.minimum = Some(options::size(value)?),
                "headroom" => self.headroom = options::size(value)?,
                "backend" => self.backend = Some(backend(device, value)?),
                "peers" => self.peers = peers(value)?,
                "export" => self.is_exportable = options::switch(value)?,
                "reuse" => {
                    self.stays_on_stream =
                        options::choice(value, &[("any", false), ("stream", true)])?
                }
                "sources" => self.sources = options::choice(value, &COVERAGES)?,
                "streams" if device == DeviceName::Virtual => {
                    self.has_streams = options::switch(value)?
                }
                "streams" => {
                    return Err(Error::invalid("only a \"virtual\" device has the choice"));
                }
                "wait" => self.wait = Some(options::seconds(value)?),
                _ => self.capacity = capacity(device, value)?,
            }
            Ok(())
        })
    }
}

/// The options that a "cuda" pool has, as they would be typed.
impl fmt::Display for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(name) = &self.name {
            write!(f, "name={},", quoted(name))?;
        }
        if let Some(limit) = self.limit {
            write!(f, "limit={limit},")?;
        }
        if let Some(minimum) = self.minimum {
            write!(f, "min={minimum},")?;
        }
        match self.backend {
            Some(Backend::Mapped) => f.write_str("backend=mapped,")?,
            Some(Backend::Plain) => f.write_str("backend=plain,")?,
            Some(Backend::Counted) => f.write_str("backend=counted,")?,
            None => {}
        }
        if self.stays_on_stream {
            f.write_str("reuse=stream,")?;
        }
        if let Some((word, _)) = COVERAGES[1..].iter().find(|(_, it)| *it == self.sources) {
            write!(f, "sources={word},")?;
        }
        let wait = self.wait.unwrap_or(DEFAULT_WAIT).as_secs_f64();
        if self.is_exportable {
            f.write_str("export=on,")?;
        }
        let peers = match self.peers {
            Peers::Copy => "copy",
            peers => options::on_off(peers == Peers::On),
        };
        write!(f, "headroom={},peers={peers},wait={wait}", self.headroom)
    }
}

fn budget(text: &str) -> Result<(PathBuf, Size)> {
    match text.rsplit_once(':').filter(|(path, _)| !path.is_empty()) {
        Some((path, size)) => Ok((path.into(), options::size(size.trim())?)),
        None => Err(Error::invalid(format_args!(
            "{} is refused; give a file and a size, as in /run/user/1000/gpu:20GiB",
            quoted(text)
        ))),
    }
}

fn name(value: &str) -> Result<String> {
    match value {
        "" => Err(Error::invalid(
            "the value is empty; give a label such as name=weights",
        )),
        _ => Ok(String::from_utf8_lossy(&cut(value.as_bytes(), MAX_NAME_BYTES)).into()),
    }
}

fn peers(value: &str) -> Result<Peers> {
    match options::switch(value) {
        Ok(is_on) => Ok(if is_on { Peers::On } else { Peers::Off }),
        Err(_) if value.eq_ignore_ascii_case("copy") => Ok(Peers::Copy),
        Err(error) => Err(Error::invalid(format_args!("{error}, or copy"))),
    }
}

fn backend(device: DeviceName, value: &str) -> Result<Backend> {
    let both = [("mapped", Backend::Mapped), ("plain", Backend::Plain)];
    match device {
        DeviceName::Host => options::choice(value, &both[..1]),
        DeviceName::Pinned(_) => options::choice(value, &both[1..]),
        DeviceName::Cuda(_) if value.eq_ignore_ascii_case("counted") => Ok(Backend::Counted),
        _ => options::choice(value, &both),
    }
}

fn capacity(device: DeviceName, value: &str) -> Result<u64> {
    if device != DeviceName::Virtual {
        return Err(Error::invalid(
            "only a \"virtual\" device has one; use limit= to cap a pool",
        ));
    }
    match options::size(value)? {
        Size::Bytes(bytes @ ..=MAX_CAPACITY) => Ok(bytes),
        _ => Err(Error::invalid(
            "give a size of at most 64TiB, such as 24GiB, and not a share",
        )),
    }
}
