//! Runs that died, graphs, streams and sleep: what "it fits" must not be said of.

use serde_json::json;

use crate::snapshots::pickle;
use crate::support::*;

const DIED: [&str; 3] = [
    "allocate 1 560",
    "allocate+failure 0 640 source=decode+(gen.py:9)",
    "free 1 560",
];

#[test]
fn a_run_that_died_does_not_fit_its_card_and_has_only_a_lower_bound() {
    let died = log_2(DIED);
    let text = run("replay --capacity 1GiB", &died).text(1);
    assert_contains(
        &text,
        &["The request that the run died of fails, for \"decode (gen.py:9)\""],
    );
    let roomy = run("replay --capacity 2GiB", &died).text(0);
    assert!(roomy.contains("may need more") && !roomy.contains("It fits"));
    assert_contains(
        &run("fit", &died).text(0),
        &["at least 1.17 GiB", "lower bound"],
    );
    let answer = run("fit --json", &died).json(0);
    assert_eq!(answer["lower_bound"], true);
    assert_eq!(answer["peak_allocated_bytes"], 560 * MIB);
    assert_eq!(answer["failed_request"]["needed_bytes"], 1200 * MIB);

    let recovered = log_2(DIED.into_iter().chain(["allocate 1 320"]));
    assert_contains(
        &run("replay --capacity 1GiB", recovered).text(0),
        &["It fits in 1GiB"],
    );
}

#[test]
fn a_card_that_others_filled_is_still_too_small() {
    let died = log_2([
        "allocate 1 100",
        "allocate+failure 0 100 notes=cause=device_full+refused_at=1073741824+others=900000000",
    ]);
    for arguments in ["replay", "replay --capacity 1GiB"] {
        assert_contains(
            &run(arguments, &died).text(1),
            &["processes had 858.31 MiB"],
        );
    }
    assert_eq!(
        run("fit --json", &died).json(0)["smallest_bytes"],
        1026 * MIB
    );
}

#[test]
fn an_empty_or_cut_history_is_no_plain_fit() {
    let whole = log_2(["allocate 1 1", "allocate 2 1"]);
    let late = json!({"segments": [], "device_traces": [[{"action": "free_completed", "addr": 512, "size": 512}]]});
    for content in [
        log_2([""; 0]).into_bytes(),
        whole[..whole.len() - 20].into(),
        pickle(&late),
    ] {
        let text = run("replay --capacity 1GiB", content).text(0);
        assert!(
            text.contains("may need more") && !text.contains("It fits"),
            "{text}"
        );
    }
}

#[track_caller]
fn assert_peak(rows: &[&str], mib: u64) {
    assert_eq!(replay(log_2(rows))["peak_allocated_bytes"], mib * MIB);
}

#[test]
fn graphs_hold_their_memory_until_they_end() {
    let one = [
        "allocate 1 10 graph=1",
        "free 1 10 graph=1",
        "allocate 5 10 graph=1",
        "free 5 10 graph=1",
    ];
    assert_peak(&[&one[..], &["allocate 100 50"]].concat(), 64);
    assert_peak(
        &[&one[..], &["end 0 0 graph=1", "allocate 100 50"]].concat(),
        50,
    );
    // An output outlives its graph, and a block from before waits for the graph that freed it.
    assert_peak(
        &[
            "allocate 1 10 graph=1",
            "end 0 0 graph=1",
            "allocate 100 50",
        ],
        60,
    );
    assert_peak(
        &["allocate 1 10", "free 1 10 graph=1", "allocate 100 50"],
        60,
    );
    assert_peak(&["hold 1 10 graph=1", "allocate 100 50"], 60);

    let shared = [
        "allocate 1 10 graph=1 arena=1",
        "free 1 10",
        "allocate 1 12 graph=2 arena=1",
        "free 1 12",
        "end 0 0 arena=1",
        "end 0 0 graph=1",
    ];
    assert_peak(&[&shared[..], &["allocate 100 50"]].concat(), 62);
    assert_peak(
        &[&shared[..], &["end 0 0 graph=2", "allocate 100 50"]].concat(),
        50,
    );
}

#[test]
fn pytorchs_private_pools_hold_theirs() {
    let event = |action: &str, at: u64, pool: u64| json!({"action": action, "addr": at * MIB, "size": 64 * MIB, "pool_id": [pool, 0]});
    let brief = |at, pool| [event("alloc", at, pool), event("free_completed", at, pool)];
    let segment = |at: u64, pool: u64| json!({"address": at * MIB, "total_size": 64 * MIB, "segment_pool_id": [pool, 0], "blocks": []});
    let trace = [
        brief(900, 3),
        brief(100, 1),
        brief(100, 1),
        brief(200, 2),
        brief(300, 0),
    ]
    .concat();
    let snapshot =
        json!({"segments": [segment(100, 1), segment(200, 2)], "device_traces": [trace]});
    assert_eq!(replay(pickle(&snapshot))["peak_allocated_bytes"], 192 * MIB);
}

#[test]
fn what_sleeps_or_is_not_committed_takes_no_room() {
    let turns = [
        "allocate 1 40",
        "sleep 1 40",
        "allocate 100 50",
        "sleep 100 50",
        "wake 1 40",
        "free 100 0",
    ];
    assert_peak(&turns, 50);
    assert_eq!(replay(log_2(turns))["notes"], json!([]));
    assert_peak(
        &[
            "allocate 1 0",
            "resize 1 8",
            "resize 1 20",
            "resize 1 2",
            "allocate 100 10",
            "free 1 2",
        ],
        20,
    );
}

#[test]
fn a_replay_follows_the_streams_and_their_rule() {
    let reserved = |more: &str| {
        let rows = (1..5).flat_map(|at| {
            [
                format!("allocate 1 512 stream={at}00 {more}"),
                format!("free 1 512 stream={at}00"),
            ]
        });
        replay(log_2(rows))["peak_reserved_bytes"].as_u64().unwrap() / MIB
    };
    assert_eq!(reserved("reuse=stream"), 2048);
    assert!(reserved("reuse=") < 2048);
    assert_eq!(reserved("reuse=stream notes=device=host"), 512);
}
