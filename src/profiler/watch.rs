//! The device's memory as spans see it: samples for the trace, and the lines of `log=on`.

use super::results::{NameId, Results};
use crate::device_name::DeviceName;
use crate::os::poison::{Locked, Poisonable};
use crate::os::system::write_stderr;
use crate::report::profile::Memory;
use crate::report::profile_text::log_line;
use crate::stats::{Ledger, ledger};

#[derive(Clone, Copy)]
pub struct MemoryWatch {
    device: DeviceName,
    ledger: &'static Ledger,
    log: bool,
}

impl MemoryWatch {
    pub fn new(device: DeviceName, log: bool) -> Self {
        Self {
            device,
            ledger: ledger(device),
            log,
        }
    }

    #[inline]
    pub fn sample(&self) -> Memory {
        Memory {
            allocated: self.ledger.allocated.read().now,
            reserved: self.ledger.reserved.read().now,
        }
    }

    /// Ends a span's call. The clock's lock keeps `name` valid, but stderr may block.
    #[inline]
    pub fn unlock_and_log<T>(
        &self,
        clock: Locked<'_, T>,
        name: NameId,
        results: &Poisonable<Results>,
    ) {
        if self.log {
            let name = results.lock().name(name).clone();
            drop(clock);
            self.print(&name);
        }
    }

    #[cold]
    fn print(&self, name: &[u8]) {
        let (allocated, reserved) = (self.ledger.allocated.read(), self.ledger.reserved.read());
        write_stderr(&log_line(self.device, name, allocated, reserved));
    }
}
