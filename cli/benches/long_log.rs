//! Times the command on a gzipped log of 10 million operations, against `zcat | wc -l` and the
//! pool's own time. Times are CPU time, which a busy machine changes least, and are only printed;
//! wrong peaks, growing memory or a large page fail.

use std::ffi::c_void;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::Command;
use std::ptr::null_mut;

use flate2::{Compression, write::GzEncoder};

const OPERATIONS: usize = 10_000_000;
const LIVE_BLOCKS: usize = 2000;
const TAGS: [&str; 4] = ["weights", "activations", "gradients", "cache/kv"];

/// Slots and sizes. Each operation flips its slot between free and live.
fn operations(count: usize) -> impl Iterator<Item = (usize, usize)> {
    let mut random = fastrand::Rng::with_seed(1);
    (0..count).map(move |_| {
        let scale = random.u32(8..26);
        (random.usize(..2 * LIVE_BLOCKS), random.usize(1..1 << scale))
    })
}

/// Returns the peak of the live bytes.
fn write_log(path: &Path, count: usize) -> std::io::Result<usize> {
    let mut log = BufWriter::new(GzEncoder::new(File::create(path)?, Compression::new(2)));
    writeln!(
        log,
        "Thread,Time,Action,Pointer,Size,Stream,Tag,Source,Reuse,Graph,Arena,Notes"
    )?;
    let (mut live, mut total, mut peak) = (vec![None; 2 * LIVE_BLOCKS], 0, 0);
    for (at, (slot, bytes)) in operations(count).enumerate() {
        let (action, (bytes, tag)) = match live[slot].take() {
            Some(block) => ("free", block),
            None => (
                "allocate",
                *live[slot].insert((bytes, TAGS[at / 50 % TAGS.len()])),
            ),
        };
        total = if action == "free" {
            total - bytes
        } else {
            total + bytes
        };
        peak = peak.max(total);
        let time = format!("12:00:{:02}.{:06}", at / 200_000, at % 200_000 * 5);
        let pointer = 0x7f00_0000_0000 + (slot << 26);
        writeln!(
            log,
            "31337,{time},{action},{pointer:#x},{bytes},0,{tag},,,,,"
        )?;
    }
    log.into_inner()?.finish().map(|_| peak)
}

/// The same operations, straight on a virtual pool and with no tags.
fn pool_seconds() -> f64 {
    let operations: Vec<_> = operations(OPERATIONS).collect();
    let (mut pool, mut live) = (null_mut(), vec![null_mut::<c_void>(); 2 * LIVE_BLOCKS]);
    let started = cpu_seconds();
    // SAFETY: a live pool, its own blocks, C strings and places for results.
    unsafe {
        assert_eq!(
            weir::weir_pool_create(c"virtual".as_ptr(), c"".as_ptr(), &mut pool),
            0
        );
        for (slot, bytes) in operations {
            let block = std::mem::replace(&mut live[slot], null_mut());
            let status = match block.is_null() {
                true => weir::weir_pool_alloc(pool, bytes, null_mut(), &mut live[slot]),
                false => weir::weir_pool_free(pool, block, null_mut()),
            };
            assert_eq!(status, 0);
        }
    }
    cpu_seconds() - started
}

fn cpu_seconds() -> f64 {
    let mut now = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: `now` is a place for the result.
    unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut now) };
    now.tv_sec as f64 + now.tv_nsec as f64 / 1e9
}

struct Measured {
    seconds: f64,
    resident_mib: f64,
    stdout: Vec<u8>,
}

/// GNU time starts the command, because a child's peak memory includes its parent's.
fn measure(script: &str, log: &Path) -> Measured {
    let mut command = Command::new("time");
    command
        .args([
            "-f",
            "%U %S %M",
            "sh",
            "-c",
            script,
            env!("CARGO_BIN_EXE_weir"),
        ])
        .arg(log);
    let output = command.output().expect("GNU time is installed");
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{script}: {stderr}");
    let figures: Result<Vec<f64>, _> = stderr.split_whitespace().map(str::parse).collect();
    let Ok(&[user, system, kib]) = figures.as_deref() else {
        panic!("only GNU time should write to standard error: {stderr}");
    };
    Measured {
        seconds: user + system,
        resident_mib: kib / 1024.0,
        stdout: output.stdout,
    }
}

fn main() -> std::io::Result<()> {
    let folder = tempfile::tempdir()?;
    let (long, short) = (
        folder.path().join("long.gz"),
        folder.path().join("short.gz"),
    );
    let peak = write_log(&long, OPERATIONS)?;
    write_log(&short, OPERATIONS / 100)?;

    let zcat = measure("zcat \"$1\" | wc -l", &long).seconds;
    let pool = pool_seconds();
    println!("zcat | wc -l {zcat:6.2} s\npool alone   {pool:6.2} s");
    for arguments in ["replay --json", "report -o -", "fit --json"] {
        let script = format!("\"$0\" {arguments} \"$1\"");
        let (run, small) = (measure(&script, &long), measure(&script, &short));
        println!(
            "{arguments:13}{:6.2} s = pool + {:.2} × zcat; {:.1} MiB resident ({:.1} MiB for 1% \
             of the log); {} bytes of output",
            run.seconds,
            (run.seconds - pool) / zcat,
            run.resident_mib,
            small.resident_mib,
            run.stdout.len()
        );
        assert!(
            run.resident_mib < small.resident_mib + 8.0,
            "memory grows with the log"
        );
        assert!(run.stdout.len() < 5_000_000, "the page is too large");
        if arguments.ends_with("--json") {
            let answer: serde_json::Value = serde_json::from_slice(&run.stdout)?;
            assert_eq!(answer["peak_allocated_bytes"], peak);
        }
    }
    Ok(())
}
