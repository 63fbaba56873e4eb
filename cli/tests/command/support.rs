use std::fmt::Write as _;
use std::io::Write as _;
use std::process::Command;

use flate2::{Compression, write::GzEncoder};
use serde_json::Value;
use tempfile::NamedTempFile;

pub const MIB: u64 = 1 << 20;
pub const HEADER: &str = "Thread,Time,Action,Pointer,Size,Stream,Tag\n";

pub struct Run {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Run {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        Self {
            status: output.status.code(),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }

    #[track_caller]
    pub fn text(self, status: i32) -> String {
        assert_eq!(self.status, Some(status), "{}{}", self.stdout, self.stderr);
        self.stdout
    }

    #[track_caller]
    pub fn json(self, status: i32) -> Value {
        serde_json::from_str(&self.text(status)).unwrap()
    }

    #[track_caller]
    pub fn assert_error(self, parts: &[&str]) {
        assert_contains(&self.stderr, parts);
        assert_eq!(self.text(2), "");
    }
}

pub fn weir() -> Command {
    Command::new(env!("CARGO_BIN_EXE_weir"))
}

/// Its name has no extension: only the content can tell what it is.
pub fn file(content: impl AsRef<[u8]>) -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(content.as_ref()).unwrap();
    file
}

pub fn run(arguments: &str, content: impl AsRef<[u8]>) -> Run {
    Run::of(weir().args(arguments.split(' ')).arg(file(content).path()))
}

#[track_caller]
pub fn replay(content: impl AsRef<[u8]>) -> Value {
    run("replay --json", content).json(0)
}

#[track_caller]
pub fn assert_refused(content: impl AsRef<[u8]>, parts: &[&str]) {
    run("replay --json", content).assert_error(parts);
}

#[track_caller]
pub fn assert_contains(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}

#[track_caller]
pub fn assert_note(answer: &Value, part: &str) {
    assert_contains(&answer["notes"].to_string(), &[part]);
}

/// The holders at the peak, largest first.
#[track_caller]
pub fn assert_holders(content: impl AsRef<[u8]>, expected: &[(&str, u64)]) {
    let answer = run("fit --json", content).json(0);
    let holders: Vec<_> = (answer["holders"].as_array().unwrap().iter())
        .map(|holder| {
            (
                holder["name"].as_str().unwrap(),
                holder["bytes"].as_u64().unwrap(),
            )
        })
        .collect();
    assert_eq!(holders, expected);
}

pub fn gzip(content: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(content.as_ref()).unwrap();
    encoder.finish().unwrap()
}

/// A Weir log, from (action, pointer, size, tag).
pub fn log(rows: &[(&str, u64, u64, &str)]) -> String {
    let mut text = HEADER.to_string();
    for (at, (action, pointer, bytes, tag)) in rows.iter().enumerate() {
        writeln!(
            text,
            "7,12:00:00.{at:06},{action},{pointer:#x},{bytes},0,{tag}"
        )
        .unwrap();
    }
    text
}

/// A seeded log of blocks of all sizes, and the live bytes after each row.
pub fn random_log(seed: u64, operations: usize) -> (String, Vec<u64>) {
    let mut random = fastrand::Rng::with_seed(seed);
    let (mut rows, mut live, mut totals) = (Vec::new(), Vec::new(), Vec::new());
    for pointer in (1..=operations as u64).map(|at| at << 32) {
        if random.usize(..80) < live.len() {
            let (pointer, bytes) = live.swap_remove(random.usize(..live.len()));
            rows.push(("free", pointer, bytes, ""));
        } else {
            let scale = random.u32(8..29);
            let bytes = random.u64(1..1 << scale);
            live.push((pointer, bytes));
            rows.push((
                "allocate",
                pointer,
                bytes,
                ["", "a", "b", "c/d"][random.usize(..4)],
            ));
        }
        totals.push(live.iter().map(|(_, bytes)| bytes).sum());
    }
    (log(&rows), totals)
}

/// A log of version 2. Each row is "action pointer MiB", and then any of "stream=", "tag=",
/// "source=", "reuse=", "graph=", "arena=" and "notes=", where a `+` stands for a space.
pub fn log_2<Row: AsRef<str>>(rows: impl IntoIterator<Item = Row>) -> String {
    let mut text = HEADER.replace('\n', ",Source,Reuse,Graph,Arena,Notes\n");
    for row in rows {
        let words: Vec<_> = row
            .as_ref()
            .split(' ')
            .map(|word| word.replace('+', " "))
            .collect();
        let cell = |key: &str| {
            words
                .iter()
                .find_map(|word| word.strip_prefix(key))
                .unwrap_or("")
        };
        let cells = [
            "stream=", "tag=", "source=", "reuse=", "graph=", "arena=", "notes=",
        ]
        .map(cell);
        let [pointer, bytes] = [1, 2].map(|at| words[at].parse::<u64>().unwrap() * MIB);
        writeln!(
            text,
            "7,12:00:00.000000,{},{pointer:#x},{bytes},0{}",
            words[0],
            cells.join(",")
        )
        .unwrap();
    }
    text
}
