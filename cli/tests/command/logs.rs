use std::ffi::{CStr, CString};
use std::ptr::null_mut;

use serde_json::json;

use crate::support::*;

#[test]
fn a_programs_own_log_replays_to_its_peaks() {
    let log = file("");
    let path = CString::new(log.path().to_str().unwrap()).unwrap();
    let tags: [&CStr; 6] = [
        c"=SUM(A1)",
        c"'quoted'",
        c"a,\"b\"\nc",
        c"\xff\xfe",
        c"model/kv",
        c" -C:\\x41",
    ];
    let mut random = fastrand::Rng::with_seed(3);
    let mut stats = weir::weir_stats::default();
    // SAFETY: a live pool, its own blocks, C strings and places for results.
    unsafe {
        let (mut pool, mut live) = (null_mut(), Vec::new());
        assert_eq!(
            weir::weir_pool_create(c"virtual".as_ptr(), c"".as_ptr(), &mut pool),
            0
        );
        assert_eq!(weir::weir_pool_log_to(pool, path.as_ptr()), 0);
        for _ in 0..2000 {
            let mut block = null_mut();
            if random.usize(..200) < live.len() {
                block = live.swap_remove(random.usize(..live.len()));
                assert_eq!(weir::weir_pool_free(pool, block, null_mut()), 0);
            } else {
                weir::weir_tag_set(random.choice(tags).unwrap().as_ptr());
                let bytes = random.usize(1..1 << 26);
                assert_eq!(
                    weir::weir_pool_alloc(pool, bytes, null_mut(), &mut block),
                    0
                );
                live.push(block);
            }
        }
        weir::weir_pool_stats(pool, &mut stats, size_of::<weir::weir_stats>());
        assert_ne!(
            weir::weir_pool_alloc(pool, 1 << 41, null_mut(), &mut null_mut()),
            0
        );
        assert_eq!(weir::weir_pool_log_to(pool, null_mut()), 0);
    }
    let log = std::fs::read(log.path()).unwrap();
    let answer = run("replay --json", &log).json(1);
    assert_eq!(answer["peak_allocated_bytes"], stats.peak_allocated_bytes);
    assert_eq!(answer["peak_reserved_bytes"], stats.peak_reserved_bytes);
    assert_note(&answer, "1 request that failed");

    let answer = run("fit --json", &log).json(0);
    let holders = answer["holders"].as_array().unwrap();
    let mut names: Vec<_> = holders
        .iter()
        .map(|holder| holder["name"].as_str().unwrap())
        .collect();
    names.sort();
    assert_eq!(
        names,
        [
            " -C:\\x41",
            "'quoted'",
            "=SUM(A1)",
            "\\xff\\xfe",
            "a,\"b\"\nc",
            "model/kv"
        ]
    );
}

#[test]
fn rmm_logs_have_failures_and_null_pointers() {
    let answer = replay(
        "Thread,Time,Action,Pointer,Size,Stream\n\
         4242,23:59:59.000001,allocate,0x7f00,1000,0x0\n\
         4242,23:59:59.000002,allocate,(nil),0,(nil)\n\
         4243,23:59:59.000003,allocate,(nil),0,55d1e0\n\
         4243,23:59:59.000004,allocate failure,(nil),4294967296,55d1e0\n\
         4243,23:59:59.000004,allocate,(nil),8192,55d1e0\n\
         4242,00:00:00.000005,free,(nil),0,0\n\
         4242,00:00:00.000006,free,0x9900,512,0\n\
         4242,00:00:00.000007,allocate,0x8f00,24,0\n\
         4242,00:00:00.000008,free,0x7f00,1000,0\n",
    );
    assert_eq!(answer["format"], "RMM log");
    assert_eq!(answer["peak_allocated_bytes"], 1024);
    assert_eq!(answer["operations"], 3);
    assert_note(&answer, "2 requests");
    assert_note(&answer, "for 4.00 GiB");
    assert_note(&answer, "1 free (512 B in all)");
}

fn each_line(text: &str, change: impl Fn(&str) -> String) -> String {
    text.lines().map(|line| change(line) + "\n").collect()
}

fn each_row(text: &str, change: impl Fn(&mut Vec<String>)) -> String {
    let rows = each_line(&text[HEADER.len()..], |line| {
        let mut cells = line.split(',').map(String::from).collect();
        change(&mut cells);
        cells.join(",")
    });
    format!("{HEADER}{rows}")
}

#[test]
fn spreadsheets_and_windows_change_nothing() {
    let (clean, _) = random_log(1, 200);
    let windows = clean.replace('\n', "\r\n");
    let utf16 = |bytes: fn(u16) -> [u8; 2]| -> Vec<u8> {
        let text = format!("\u{feff}{}", windows.replace(',', "\t"));
        text.encode_utf16().flat_map(bytes).collect()
    };
    let (head, tail) = clean.split_at(1000);
    let variants: Vec<Vec<u8>> = vec![
        windows.clone().into(),
        clean.replace('\n', "\r").into(),
        clean.replace('\n', "\r\r\n").into(),
        format!("\u{feff}{windows}\x1a").into(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
        gzip(utf16(u16::to_le_bytes)),
        [gzip(head), gzip(tail)].concat(),
        format!("sep=;\r\n{}", windows.replace(',', ";")).into(),
        format!("[Run 5] \"big,,,\n,,,\n\n{clean},,,,,,\n\n").into(),
        each_line(&clean, |line| {
            format!("\"{}\"\r", line.replace(',', "\",\""))
        })
        .into(),
        clean.replace(',', ", ").into(),
        each_line(&clean, |line| format!("9,{line},,")).into(),
        each_line(&clean, |line| line.trim_end_matches(',').into()).into(),
        each_line(&clean, |line| {
            line.split(',').rev().collect::<Vec<_>>().join(",")
        })
        .into(),
        clean.replace(HEADER, &HEADER.to_lowercase()).into(),
        each_row(&clean, |cells| cells[0] = "1.40573E+14".into()).into(),
        each_row(&clean, |cells| cells[1] = "00:00.0".into()).into(),
        each_row(&clean, |cells| cells[4] += ".0").into(),
        each_row(&clean, |cells| cells[5] = "5.50E+101".into()).into(),
    ];
    let expected = run("fit --json", &clean).json(0);
    for (at, variant) in variants.iter().enumerate() {
        assert_eq!(run("fit --json", variant).json(0), expected, "variant {at}");
    }
}

#[test]
fn a_log_cut_anywhere_in_a_line_is_read_up_to_it_with_a_note() {
    let whole = log(&[
        ("allocate", 0x100, 1000, "a"),
        ("allocate", 0x200, 123456, "\"b,c\""),
    ]);
    let start = whole.rfind("7,12").unwrap();
    for end in start + 1..whole.len() {
        let answer = replay(&whole[..end]);
        assert_note(&answer, "line 3");
        assert_note(&answer, "cut off");
        // From Stream on, a row cannot be told from a whole one that lacks its line end.
        let looks_whole = [",0", ",0,", "c\""]
            .iter()
            .any(|ending| whole[..end].ends_with(ending) && whole[start..end].contains("123456"));
        let peak = if looks_whole { 124_456 } else { 1000 };
        assert_eq!(
            answer["peak_allocated_bytes"],
            peak,
            "{:?}",
            &whole[start..end]
        );
    }
    let zero_filled = [&whole.as_bytes()[..start + 30], &[0; 5000]].concat();
    assert_eq!(replay(zero_filled)["peak_allocated_bytes"], 1000);
}

#[test]
fn cut_off_gzip_is_read_as_far_as_it_goes() {
    let (text, totals) = random_log(2, 5000);
    let zipped = gzip(text);
    for (end, least) in [(zipped.len() / 2, 2000), (zipped.len() - 4, 5000)] {
        let answer = replay(&zipped[..end]);
        let operations = answer["operations"].as_u64().unwrap() as usize;
        assert!(operations >= least, "{operations}");
        assert_eq!(
            answer["peak_allocated_bytes"],
            *totals[..operations].iter().max().unwrap()
        );
        assert_note(&answer, "cut off");
    }
    assert_refused(&zipped[..12], &["gzip", "cut off"]);

    let mut damaged = zipped.clone();
    damaged[zipped.len() - 6] ^= 1;
    assert_refused(damaged, &["gzip", "damaged"]);
}

#[test]
fn a_bad_row_is_named_by_line_and_cause() {
    let before = log(&[("allocate", 0x100, 512, "\"two\nlines\"")]) + "\n";
    for (row, cause) in [
        ("1,t,allocate,0x200,lots,0,", "Size is \"lots\""),
        ("1,t,allocate,0x200,-512,0,\"x\ny\"", "Size is \"-512\""),
        (
            "1,t,allocate,0x200,1.37439E+11,0,",
            "spreadsheet has rounded",
        ),
        ("1,t,allocate,0x200,18446744073709551616,0,", "below 2^64"),
        (
            "1,t,allocate,0x200,18446744073709551615,0,",
            "past the limit of 1.00 PiB",
        ),
        ("1,t,allocate,0xZZ,512,0,", "Pointer is \"0xZZ\""),
        (
            "1,t,\x1b[2Jgrow,0x200,512,0,",
            "Action is \"\\u{1b}[2Jgrow\"",
        ),
        ("1,t,allocate,0x100,512,0,", "0x100 is allocated again"),
        ("1,t,allocate,0x200,51", "5 cells"),
        ("1,t,allocate,0x200,5121,t,free,0x100,512,0,", "11 cells"),
        ("1,t,allocate,0x200,512,0,\"open", "never closed"),
    ] {
        let text = format!("{before}{row}\n1,t,free,0x100,512,0,\n");
        assert_refused(&text, &["line 5:", cause]);
        assert_refused(text.replace('\n', "\r\n"), &["line 5:", cause]);
    }
}

#[test]
fn a_log_with_no_rows_needs_nothing() {
    for text in [HEADER, HEADER.trim_end()] {
        let answer = replay(text);
        assert_eq!(answer["peak_allocated_bytes"], 0);
        assert_eq!(answer["notes"], json!(["the file holds no allocations"]));
        assert_holders(text, &[]);
        assert_contains(&run("report -o -", text).text(0), &["0 operations"]);
    }
}

#[test]
fn other_files_are_told_what_was_expected() {
    assert_refused("", &["empty"]);
    assert_refused(
        "Thread,Time,Action,Address,Size\n",
        &["line 1", "Address", "Pointer"],
    );
    assert_refused(b"PK\x03\x04\x14\0", &["zip", "CSV"]);
    assert_refused(b"\x7fELF\x02\x01\0\0", &["not a trace"]);
    assert_refused("{\"a\": 1}", &["traceEvents", "segments"]);
    Run::of(weir().args(["replay", "/no/such/trace"])).assert_error(&["/no/such/trace"]);
}

/// The library wrote this file in version 1 of the format. It must never be edited.
#[test]
fn a_stored_log_of_version_1_opens_whole() {
    let stored = include_bytes!("../stored/log-1.csv");
    let answer = replay(stored);
    assert_eq!(answer["operations"], 7);
    assert_eq!(answer["peak_allocated_bytes"], 14 * MIB + 1000);
    assert_note(&answer, "1 request that failed");
    assert_note(&answer, "version 1 does not say");
    let holders = [
        ("model/kv", 8 * MIB),
        ("=a,\"b\"", 4 * MIB),
        ("é\\\n\\xff", 2 * MIB),
        ("(untagged)", 1000),
    ];
    assert_holders(stored, &holders);
}

/// The same for version 2.
#[test]
fn a_stored_log_of_version_2_opens_whole() {
    let stored = include_bytes!("../stored/log-2.csv");
    let answer = run("replay --json", stored).json(1);
    assert_eq!(answer["failed_request"]["limit_bytes"], 64 * MIB);
    let holders = [
        ("model", 14 * MIB),
        ("main (stored.c:20)", 8 * MIB),
        ("(held for graphs)", 4 * MIB),
    ];
    assert_holders(stored, &holders);
}
