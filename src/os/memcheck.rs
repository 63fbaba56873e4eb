//! Telling Valgrind's memcheck about the blocks of host pools, so that it still sees overruns,
//! uses after free and leaks. The numbers and instructions are those of `valgrind.h`.

use crate::extent::Extent;

const MALLOCLIKE_BLOCK: u64 = 0x1301;
const FREELIKE_BLOCK: u64 = 0x1302;
const MAKE_MEM_NOACCESS: u64 = u64::from_be_bytes(*b"\0\0\0\0MC\0\0");
const MAKE_MEM_DEFINED: u64 = MAKE_MEM_NOACCESS + 2;
const GET_VBITS: u64 = MAKE_MEM_NOACCESS + 8;

/// Gives 0 unless Valgrind runs the program, with a tool that knows the request.
fn request(code: u64, first: u64, second: u64, third: u64) -> u64 {
    let block = [code, first, second, third, 0, 0];
    let mut answer = 0u64;
    // SAFETY: the rotations add up to whole turns, so on a real processor nothing changes.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::asm!(
            "rol rdi, 3", "rol rdi, 13", "rol rdi, 61", "rol rdi, 51", "xchg rbx, rbx",
            in("rax") block.as_ptr(), inout("rdx") answer, options(nostack),
        );
    }
    // SAFETY: as above.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!(
            "ror x12, x12, #3", "ror x12, x12, #13", "ror x12, x12, #51", "ror x12, x12, #61",
            "orr x10, x10, x10",
            in("x4") block.as_ptr(), inout("x3") answer, options(nostack),
        );
    }
    answer
}

/// Only memcheck answers this request, so Valgrind's profilers see the pool as it really runs.
pub fn is_running() -> bool {
    let (byte, mut bits) = (0u8, 0u8);
    request(GET_VBITS, &raw const byte as u64, &raw mut bits as u64, 1) == 1
}

pub fn forbid(extent: Extent) {
    request(MAKE_MEM_NOACCESS, extent.start, extent.size(), 0);
}

/// For memory that comes and goes under a live block, which memcheck cannot follow.
pub fn allow(extent: Extent) {
    request(MAKE_MEM_DEFINED, extent.start, extent.size(), 0);
}

pub fn allocated(start: u64, bytes: u64) {
    request(MALLOCLIKE_BLOCK, start, bytes, 0);
}

pub fn freed(start: u64) {
    request(FREELIKE_BLOCK, start, 0, 0);
}
