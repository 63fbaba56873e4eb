//! One profiler's share of CUPTI: starting, stopping and collecting.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::buffers::BUFFER_BYTES;
use super::library::Cupti;
use super::rivals;
use super::{
    BUFFERS, SESSION, Sink, State, Tap, Window, any_runs, buffer_completed, buffer_requested,
    edit_taps, is_usable, notice_rival, report_lost, taps, watch_exit,
};
use crate::cuda::context::Context;
use crate::error::{Error, Result};

/// The kernels of one device. It starts out stopped.
pub struct Tracer {
    cupti: &'static Cupti,
    tap: Arc<Tap>,
    context: Arc<Context>,
}

impl Tracer {
    pub fn new(context: Arc<Context>, buffer_bytes: usize, sink: Box<dyn Sink>) -> Result<Self> {
        rivals::check_none_runs()?;
        let _relaxed = context.enter_relaxed()?;
        let cupti = Cupti::load(context.driver())?;
        let mut session = SESSION.lock();
        if session.is_none() {
            *session = Some(cupti.subscribe(buffer_requested, buffer_completed)?);
            watch_exit();
        }
        let tap = Arc::new(Tap {
            device: context.gpu().ordinal(),
            buffers: buffer_bytes / BUFFER_BYTES,
            window: Mutex::new(Window {
                state: State::Stopped,
                was_ousted: false,
                cleared_ns: 0,
                gap_ns: 0..u64::MAX,
            }),
            sink,
        });
        edit_taps(|taps| taps.push(tap.clone()));
        Ok(Self {
            cupti,
            tap,
            context,
        })
    }

    /// False once the process is exiting, when what CUPTI has handed over is all there will be.
    pub fn is_usable(&self) -> bool {
        is_usable()
    }

    pub fn now_ns(&self) -> u64 {
        self.cupti.now_ns()
    }

    /// Calls `switched` if it works, before any other thread can switch back.
    pub fn set_running(&self, running: bool, switched: impl FnOnce()) -> Result<()> {
        let is_free = running.then(rivals::check_none_runs).unwrap_or(Ok(()));
        let _session = SESSION.lock();
        if self.is_usable() {
            let _relaxed = self.context.enter_relaxed()?;
            let has_rival = notice_rival(self.cupti);
            if running != (self.tap.window.lock().state == State::Running) {
                if running && !self.others_run() {
                    is_free.and_then(|()| self.take_cupti(has_rival))?;
                }
                self.flush()?;
                if running { self.start() } else { self.stop() }?;
            }
        }
        switched();
        Ok(())
    }

    fn take_cupti(&self, is_from_rival: bool) -> Result<()> {
        self.cupti.register(buffer_requested, buffer_completed)?;
        if is_from_rival {
            self.cupti.trace_kernels(false)?;
            self.cupti.flush(true)?;
            self.cupti.take_dropped()?;
            BUFFERS.lock().forget_loans();
        }
        rivals::install_clock(self.cupti)
    }

    fn others_run(&self) -> bool {
        any_runs(Some(&self.tap))
    }

    fn start(&self) -> Result<()> {
        let (others_run, now_ns) = (self.others_run(), self.now_ns());
        let earlier_records = others_run || BUFFERS.lock().any_lent();
        if !others_run {
            self.cupti.trace_kernels(true)?;
        }
        for tap in taps() {
            let mut window = tap.window.lock();
            if !Arc::ptr_eq(&tap, &self.tap) {
                if window.state == State::Draining {
                    window.close(now_ns);
                }
            } else if std::mem::replace(&mut window.state, State::Running) == State::Stopped {
                window.was_ousted = false;
                // The device's times are estimates, so they decide only when they have to.
                window.gap_ns.end = if earlier_records { now_ns } else { 0 };
            }
        }
        Ok(())
    }

    fn stop(&self) -> Result<()> {
        if self.others_run() {
            let now_ns = self.now_ns();
            self.tap.window.lock().close(now_ns);
        } else {
            self.cupti.trace_kernels(false)?;
            self.tap.window.lock().state = State::Draining;
        }
        Ok(())
    }

    /// After this, no kernel that has started by now reaches the sink. A record does not say when
    /// its kernel was launched, so those still queued are waited for, as by [`Self::collect`].
    pub fn forget_earlier(&self, is_running: bool) -> Result<()> {
        self.bring_in()?;
        let mut window = self.tap.window.lock();
        // One that is meant to be running goes on missing kernels.
        window.was_ousted &= is_running;
        drop(window);
        if self.is_usable() && BUFFERS.lock().any_lent() {
            let now_ns = self.now_ns();
            self.tap.window.lock().cleared_ns = now_ns;
        }
        Ok(())
    }

    /// Brings in the kernels launched so far. Synchronising the device would invalidate captures,
    /// so this waits for their buffers instead, and only for a while: a kernel may never end.
    pub fn collect(&self) -> Result<()> {
        self.bring_in()?;
        match self.tap.window.lock().was_ousted {
            true => Err(Error::unavailable(
                "kernels=on: another tool, such as torch.profiler, took CUPTI while this profiler \
                 used it, so kernels are missing; start it again once that tool has stopped",
            )),
            false => Ok(()),
        }
    }

    fn bring_in(&self) -> Result<()> {
        const PATIENCE: Duration = Duration::from_secs(1);
        if !self.is_usable() {
            return Ok(());
        }
        let _relaxed = self.context.enter_relaxed()?;
        if self.has_rival() {
            return Ok(());
        }
        let (loans, started) = (BUFFERS.lock().loans(), Instant::now());
        loop {
            self.flush()?;
            if started.elapsed() > PATIENCE {
                BUFFERS.lock().write_off(loans);
            }
            if self.has_rival() || !BUFFERS.lock().awaits(loans) {
                return Ok(());
            }
            std::thread::sleep(Duration::from_micros(200));
        }
    }

    fn has_rival(&self) -> bool {
        let _session = SESSION.lock();
        notice_rival(self.cupti)
    }

    fn flush(&self) -> Result<()> {
        self.cupti.flush(false)?;
        self.cupti.take_dropped().map(report_lost)
    }
}

impl Drop for Tracer {
    fn drop(&mut self) {
        if !self.is_usable() {
            return;
        }
        let mut session = SESSION.lock();
        let _relaxed = self.context.enter_relaxed();
        let has_rival = notice_rival(self.cupti);
        if self.tap.window.lock().state == State::Running {
            let _ = self.stop();
        }
        edit_taps(|taps| taps.retain(|tap| !Arc::ptr_eq(tap, &self.tap)));
        if let Some(subscriber) = session.take_if(|_| taps().is_empty()) {
            // Should this fail, the buffers stay lent, and valid.
            let _ = (!has_rival).then(|| self.cupti.flush(true));
            self.cupti.unsubscribe(subscriber);
        }
    }
}
