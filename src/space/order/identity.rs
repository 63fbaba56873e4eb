//! What a stream is, as opposed to what its handle happens to be.

use std::hash::{Hash, Hasher};

use crate::fence::OwnerId;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Identity {
    /// Has no memory of its own to reuse.
    Nobody,
    Legacy,
    Stream(u64),
    /// A default stream of another context than the pool's.
    Default {
        context: u64,
        stream: u64,
    },
    /// A stream or a capture, as the owner of the blocks that it has made.
    Owner(OwnerId),
    /// A capturing stream cannot be asked for its id. `thread` tells per-thread streams apart.
    Capturing {
        capture: u64,
        handle: usize,
        thread: usize,
    },
}

impl Identity {
    pub fn capture(self) -> Option<u64> {
        match self {
            Self::Capturing { capture, .. } => Some(capture),
            _ => None,
        }
    }
}

/// One word, since every call on an unattached stream looks one up.
impl Hash for Identity {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(match *self {
            Self::Nobody | Self::Legacy => u64::MAX,
            Self::Stream(stream) | Self::Default { stream, .. } => stream,
            Self::Owner(owner) => !u64::from(owner.0),
            Self::Capturing {
                capture, handle, ..
            } => capture.rotate_left(32) ^ handle as u64,
        });
    }
}
