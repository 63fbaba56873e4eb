//! Leaks, changes and batches.

use std::path::Path;

use serde_json::{Value, json};

use crate::support::*;

/// A training loop. The optimiser's temporaries are the peak of a small batch, and the activations
/// that of a large one. `each_step` adds rows.
fn training(
    steps: u64,
    batch: impl Fn(u64) -> u64,
    each_step: impl Fn(u64) -> Vec<String>,
) -> String {
    let mut rows = vec!["allocate 1 400 source=load".to_string()];
    for step in 0..steps {
        let layers = || (0..6).map(|layer| (100_000 * (layer + 1), (layer + 2) * batch(step)));
        rows.extend(layers().map(|(at, mib)| format!("allocate {at} {mib} source=forward")));
        rows.extend(each_step(step));
        rows.extend(layers().rev().map(|(at, mib)| format!("free {at} {mib}")));
        rows.extend([
            "allocate 9000 300 source=update".into(),
            "free 9000 300".into(),
        ]);
    }
    log_2(rows)
}

fn varied(step: u64) -> u64 {
    fastrand::Rng::with_seed(step).u64(1..9)
}

fn leaks(log: String) -> Value {
    run("leaks --json --capacity 2GiB", log).json(0)
}

#[test]
fn a_leak_is_named_with_its_rate_and_the_steps_that_are_left() {
    let kept = |step| {
        vec![format!(
            "allocate {} 3 source=keep+(train.py:7)",
            1_000_000 + 10 * step
        )]
    };
    for log in [training(40, |_| 4, kept), training(40, varied, kept)] {
        let answer = leaks(log.clone());
        assert!(
            (39..=41).contains(&answer["steps"].as_u64().unwrap()),
            "{answer}"
        );
        assert_eq!(answer["leaks"].as_array().unwrap().len(), 1);
        assert_eq!(answer["leaks"][0]["holder"], "keep (train.py:7)");
        assert_eq!(answer["bytes_per_step"], 3 * MIB);
        assert_eq!(answer["steps_until_full"], (2048 - 820) / 3);
        assert_contains(
            &run("report -o -", log).text(0),
            &["<h2>Leaks", "grows by 3.00 MiB"],
        );
    }
}

#[test]
fn so_are_one_that_is_made_anew_one_that_is_rare_and_one_of_numbered_tags() {
    let joined = |step: u64| {
        vec![
            format!(
                "allocate {} {} source=cat",
                2_000_000 + step % 2 * 1000,
                step + 1
            ),
            format!("free {} 0", 2_001_000 - step % 2 * 1000),
        ]
    };
    let rare = |step: u64| {
        Vec::from_iter(
            step.is_multiple_of(7)
                .then(|| format!("allocate {} 7 source=evaluate", 3_000_000 + 10 * step)),
        )
    };
    let numbered = |step| {
        vec![format!(
            "allocate {} 1 tag=request/{step} source=accept",
            4_000_000 + step
        )]
    };
    let holder = |log| leaks(log)["leaks"][0]["holder"].clone();
    assert_eq!(holder(training(30, varied, joined)), "cat");
    assert_eq!(holder(training(90, varied, rare)), "evaluate");
    assert_eq!(
        holder(training(30, varied, numbered)),
        "request/*, from accept"
    );
}

#[test]
fn a_queue_that_fills_up_is_none_and_a_short_run_is_not_cleared() {
    let queue = |step: u64| {
        vec![
            format!("free {} 0", 1_000_000 + step % 12 * 10),
            format!("allocate {} 5 source=queue", 1_000_000 + step % 12 * 10),
        ]
    };
    assert_eq!(leaks(training(40, varied, queue))["leaks"], json!([]));
    assert_eq!(leaks(training(4, |_| 4, |_| vec![]))["enough_steps"], false);
}

#[test]
fn the_benchmarks_healthy_traces_have_none() {
    let traces = Path::new(env!("CARGO_MANIFEST_DIR")).join("../bench/traces");
    for name in ["llm-generate", "llm-finetune", "streams/fsdp-varlen"] {
        let trace = traces.join(format!("{name}.csv.gz"));
        assert_eq!(
            Run::of(weir().args(["leaks", "--json"]).arg(trace)).json(0)["leaks"],
            json!([]),
            "{name}"
        );
    }
}

fn of_two(arguments: &str, logs: [String; 2]) -> Run {
    let files = logs.map(file);
    Run::of(
        weir()
            .args(arguments.split(' '))
            .args(files.iter().map(|it| it.path())),
    )
}

#[test]
fn a_diff_names_what_changed_at_the_peak() {
    let logs = [
        log_2(["allocate 1 10 tag=same", "allocate 20 5 tag=gone"]),
        log_2(["allocate 1 10 tag=same", "allocate 20 8 tag=<b>"]),
    ];
    let answer = of_two("diff --json", logs.clone()).json(0);
    assert_eq!(answer["change_bytes"], 3 * MIB);
    let changes = answer["holders"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| json!([it["name"], it["change_bytes"]]));
    assert_eq!(
        Value::from_iter(changes),
        json!([["<b>", 8 * MIB], ["gone", -5 * MIB as i64]])
    );
    assert_contains(
        &of_two("report -o -", logs).text(0),
        &["What changed", "&lt;b&gt;", "-5.00 MiB"],
    );
}

#[test]
fn the_largest_batch_is_found_though_both_runs_peak_elsewhere() {
    let workspace = |_| {
        vec![
            "allocate 5000000 1 source=workspace".into(),
            "free 5000000 1".into(),
        ]
    };
    let logs = || {
        [
            training(6, |_| 4, |_| vec![]),
            training(9, |_| 8, workspace),
        ]
    };
    let answer = of_two("fit --json --batch 4,8 --capacity 4GiB", logs()).json(0);
    let batch = |key: &str| answer[key].as_u64().unwrap();
    let truth = (4096 - 401) / 27;
    assert!(batch("batch").abs_diff(truth) <= 1, "{answer}");
    assert!(
        (batch("least_batch")..=batch("most_batch")).contains(&truth)
            && batch("most_batch") - batch("least_batch") < 8,
        "{answer}"
    );
    assert_contains(
        &of_two("report -o - --batch 4,8 --capacity 4GiB", logs()).text(0),
        &["Largest batch in 4.00 GiB"],
    );
    assert_contains(
        &of_two("fit --batch 4,8 --capacity 512MiB", logs()).text(1),
        &["Not even a batch of 1"],
    );
    of_two("fit --batch 8,4 --capacity 4GiB", logs()).assert_error(&["order of --batch"]);
    of_two("fit --batch 4,4 --capacity 4GiB", logs()).assert_error(&["two different sizes"]);
    of_two("fit --batch 4,8", logs()).assert_error(&["--capacity"]);
}
