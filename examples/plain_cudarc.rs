//! A program that knows nothing of Weir, to try under `weir run --limit 256MiB`. It takes memory
//! until the driver refuses, and says how much it got.

use cudarc::driver::sys::CUresult;
use cudarc::driver::{CudaContext, DriverError, result};

const BLOCK_MIB: usize = 32;

fn main() -> Result<(), DriverError> {
    let stream = CudaContext::new(0)?.default_stream();
    let (_, total) = result::mem_get_info()?;
    let mut blocks = Vec::new();
    loop {
        match stream.alloc_zeros::<u8>(BLOCK_MIB << 20) {
            Ok(block) => blocks.push(block),
            Err(DriverError(CUresult::CUDA_ERROR_OUT_OF_MEMORY)) => break,
            Err(error) => return Err(error),
        }
    }
    println!("{} MiB of {} MiB", blocks.len() * BLOCK_MIB, total >> 20);
    Ok(())
}
