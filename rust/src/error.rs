//! Failures, one variant for each status of the C API.

use std::fmt;

use crate::call::copy;
use crate::{Figures, sys};

/// The result of every call that can fail.
pub type Result<T> = std::result::Result<T, Error>;

/// A failure, with Weir's message.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// Such as an unknown option, or a size that overflows.
    InvalidArgument(String),
    /// A request was refused. The pool stays usable.
    OutOfMemory(Box<Verdict>),
    /// Nothing under that name.
    NotFound(String),
    /// No driver, or no such device.
    Unavailable(String),
    /// Such as a limit below what live blocks need.
    WrongState(String),
    /// A CUDA call failed.
    Driver(String),
    /// A file could not be written.
    Io(String),
    /// A bug in Weir.
    Internal(String),
}

/// Why a request was refused.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Verdict {
    /// Names the limit, the largest holders and a remedy.
    pub message: String,
    /// The request, the limit, the shortfall, and where the device's memory is.
    pub figures: Figures,
}

/// The limit that refused a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cause {
    /// The pool's own.
    PoolLimit,
    /// `$WEIR_GPU_LIMIT`.
    ProcessLimit,
    /// The device's size.
    DeviceFull,
    /// There was memory, but there were no addresses for it.
    AddressSpace,
    /// The budget that the process shares with others.
    SharedBudget,
    /// One that this crate has no name for.
    Other,
}

impl Verdict {
    /// Where several limits bind, the one with the largest shortfall.
    pub fn cause(&self) -> Cause {
        match self.figures.cause {
            sys::WEIR_OOM_POOL_LIMIT => Cause::PoolLimit,
            sys::WEIR_OOM_PROCESS_LIMIT => Cause::ProcessLimit,
            sys::WEIR_OOM_DEVICE_FULL => Cause::DeviceFull,
            sys::WEIR_OOM_ADDRESS_SPACE => Cause::AddressSpace,
            sys::WEIR_OOM_SHARED_BUDGET => Cause::SharedBudget,
            _ => Cause::Other,
        }
    }
}

/// The figures of this thread's last out-of-memory.
pub fn last_figures() -> Figures {
    let mut figures = Figures::default();
    // SAFETY: a struct and its size.
    unsafe { sys::weir_last_oom(&mut figures, size_of::<Figures>()) };
    figures
}

fn last_message() -> String {
    // SAFETY: never NULL, and valid until this thread's next failure.
    unsafe { copy(sys::weir_last_error()) }
}

impl Error {
    /// The failure that has just given this thread `status`.
    #[cold]
    pub(crate) fn last(status: sys::weir_status) -> Self {
        let message = last_message();
        let variant = match status {
            sys::WEIR_ERROR_OUT_OF_MEMORY => {
                let figures = last_figures();
                return Self::OutOfMemory(Box::new(Verdict { message, figures }));
            }
            sys::WEIR_ERROR_INVALID_ARGUMENT => Self::InvalidArgument,
            sys::WEIR_ERROR_NOT_FOUND => Self::NotFound,
            sys::WEIR_ERROR_UNAVAILABLE => Self::Unavailable,
            sys::WEIR_ERROR_WRONG_STATE => Self::WrongState,
            sys::WEIR_ERROR_DRIVER => Self::Driver,
            sys::WEIR_ERROR_IO => Self::Io,
            _ => Self::Internal,
        };
        variant(message)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::OutOfMemory(verdict) => &verdict.message,
            Self::InvalidArgument(message)
            | Self::NotFound(message)
            | Self::Unavailable(message)
            | Self::WrongState(message)
            | Self::Driver(message)
            | Self::Io(message)
            | Self::Internal(message) => message,
        })
    }
}

impl std::error::Error for Error {}
