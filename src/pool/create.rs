//! Making a pool.

use std::ffi::CString;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::books::{Books, Tracking};
use super::log::Logging;
use super::{Backend, Config, Device, Pool, UNLIMITED};
use crate::device::context::Context;
use crate::device::gpu::Gpu;
use crate::device::host_memory::HostMemory;
use crate::device::lock::Holdable;
use crate::device::memcheck;
use crate::device::memory::{
    GpuPages, GpuSegments, HostPages, PinnedSegments, Source, VirtualCard,
};
use crate::device::name::DeviceName;
use crate::device::poison::Poisonable;
use crate::device::process::{self, ForkSafe};
use crate::error::{Error, Kind, Result};
use crate::heap::Heap;
use crate::order::{Memory, Order};
use crate::pages::Pages;
use crate::span::{ALIGNMENT, GPU_ALIGNMENT, GRANULE};
use crate::stats::{Stats, Writers, ledger};

impl Pool {
    pub fn create(device_name: DeviceName, options: &str) -> Result<Arc<Self>> {
        let config = Config::read(device_name, options)?;
        let gpu = device_name.gpu().map(Gpu::open).transpose()?;
        let context = gpu.map(Context::primary).transpose()?;
        if context.is_some() {
            // A new pool is what follows a reset, and the old ones' warm paths cannot notice it.
            for pool in Device::all_open() {
                pool.contain(|pool| pool.books.lock().order.notice_reset());
            }
        }
        let source = match (device_name, &context, config.backend) {
            (DeviceName::Cuda(_), Some(context), _) => {
                return Self::create_on_gpu(device_name, context, &config);
            }
            (_, Some(context), _) => Source::segments(PinnedSegments::new(context)?),
            (DeviceName::Host, ..) => Source::pages(HostPages),
            (.., Some(Backend::Plain)) => Source::segments(VirtualCard),
            _ => Source::pages(VirtualCard),
        };
        let bytes = if device_name == DeviceName::Virtual {
            config.capacity
        } else {
            HostMemory::now().total
        };
        Self::assemble(device_name, bytes, context, source, &config)
    }

    fn create_on_gpu(
        name: DeviceName,
        context: &Arc<Context>,
        config: &Config,
    ) -> Result<Arc<Self>> {
        let bytes = context.gpu().total_bytes()?;
        let assemble = |source| Self::assemble(name, bytes, Some(context.clone()), source, config);
        if config.backend != Some(Backend::Plain) {
            let pages = GpuPages::new(context, config.peers);
            match pages.and_then(|pages| assemble(Source::pages(pages))) {
                Err(error) if error.kind() == Kind::Unavailable && config.backend.is_some() => {
                    let message = format!("backend=mapped: {error}; use backend=plain");
                    return Err(Error::unavailable(message));
                }
                Err(error) if error.kind() == Kind::Unavailable => {}
                result => return result,
            }
        }
        assemble(Source::segments(GpuSegments::new(context, config.peers)?))
    }

    pub(super) fn assemble(
        device_name: DeviceName,
        device_bytes: u64,
        context: Option<Arc<Context>>,
        source: Source,
        config: &Config,
    ) -> Result<Arc<Self>> {
        static CREATED: AtomicU64 = AtomicU64::new(0);
        let limit = config.limit.map_or(UNLIMITED, |size| size.of(device_bytes));
        let process_limit = config
            .process_limit
            .map_or(UNLIMITED, |size| size.of(device_bytes));
        let is_paged = matches!(source, Source::Pages(_));
        let memory = Memory {
            is_pinned: matches!(device_name, DeviceName::Pinned(_)),
            dies_at_reset: !is_paged,
            stays_on_stream: config.stays_on_stream,
        };
        let mut order =
            (context.as_ref()).map_or_else(Order::without_streams, |c| Order::new(c, memory));
        order.is_thread_elsewhere()?;
        let pool = Arc::new(Self {
            books: Poisonable::new(Books::new(device_name, is_paged, order, limit)),
            ended_in_dead_context: Default::default(),
            device_name,
            device_text: CString::new(device_name.to_string()).expect("no NUL"),
            device: Device::get(device_name),
            number: CREATED.fetch_add(1, Relaxed),
            name: config.name.clone(),
            source,
            context,
            device_bytes,
            first_capacity: device_bytes.min(limit).min(process_limit),
            headroom: config.headroom.of(device_bytes),
            wait: config.wait,
        });
        if let Source::Pages(source) = &pool.source
            && !pool.add_range(source, GRANULE)?
        {
            return Err(Error::unavailable(format_args!(
                "no addresses can be reserved on {device_name}"
            )));
        }
        if pool.context.is_none() {
            process::watch(Arc::downgrade(&pool) as _);
        }
        pool.device.join(&pool, process_limit);
        if let Some(folder) = &config.log_folder
            && let Err(error) = pool.log_to_folder(folder)
        {
            pool.abandon();
            return Err(error.at("$WEIR_LOG_DIR"));
        }
        Ok(pool)
    }
}

impl Books {
    fn new(device: DeviceName, is_paged: bool, order: Order, limit: u64) -> Self {
        let memcheck = device == DeviceName::Host && memcheck::is_running();
        Self {
            heap: Heap::new(),
            pages: if is_paged {
                Pages::new()
            } else {
                Pages::always_ready()
            },
            order,
            stats: Stats::default(),
            ledger: ledger(device),
            writers: Writers::Many,
            limit,
            settled_limit: limit,
            is_paged,
            tracking: Tracking::default(),
            observed: memcheck,
            memcheck,
            // What fits under a limit must not depend on who is watching.
            red_zone: if memcheck && limit == UNLIMITED {
                ALIGNMENT
            } else {
                0
            },
            alignment_mask: match device {
                DeviceName::Host => ALIGNMENT - 1,
                _ => GPU_ALIGNMENT - 1,
            },
            logging: Logging::default(),
            tags: Default::default(),
            tensors: Default::default(),
            sharing: Default::default(),
            limbo: Default::default(),
            sweep_at: 0,
            searched_at: 0,
            range_cap: u64::MAX,
            handlers: Default::default(),
        }
    }
}

impl ForkSafe for Pool {
    fn locks(&self, visit: &mut dyn FnMut(&dyn Holdable)) {
        visit(self.books.holdable());
    }

    fn forked(&self) {
        let mut books = self.books.lock_anyway();
        books.handlers.forked();
        books.logging.forked();
    }
}
