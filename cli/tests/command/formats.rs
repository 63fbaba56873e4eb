//! Other forms in which PyTorch saves memory.

use base64::Engine;
use serde_json::{Value, json};

use crate::snapshots::pickle;
use crate::support::*;

fn memory(device_type: u64, bytes: i64) -> Value {
    json!({"name": "[memory]", "ts": 1, "args": {"Device Type": device_type, "Device Id": -1, "Bytes": bytes, "Addr": bytes}})
}

#[test]
fn any_accelerator_comes_before_the_cpu() {
    let cpu = [memory(0, 100), memory(0, 200)];
    let rocm = json!({"traceEvents": [cpu[0], cpu[1], memory(6, 4096)]});
    assert_eq!(replay(rocm.to_string())["peak_allocated_bytes"], 4096);
    let answer = replay(json!({"traceEvents": cpu}).to_string());
    assert_eq!(answer["peak_allocated_bytes"], 300);
    assert_note(&answer, "the CPU's");
}

#[test]
fn both_timelines_are_read_by_category() {
    let raw = json!([
        [-1, 1, 500, 0],
        [10, 2, 300, 7],
        [11, 3, -300, 7],
        [11, 3, 300, 5],
        [12, 4, -300, 4],
        [13, 2, 100, 3]
    ]);
    let totals = json!([
        [1, 2, 3],
        [
            [0, 500, 0, 0, 0, 0, 0, 0, 0],
            [0, 500, 0, 0, 0, 0, 300, 0, 0],
            [0, 500, 0, 0, 100, 0, 0, 0, 0]
        ]
    ]);
    for timeline in [&raw, &totals] {
        assert_holders(
            gzip(format!("{timeline:#}")),
            &[("parameter", 500), ("gradient", 300)],
        );
    }
    assert_note(&replay(totals.to_string()), "timeline of totals");
    assert_eq!(replay("[[-1, 1, 500, 0]]")["peak_allocated_bytes"], 500);
    assert_refused(
        "[[1, 2], [[0, 1, 2, 3, 4, 5, 6, 7, 8]]]",
        &["2 times, but 1 rows"],
    );
    assert_refused("[[1, 9, 8, 0], [1, 2, 8, 0]]", &["action 9"]);
    assert_refused("[[1, 2, 3], [1, 2, 3]]", &["four numbers"]);
}

fn history(actions: &[&str]) -> Value {
    let event = |action| json!({"action": action, "addr": 512, "size": 1000});
    json!({"segments": [], "device_traces": [Vec::from_iter(actions.iter().map(event))]})
}

#[test]
fn the_viewers_page_is_its_snapshot() {
    let bytes = [pickle(&history(&["alloc", "free_completed"])), vec![0; 2]].concat();
    let data = base64::engine::general_purpose::STANDARD.encode(bytes);
    let page = format!(
        "\r\n<!DOCTYPE html>\n<script type=\"module\">\nconst local_files = [{{\"name\": \"s\", \"base64\": \"{data}\"}}]\n</script>"
    );
    assert_eq!(replay(&page)["peak_allocated_bytes"], 1000);
    assert_refused(
        "<html><title>GPU Memory Timeline HTML</title>",
        &["only a picture"],
    );
    assert_refused("<html>hello", &["has no snapshot"]);
}

#[test]
fn skipped_actions_do_not_raise_the_peak() {
    let mut requested = history(&["alloc", "free_requested", "alloc", "free_requested"]);
    for at in [2, 3] {
        requested["device_traces"][0][at]["addr"] = json!(4096);
    }
    assert_eq!(replay(pickle(&requested))["peak_allocated_bytes"], 1000);

    let mut no_frees = history(&["alloc", "alloc"]);
    no_frees["device_traces"][0][0]["addr"] = json!(4096);
    let block = json!({"size": 1024, "requested_size": 1000, "state": "active_allocated"});
    no_frees["segments"] = json!([{"address": 512, "total_size": 8192, "blocks": [block]}]);
    let answer = replay(pickle(&no_frees));
    assert_eq!(answer["peak_allocated_bytes"], 1000);
    assert_note(&answer, "no frees");
}

#[test]
fn a_host_that_is_short_of_memory_gives_an_error() {
    let events = vec![r#"{"action":"alloc","addr":512,"size":512,"frames":[]}"#; 600_000].join(",");
    let snapshot = file(format!(r#"{{"segments":[],"device_traces":[[{events}]]}}"#));
    let script = "ulimit -v 100000; exec \"$0\" replay \"$1\"";
    let mut shell = std::process::Command::new("sh");
    Run::of(
        shell
            .args(["-c", script, env!("CARGO_BIN_EXE_weir")])
            .arg(snapshot.path()),
    )
    .assert_error(&["no more memory"]);
}
