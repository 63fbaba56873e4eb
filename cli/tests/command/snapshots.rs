use std::ffi::CStr;
use std::ptr::null_mut;

use serde_json::{Value, json};

use crate::support::*;

pub fn pickle(value: &Value) -> Vec<u8> {
    serde_pickle::to_vec(value, serde_pickle::SerOptions::new()).unwrap()
}

const BASE: u64 = 0x7f00_0000_0000;

fn stack(function: &str) -> Value {
    json!([
        {"filename": "??", "line": 0, "name": "torch::unwind::unwind()"},
        {"filename": "/env/site-packages/torch/nn/modules/linear.py", "line": 9, "name": "forward"},
        {"filename": "/env/site-packages/einops/_backends.py", "line": 288, "name": "einsum"},
        {"filename": "C:\\job\\net.py", "line": 14, "name": function},
        {"filename": "/job/train.py", "line": 80, "name": "<module>"},
    ])
}

fn event(action: &str, mib: u64, bytes: u64) -> Value {
    json!({"action": action, "addr": BASE + mib * MIB, "size": bytes, "stream": 0})
}

fn block(mib: u64, size: u64, requested: u64, state: &str) -> Value {
    json!({"address": BASE + mib * MIB, "size": size * MIB, "requested_size": requested,
           "state": state, "frames": stack("weights")})
}

fn segment(device: u64, size: u64, blocks: &[Value]) -> Value {
    json!({"device": device, "address": BASE, "total_size": size * MIB, "blocks": blocks})
}

/// Starts with 1000 + 300 bytes live in 20 MiB, and peaks at 1000 + 300 + 5000 + 70 in 60 MiB.
fn mid_run() -> Value {
    let mut activation = event("alloc", 20, 5000);
    activation["frames"] = stack("attend");
    let mut gradient = event("alloc", 4, 70);
    gradient["frames"] = json!([
        {"filename": "", "line": 0, "name": "at::empty(c10::IntArrayRef)"},
        {"filename": "", "line": 0, "name": "torch::autograd::generated::MmBackward0::apply()"},
    ]);
    let trace = [
        event("segment_alloc", 20, 30 * MIB),
        activation,
        event("free_requested", 20, 5000),
        event("segment_map", 50, 10 * MIB),
        gradient,
        json!({"action": "oom", "size": 1u64 << 33, "device_free": 5}),
        json!({"action": "something_new", "detail": [1.5, null, -3, true]}),
        event("free_completed", 20, 5000),
        event("free_completed", 2, 300),
        event("free_requested", 4, 70),
        event("segment_free", 20, 30 * MIB),
        event("segment_unmap", 50, 10 * MIB),
    ];
    let blocks = [
        block(0, 2, 1000, "active_allocated"),
        block(2, 2, 300, "inactive"),
        block(4, 16, 70, "active_pending_free"),
    ];
    json!({"segments": [segment(0, 20, &blocks)], "device_traces": [trace], "new_key": {"a": []}})
}

#[test]
fn a_snapshot_that_starts_mid_run_is_completed_from_its_end() {
    let snapshot = mid_run();
    for content in [
        pickle(&snapshot),
        gzip(pickle(&snapshot)),
        snapshot.to_string().into(),
    ] {
        let answer = replay(&content);
        assert_eq!(answer["peak_allocated_bytes"], 6370);
        assert_eq!(answer["recorded_peak_reserved_bytes"], 60 * MIB);
        assert_eq!(answer["preexisting_blocks"], 2);
        assert_eq!(answer["operations"], 6);
        assert_note(&answer, "for 8.00 GiB");
        assert_contains(&run("replay", &content).text(0), &["PyTorch   60.00 MiB"]);
    }
}

#[test]
fn holders_are_the_programs_own_innermost_frames() {
    let expected = [
        ("attend (net.py:14)", 5000),
        ("weights (net.py:14)", 1000),
        ("(from before the recording)", 300),
        ("MmBackward0 (backward pass)", 70),
    ];
    assert_holders(pickle(&mid_run()), &expected);
}

#[test]
fn the_oldest_snapshots_have_history_and_no_addresses() {
    let old = |size: u64, state: &str, real_size: u64| {
        let history = [json!({"addr": 0, "real_size": real_size, "frames": stack("old")})];
        json!({"size": size * MIB, "state": state, "history": history})
    };
    let blocks = [
        old(2, "inactive", 7),
        old(4, "active_allocated", 4000),
        old(2, "active_allocated", 500),
        json!({"size": 512, "state": "active_allocated"}),
    ];
    let segments = json!([segment(0, 20, &blocks)]);
    assert_holders(
        pickle(&segments),
        &[
            ("old (net.py:14)", 4500),
            ("(from before the recording)", 512),
        ],
    );
    assert_note(&replay(pickle(&segments)), "no history");

    let trace = [event("alloc", 6, 500)];
    let answer = replay(pickle(
        &json!({"segments": segments, "device_traces": [trace]}),
    ));
    assert_eq!(answer["peak_allocated_bytes"], 5012);
    assert_eq!(answer["preexisting_blocks"], 2);
}

#[test]
fn the_default_gpu_is_the_busiest() {
    let busy = [event("alloc", 8, 100), event("free_completed", 8, 100)];
    let content = pickle(&json!({
        "segments": [
            segment(0, 40, &[block(0, 40, 9000, "active_allocated")]),
            segment(2, 20, &[block(0, 2, 1000, "active_allocated")]),
        ],
        "device_traces": [[], [], busy, []],
    }));
    let figures = |answer: Value| {
        [
            "gpu",
            "peak_allocated_bytes",
            "recorded_peak_reserved_bytes",
        ]
        .map(|k| answer[k].clone())
    };
    assert_eq!(figures(replay(&content)), [2, 1100, 20 * MIB]);
    assert_eq!(
        figures(run("replay --json --gpu 0", &content).json(0)),
        [0, 9000, 40 * MIB]
    );
    run("replay --gpu 1", &content).assert_error(&["GPU 1", "0, 2"]);
}

#[test]
fn a_pools_own_snapshot_gives_its_blocks_by_tag() {
    let (mut pool, mut block, mut text) = (null_mut(), null_mut(), null_mut());
    // SAFETY: C strings, a live pool and places for results. The text is copied before its release.
    let snapshot = unsafe {
        weir::weir_pool_create(c"virtual".as_ptr(), c"sources=off".as_ptr(), &mut pool);
        weir::weir_pool_alloc(pool, 555, null_mut(), &mut block);
        let (tag, dtype, shape) = (c"model/weights".as_ptr(), weir::WEIR_FLOAT16, [1001, 1003]);
        weir::weir_pool_alloc_tensor(pool, tag, dtype, shape.as_ptr(), 2, null_mut(), &mut block);
        assert_eq!(
            weir::weir_pool_report(pool, weir::WEIR_FORMAT_TORCH_SNAPSHOT, &mut text),
            0
        );
        let snapshot = CStr::from_ptr(text).to_bytes().to_vec();
        weir::weir_string_free(text);
        snapshot
    };
    assert_holders(
        &snapshot,
        &[("model/weights", 2_008_006), ("(untagged)", 555)],
    );
    let answer = replay(&snapshot);
    assert_eq!(answer["format"], "Weir pool snapshot");
    assert_eq!(answer["recorded_peak_reserved_bytes"], Value::Null);
    assert_note(&answer, "one moment");
}

#[test]
fn a_bad_snapshot_is_named_by_place_and_cause() {
    let broken = |pointer: &str, value: Value| {
        let mut snapshot = mid_run();
        *snapshot.pointer_mut(pointer).unwrap() = value;
        pickle(&snapshot)
    };
    assert_refused(
        broken("/device_traces/0/1/size", json!(-1)),
        &["traces[0][1]", "'size'"],
    );
    assert_refused(
        broken("/device_traces/0/4", json!("x")),
        &["traces[0][4]", "dictionary"],
    );
    assert_refused(
        broken("/segments/0/blocks/2/state", json!(1)),
        &["blocks[2]", "'state'"],
    );
    assert_refused(
        pickle(&json!({"weights": [1]})),
        &["not a PyTorch memory snapshot"],
    );
    assert_refused(
        pickle(&json!({"segments": [], "device_traces": [[]]})),
        &["no GPU memory"],
    );
    assert_refused(&pickle(&mid_run())[..500], &["byte", "cut off"]);
}
