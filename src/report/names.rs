//! Users' names in formats that programs read.

use std::fmt::Write;

/// Any bytes as text, distinct for distinct bytes, and unchanged wherever that is possible: the
/// format's own escapes take care of quotes and backslashes.
///
/// Bytes that are not UTF-8 become `\xNN`. So does a backslash that would read as such an escape.
pub fn text(name: &[u8]) -> String {
    text_without(name, |_| false)
}

/// [`text`], with the characters that are `unwanted` escaped as well.
pub fn text_without(name: &[u8], unwanted: impl Fn(char) -> bool) -> String {
    let mut out = String::with_capacity(name.len());
    let escape = |out: &mut String, bytes: &[u8]| {
        for byte in bytes {
            let _ = write!(out, "\\x{byte:02x}");
        }
    };
    for chunk in name.utf8_chunks() {
        for (at, character) in chunk.valid().char_indices() {
            let rest = &chunk.valid().as_bytes()[at..];
            if unwanted(character) || reads_as_escape(rest) {
                escape(&mut out, &rest[..character.len_utf8()]);
            } else {
                out.push(character);
            }
        }
        escape(&mut out, chunk.invalid());
    }
    out
}

fn reads_as_escape(text: &[u8]) -> bool {
    let digits = text.strip_prefix(b"\\x").and_then(|rest| rest.get(..2));
    digits.is_some_and(|digits| digits.iter().all(u8::is_ascii_hexdigit))
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    #[test]
    fn valid_text_is_left_as_it_is() {
        for name in ["", "a\"b\\c\n\t", "C:\\xyz", "é😀\u{fffd}"] {
            assert_eq!(text(name.as_bytes()), name);
        }
        assert_eq!(text(b"a\xffb"), "a\\xffb");
    }

    #[test]
    fn no_two_short_names_meet() {
        const ALPHABET: &[u8] = b"\\xf5c\xff\x0f";
        let (mut names, mut seen) = (vec![Vec::new()], HashMap::new());
        while let Some(name) = names.pop() {
            if name.len() < 6 {
                names.extend(ALPHABET.iter().map(|&byte| [&name[..], &[byte]].concat()));
            }
            let shown = text_without(&name, char::is_control);
            assert_eq!(seen.insert(shown, name), None);
        }
    }
}
