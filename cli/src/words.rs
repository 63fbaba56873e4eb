//! Numbers and users' text, as people read them.

use bytesize::ByteSize;
use num_format::{Locale, ToFormattedString};

pub const MIB: u64 = 1 << 20;

pub fn size(bytes: u64) -> String {
    format!("{:.2}", ByteSize(bytes).display().iec())
}

pub fn number(value: u64) -> String {
    value.to_formatted_string(&Locale::en)
}

/// "1 block", "1,024 blocks".
pub fn count(value: u64, noun: &str) -> String {
    format!(
        "{} {noun}{}",
        number(value),
        if value == 1 { "" } else { "s" }
    )
}

pub fn share(part: u64, whole: u64) -> String {
    format!("{:.1}%", 100.0 * part as f64 / whole.max(1) as f64)
}

/// Keeps valid UTF-8 and spells out other bytes, so that distinct names stay distinct.
pub fn decode(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    text
}

/// At most `limit` characters of `text`, with none that could steer a terminal or reorder a line.
pub fn printable(text: &str, limit: usize) -> String {
    let mut shown = String::new();
    let mut characters = text.chars();
    for character in characters.by_ref().take(limit) {
        let reorders = matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if character.is_control() || reorders {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    if characters.next().is_some() {
        shown.push('…');
    }
    shown
}

/// A piece of a file, for an error message.
pub fn quote(bytes: &[u8]) -> String {
    let start = &bytes[..bytes.len().min(256)];
    format!("\"{}\"", printable(&decode(start), 60))
}
