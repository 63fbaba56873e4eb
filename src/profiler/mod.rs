//! The profiler. A span is timed by a clock, folded into its name's aggregate and a ring of recent
//! spans, and forgotten, so its memory is decided at creation.

mod aggregate;
mod budget;
mod gpu;
mod histogram;
mod host;
mod kernels;
mod memory_plan;
mod nesting;
mod overlaps;
mod recorder;
mod results;
pub mod roster;
mod settings;
mod slots;
mod streams;
mod thread;
mod watch;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use gpu::GpuClock;
use host::HostClock;
use kernels::KernelSink;
use memory_plan::{Uses, share_out};
use results::Results;
pub use settings::Settings;
pub use slots::Handle;
use watch::MemoryWatch;

use crate::cuda::context::{Context, release_leftovers};
use crate::cuda::cupti::Tracer;
use crate::cuda::gpu::Gpu;
use crate::cuda::gpu::find_device;
use crate::cuda::state;
use crate::cuda::stream::Stream;
use crate::device_name::DeviceName;
use crate::error::{Error, Result};
use crate::os::poison::Poisonable;
use crate::report::profile::{EntryKind, Profile, Timing, Trace};
use crate::text::quoted;

enum Clock {
    Host(Arc<HostClock>),
    Gpu(Box<GpuClock>),
}

pub struct Profiler {
    running: AtomicBool,
    device: DeviceName,
    /// Before the clock, so that CUPTI is left while the context still lives.
    kernels: Option<Tracer>,
    clock: Clock,
    results: Arc<Poisonable<Results>>,
}

impl Profiler {
    pub fn new(device: &str, options: &str) -> Result<Self> {
        let device = parse_device(device)?;
        let settings = Settings::read(device, options)?;
        let uses = match device.gpu() {
            None => Uses::Host,
            Some(_) if settings.kernels => Uses::GpuAndKernels,
            Some(_) => Uses::Gpu,
        };
        let budget = share_out(settings.memory, uses);
        let results = Arc::new(Poisonable::new(Results::new(budget.names, budget.recent)));
        let watch = MemoryWatch::new(device, settings.log);
        let (clock, kernels) = match device.gpu() {
            None => (
                Clock::Host(HostClock::new(&budget, results.clone(), watch)),
                None,
            ),
            Some(ordinal) => {
                release_leftovers();
                let context = Context::primary(Gpu::open(ordinal)?)?;
                let clock = GpuClock::new(context.clone(), &budget, results.clone(), watch)?;
                let sink = Box::new(KernelSink::new(results.clone(), watch));
                let trace = || Tracer::new(context, budget.kernel_buffer_bytes, sink);
                let kernels = settings.kernels.then(trace).transpose();
                let kernels = kernels.map_err(|error| error.at("kernels=on"))?;
                (Clock::Gpu(Box::new(clock)), kernels)
            }
        };
        Ok(Self {
            running: AtomicBool::new(false),
            device,
            kernels,
            clock,
            results,
        })
    }

    /// Whether this is a GPU's profiler in a forked child, where other threads may have left it
    /// halfway through a change. It can be neither used nor dropped.
    #[inline]
    pub fn is_inherited(&self) -> bool {
        state::inherited_driver() && matches!(self.clock, Clock::Gpu(_))
    }

    fn check_usable(&self) -> Result<()> {
        match self.is_inherited() {
            true => state::check_driver(),
            false => Ok(()),
        }
    }

    #[inline]
    pub fn is_running(&self) -> bool {
        self.running.load(Relaxed)
    }

    pub fn set_running(&self, running: bool) -> Result<()> {
        self.check_usable()?;
        let switch = || self.running.store(running, Relaxed);
        match &self.kernels {
            Some(kernels) => kernels.set_running(running, switch)?,
            None => switch(),
        }
        Ok(())
    }

    pub fn clear(&self) -> Result<()> {
        self.check_usable()?;
        if let Some(kernels) = &self.kernels {
            kernels.forget_earlier(self.is_running())?;
        }
        match &self.clock {
            Clock::Host(clock) => clock.clear(),
            Clock::Gpu(clock) => clock.clear(),
        }
        Ok(())
    }

    #[inline]
    pub fn begin(&self, name: &[u8], stream: Stream) -> Result<Handle> {
        self.check_usable()?;
        if stream == Stream::ANY || stream.is_for_frees() {
            return Err(Error::invalid(
                "WEIR_STREAM_ANY, WEIR_STREAM_OWN and WEIR_STREAM_IDLE cannot be timed; pass the \
                 stream that the work is queued on",
            ));
        }
        match &self.clock {
            _ if !self.is_running() => Ok(Handle::NONE),
            Clock::Host(clock) => Ok(clock.begin(name)),
            Clock::Gpu(clock) => clock.begin(name, stream),
        }
    }

    #[inline]
    pub fn end(&self, span: Handle) -> Result<()> {
        self.check_usable()?;
        match &self.clock {
            _ if span == Handle::NONE => Ok(()),
            Clock::Host(clock) => clock.end(span),
            Clock::Gpu(clock) => clock.end(span),
        }
    }

    /// Waits for the spans ended so far, and gives the results that include them.
    fn settled(&self) -> Result<&Poisonable<Results>> {
        self.check_usable()?;
        match &self.clock {
            Clock::Host(clock) => clock.flush(),
            Clock::Gpu(clock) => clock.flush()?,
        }
        if let Some(kernels) = &self.kernels {
            kernels.collect()?;
        }
        Ok(&self.results)
    }

    pub fn timing(&self, name: &[u8]) -> Result<Timing> {
        self.settled()?.lock().timing(name)
    }

    pub fn prefix_timing(&self, prefix: &[u8]) -> Result<Timing> {
        self.settled()?.lock().prefix_timing(prefix)
    }

    pub fn profile(&self) -> Result<Profile> {
        let entries = self.settled()?.lock().entries();
        Ok(Profile {
            device: self.device,
            entries,
        })
    }

    /// What the device has finished, without waiting for more. Kernels count once CUPTI has
    /// handed them over.
    fn profile_so_far(&self) -> Option<Profile> {
        self.check_usable().ok()?;
        match &self.clock {
            Clock::Host(clock) => clock.flush(),
            Clock::Gpu(clock) => clock.read_finished(),
        }
        let (device, entries) = (self.device, self.results.lock().entries());
        Some(Profile { device, entries })
    }

    pub fn trace(&self) -> Result<Trace> {
        let results = self.settled()?.lock();
        let (entries, mut slices) = (results.entries(), results.recent());
        drop(results);
        let is_kernel = |entry: u32| entries[entry as usize].source == EntryKind::Kernel;
        let kernels = slices.iter().filter(|slice| is_kernel(slice.entry));
        if let Some(first_ns) = kernels.map(|kernel| kernel.begin_ns).min() {
            let offset_ns = self.kernel_offset()?.unwrap_or(-first_ns);
            let kernels = slices.iter_mut().filter(|slice| is_kernel(slice.entry));
            kernels.for_each(|kernel| kernel.begin_ns += offset_ns);
        }
        Ok(Trace {
            device: self.device,
            entries,
            slices,
        })
    }

    /// What moves CUPTI's times onto the spans' time line, if there is one and it can be asked.
    fn kernel_offset(&self) -> Result<Option<i64>> {
        match (&self.clock, &self.kernels) {
            (Clock::Gpu(clock), Some(kernels)) if kernels.is_usable() => {
                clock.offset_of(|| kernels.now_ns())
            }
            _ => Ok(None),
        }
    }
}

fn parse_device(text: &str) -> Result<DeviceName> {
    // Told apart by name, since parsing "pinned" would first ask for a driver.
    let name = text.trim().to_ascii_lowercase();
    if name == "host" || name.starts_with("cuda") {
        return find_device(text);
    }
    Err(Error::invalid(format_args!(
        "the device {} has no clock; a profiler takes \"cuda\", \"cuda:N\" or \"host\"",
        quoted(text)
    )))
}
