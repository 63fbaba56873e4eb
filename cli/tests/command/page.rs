//! The report as a file. ../browser.py opens it.

use crate::support::*;

#[test]
fn tags_stay_text() {
    let tag = "</title></svg><script>alert(1)</script><img src=x onerror=alert(1)>&amp;";
    let text = log(&[
        ("allocate", 0x100, 8 * MIB, tag),
        ("allocate", 0x200, 8 * MIB, tag),
    ]);
    for page in [
        run("report -o -", &text).text(0),
        run("report -o - --capacity 10MiB", &text).text(1),
    ] {
        assert_contains(&page, &["&lt;script&gt;alert(1)", "&amp;amp;"]);
        assert!(!page.contains("<script") && !page.contains("<img"));
    }
}

#[test]
fn a_failure_is_mapped_at_its_own_moment() {
    let text = log(&[
        ("allocate", 0x100, 60 * MIB, "earlier"),
        ("free", 0x100, 60 * MIB, "earlier"),
        ("allocate", 0x100, 20 * MIB, "present"),
        ("allocate", 0x200, 90 * MIB, ""),
        ("free", 0x100, 20 * MIB, "present"),
    ]);
    let page = run("report -o - --capacity 100MiB", text).text(1);
    assert_contains(
        &page,
        &[
            "does not fit",
            "20.00 MiB in 1 block, at operation 4",
            "present",
        ],
    );
    assert!(!page.contains("<bdi>earlier"));
}

#[test]
fn the_page_does_not_grow_with_the_trace() {
    let tags: Vec<String> = (0..30_000)
        .map(|at| format!("{}{at}", "&".repeat(60)))
        .collect();
    let rows: Vec<_> = (tags.iter().zip(1..))
        .map(|(tag, at)| {
            (
                "allocate",
                at,
                if at % 10 == 0 { 65_536 } else { 256 },
                tag.as_str(),
            )
        })
        .collect();
    let page = run("report -o -", log(&rows)).text(0);
    assert_contains(&page, &["30,000 blocks", "(29,976 others)"]);
    assert!(page.len() < 5_000_000, "{}", page.len());
}

#[test]
fn no_file_is_lost_to_a_slip() {
    let text = log(&[("allocate", 0x100, MIB, "")]);
    let (trace, bad) = (file(&text), file("nonsense"));
    let report = |from, to| Run::of(weir().arg("report").arg(from).arg("-o").arg(to));
    report(trace.path(), trace.path()).assert_error(&["the trace itself"]);
    report(bad.path(), trace.path()).assert_error(&["not a trace"]);
    assert_eq!(std::fs::read_to_string(trace.path()).unwrap(), text);

    report(trace.path(), "/no/such/page.html".as_ref()).assert_error(&["/no/such/page.html"]);
    report(trace.path(), bad.path()).text(0);
    assert!(
        std::fs::read_to_string(bad.path())
            .unwrap()
            .starts_with("<!DOCTYPE html>")
    );
}
