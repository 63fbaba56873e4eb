//! CUPTI's kernel records, folded into the results.

use std::fmt;
use std::hash::BuildHasher;
use std::sync::Arc;

use cpp_demangle::{DemangleOptions, Symbol};
use foldhash::quality::FixedState;

use super::results::{KERNEL_PREFIX, OTHER_KERNELS, Results};
use super::watch::MemoryWatch;
use crate::cuda::cupti::{Kernel, Sink};
use crate::os::poison::Poisonable;
use crate::report::profile::Slice;

pub struct KernelSink {
    results: Arc<Poisonable<Results>>,
    watch: MemoryWatch,
}

impl KernelSink {
    pub fn new(results: Arc<Poisonable<Results>>, watch: MemoryWatch) -> Self {
        Self { results, watch }
    }
}

impl Sink for KernelSink {
    fn kernel(&self, kernel: &Kernel) {
        let symbol_hash = FixedState::default().hash_one(kernel.symbol);
        let mut results = self.results.lock();
        let entry = results.kernel_id(symbol_hash, || name_of(kernel.symbol));
        let Some(ns) = kernel.duration_ns() else {
            return results.count_dropped(entry, 1);
        };
        results.add(&Slice {
            entry,
            track: kernel.stream.into(),
            begin_ns: kernel.start_ns as i64,
            ns,
            self_ns: ns,
            memory: [self.watch.sample(); 2],
        });
    }

    fn lost(&self, kernels: u64) {
        self.results.lock().count_dropped(OTHER_KERNELS, kernels);
    }
}

fn name_of(symbol: &[u8]) -> Vec<u8> {
    let demangled = demangle(symbol);
    let name = demangled.as_ref().map_or(symbol, String::as_bytes);
    [KERNEL_PREFIX.as_bytes(), name].concat()
}

fn demangle(symbol: &[u8]) -> Option<String> {
    // Without this test, an `extern "C"` kernel named "f" would be read as the type float.
    if !symbol.starts_with(b"_Z") {
        return None;
    }
    let (parsed, mut name) = (Symbol::new(symbol).ok()?, Bounded::default());
    (parsed.structured_demangle(&mut name, &DemangleOptions::new())).ok()?;
    Some(name.0)
}

/// Back references let a short symbol stand for a name of any length.
#[derive(Default)]
struct Bounded(String);

impl fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        const LONGEST: usize = 64 << 10;
        self.0.push_str(text);
        (self.0.len() <= LONGEST).then_some(()).ok_or(fmt::Error)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name(symbol: &str) -> String {
        String::from_utf8(name_of(symbol.as_bytes())).unwrap()
    }

    #[test]
    fn cpp_names_are_demangled_and_others_kept() {
        assert_eq!(
            name("_Z4fillIfEvPT_m"),
            "kernel/void fill<float>(float*, unsigned long)"
        );
        for plain in ["f", "triton_poi_fused_0", "_Z", "_Z99short", ""] {
            assert_eq!(name(plain), format!("kernel/{plain}"));
        }
    }

    #[test]
    fn a_symbol_that_expands_without_end_or_nests_too_deep_stays_mangled() {
        let doubling = (1..34).map(|n| {
            let previous = char::from_digit(n - 1, 36).unwrap().to_ascii_uppercase();
            format!("S_IS{previous}_S{previous}_E")
        });
        let expanding = format!("_Z1f1aIiiE{}", doubling.collect::<String>());
        for symbol in [expanding, format!("_Z1f{}i", "P".repeat(100_000))] {
            assert_eq!(name(&symbol), format!("kernel/{symbol}"));
        }
    }
}
