//! Who a block is charged to: a tag, a Python frame or an operator.

use std::ffi::{CStr, CString};
use std::rc::Rc;

use foldhash::HashMap;

use super::limits::NAME_BYTES;
use crate::words;

pub const HELD_FOR_GRAPHS: &[u8] = b"(held for graphs)";
pub const BEFORE_RECORDING: &[u8] = b"(from before the recording)";

/// Cheap to copy, and gone with its last block. The default is "nobody said".
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Holder(Option<Rc<Name>>);

#[derive(PartialEq, Eq, Hash)]
struct Name {
    tag: CString,
    text: String,
}

impl Holder {
    pub fn new(name: &[u8]) -> Self {
        let name = &name[..name.len().min(NAME_BYTES)];
        let text = words::decode(name);
        let tag = CString::new(name).or_else(|_| CString::new(text.replace('\0', "\\x00")));
        let tag = tag.expect("NUL bytes were replaced");
        Self((!name.is_empty()).then(|| Rc::new(Name { tag, text })))
    }

    pub fn tag(&self) -> Option<&CStr> {
        self.0.as_ref().map(|name| name.tag.as_c_str())
    }

    pub fn name(&self) -> &str {
        self.0.as_ref().map_or("(untagged)", |name| &name.text)
    }
}

/// Shares recent holders between blocks. It forgets, so a tag per request leaks nothing.
#[derive(Default)]
pub struct Holders(HashMap<Box<[u8]>, Holder>);

impl Holders {
    pub fn get(&mut self, name: &[u8]) -> Holder {
        let name = &name[..name.len().min(NAME_BYTES)];
        if name.is_empty() {
            return Holder::default();
        }
        if let Some(holder) = self.0.get(name) {
            return holder.clone();
        }
        if self.0.len() >= 4096 {
            self.0.clear();
        }
        self.0
            .entry(name.into())
            .or_insert(Holder::new(name))
            .clone()
    }
}

/// Whether a Python file belongs to PyTorch or to a library of single operations. Every stack
/// ends there, so users want its caller.
pub fn is_framework(path: &[u8]) -> bool {
    const PACKAGES: [&[u8]; 4] = [b"torch", b"einops", b"einx", b"opt_einsum"];
    path.split(|byte| b"/\\".contains(byte))
        .rev()
        .skip(1)
        .any(|folder| PACKAGES.contains(&folder))
}

/// "forward (model.py:14)".
pub fn python_frame(path: &[u8], line: &[u8], function: &[u8]) -> Vec<u8> {
    let file = path
        .rsplit(|byte| b"/\\".contains(byte))
        .next()
        .unwrap_or(path);
    [function, b" (", file, b":", line, b")"].concat()
}
