//! Users' names in formats that programs read.

use crate::text::{Escape, escaped};

/// Any bytes as text, distinct for distinct bytes, and unchanged wherever that is possible: the
/// format's own escapes take care of quotes and backslashes.
///
/// Bytes that are not UTF-8 become `\xNN`. So does a backslash that would read as such an escape.
pub fn text(name: &[u8]) -> String {
    text_without(name, |_| false)
}

/// [`text`], with the characters that are `unwanted` escaped as well.
pub fn text_without(name: &[u8], unwanted: impl Fn(char) -> bool) -> String {
    escaped(name, |character, rest| {
        match unwanted(character) || reads_as_escape(rest.as_bytes()) {
            true => Escape::InHex,
            false => Escape::No,
        }
    })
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
