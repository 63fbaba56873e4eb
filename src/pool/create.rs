//! Making a pool.

use std::ffi::CString;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::Pool;
use super::books::Books;
use super::config::{Backend, Config, Peers};
use super::devices::{REGISTRIES, registries};
use super::sharing::join_budget;
use crate::attribution::Sampler;
use crate::backing::{Backing, VirtualCard};
use crate::budget;
use crate::cuda::context::Context;
use crate::cuda::forwarder;
use crate::cuda::gpu::Gpu;
use crate::cuda::pages::GpuPages;
use crate::cuda::segments::{GpuSegments, PinnedSegments};
use crate::device_name::DeviceName;
use crate::error::{Error, Kind, Result};
use crate::explain::Title;
use crate::extent::{ALIGNMENT, GPU_ALIGNMENT, GRANULE};
use crate::journal::Journal;
use crate::limits::{Limit, UNLIMITED};
use crate::os::host_memory::HostMemory;
use crate::os::lock::Holdable;
use crate::os::pages::HostPages;
use crate::os::poison::Poisonable;
use crate::os::process::{self, ForkSafe};
use crate::space::{CudaStreams, Memory, NamedStreams, Order, Space, Streams, Zone};
use crate::stats::{Meter, ledger};

/// What a pool is made on.
pub(super) struct Site {
    pub device: DeviceName,
    pub bytes: u64,
    pub context: Option<Arc<Context>>,
    /// None where they are ignored.
    pub streams: Option<Box<dyn Streams>>,
}

impl Site {
    fn new(device: DeviceName, bytes: u64, context: Option<&Arc<Context>>) -> Self {
        let is_pinned = matches!(device, DeviceName::Pinned(_));
        Self {
            device,
            bytes,
            context: context.cloned(),
            streams: context.map(|home| Box::new(CudaStreams::new(home, is_pinned)) as _),
        }
    }
}

impl Pool {
    pub fn create(device_name: DeviceName, options: &str) -> Result<Arc<Self>> {
        let mut config = Config::read(device_name, options)?;
        let gpu = device_name.gpu().map(Gpu::open).transpose()?;
        if gpu.is_some() && forwarder::counts_our_memory() {
            // Another copy of Weir holds these, and shows this one a card of their size.
            (config.process_limit, config.budget) = (None, None);
        }
        if let Some((gpu, (path, size))) = gpu.zip(config.budget.as_ref()) {
            let bytes = size.of(gpu.total_bytes()?);
            join_budget(device_name, path, bytes).map_err(|error| error.at("$WEIR_BUDGET"))?;
        }
        if let Some(gpu) = gpu.filter(|_| config.backend == Some(Backend::Counted)) {
            let site = Site::new(device_name, gpu.total_bytes()?, None);
            return Self::assemble(site, Backing::pages(VirtualCard), &config);
        }
        let context = gpu.map(Context::primary).transpose()?;
        if context.is_some() {
            // A new pool is what follows a reset, and the old ones' warm paths cannot notice it.
            for pool in REGISTRIES.open() {
                pool.contain(|pool| pool.books.lock().space.notice_reset());
            }
        }
        let backing = match (device_name, &context, config.backend) {
            (DeviceName::Cuda(_), Some(context), _) => {
                return Self::create_on_gpu(device_name, context, &config);
            }
            (_, Some(context), _) => Backing::segments(PinnedSegments::new(context)?),
            (DeviceName::Host, ..) => Backing::pages(HostPages),
            (.., Some(Backend::Plain)) => Backing::segments(VirtualCard),
            _ => Backing::pages(VirtualCard),
        };
        let bytes = if device_name == DeviceName::Virtual {
            config.capacity
        } else {
            HostMemory::now().total
        };
        let mut site = Site::new(device_name, bytes, context.as_ref());
        if config.has_streams {
            site.streams = Some(Box::new(NamedStreams::new()));
        }
        Self::assemble(site, backing, &config)
    }

    fn create_on_gpu(
        name: DeviceName,
        context: &Arc<Context>,
        config: &Config,
    ) -> Result<Arc<Self>> {
        let bytes = context.gpu().total_bytes()?;
        let assemble =
            |backing| Self::assemble(Site::new(name, bytes, Some(context)), backing, config);
        let asked_for_pages = match config.backend {
            Some(Backend::Mapped) => Some("backend=mapped"),
            _ => config.is_exportable.then_some("export=on"),
        };
        // Between GPUs that are not peers, cudaMemcpy refuses mapped memory.
        let needs_plain = config.backend == Some(Backend::Plain)
            || config.peers == Peers::Copy
                && asked_for_pages.is_none()
                && !context.gpu().has_all_as_peers()?;
        if !needs_plain {
            let pages = GpuPages::new(context, config.peers != Peers::Off, config.is_exportable);
            let pages = pages.and_then(|pages| try_within_limits(pages, name, bytes, config));
            match (
                pages.and_then(|pages| assemble(Backing::pages(pages))),
                asked_for_pages,
            ) {
                (Err(error), Some(option)) if error.kind() == Kind::Unavailable => {
                    let message = format!("{option}: {error}; use backend=plain");
                    return Err(Error::unavailable(message));
                }
                (Err(error), None) if error.kind() == Kind::Unavailable => {}
                (result, _) => return result,
            }
        }
        let segments = GpuSegments::new(context, config.peers == Peers::On)?;
        assemble(Backing::segments(segments))
    }

    pub(super) fn assemble(site: Site, backing: Backing, config: &Config) -> Result<Arc<Self>> {
        static CREATED: AtomicU64 = AtomicU64::new(0);
        let (device, device_bytes) = (site.device, site.bytes);
        let [limit, process_limit] = config.limits(device_bytes);
        let (is_paged, is_host) = (backing.as_pages().is_some(), device == DeviceName::Host);
        let memory = Memory {
            is_pinned: matches!(device, DeviceName::Pinned(_)),
            dies_at_reset: !is_paged,
            stays_on_stream: config.stays_on_stream,
        };
        let order = match site.streams {
            Some(streams) => Order::new(streams, memory)?,
            None => Order::without_streams(),
        };
        let gpu = site.context.as_ref().map(|context| context.gpu());
        let is_unified = gpu.map_or(Ok(false), Gpu::is_integrated)?;
        let first_capacity = device_bytes
            .min(limit)
            .min(process_limit)
            .min(budget::of(device).bytes());
        let is_counted = config.backend == Some(Backend::Counted);
        let books = Books {
            space: Space::new(
                order,
                is_paged,
                if is_host { ALIGNMENT } else { GPU_ALIGNMENT },
                first_capacity,
            ),
            blocks: Default::default(),
            meter: Meter::new(ledger(device)),
            limit: Limit::new(limit),
            journal: Journal::new(is_host, limit != UNLIMITED),
            sampler: Sampler::new(config.sources),
            saved: Default::default(),
            handlers: Default::default(),
        };
        let pool = Arc::new(Self {
            books: Poisonable::new(books),
            postponed: Default::default(),
            backend: match is_paged {
                _ if is_counted => "counted",
                true => "mapped",
                false => "plain",
            },
            backing,
            registry: registries().of(device),
            context: site.context,
            ended_in_dead_context: Default::default(),
            title: Title {
                name: config.name.clone(),
                device,
                number: CREATED.fetch_add(1, Relaxed),
            },
            device_text: CString::new(device.to_string()).expect("no NUL"),
            device_bytes,
            is_unified,
            // With the smallest pages and nothing taken ahead, it counts what the driver would.
            first_capacity: if is_counted { GRANULE } else { first_capacity },
            headroom: if is_counted {
                0
            } else {
                config.headroom.of(device_bytes)
            },
            wait: config.wait,
            stays_on_stream: config.stays_on_stream,
        });
        if let Some(pages) = pool.backing.as_pages()
            && !pool.add_range(pages, GRANULE, Zone::Large)?
        {
            return Err(Error::unavailable(format_args!(
                "no addresses can be reserved on {device}"
            )));
        }
        if device.gpu().is_none() {
            process::watch(Arc::downgrade(&pool) as _);
        }
        pool.registry.join(&pool, process_limit);
        if let Some(minimum) = config.minimum.filter(|_| !is_counted)
            && let Err(error) = pool.take_minimum(minimum.of(device_bytes))
        {
            pool.abandon();
            return Err(error.at("min="));
        }
        if let Some(folder) = &config.log_folder
            && let Err(error) = pool.log_to_folder(folder)
        {
            pool.abandon();
            return Err(error.at("$WEIR_LOG_DIR"));
        }
        Ok(pool)
    }
}

/// The page of the trial counts against the limits like any other.
fn try_within_limits(
    pages: GpuPages,
    device: DeviceName,
    device_bytes: u64,
    config: &Config,
) -> Result<GpuPages> {
    let registry = registries().of(device);
    let _gate = registry.gate();
    let [limit, process_limit] = config.limits(device_bytes);
    let room = (process_limit.min(registry.process_limit())).saturating_sub(registry.held());
    let budget = budget::of(device);
    let has_room = room.min(limit) >= GRANULE && budget.paying(GRANULE, || Ok(())).is_ok();
    let proven = pages.proven(has_room);
    budget.give_back(u64::from(has_room) * GRANULE);
    proven
}

impl ForkSafe for Pool {
    fn locks(&self, visit: &mut dyn FnMut(&dyn Holdable)) {
        visit(self.books.holdable());
        visit(self.postponed.holdable());
    }

    fn forked(&self) {
        let mut books = self.books.lock_anyway();
        books.space.forked();
        books.handlers.forked();
        books.journal.forked();
    }
}
