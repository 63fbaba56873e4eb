//! Mends the invalid JSON that PyTorch's profiler writes.
//!
//! It prints names and paths with no escapes, and numbers as C does. It also gives each event
//! short lines of a fixed form, which show where a name ends. Longer lines pass unchanged.

use std::borrow::Cow;
use std::io::{self, BufRead, BufReader, Read};

use serde::de::IgnoredAny;

const LINE_BYTES: usize = 1 << 16;
const EVENT_START: &str = "\"ph\": \"X\", \"cat\": ";
const BEFORE_NAME: &str = ", \"name\": ";
const AFTER_NAME: &str = ", \"pid\": ";
const NOT_NUMBERS: [&str; 6] = ["inf", "Infinity", "nan", "NaN", "nan(ind)", "N/A"];

pub struct Repaired<R> {
    reader: BufReader<R>,
    line: Vec<u8>,
    /// How much of `line` has been read.
    taken: usize,
}

impl<R: Read> Repaired<R> {
    pub fn new(reader: R) -> Self {
        Self {
            reader: BufReader::with_capacity(LINE_BYTES, reader),
            line: Vec::new(),
            taken: 0,
        }
    }

    fn next_line(&mut self) -> io::Result<()> {
        let starts_line = self.line.last().is_none_or(|&byte| byte == b'\n');
        self.line.clear();
        self.taken = 0;
        let mut reader = self.reader.by_ref().take(LINE_BYTES as u64);
        reader.read_until(b'\n', &mut self.line)?;
        let is_event = (self.line.trim_ascii_start()).starts_with(EVENT_START.as_bytes());
        // A name can hold line ends.
        let mut searched = 0;
        while is_event && !String::from_utf8_lossy(&self.line[searched..]).contains(AFTER_NAME) {
            searched = self.line.len();
            if reader.read_until(b'\n', &mut self.line)? == 0 {
                break;
            }
        }
        if starts_line
            && let Ok(line) = str::from_utf8(&self.line)
            && line.ends_with('\n')
            && let Some(mended) =
                (is_event.then(|| escape_name(line)).flatten()).or_else(|| mend_values(line))
        {
            self.line = mended.into_bytes();
        }
        Ok(())
    }
}

impl<R: Read> Read for Repaired<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.taken == self.line.len() {
            self.next_line()?;
        }
        let bytes = (&self.line[self.taken..]).read(buffer)?;
        self.taken += bytes;
        Ok(bytes)
    }
}

/// Takes a name that is not a JSON string letter for letter.
fn escape_name(line: &str) -> Option<String> {
    let (start, rest) = line.split_once(BEFORE_NAME)?;
    let (quoted, end) = rest.split_once(AFTER_NAME)?;
    let name = quoted.strip_prefix('"')?.strip_suffix('"')?;
    // Another key may follow a valid name.
    serde_json::from_str::<IgnoredAny>(&format!("{{\"name\": {quoted}}}")).err()?;
    let name = serde_json::Value::from(name);
    Some(format!("{start}{BEFORE_NAME}{name}{AFTER_NAME}{end}"))
}

/// Doubles backslashes that start no escape, and writes null for what is not a number.
fn mend_values(line: &str) -> Option<String> {
    let mut mended = Cow::Borrowed(line);
    let (mut at, mut in_string) = (0, false);
    while let Some(&byte) = mended.as_bytes().get(at) {
        at += 1;
        match byte {
            b'"' => in_string = !in_string,
            b'\\' => {
                if !is_escape(&mended.as_bytes()[at..]) {
                    mended.to_mut().insert(at, '\\');
                }
                at += 1;
            }
            b':' if !in_string => {
                let end = mended[at..].find([',', '}', '"', ':', '\n']).unwrap_or(0);
                if NOT_NUMBERS.contains(&mended[at..at + end].trim().trim_start_matches('-')) {
                    mended.to_mut().replace_range(at..at + end, "null");
                }
            }
            _ => {}
        }
    }
    match mended {
        Cow::Borrowed(_) => None,
        Cow::Owned(mended) => Some(mended),
    }
}

fn is_escape(after_backslash: &[u8]) -> bool {
    match after_backslash {
        [b'u', rest @ ..] => {
            (rest.get(..4)).is_some_and(|hex| hex.iter().all(u8::is_ascii_hexdigit))
        }
        [letter, ..] => b"\"\\/bfnrt".contains(letter),
        [] => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn valid_json_passes_unchanged() {
        const PIECES: [&str; 10] = [
            "\\",
            "\"",
            "\n",
            "u",
            "é",
            ": inf,",
            "\u{1}",
            " ",
            BEFORE_NAME,
            AFTER_NAME,
        ];
        let mut random = fastrand::Rng::with_seed(1);
        for pieces in (0..500).map(|at| at % 9).chain([LINE_BYTES]) {
            let name: String = (0..pieces).map(|_| PIECES[random.usize(..10)]).collect();
            let name = serde_json::Value::from(name);
            let text = format!(
                "{{\n {EVENT_START}\"c\"{BEFORE_NAME}{name}{AFTER_NAME}1,\n{name}: {name}\n}}"
            );
            let mut passed = String::new();
            let mut reader = Repaired::new(text.as_bytes());
            reader.read_to_string(&mut passed).unwrap();
            assert_eq!(passed, text);
        }
    }
}
