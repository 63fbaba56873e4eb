//! The thread's return addresses, and their names.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_void};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::lock::{Holdable, Lock};
use super::process::{self, ForkSafe, Once};

/// Enough to get past a container's layers in a build that inlines nothing.
const DEPTH: usize = 32;

/// Innermost first.
pub fn return_addresses() -> Box<[usize]> {
    let mut addresses = Vec::with_capacity(DEPTH);
    // SAFETY: on Linux this is `_Unwind_Backtrace`, which any number of threads may call at once.
    unsafe {
        backtrace::trace_unsynchronized(|frame| {
            addresses.push(frame.ip() as usize);
            addresses.len() < DEPTH
        });
    }
    addresses.into()
}

/// What the loader knows of an address.
pub struct Place {
    /// The program or library, without its folder.
    pub object: String,
    pub offset: usize,
    pub exported_name: Option<String>,
}

pub fn place_of(address: usize) -> Option<Place> {
    // SAFETY: zeroes are a valid `Dl_info`, `dladdr` takes any address, and its names are C strings.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        let is_known = libc::dladdr(address as *const c_void, &mut info) != 0;
        (is_known && !info.dli_fname.is_null()).then(|| {
            let path = CStr::from_ptr(info.dli_fname).to_string_lossy();
            let name = (!info.dli_sname.is_null()).then(|| CStr::from_ptr(info.dli_sname));
            Place {
                object: path.rsplit('/').next().unwrap_or_default().into(),
                offset: address - info.dli_fbase as usize,
                exported_name: name
                    .map(|name| demangled(&backtrace::SymbolName::new(name.to_bytes()))),
            }
        })
    }
}

#[derive(Clone)]
pub struct Function {
    pub name: String,
    /// With debug information: the file's path, and the line.
    pub line: Option<(String, u32)>,
}

const MOST_NAMED: usize = 4096;
/// By object and offset. Its lock also keeps a fork from catching the symbol reader's own.
type Named = BTreeMap<(String, usize), Vec<Function>>;
static READING: Lock<Named> = Lock::new(BTreeMap::new());
static HAS_READ: AtomicBool = AtomicBool::new(false);

struct Reader;

impl ForkSafe for Reader {
    fn locks(&self, visit: &mut dyn FnMut(&dyn Holdable)) {
        visit(&READING);
    }
}

/// The function that `address` returns to, after those that were inlined there. The first time, this
/// reads files, which may take seconds; a program that survives failures must not pay for each.
pub fn functions_at(address: usize, place: &Place) -> Vec<Function> {
    static ONCE: Once = Once::new();
    extern "C" fn watch() {
        process::watch_for_good(Reader);
    }
    ONCE.run(watch);
    let mut named = READING.lock();
    if named.len() == MOST_NAMED {
        named.clear();
    }
    let entry = named.entry((place.object.clone(), place.offset));
    entry.or_insert_with(|| read_functions(address)).clone()
}

fn read_functions(address: usize) -> Vec<Function> {
    let mut functions = Vec::new();
    HAS_READ.store(true, Relaxed);
    backtrace::resolve(address as *mut c_void, |symbol| {
        let path = symbol.filename().map(|path| path.display().to_string());
        functions.extend(symbol.name().map(|name| Function {
            name: demangled(&name),
            line: path.zip(symbol.lineno()),
        }));
    });
    functions
}

/// Debug information may be very large, so it is kept only while more names are expected.
pub fn forget_debug_information() {
    if HAS_READ.swap(false, Relaxed) {
        let _reading = READING.lock();
        backtrace::clear_symbol_cache();
    }
}

fn demangled(symbol: &backtrace::SymbolName) -> String {
    let as_rust = format!("{symbol:#}");
    let bare = cpp_demangle::DemangleOptions::new()
        .no_params()
        .no_return_type();
    let as_cpp = (as_rust.starts_with("_Z")).then(|| {
        cpp_demangle::Symbol::new(symbol.as_bytes())
            .ok()?
            .demangle_with_options(&bare)
            .ok()
    });
    as_cpp.flatten().unwrap_or(as_rust)
}
