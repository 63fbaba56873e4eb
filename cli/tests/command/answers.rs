//! What `replay`, `fit` and `doctor` say.

use std::fs::File;

use serde_json::Value;

use crate::support::*;

fn job() -> String {
    log(&[
        ("allocate", 0x100, 100 * MIB, "weights"),
        ("allocate", 0x200, 50 * MIB, "scratch"),
        ("free", 0x200, 50 * MIB, "scratch"),
        ("allocate", 0x200, 300 * MIB, "index"),
        ("allocate", 0x300, 200 * MIB, "distances"),
        ("free", 0x200, 300 * MIB, "index"),
        ("allocate", 0x400, 300 * MIB, "later"),
    ])
}

#[test]
fn a_trace_that_does_not_fit_gets_the_verdict_and_status_1() {
    let answer = run("replay --json --capacity 500MiB", job()).json(1);
    assert_eq!(answer["fits"], false);
    assert_eq!(answer["peak_allocated_bytes"], 400 * MIB);
    assert_eq!(answer["trace_peak_allocated_bytes"], 600 * MIB);
    assert!((400 * MIB..=500 * MIB).contains(&answer["peak_reserved_bytes"].as_u64().unwrap()));
    assert_eq!(answer["verdict"]["operation"], 5);
    assert_eq!(answer["verdict"]["cause"], "device_full");
    assert_eq!(answer["verdict"]["requested_bytes"], 200 * MIB);
    let message = answer["verdict"]["message"].as_str().unwrap();
    assert_contains(message, &["index", "weights"]);
    let text = run("replay --capacity 500MiB", job()).text(1);
    assert_contains(
        &text,
        &[
            "Operation 5 of 7 fails, for \"distances\"",
            message.trim_end(),
        ],
    );

    let answer = run("replay --json --capacity 1GiB", job()).json(0);
    assert_eq!(
        (&answer["fits"], &answer["verdict"]),
        (&true.into(), &Value::Null)
    );
    assert_eq!(answer["peak_allocated_bytes"], 600 * MIB);
}

#[test]
fn options_reach_the_pool() {
    let answer = run("replay --json --options limit=50% --capacity 1GiB", job()).json(1);
    assert_eq!(answer["verdict"]["cause"], "pool_limit");
    let answer = run("fit --json --options limit=50%", job()).json(0);
    assert!(answer["smallest_bytes"].as_u64().unwrap() >= 1200 * MIB);
    let answer = run("fit --json --options limit=500MiB", job()).json(1);
    assert_eq!(answer["smallest_bytes"], Value::Null);
    assert_eq!(answer["verdict"]["cause"], "pool_limit");

    run("replay --options limt=1GiB", job()).assert_error(&["limt"]);
    run("replay --capacity 8G", job()).assert_error(&["capacity", "8GiB"]);
    run("replay --capacity 1,5GiB", job()).assert_error(&["comma"]);
}

#[test]
fn fit_prints_a_size_that_replay_passes_and_one_page_less_fails() {
    for seed in 0..6 {
        let (text, totals) = random_log(seed, 400);
        let answer = run("fit --json", &text).json(0);
        let smallest = answer["smallest_bytes"].as_u64().unwrap();
        let peak = *totals.iter().max().unwrap();
        assert!(
            (peak..peak + peak / 4).contains(&smallest),
            "{smallest} for {peak}"
        );
        let holders = answer["holders"].as_array().unwrap().iter();
        assert_eq!(
            holders
                .map(|holder| holder["bytes"].as_u64().unwrap())
                .sum::<u64>(),
            peak
        );

        let printed = format!("--capacity {}MiB", smallest / MIB);
        assert_contains(&run("fit", &text).text(0), &[&printed]);
        let replayed = run(&format!("replay --json {printed}"), &text).json(0);
        assert_eq!(
            replayed["peak_reserved_bytes"],
            answer["peak_reserved_bytes"]
        );
        run(&format!("replay --capacity {}", smallest - 2 * MIB), &text).text(1);
    }
}

#[test]
fn fit_names_the_holders_at_the_first_peak() {
    assert_holders(
        job(),
        &[
            ("index", 300 * MIB),
            ("distances", 200 * MIB),
            ("weights", 100 * MIB),
        ],
    );
}

#[test]
fn fit_looks_beyond_the_default_card() {
    let answer = run("fit --json", log(&[("allocate", 0x100, 3 << 40, "")])).json(0);
    assert_eq!(answer["smallest_bytes"], 3u64 << 40);
    let answer = run("fit --json", log(&[("allocate", 0x100, 65 << 40, "")])).json(1);
    assert_eq!(answer["verdict"]["device_bytes"], 64u64 << 40);
}

#[test]
fn tags_cannot_steer_the_terminal() {
    let text = log(&[
        ("allocate", 1, MIB, "\x1b[2Ja\u{202e}"),
        ("allocate", 2, 9 * MIB, "\x1b[H"),
    ]);
    for output in [
        run("fit", &text).text(0),
        run("replay --capacity 4MiB", &text).text(1),
    ] {
        assert!(
            output.contains("[2Ja") && !output.contains(['\x1b', '\u{202e}']),
            "{output}"
        );
    }
}

#[test]
fn standard_input_is_read_once() {
    let zipped = file(gzip(job()));
    let piped = Run::of(
        weir()
            .args(["fit", "-"])
            .stdin(File::open(zipped.path()).unwrap()),
    );
    assert!(
        piped
            .stderr
            .lines()
            .all(|line| line.starts_with("weir: note:")),
        "a progress bar belongs on a terminal only"
    );
    assert_eq!(piped.text(0), run("fit", job()).text(0));
}

#[test]
fn replays_write_nothing_to_the_log_folder() {
    let folder = tempfile::tempdir().unwrap();
    Run::of(
        weir()
            .arg("fit")
            .arg(file(job()).path())
            .env("WEIR_LOG_DIR", folder.path()),
    )
    .text(0);
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}

#[test]
fn doctor_needs_no_gpu_and_shows_the_options_in_force() {
    let doctor = |arguments: &[&str]| {
        let variables = [("WEIR_GPU_LIMIT", "3GiB"), ("WEIR_LOG_DIR", "/var/tmp")];
        Run::of(weir().arg("doctor").args(arguments).envs(variables))
    };
    let text = doctor(&[]).text(0);
    assert_contains(&text.to_lowercase(), &["driver", "gpu", "cupti"]);
    assert_contains(&text, &["WEIR_GPU_LIMIT", "3GiB", "/var/tmp"]);
    assert_contains(&doctor(&["--json"]).json(0).to_string(), &["3GiB"]);
}
