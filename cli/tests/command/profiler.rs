use serde_json::{Value, json};

use crate::support::*;

fn change(ts: f64, address: u64, bytes: i64, total: u64) -> Value {
    json!({"ph": "i", "name": "[memory]", "pid": 5, "tid": 6, "ts": ts, "args": {
        "Device Type": 1, "Device Id": 0, "Addr": address, "Bytes": bytes,
        "Total Allocated": total, "Total Reserved": total.next_multiple_of(2 * MIB)}})
}

fn span(category: &str, name: &str, ts: f64, dur: f64) -> Value {
    json!({"ph": "X", "cat": category, "name": name, "pid": 5, "tid": "6", "ts": ts, "dur": dur,
           "args": {"Input Dims": [[1, 2], []]}})
}

fn trace(events: &[Value]) -> String {
    format!("{:#}", json!({"schemaVersion": 1, "traceEvents": events}))
}

/// 10,240 bytes are live at the start; 1,024 of them are freed.
fn events() -> Vec<Value> {
    let mut on_cpu = change(1.6, 9, 1 << 30, 1 << 30);
    on_cpu["args"]["Device Type"] = json!(0);
    on_cpu["args"]["Device Id"] = json!(-1);
    vec![
        change(4.0, 0x100, -512, 13_824),
        change(1.25, 0x100, 512, 10_752),
        change(1.75, 0x200, 4096, 13_824),
        change(1.5, 0x900, -1024, 9728),
        change(3.0, 0x300, 512, 14_336),
        on_cpu,
        span("cpu_op", "aten::empty", 1.2, 0.1),
        span("cpu_op", "aten::linear", 1.0, 0.4),
        span("python_function", "job/net.py(14): attend", 1.6, 1.0),
        span(
            "python_function",
            "torch/nn/functional.py(9): linear",
            1.7,
            0.5,
        ),
        span("cpu_op", "aten::mm", 1.7, 0.5),
        json!({"name": "process_name", "ph": "M", "pid": "Spans"}),
    ]
}

#[test]
fn earlier_memory_comes_from_the_totals() {
    let text = trace(&events());
    for content in [
        text.clone().into(),
        gzip(&text),
        json!(events()).to_string().into(),
    ] {
        let answer = replay(content);
        assert_eq!(answer["peak_allocated_bytes"], 14_336);
        assert_eq!(answer["recorded_peak_reserved_bytes"], 2 * MIB);
        assert_eq!(answer["preexisting_blocks"], 2);
        assert_eq!(answer["operations"], 7);
    }
}

#[test]
fn holders_are_python_calls_or_else_outermost_operators() {
    let expected = [
        ("(from before the recording)", 9216),
        ("attend (net.py:14)", 4096),
        ("(untagged)", 512),
        ("aten::linear", 512),
    ];
    assert_holders(trace(&events()), &expected);
}

#[test]
fn the_peak_follows_the_totals_when_events_are_missing() {
    let events = [
        change(1.0, 0x100, 512, 1536),
        change(2.0, 0x200, 512, 10_240),
        change(3.0, 0x900, -8192, 2048),
        change(4.0, 0x100, 9728, 10_752),
        change(5.0, 0x100, -9728, 1024),
    ];
    assert_eq!(replay(trace(&events[..3]))["peak_allocated_bytes"], 10_240);
    assert_eq!(replay(trace(&events))["peak_allocated_bytes"], 10_752);
}

#[test]
fn version_1_9_pairs_frees_by_size() {
    let events = [512, 1024, 512, -512, -4096, 2048, -512, -1024]
        .into_iter()
        .zip(0..);
    let events: Vec<Value> = events
        .map(|(bytes, ts)| {
            json!({"name": "[memory]", "ts": 1_623_212_756_351_000u64 + ts,
                   "args": {"Device Type": 1, "Device Id": 0, "Bytes": bytes}})
        })
        .collect();
    let answer = replay(trace(&events));
    assert_eq!(answer["peak_allocated_bytes"], 4096 + 2048);
    assert_eq!(answer["recorded_peak_reserved_bytes"], Value::Null);
    assert_note(&answer, "weights");
}

#[test]
fn each_gpu_has_its_own_events() {
    let mut events = events();
    events.push(change(2.0, 0x100, 1 << 20, 1 << 20));
    events.last_mut().unwrap()["args"]["Device Id"] = json!(3);
    assert_eq!(replay(trace(&events))["gpu"], 0);
    assert_eq!(
        run("replay --json --gpu 3", trace(&events)).json(0)["peak_allocated_bytes"],
        MIB
    );
}

#[test]
fn flaws_of_real_writers_do_not_matter() {
    let text = trace(&events());
    let unescaped = text.replace("\n}", ",\n\"traceName\": \"C:\\Users\\log.json\"\n}");
    let mut latin1 = text.clone().into_bytes();
    latin1[text.find("aten::mm").unwrap()] = 0xe4;
    for content in [unescaped.into(), latin1, format!("\u{feff}{text}").into()] {
        assert_eq!(replay(content)["peak_allocated_bytes"], 14_336);
    }
}

#[test]
fn names_and_numbers_that_the_profiler_leaves_invalid_are_read() {
    let cases = [
        (r"C:\users\nets\net.py(14): f", "f (net.py:14)"),
        (
            r#"{"device": "cpu"}(12): run"#,
            r#"run ({"device": "cpu"}:12)"#,
        ),
        (
            "lib(\"a\", \"b\")\n(1): <module>",
            "<module> (lib(\"a\", \"b\")\n:1)",
        ),
        ("config.py(0): \u{1}", "\u{1} (config.py:0)"),
    ];
    for (name, holder) in cases {
        let memory = change(2.0, 0x100, 512, 512);
        let text = format!(
            r#"{{"traceEvents": [
              {{
                "ph": "X", "cat": "python_function", "name": "{name}", "pid": 5, "tid": 6,
                "ts": 1, "dur": 3,
                "args": {{
                  "device": N/A, "blocks per SM": inf, "Call stack": "D:\user\job.py(3)",
                  "memory bandwidth (GB/s)": -nan
                }}
              }},
              {memory}]}}"#
        );
        assert_holders(text, &[(holder, 512)]);
    }
}

#[test]
fn a_bad_trace_is_named_by_place_and_cause() {
    assert_refused(trace(&[]), &["profile_memory=True"]);
    let text = trace(&events());
    assert_refused(&text[..text.len() / 2], &["cut off", "line"]);
    assert_refused(text.replace("4096", "\"many\""), &["'Bytes'", "line"]);
}
