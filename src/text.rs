//! Sizes and users' names, as messages and reports show them.

use std::borrow::Cow;
use std::fmt::{self, Write};

use siphasher::sip::SipHasher13;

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
    escaped(name, |character, _| match character {
        '\\' => Escape::Twice,
        _ if character.is_control() => Escape::InHex,
        _ => Escape::No,
    })
}

pub enum Escape {
    No,
    Twice,
    /// Each byte as `\xNN`.
    InHex,
}

/// Bytes that are not UTF-8 become `\xNN`. `how` gets each character, and the text from there on.
pub fn escaped(name: &[u8], how: impl Fn(char, &str) -> Escape) -> String {
    fn in_hex(out: &mut String, bytes: &[u8]) {
        for byte in bytes {
            let _ = write!(out, "\\x{byte:02x}");
        }
    }
    let mut out = String::with_capacity(name.len());
    for chunk in name.utf8_chunks() {
        for (at, character) in chunk.valid().char_indices() {
            let rest = &chunk.valid()[at..];
            match how(character, rest) {
                Escape::No => out.push(character),
                Escape::Twice => out.extend([character; 2]),
                Escape::InHex => in_hex(&mut out, &rest.as_bytes()[..character.len_utf8()]),
            }
        }
        in_hex(&mut out, chunk.invalid());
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
    let suffix = format!("~{:016x}", SipHasher13::new().hash(name));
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

    #[test]
    fn the_hash_is_the_one_in_stored_logs() {
        assert!(cut(&[b'x'; 300], 255).ends_with(b"x~2f58903130dc04e4"));
    }
}
