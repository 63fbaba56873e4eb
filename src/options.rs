//! The "key=value,key=value" language of options and environment variables.

use std::fmt;
use std::time::Duration;

use crate::error::{Error, Result};
use crate::text::quoted;

/// Bytes, or a share of a device whose size is known only later.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Size {
    Bytes(u64),
    /// In parts per [`Size::WHOLE`].
    Share(u64),
}

impl Size {
    const WHOLE: u64 = 100_000_000_000;

    pub const fn percent(percent: u64) -> Self {
        Self::Share(percent * (Self::WHOLE / 100))
    }

    pub fn of(self, device_bytes: u64) -> u64 {
        match self {
            Self::Bytes(bytes) => bytes,
            Self::Share(share) => {
                (u128::from(device_bytes) * u128::from(share) / u128::from(Self::WHOLE)) as u64
            }
        }
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Bytes(bytes) if bytes.is_multiple_of(1 << 20) => write!(f, "{}MiB", bytes >> 20),
            Self::Bytes(bytes) => write!(f, "{bytes}B"),
            Self::Share(share) => write!(f, "{}%", share as f64 / (Self::WHOLE / 100) as f64),
        }
    }
}

/// Calls `set` with each key, in lower case, and its value. Errors come back naming the option.
pub fn read(
    text: &str,
    keys: &[&str],
    mut set: impl FnMut(&str, &str) -> Result<()>,
) -> Result<()> {
    for item in text.split(',').map(str::trim).filter(|i| !i.is_empty()) {
        let (key, value) = item.split_once('=').unwrap_or((item, ""));
        let (key, value) = (key.trim().to_ascii_lowercase(), value.trim());
        if !keys.contains(&key.as_str()) {
            return Err(Error::invalid(format_args!(
                "unknown option {}; options are written key=value, and the keys are {}",
                quoted(key),
                keys.join(", ")
            )));
        }
        set(&key, value).map_err(|error| error.at(format_args!("option {key}")))?;
    }
    Ok(())
}

/// Parses an environment variable, unless it is unset or blank. Errors come back naming it.
pub fn from_environment<T>(name: &str, parse: impl FnOnce(&str) -> Result<T>) -> Result<Option<T>> {
    let value = std::env::var_os(name).unwrap_or_default();
    match value.to_string_lossy().trim() {
        "" => Ok(None),
        text => parse(text)
            .map(Some)
            .map_err(|error| error.at(format_args!("${name}"))),
    }
}

fn refuse(value: &str, why: &str) -> Error {
    match value {
        "" => Error::invalid(format_args!("the value is empty; {why}")),
        _ => Error::invalid(format_args!("{} is refused; {why}", quoted(value))),
    }
}

/// The meaning of whichever word `value` is, in any letter case.
pub fn choice<T: Copy>(value: &str, words: &[(&str, T)]) -> Result<T> {
    match words.iter().find(|(w, _)| value.eq_ignore_ascii_case(w)) {
        Some(&(_, meaning)) => Ok(meaning),
        None => {
            let words: Vec<_> = words.iter().map(|(word, _)| *word).collect();
            Err(refuse(value, &format!("use one of {}", words.join(", "))))
        }
    }
}

pub fn switch(value: &str) -> Result<bool> {
    let words = ["on", "off", "true", "false", "1", "0"];
    choice(value, &words.map(|w| (w, matches!(w, "on" | "true" | "1"))))
}

pub fn on_off(switch: bool) -> &'static str {
    if switch { "on" } else { "off" }
}

pub fn seconds(value: &str) -> Result<Duration> {
    let (number, unit) = split_number(value);
    let nanoseconds = scale(number, 1_000_000_000).filter(|_| matches!(&*unit, "" | "s"));
    let why = "give seconds from 0 to 18000000000, such as 30 or 0.5";
    (nanoseconds.map(Duration::from_nanos)).ok_or_else(|| refuse(value, why))
}

pub fn size(value: &str) -> Result<Size> {
    const EXAMPLES: &str = "give a size such as 1.5GiB, 500MB, 4096B or 80%";
    let (number, unit) = split_number(value);
    if number.parse::<f64>().is_err() {
        return Err(refuse(value, EXAMPLES));
    }
    if unit == "%" {
        let share = scale(number, Size::WHOLE / 100).filter(|&share| share <= Size::WHOLE);
        return (share.map(Size::Share)).ok_or_else(|| refuse(value, "a share is at most 100%"));
    }
    let mut letters = unit.chars();
    let prefix = letters.next().unwrap_or('b');
    let power = "bkmgtp".find(prefix).map(|power| power as u32);
    let factor = match (power, letters.as_str()) {
        (Some(0), "") => 1,
        (Some(power @ 1..), "b") => 1000u64.pow(power),
        (Some(power @ 1..), "ib") => 1024u64.pow(power),
        (Some(1..), "" | "i") => {
            let letter = prefix.to_ascii_uppercase();
            let why = format!("write {number}{letter}B (decimal) or {number}{letter}iB (binary)");
            return Err(refuse(value, &why));
        }
        _ => return Err(refuse(value, EXAMPLES)),
    };
    if factor == 1 && number.contains('.') {
        return Err(refuse(value, &format!("bytes are whole: {EXAMPLES}")));
    }
    match scale(number, factor) {
        None => Err(refuse(value, "a size overflows at 16 EiB")),
        Some(1..=100) if unit.is_empty() => {
            let why = format!("write {number}% for a share of the device, or {number}B for bytes");
            Err(refuse(value, &why))
        }
        Some(bytes) => Ok(Size::Bytes(bytes)),
    }
}

/// The leading digits and points, and the unit after them in lower case.
fn split_number(value: &str) -> (&str, String) {
    let unit = value.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
    let number = &value[..value.len() - unit.len()];
    (number, unit.trim().to_ascii_lowercase())
}

/// A decimal number times `factor`, rounded down. In integers, since 4.35 × 100 is not 435 in
/// floating point.
fn scale(number: &str, factor: u64) -> Option<u64> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if fraction.contains('.') {
        return None;
    }
    let fraction = &fraction[..fraction.len().min(18)];
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let scaled = digits.checked_mul(factor.into())? / 10u128.pow(fraction.len() as u32);
    scaled.try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_exact() {
        for (text, bytes) in [
            ("0", 0),
            ("101", 101),
            ("1B", 1),
            ("500MB", 500_000_000),
            ("4.35kb", 4350),
            ("2 GiB", 2 << 30),
            ("1.5gib", 3 << 29),
            (".5MiB", 1 << 19),
            ("18446744073709551615", u64::MAX),
            ("80%", 800),
            ("12.5 %", 125),
            ("100%", 1000),
        ] {
            assert_eq!(size(text).unwrap().of(1000), bytes, "{text}");
        }
    }

    #[test]
    fn doubtful_sizes_say_what_would_do() {
        for (text, hint) in [
            ("2G", "2GiB"),
            ("80", "80%"),
            ("0.8", "80%"),
            ("101%", "100%"),
            ("", "empty"),
            ("-1", "500MB"),
            ("1e9", "500MB"),
            ("1.2.3MB", "500MB"),
            ("1é", "500MB"),
            ("18446744073709551616", "overflows"),
            ("99999999TiB", "overflows"),
        ] {
            let message = size(text).unwrap_err().to_string();
            assert!(message.contains(hint), "{text}: {message}");
        }
    }

    #[test]
    fn keys_ignore_case_and_spaces() {
        let mut seen = Vec::new();
        let result = read(" Peers = ON ,,peers=0,", &["peers"], |_, value| {
            seen.push(switch(value)?);
            Ok(())
        });
        assert!(result.is_ok() && seen == [true, false]);
        let message = read("limt=1", &["limit"], |_, _| Ok(())).unwrap_err();
        assert!(message.to_string().contains("\"limt\""));
    }

    #[test]
    fn waits_are_seconds() {
        assert_eq!(seconds("0.25").unwrap(), Duration::from_millis(250));
        for bad in ["", "-1", "nan", "1e400", "5ms", "99999999999999999999"] {
            assert!(seconds(bad).is_err(), "{bad}");
        }
    }
}
