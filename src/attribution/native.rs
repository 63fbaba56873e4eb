//! Which frames of a native stack are worth naming.

use crate::os::frames::{Function, Place, functions_at, place_of};

/// The innermost is often the program's own wrapper, so its caller is named too.
const FRAMES_SHOWN: usize = 2;

/// These allocate on behalf of their callers.
const OBJECTS: [&str; 9] = [
    "libweir",
    "libcuda",
    "libc.so",
    "libc-",
    "libstdc++",
    "librmm",
    "libc10",
    "libtorch",
    "libffi",
];
const NAMES: [&str; 24] = [
    "weir::",
    "weir_rs::",
    "weir_ort_",
    "weir_pool_",
    "weir_arena_",
    "weir_device_",
    "weir_dlpack_",
    "std::",
    "__gnu_cxx::",
    "operator new",
    "rmm::",
    "thrust::",
    "cub::",
    "cuda::",
    "cudaMalloc",
    "__cudart",
    "libcudart_",
    "core::",
    "alloc::",
    "backtrace::",
    "cudarc::",
    "__rust",
    "__libc_",
    "_start",
];
const FOLDERS: [&str; 3] = ["/include/c++/", "/include/weir/", "/rustc/"];

fn is_library(function: &Function) -> bool {
    let name = function.name.trim_start_matches('<');
    let is_there = |(path, _): &(String, u32)| FOLDERS.iter().any(|folder| path.contains(folder));
    NAMES.iter().any(|start| name.starts_with(start))
        || function.line.as_ref().is_some_and(is_there)
}

/// "load (model.c:55) called by main (main.c:12)". Without debug information the file and offset
/// stand in for the line, as `addr2line` takes them.
pub fn describe(stack: &[usize]) -> String {
    let frames = stack.iter().flat_map(|&address| frames_at(address));
    let frames: Vec<_> = frames.take(FRAMES_SHOWN).collect();
    frames.join(" called by ")
}

fn frames_at(address: usize) -> Vec<String> {
    let is_programs = |it: &Place| !OBJECTS.iter().any(|name| it.object.starts_with(name));
    let Some(found) = place_of(address).filter(is_programs) else {
        return Vec::new();
    };
    let mut functions = functions_at(address, &found);
    let place = format!("{}+{:#x}", found.object, found.offset);
    // The reader does not know libraries that were loaded after its first use.
    if functions.is_empty() {
        let Some(name) = found.exported_name else {
            return vec![place];
        };
        functions.push(Function { name, line: None });
    }
    let describe = |function: &Function| match &function.line {
        Some((path, line)) => {
            let file = path.rsplit('/').next().unwrap_or(path);
            format!("{} ({file}:{line})", function.name)
        }
        None => format!("{} ({place})", function.name),
    };
    let own = functions.iter().filter(|function| !is_library(function));
    own.map(describe).collect()
}
