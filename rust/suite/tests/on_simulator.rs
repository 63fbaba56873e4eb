//! The crate with `cudarc`, refereed by the simulated driver. `make test-crate` runs these.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::{Arc, Mutex, MutexGuard};

use weir::cudarc::driver::sys::{self as cu, CUstream};
use weir::cudarc::driver::{CudaContext, CudaStream, DevicePtrMut};
use weir::{Contents, DeviceSlice, Error, Pool, Profiler, Result, Tag};

const MIB: usize = 1 << 20;
const BLOCK: usize = 4 * MIB;

/// GPU 0 for one test at a time, which fails on any violation.
struct Simulator {
    context: Arc<CudaContext>,
    _turn: MutexGuard<'static, ()>,
}

/// # Safety
/// `F` is the type that `simcuda.h` gives the function.
unsafe fn control<F: Copy>(name: &str) -> F {
    // SAFETY: the contract above. The library stays loaded.
    unsafe {
        *cu::culib()
            .get(name.as_bytes())
            .expect("the simulated driver")
    }
}

impl Simulator {
    fn new() -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        Self {
            _turn: TURN.lock().unwrap_or_else(|failed| failed.into_inner()),
            context: CudaContext::new(0).unwrap(),
        }
    }

    /// A stream whose work stays pending until the host waits for it.
    fn held_stream(&self) -> Arc<CudaStream> {
        let stream = self.context.new_stream().unwrap();
        // SAFETY: its signature, and a live stream.
        let status = unsafe {
            control::<extern "C" fn(CUstream) -> c_int>("simcuda_hold")(stream.cu_stream())
        };
        assert_eq!(status, 0);
        stream
    }

    /// The next call of the driver's `function` fails.
    fn fail(&self, function: &CStr) {
        type Fail = extern "C" fn(*const c_char, u64, c_int, c_int) -> c_int;
        let error = cu::CUresult::CUDA_ERROR_INVALID_VALUE as c_int;
        // SAFETY: its signature, and a C string.
        let status = unsafe { control::<Fail>("simcuda_fail")(function.as_ptr(), 1, error, 0) };
        assert_eq!(status, 0);
    }
}

impl Drop for Simulator {
    fn drop(&mut self) {
        // SAFETY: their signatures.
        let violations = unsafe {
            let count = control::<extern "C" fn() -> u64>("simcuda_violations")();
            control::<extern "C" fn()>("simcuda_clear_violations")();
            count
        };
        assert!(violations == 0 || std::thread::panicking());
    }
}

/// A kernel of 1 µs that writes the range.
fn write(stream: &CudaStream, address: u64, bytes: usize) {
    type Kernel = extern "C" fn(CUstream, *const c_void, u64, u64, usize) -> c_int;
    // SAFETY: its signature.
    let kernel = unsafe { control::<Kernel>("simcuda_kernel") };
    assert_eq!(
        kernel(stream.cu_stream(), std::ptr::null(), 1000, address, bytes),
        0
    );
}

/// The simulator loads no modules, so this tracks the use as a launch does. Returns the address.
fn launch(stream: &CudaStream, slice: &mut DeviceSlice<u8>) -> u64 {
    let bytes = slice.len();
    let (address, _use) = slice.device_ptr_mut(stream);
    write(stream, address, bytes);
    address
}

fn one_block_pool() -> Pool {
    Pool::new("cuda:0", "limit=4MiB,wait=0").unwrap()
}

#[test]
#[ignore = "needs the simulated driver"]
fn slices_hold_zeros_or_a_copy() -> Result<()> {
    let gpu = Simulator::new();
    let (pool, stream) = (one_block_pool(), gpu.context.default_stream());
    let source = pool.device_copied(&stream, &[1u32, 2, 3])?;
    let mut target = pool.device_zeros::<u32>(&stream, 5)?;
    stream.memcpy_dtod(&source, &mut target.as_view_mut().slice_mut(1..4))?;
    assert_eq!(stream.clone_dtoh(&target)?, [0, 1, 2, 3, 0]);
    assert!(pool.device_zeros::<u32>(&stream, 0)?.is_empty());
    assert_eq!(pool.stats()?.allocated_bytes, 32);
    drop((source, target));
    assert_eq!(pool.stats()?.allocated_bytes, 0);
    Ok(gpu.context.check_err()?)
}

#[test]
#[ignore = "needs the simulated driver"]
fn a_free_waits_for_uses_on_other_streams() -> Result<()> {
    let gpu = Simulator::new();
    let (pool, own, other) = (one_block_pool(), gpu.held_stream(), gpu.held_stream());
    let first = launch(&other, &mut pool.device_zeros(&own, BLOCK)?);
    let second = launch(&own, &mut pool.device_zeros(&own, BLOCK)?);
    assert_eq!(first, second);
    Ok(gpu.context.synchronize()?)
}

#[test]
#[ignore = "needs the simulated driver"]
fn a_wait_that_fails_makes_the_free_wait_for_everything() -> Result<()> {
    let gpu = Simulator::new();
    let (pool, own, other) = (one_block_pool(), gpu.held_stream(), gpu.held_stream());
    let mut slice = pool.device_zeros(&own, BLOCK)?;
    launch(&other, &mut slice);
    gpu.fail(c"cuStreamWaitEvent");
    drop(slice);
    assert!(gpu.context.check_err().is_err());
    launch(&own, &mut pool.device_zeros(&own, BLOCK)?);
    Ok(gpu.context.synchronize()?)
}

#[test]
#[ignore = "needs the simulated driver"]
fn a_slice_keeps_its_stream_and_may_go_on_any_thread() -> Result<()> {
    let gpu = Simulator::new();
    let pool = one_block_pool();
    let streams = [
        gpu.context.per_thread_stream(),
        gpu.context.default_stream(),
        gpu.context.new_stream()?,
    ];
    let next = gpu.context.new_stream()?;
    for stream in streams {
        let mut slice = pool.device_zeros(&stream, BLOCK)?;
        launch(&stream, &mut slice);
        drop(stream);
        std::thread::spawn(move || drop(slice)).join().unwrap();
        launch(&next, &mut pool.device_zeros(&next, BLOCK)?);
    }
    assert_eq!(pool.stats()?.live_blocks, 0);
    Ok(gpu.context.synchronize()?)
}

#[test]
#[ignore = "needs the simulated driver"]
fn another_thread_does_not_free_on_its_own_per_thread_stream() -> Result<()> {
    let gpu = Simulator::new();
    let (pool, stream) = (one_block_pool(), gpu.context.per_thread_stream());
    let next = gpu.context.new_stream()?;
    let block = pool.alloc(BLOCK, (&stream).into())?;
    write(&stream, block.address(), BLOCK);
    std::thread::scope(|scope| _ = scope.spawn(move || drop(block)));
    launch(&next, &mut pool.device_zeros(&next, BLOCK)?);
    Ok(gpu.context.synchronize()?)
}

#[test]
#[ignore = "needs the simulated driver"]
fn blocks_wait_for_the_streams_that_are_named() -> Result<()> {
    let gpu = Simulator::new();
    let (pool, own, other) = (one_block_pool(), gpu.held_stream(), gpu.held_stream());
    for is_recorded in [true, false] {
        let mut block = pool.alloc(BLOCK, (&own).into())?;
        other.join(&own)?;
        write(&other, block.address(), BLOCK);
        if is_recorded {
            block.record_stream((&other).into())?;
            drop(block);
        } else {
            block.free_on((&other).into())?;
        }
        let early = pool.alloc(BLOCK, (&own).into());
        assert!(matches!(early, Err(Error::OutOfMemory(_))));
        gpu.context.synchronize()?;
    }
    pool.alloc(BLOCK, (&own).into()).map(drop)
}

#[test]
#[ignore = "needs the simulated driver"]
fn what_cannot_be_handed_out_is_refused_and_not_leaked() -> Result<()> {
    let gpu = Simulator::new();
    let (pool, stream) = (one_block_pool(), gpu.context.default_stream());
    for device in ["cuda:1", "pinned:0", "host", "virtual"] {
        let refused = Pool::new(device, "limit=4MiB")?.device_zeros::<u8>(&stream, 1);
        assert!(matches!(refused, Err(Error::InvalidArgument(_))));
    }
    for device in ["cuda:0", "pinned:0"] {
        let refused = Pool::new(device, "limit=4MiB")?.host_filled(1, 0u8);
        assert!(matches!(refused, Err(Error::InvalidArgument(_))));
    }
    let counted = Pool::new("cuda:0", "Backend = Counted")?.device_zeros::<u8>(&stream, 1);
    assert!(matches!(counted, Err(Error::InvalidArgument(_))));
    let too_large = pool.device_zeros::<u16>(&stream, BLOCK);
    assert!(matches!(too_large, Err(Error::OutOfMemory(_))));
    gpu.fail(c"cuMemsetD8Async");
    assert!(matches!(
        pool.device_zeros::<u8>(&stream, 1),
        Err(Error::Driver(_))
    ));
    assert_eq!(pool.stats()?.live_blocks, 0);
    Ok(())
}

#[test]
#[ignore = "needs the simulated driver"]
fn graphs_share_an_arena() -> Result<()> {
    let gpu = Simulator::new();
    let (pool, stream) = (one_block_pool(), gpu.context.new_stream()?);
    let arena = pool.arena("decode")?;
    let capture = || -> Result<_> {
        stream.begin_capture(cu::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED)?;
        // SAFETY: the graphs run in turn on one stream, and nothing reads their scratch.
        unsafe { arena.join((&stream).into()) }?;
        let scratch = pool.alloc(BLOCK, (&stream).into())?;
        write(&stream, scratch.address(), BLOCK);
        drop(scratch);
        let flags = cu::CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
        Ok(stream.end_capture(flags)?.expect("a graph"))
    };
    for graph in &[capture()?, capture()?] {
        graph.launch()?;
    }
    stream.synchronize()?;
    assert_eq!(arena.alloc(BLOCK, (&stream).into())?.bytes(), BLOCK);
    assert_eq!(arena.size()?, BLOCK);
    Ok(())
}

#[test]
#[ignore = "needs the simulated driver"]
fn a_span_times_its_stream() -> Result<()> {
    let gpu = Simulator::new();
    let (profiler, stream) = (Profiler::new("cuda:0", "")?, gpu.held_stream());
    profiler.start()?;
    let span = profiler.span("step", (&stream).into())?;
    (0..3).for_each(|_| write(&stream, 0, 0));
    drop(span);
    write(&stream, 0, 0);
    assert_eq!(profiler.query("step")?.total_ns, 3000);
    assert_eq!(weir::gpu_count()?, 2);
    Ok(())
}

#[test]
#[ignore = "needs the simulated driver"]
fn a_free_on_another_stream_waits_for_the_last_owner() -> Result<()> {
    let gpu = Simulator::new();
    let (own, other) = (gpu.context.new_stream()?, gpu.context.new_stream()?);
    let pool = one_block_pool();
    launch(&own, &mut pool.device_zeros(&own, BLOCK)?);
    let block = pool.alloc(BLOCK, (&own).into())?;
    block.free_on((&other).into())?;
    launch(&other, &mut pool.device_zeros(&other, BLOCK)?);
    Ok(gpu.context.synchronize()?)
}

#[test]
#[ignore = "needs the simulated driver"]
fn an_idle_free_waits_for_no_stream() -> Result<()> {
    let gpu = Simulator::new();
    let (pool, own, other) = (one_block_pool(), gpu.held_stream(), gpu.held_stream());
    let block = pool.alloc(BLOCK, (&own).into())?;
    let address = block.address();
    write(&own, 0, 0);
    // SAFETY: the memory is new, and that kernel does not use it.
    unsafe { block.free_idle() }?;
    assert_eq!(pool.alloc(BLOCK, (&other).into())?.address(), address);
    Ok(gpu.context.synchronize()?)
}

#[test]
#[ignore = "needs the simulated driver"]
fn a_buffer_shrinks_in_the_order_of_its_stream() -> Result<()> {
    let gpu = Simulator::new();
    let (pool, own, other) = (one_block_pool(), gpu.held_stream(), gpu.held_stream());
    let mut buffer = pool.reserve(1 << 30, (&own).into())?;
    buffer.resize(BLOCK)?;
    write(&own, buffer.address(), BLOCK);
    buffer.decommit(0..BLOCK)?;
    let early = pool.device_zeros::<u8>(&other, BLOCK);
    assert!(matches!(early, Err(Error::OutOfMemory(_))));
    own.synchronize()?;
    launch(&other, &mut pool.device_zeros(&other, BLOCK)?);
    Ok(gpu.context.synchronize()?)
}

#[test]
#[ignore = "needs the simulated driver"]
fn two_models_take_turns() -> Result<()> {
    let gpu = Simulator::new();
    let (pool, stream) = (one_block_pool(), gpu.context.new_stream()?);
    let weights: Vec<u32> = (0..BLOCK as u32 / 4).collect();
    let load = |tag| {
        pool.set_apart(tag)?;
        Tag::enter(tag).and_then(|_tag| pool.device_copied(&stream, &weights))
    };
    let first = load("first")?;
    // SAFETY: `first` is not used until it has woken.
    unsafe { pool.sleep("first", Contents::Keep) }?;
    assert_eq!(pool.stats()?.asleep_bytes, BLOCK as u64);
    let second = load("second")?;
    assert!(matches!(pool.wake("first"), Err(Error::OutOfMemory(_))));
    // SAFETY: `second` is only dropped.
    unsafe { pool.sleep("second", Contents::Discard) }?;
    pool.wake("first")?;
    drop(second);
    assert!(stream.clone_dtoh(&first)? == weights);
    assert_eq!(pool.stats()?.asleep_bytes, 0);
    Ok(())
}
