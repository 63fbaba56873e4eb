//! The device-wide fence: waiting for all work that could touch a pool's memory, on any stream.

use std::sync::Arc;

use super::captures::{self, Synchronizing};
use super::context::{Context, created_contexts};
use super::driver::is_fatal;
use super::gpu::Gpu;
use super::stream::{Capture, Stream};
use crate::error::Result;

/// The contexts to synchronise. A primary one covers its green ones.
pub struct Barrier {
    home: Arc<Context>,
    others: Vec<Arc<Context>>,
}

impl Barrier {
    /// For the GPU of `home`, or for all GPUs; and for the contexts in `also`.
    pub fn new(home: &Arc<Context>, is_for_all_gpus: bool, also: &[Arc<Context>]) -> Result<Self> {
        let own = home.gpu().ordinal();
        let mut others = created_contexts();
        others.retain(|context| is_for_all_gpus || context.gpu().ordinal() == own);
        others.extend_from_slice(also);
        if is_for_all_gpus {
            for ordinal in (0..home.driver().gpu_count()?).filter(|&ordinal| ordinal != own) {
                others.extend(Context::active_primary(Gpu::open(ordinal)?)?);
            }
        }
        let home = home.clone();
        Ok(Self { home, others })
    }

    fn contexts(&self) -> impl Iterator<Item = &Arc<Context>> {
        [&self.home].into_iter().chain(&self.others)
    }

    /// False if a capture would not survive it: one that is known, or a blocking stream's.
    pub fn is_harmless(&self) -> Result<bool> {
        self.for_all(|context| {
            Ok(!captures::is_known_on(context.gpu())
                && Stream::LEGACY.capture(context)? == Capture::None)
        })
    }

    /// Says whether it did: it does not unless it [`Self::is_harmless`].
    pub fn wait(&self) -> Result<bool> {
        let begin = |context: &Arc<Context>| Synchronizing::begin(context.gpu());
        let _synchronizing: Vec<_> = self.contexts().map(begin).collect();
        // Each is asked again, since the one before it may have taken long.
        let synchronize = |context: &Context| {
            Ok(!captures::is_known_on(context.gpu()) && context.synchronize().map(|()| true)?)
        };
        Ok(self.is_harmless()? && self.for_all(synchronize)?)
    }

    /// A context that is gone runs nothing more. Nor does a broken one, which only the pool's own
    /// need be an error for.
    fn for_all(&self, test: impl Fn(&Context) -> Result<bool>) -> Result<bool> {
        for context in self.contexts() {
            let is_home = Arc::ptr_eq(context, &self.home);
            if !context.is_retained() && context.is_gone()? {
                continue;
            }
            match test(context) {
                Err(error) if is_fatal(&error) && (!is_home || context.was_reset()) => {}
                Ok(true) => {}
                other => return other,
            }
        }
        Ok(true)
    }
}
