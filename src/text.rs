//! Sizes and users' names, as messages and reports show them.

use std::borrow::Cow;
use std::fmt::{self, Write};
use std::hash::{DefaultHasher, Hasher};

/// Shows a size in binary units: "512 B", "2.00 MiB".
#[derive(Clone, Copy)]
pub struct Bytes(pub u64);

impl Bytes {
    fn scaled(self) -> (f64, &'static str) {
        let power = self.0.max(1).ilog2() / 10;
        let unit = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"][power as usize];
        (self.0 as f64 / (1u64 << (10 * power)) as f64, unit)
    }
}

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (number, unit) = self.scaled();
        let decimals = if self.0 < 1024 { 0 } else { 2 };
        f.pad(&format!("{number:.decimals$} {unit}"))
    }
}

/// Any bytes as one line of UTF-8, distinct for distinct bytes: a backslash is doubled, and the
/// bytes of control characters and of invalid sequences become `\xNN`.
pub fn printable(name: &[u8]) -> String {
    fn escape(out: &mut String, bytes: &[u8]) {
        for byte in bytes {
            let _ = write!(out, "\\x{byte:02x}");
        }
    }
    let mut out = String::with_capacity(name.len());
    for chunk in name.utf8_chunks() {
        for character in chunk.valid().chars() {
            match character {
                '\\' => out.push_str("\\\\"),
                c if c.is_control() => escape(&mut out, c.encode_utf8(&mut [0; 4]).as_bytes()),
                c => out.push(c),
            }
        }
        escape(&mut out, chunk.invalid());
    }
    out
}

/// What the caller typed, short enough for a message, in quotes.
pub fn quoted(text: impl AsRef<[u8]>) -> String {
    const SHOWN: usize = 80;
    let text = text.as_ref();
    let kept = character_start(text, SHOWN);
    let more = if kept < text.len() { "..." } else { "" };
    format!("\"{}{more}\"", printable(&text[..kept]))
}

/// Cuts `name` to at most `limit` bytes (32 or more). A cut name ends in `~` and a hash of the
/// whole, so names that differ only past the cut stay apart.
pub fn cut(name: &[u8], limit: usize) -> Cow<'_, [u8]> {
    if name.len() <= limit {
        return Cow::Borrowed(name);
    }
    let mut hasher = DefaultHasher::new();
    hasher.write(name);
    let suffix = format!("~{:016x}", hasher.finish());
    let kept = character_start(name, limit - suffix.len());
    Cow::Owned([&name[..kept], suffix.as_bytes()].concat())
}

/// The place at or just before `at` where a cut splits no UTF-8 character.
pub fn character_start(text: &[u8], at: usize) -> usize {
    if at >= text.len() {
        return text.len();
    }
    let is_start = |&place: &usize| text[place] & 0xc0 != 0x80;
    (at.saturating_sub(3)..=at).rfind(is_start).unwrap_or(at)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_use_binary_units() {
        let shown = [0, 1023, 1024, 4_977_672_800, u64::MAX].map(|n| Bytes(n).to_string());
        assert_eq!(
            shown,
            ["0 B", "1023 B", "1.00 KiB", "4.64 GiB", "16.00 EiB"]
        );
    }

    #[test]
    fn an_escape_differs_from_its_spelling() {
        assert_eq!(printable(b"\xff\n\xc3\xa9"), "\\xff\\x0aé");
        assert_eq!(printable(b"\\xff"), "\\\\xff");
    }

    #[test]
    fn cut_names_stay_apart_and_whole() {
        let (a, b) = ("é".repeat(100) + "a", "é".repeat(100) + "b");
        let (cut_a, cut_b) = (cut(a.as_bytes(), 64), cut(b.as_bytes(), 64));
        assert_ne!(cut_a, cut_b);
        assert!(cut_a.len() <= 64 && str::from_utf8(&cut_a).is_ok());
        assert_eq!(cut(&cut_a, 64), cut_a);
    }
}
