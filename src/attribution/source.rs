//! Finding the caller, and putting it into words.

use std::cell::Cell;
use std::hash::{Hash, Hasher};
use std::sync::OnceLock;

use super::native;
use crate::os::frames;
use crate::text::cut;

pub const MAX_SOURCE_BYTES: usize = 255;

/// Asks the program's interpreter, if it has one. Nothing means the native stack.
type Finder = fn() -> Option<Vec<u8>>;

static FINDER: OnceLock<Finder> = OnceLock::new();

thread_local! {
    static IS_FINDING: Cell<bool> = const { Cell::new(false) };
}

pub fn set_finder(finder: Finder) {
    FINDER.get_or_init(|| finder);
}

pub struct Source {
    /// Empty for one that a finder has named.
    stack: Box<[usize]>,
    /// A stack gets its text when that is first wanted, which for most is never.
    text: OnceLock<Box<[u8]>>,
}

impl Source {
    /// This runs the program's code, so no lock may be held.
    pub fn of_caller() -> Self {
        let was_finding = IS_FINDING.replace(true);
        let named = FINDER
            .get()
            .filter(|_| !was_finding)
            .and_then(|find| find());
        IS_FINDING.set(was_finding);
        named.map_or_else(
            || Self {
                stack: frames::return_addresses(),
                text: OnceLock::new(),
            },
            |text| Self::named(&text),
        )
    }

    pub(super) fn named(text: &[u8]) -> Self {
        Self {
            stack: Box::default(),
            text: OnceLock::from(Box::<[u8]>::from(text)),
        }
    }

    /// This may read debug information, so no lock may be held.
    pub fn text(&self) -> &[u8] {
        if self.text.get().is_none() {
            let text = native::describe(&self.stack);
            let _ = self.text.set(cut(text.as_bytes(), MAX_SOURCE_BYTES).into());
        }
        self.text_so_far().unwrap_or_default()
    }

    #[inline]
    pub fn text_so_far(&self) -> Option<&[u8]> {
        self.text.get().map(|text| &**text)
    }

    fn key(&self) -> (&[usize], Option<&[u8]>) {
        let text = self.text_so_far().filter(|_| self.stack.is_empty());
        (&self.stack, text)
    }
}

impl PartialEq for Source {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl Eq for Source {}

impl Hash for Source {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.key().hash(state);
    }
}
