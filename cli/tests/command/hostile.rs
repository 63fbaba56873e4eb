//! Files made to run code, crash the reader or exhaust the machine.

use std::process::Command;

use serde_json::json;

use crate::support::*;

/// Replays within 400 MB of addresses and 60 s of processor time.
fn confined(content: impl AsRef<[u8]>) -> Run {
    let script = "ulimit -v 400000 && ulimit -t 60 && exec \"$0\" replay --json \"$1\"";
    let file = file(content);
    Run::of(
        Command::new("sh")
            .args(["-c", script])
            .arg(weir().get_program())
            .arg(file.path()),
    )
}

fn text(text: &str) -> Vec<u8> {
    [
        b"X",
        &(text.len() as u32).to_le_bytes()[..],
        text.as_bytes(),
    ]
    .concat()
}

fn number(value: i32) -> Vec<u8> {
    [b"J", &value.to_le_bytes()[..]].concat()
}

fn dict(fields: &[(&str, Vec<u8>)]) -> Vec<u8> {
    let fields: Vec<u8> = fields
        .iter()
        .flat_map(|(k, v)| [text(k), v.clone()].concat())
        .collect();
    [b"}(", &fields[..], b"u"].concat()
}

/// A list that holds one object many times.
fn shared(object: Vec<u8>, times: usize) -> Vec<u8> {
    [b"](", &object[..], &b"2".repeat(times - 1), b"e"].concat()
}

fn pickle(body: &[u8]) -> Vec<u8> {
    [b"\x80\x04", body, b"."].concat()
}

fn allocation(frames: Vec<u8>) -> Vec<u8> {
    let fields = [
        ("action", text("alloc")),
        ("addr", number(512)),
        ("size", number(1000)),
    ];
    dict(&[&fields[..], &[("frames", frames)]].concat())
}

fn snapshot(trace: Vec<u8>, extra: Vec<u8>) -> Vec<u8> {
    pickle(&dict(&[
        ("device_traces", shared(trace, 1)),
        ("extra", extra),
    ]))
}

#[test]
fn nothing_in_a_pickle_is_run() {
    let folder = tempfile::tempdir().unwrap();
    let marker = folder.path().join("ran");
    let command = format!("touch {}", marker.display());
    let call = [&text(&command)[..], b"\x85R"].concat();
    for name in [
        b"cos\nsystem\n".to_vec(),
        [text("os"), text("system"), vec![0x93]].concat(),
    ] {
        let content = snapshot(b"]".into(), [&name[..], &call].concat());
        assert_refused(content, &["byte", "os.system", "nothing was run"]);
    }
    assert_refused(format!("cos\nsystem\n(S'{command}'\ntR."), &["not a trace"]);
    for code in *b"RboPQ\x81\x82\x92" {
        assert_refused(pickle(&[b'N', b'N', code]), &["byte 4", "plain data"]);
    }
    assert!(!marker.exists());
}

#[test]
fn sharing_cycles_and_depth_cost_nothing() {
    let trace = shared(allocation(b"N".into()), 1);
    let doubling = [b"]".to_vec(), b"2\x86".repeat(200)].concat();
    let doubling_by_memo = [b"]".to_vec(), b"q\x01h\x01\x86".repeat(200)].concat();
    let deep = [b"]".to_vec(), b"\x85".repeat(500_000)].concat();
    let cycle = b"]\x94h\x00a".to_vec();
    for extra in [
        doubling,
        doubling_by_memo,
        deep,
        cycle,
        b"Nr\xff\xff\xff\xff".to_vec(),
    ] {
        assert_eq!(
            confined(snapshot(trace.clone(), extra)).json(0)["peak_allocated_bytes"],
            1000
        );
    }
}

#[test]
fn a_stack_that_many_events_share_is_read_once() {
    let frame = dict(&[
        ("filename", text("a.py")),
        ("name", text(&"f".repeat(100_000))),
    ]);
    let trace = shared(allocation(shared(frame, 100_000)), 20_000);
    assert_eq!(
        confined(snapshot(trace, b"N".into())).json(0)["operations"],
        39_999
    );
}

#[test]
fn sharing_that_multiplies_the_work_is_refused() {
    let block = dict(&[("size", number(512)), ("state", text("active_allocated"))]);
    let blocks = ("blocks", shared(block, 50_000));
    let segment = dict(&[
        ("address", number(512)),
        ("total_size", number(512)),
        blocks,
    ]);
    confined(pickle(&shared(segment, 50_000))).assert_error(&["shared objects", "limit"]);

    let traces = shared(shared(allocation(b"N".into()), 50_000), 50_000);
    confined(pickle(&dict(&[("device_traces", traces)]))).assert_error(&["shared objects"]);
}

#[test]
fn nesting_and_sizes_past_the_limits_are_refused() {
    confined(pickle(&b"](".repeat(100_000))).assert_error(&["nesting", "128"]);
    confined(pickle(b"\x8d\xff\xff\xff\xff\xff\xff\xff\x7f")).assert_error(&["byte 2", "16 MiB"]);
    confined(format!("{{\"segments\": {}", "[".repeat(100_000))).assert_error(&["recursion"]);
    let event = format!("{{\"traceEvents\": [{{\"name\": {}", "[".repeat(100_000));
    confined(event).assert_error(&["recursion"]);
}

#[test]
fn gzip_that_expands_without_end_is_refused() {
    let bomb = |start: &[u8], filler: &[u8]| {
        let member = gzip(filler.repeat((1 << 20) / filler.len()));
        confined([gzip(start), member.repeat(4000)].concat())
    };
    bomb(HEADER.as_bytes(), b"\n").assert_error(&["line 2", "16 MiB"]);
    bomb(HEADER.as_bytes(), b"x").assert_error(&["line 2", "16 MiB"]);
    bomb(b"{\"traceEvents\": [", b" ").assert_error(&["16 MiB"]);
    bomb(b"{\"other\": ", b"[").assert_error(&["16 MiB"]);
    let discarded_text = [text(&"x".repeat(100_000)), b"0".to_vec()].concat();
    bomb(b"\x80\x04", &discarded_text).assert_error(&["expands", "400 times"]);
    bomb(b"", b"\0").assert_error(&["not a trace"]);
}

#[test]
fn damaged_files_never_crash_the_reader() {
    let memory = |bytes: i64| {
        json!({"name": "[memory]", "ts": 1.5, "args": {
            "Device Type": 1, "Addr": 8, "Bytes": bytes, "Total Allocated": 4096}})
    };
    let frames = shared(dict(&[("filename", text("a.py")), ("line", number(3))]), 2);
    let samples = [
        snapshot(shared(allocation(frames), 2), b"(K\x01\x94h\x00t".into()),
        json!({"traceEvents": [memory(512), memory(-512)]})
            .to_string()
            .into(),
        random_log(4, 6).0.into(),
    ];
    let mut random = fastrand::Rng::with_seed(5);
    for mut content in samples.iter().cycle().take(300).cloned() {
        for _ in 0..random.usize(1..4) {
            let (to, from) = (random.usize(..content.len()), random.usize(..content.len()));
            content[to] = if random.bool() {
                random.u8(..)
            } else {
                content[from]
            };
        }
        let run = run("report -o -", &content);
        assert!(
            matches!(run.status, Some(0..=2)),
            "{}\n{}",
            content.escape_ascii(),
            run.stderr
        );
    }
}
