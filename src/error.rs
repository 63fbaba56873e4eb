//! Why a call failed: a kind, which becomes the status, and a message for a person.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    InvalidArgument,
    OutOfMemory,
    NotFound,
    Unavailable,
    WrongState,
    /// The driver or the system has no more memory or addresses to give.
    Refused,
    /// Another member of a shared budget took the room first.
    Outbid,
    /// With the driver's own error code.
    Driver(u32),
    Io,
    Internal,
}

/// Boxed, so that a `Result` on a hot path fits in registers.
#[derive(Clone, Debug)]
pub struct Error(Box<(Kind, String)>);

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    #[cold]
    pub fn new(kind: Kind, message: impl fmt::Display) -> Self {
        Self(Box::new((kind, message.to_string())))
    }

    pub fn invalid(message: impl fmt::Display) -> Self {
        Self::new(Kind::InvalidArgument, message)
    }

    pub fn not_found(message: impl fmt::Display) -> Self {
        Self::new(Kind::NotFound, message)
    }

    pub fn unavailable(message: impl fmt::Display) -> Self {
        Self::new(Kind::Unavailable, message)
    }

    pub fn wrong_state(message: impl fmt::Display) -> Self {
        Self::new(Kind::WrongState, message)
    }

    pub fn kind(&self) -> Kind {
        self.0.0
    }

    /// The same error, with `place` in front of its message.
    pub fn at(self, place: impl fmt::Display) -> Self {
        Self::new(self.kind(), format_args!("{place}: {self}"))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.1)
    }
}
