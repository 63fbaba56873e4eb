//! The crate on host and virtual pools, which need no driver.
#![forbid(unsafe_code)]

use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use weir::{Block, Cause, Error, Flags, Format, Pool, Profiler, Result, Stream, Tag};

const MIB: usize = 1 << 20;

fn host_pool() -> Pool {
    Pool::new("host", "limit=8MiB").unwrap()
}

#[track_caller]
fn assert_invalid<T: std::fmt::Debug>(result: Result<T>, part: &str) {
    match result {
        Err(Error::InvalidArgument(message)) => assert!(message.contains(part), "{message}"),
        other => panic!("{other:?}"),
    }
}

#[test]
fn each_block_is_freed_once() -> Result<()> {
    let pool = host_pool();
    let dropped = pool.alloc(100, Stream::DEFAULT)?;
    let freed = pool.alloc(23, Stream::DEFAULT)?;
    assert_eq!((dropped.bytes(), pool.stats()?.allocated_bytes), (100, 123));
    std::thread::spawn(move || drop(dropped)).join().unwrap();
    freed.free_on(Stream::ANY)?;
    let stats = pool.stats()?;
    assert_eq!((stats.live_blocks, stats.free_count), (0, 2));
    Ok(())
}

#[test]
fn a_pool_lasts_as_long_as_its_blocks_and_no_longer() -> Result<()> {
    let slice = Pool::new("host", "limit=8MiB,name=orphaned")?.host_copied(&[1u64, 2, 3])?;
    assert!(weir::metrics()?.contains("orphaned"));
    assert_eq!(*slice, [1, 2, 3]);
    drop(slice);
    assert!(!weir::metrics()?.contains("orphaned"));
    Ok(())
}

#[test]
fn a_host_slice_never_shows_what_was_there_before() -> Result<()> {
    let pool = host_pool();
    let address = pool.host_filled(MIB, 0xffu8)?.as_ptr().addr();
    let mut flags = pool.host_filled(MIB, false)?;
    assert_eq!(flags.as_ptr().addr(), address);
    flags[5] = true;
    assert_eq!(flags.iter().filter(|&&flag| flag).count(), 1);
    Ok(())
}

#[test]
fn empty_requests_take_nothing() -> Result<()> {
    let pool = host_pool();
    assert!(pool.alloc(0, Stream::DEFAULT)?.as_ptr().is_null());
    assert!(pool.host_copied::<u128>(&[])?.is_empty());
    assert_eq!(pool.host_filled(7, ())?.len(), 7);
    assert_eq!(pool.stats()?.alloc_count, 0);
    Ok(())
}

#[test]
fn a_refusal_carries_its_verdict() -> Result<()> {
    let pool = host_pool();
    let _tag = Tag::enter("weights")?;
    let _weights = pool.alloc(6 * MIB, Stream::DEFAULT)?;
    let Err(Error::OutOfMemory(verdict)) = pool.host_filled(4 * MIB, 0u8) else {
        panic!("10 MiB fitted in 8");
    };
    assert_eq!(verdict.cause(), Cause::PoolLimit);
    assert_eq!(verdict.figures.shortfall_bytes, 2 * MIB as u64);
    assert!(verdict.message.contains("weights"), "{}", verdict.message);
    pool.set_limit(Some(pool.parse_size("10MiB")?))?;
    assert_eq!(pool.available()?, 4 * MIB);
    pool.host_filled(4 * MIB, 0u8).map(drop)
}

#[test]
fn each_failure_has_its_type() -> Result<()> {
    let pool = host_pool();
    let _block = pool.alloc(4 * MIB, Stream::DEFAULT)?;
    assert!(matches!(
        pool.set_limit(Some(MIB)),
        Err(Error::WrongState(_))
    ));
    assert!(matches!(pool.tag_stats("unseen"), Err(Error::NotFound(_))));
    assert!(matches!(
        pool.log_to(env!("CARGO_TARGET_TMPDIR")),
        Err(Error::Io(_))
    ));
    assert!(matches!(
        Pool::new("cuda:99", ""),
        Err(Error::Unavailable(_))
    ));
    assert_invalid(Pool::new("host", "limmit=1GiB"), "limmit");
    assert_invalid(Pool::new("host\0", "limit=8MiB"), "NUL");
    assert_invalid(pool.host_filled(usize::MAX / 2, 0u32), "overflow");
    assert_invalid(pool.alloc(usize::MAX, Stream::DEFAULT), "PTRDIFF_MAX");
    assert_invalid(Pool::new("virtual", "")?.host_filled(1, 0u8), "virtual");
    Ok(())
}

#[test]
fn only_a_virtual_pool_takes_imaginary_streams() -> Result<()> {
    let (first, second) = (Stream::imaginary(0x70), Stream::imaginary(0x90));
    let pool = Pool::new("virtual", "streams=on")?;
    let address_on =
        |stream| Ok::<_, Error>(pool.alloc_with(MIB, stream, Flags::REUSE_STREAM)?.address());
    let of_first = address_on(first)?;
    assert_ne!(address_on(second)?, of_first);
    assert_eq!(address_on(first)?, of_first);

    let pool = host_pool();
    assert_invalid(pool.alloc(1, first), "imaginary");
    assert_invalid(Profiler::new("host", "")?.span("step", first), "imaginary");
    assert_invalid(pool.alloc(1, Stream::DEFAULT)?.free_on(first), "imaginary");
    assert_eq!(pool.stats()?.live_blocks, 0);
    Ok(())
}

#[test]
fn a_tag_ends_with_its_scope() -> Result<()> {
    let pool = host_pool();
    let outer = Tag::enter("model")?;
    let _cache = Tag::enter("model/kv").and_then(|_tag| pool.alloc(1, Stream::DEFAULT))?;
    let _weights = pool.alloc(10, Stream::DEFAULT)?;
    drop(outer);
    let _other = pool.alloc(100, Stream::DEFAULT)?;
    assert_eq!(pool.tag_stats("model/kv")?.allocated_bytes, 1);
    assert_eq!(pool.tag_stats("model")?.allocated_bytes, 11);
    assert!(pool.report(Format::Json)?.contains("\"model/kv\""));
    Ok(())
}

#[test]
fn trimming_peaks_and_logs_reach_the_pool() -> Result<()> {
    let log = format!(
        "{}/log-{}.csv",
        env!("CARGO_TARGET_TMPDIR"),
        std::process::id()
    );
    let pool = host_pool();
    pool.log_to(&log)?;
    drop(pool.alloc(123_456, Stream::DEFAULT)?);
    pool.stop_logging()?;
    assert!(std::fs::read_to_string(&log).unwrap().contains("123456"));
    std::fs::remove_file(log).unwrap();
    pool.trim(0)?;
    pool.reset_peaks()?;
    assert_eq!(pool.stats()?.peak_reserved_bytes, 0);
    assert!(weir::device_stats("host")?.peak_allocated_bytes >= 123_456);
    Ok(())
}

#[test]
fn a_handler_makes_room_and_goes_with_its_pool() -> Result<()> {
    let cache = Arc::new(Mutex::new(Vec::<Block>::new()));
    let evictable = cache.clone();
    let pool = Pool::with_oom_handler("host", "limit=8MiB", move |figures| {
        figures.requested_bytes == 6 * MIB as u64 && evictable.lock().unwrap().pop().is_some()
    })?;
    let block = pool.alloc(4 * MIB, Stream::DEFAULT)?;
    cache.lock().unwrap().push(block);
    drop(pool.alloc(6 * MIB, Stream::DEFAULT)?);
    assert!(cache.lock().unwrap().is_empty());
    drop(pool);
    assert_eq!(Arc::strong_count(&cache), 1);
    Ok(())
}

#[test]
fn a_handler_that_panics_only_fails_the_request() -> Result<()> {
    let pool = Pool::with_oom_handler("host", "limit=8MiB", |_| panic!("no room"))?;
    let refused = pool.alloc(9 * MIB, Stream::DEFAULT);
    assert!(matches!(refused, Err(Error::OutOfMemory(_))));
    pool.alloc(MIB, Stream::DEFAULT).map(drop)
}

#[test]
fn each_span_ends_once() -> Result<()> {
    let profiler = Profiler::new("host", "")?;
    profiler.start()?;
    {
        let _step = profiler.span("step", Stream::DEFAULT)?;
        std::thread::sleep(Duration::from_millis(2));
        profiler.span("step/load", Stream::DEFAULT)?.end()?;
    }
    profiler.stop()?;
    profiler.span("step", Stream::DEFAULT)?.end()?;
    let step = profiler.query("step")?;
    assert!(step.count == 1 && step.total_ns >= 2_000_000);
    assert_eq!(profiler.query_prefix("step")?.count, 2);
    assert!(profiler.report(Format::ChromeTrace)?.contains("step/load"));
    profiler.clear()?;
    assert!(matches!(profiler.query("step"), Err(Error::NotFound(_))));
    Ok(())
}

#[test]
fn a_buffer_counts_for_what_is_committed() -> Result<()> {
    let pool = host_pool();
    let committed = || pool.stats().unwrap().allocated_bytes as usize;
    let mut buffer = pool.reserve(1024 * MIB, Stream::ANY)?;
    assert_eq!((buffer.bytes(), committed()), (1024 * MIB, 0));
    buffer.resize(4 * MIB)?;
    buffer.commit(100 * MIB..100 * MIB + 1)?;
    assert_eq!(committed(), 6 * MIB);
    buffer.decommit(2 * MIB..5 * MIB)?;
    assert_eq!(committed(), 4 * MIB);
    assert!(matches!(
        buffer.resize(64 * MIB),
        Err(Error::OutOfMemory(_))
    ));
    assert_invalid(buffer.commit(0..1025 * MIB), "buffer");
    assert_invalid(buffer.commit(Range { start: 2, end: 1 }), "ends before");
    drop(buffer);
    assert_eq!(committed(), 0);
    Ok(())
}
