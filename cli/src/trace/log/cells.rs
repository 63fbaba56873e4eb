//! The cells of a log, as Weir and RMM write them and as spreadsheets write them back.

use std::borrow::Cow;
use std::hash::BuildHasher;

use anyhow::{Context, Result, bail, ensure};
use foldhash::fast::FixedState;

use crate::words::quote;

pub enum Action {
    Allocate,
    Free,
    Failure,
    Hold,
    End,
    Resize,
    Sleep,
}

pub fn action(cell: &[u8]) -> Result<Action> {
    let is = |word: &str| cell.eq_ignore_ascii_case(word.as_bytes());
    if is("allocate") || is("wake") {
        Ok(Action::Allocate)
    } else if is("free") || is("deallocate") {
        Ok(Action::Free)
    } else if is("allocate failure") {
        Ok(Action::Failure)
    } else if is("hold") {
        Ok(Action::Hold)
    } else if is("resize") {
        Ok(Action::Resize)
    } else if is("sleep") {
        Ok(Action::Sleep)
    } else if is("end") {
        Ok(Action::End)
    } else {
        bail!(
            "Action is {}, not allocate, free, allocate failure or another that Weir writes",
            quote(cell)
        )
    }
}

pub fn pointer(cell: &[u8]) -> Result<u64> {
    match cell {
        [b'0', b'x' | b'X', hex @ ..] => digits(hex, 16),
        _ if cell.eq_ignore_ascii_case(b"(nil)") => Some(0),
        _ => digits(cell, 16),
    }
    .with_context(|| format!("Pointer is {}, not a hexadecimal address", quote(cell)))
}

/// A handle only tells streams apart, so one that a spreadsheet took for a number will still do.
pub fn stream(cell: &[u8]) -> u64 {
    let is_zero = cell.iter().all(|byte| b"0.,".contains(byte));
    let as_name = || FixedState::default().hash_one(cell) >> 1;
    if is_zero {
        0
    } else {
        pointer(cell).unwrap_or_else(|_| as_name())
    }
}

/// Undoes what Weir does to a tag: an apostrophe keeps a spreadsheet from taking it for a formula,
/// a backslash is doubled, and a byte that is not text is `\xNN`.
pub fn tag(mut cell: &[u8]) -> Cow<'_, [u8]> {
    if let [b'\'', rest @ ..] = cell
        && let [b'=' | b'+' | b'-' | b'@' | b'\'', ..] = rest.trim_ascii_start()
    {
        cell = rest;
    }
    if !cell.contains(&b'\\') {
        return cell.into();
    }
    let mut tag = Vec::new();
    while let [first, rest @ ..] = cell {
        let escaped = match (first, rest) {
            (b'\\', [b'\\', after @ ..]) => Some((b'\\', after)),
            (b'\\', [b'x', high, low, after @ ..]) => {
                digits(&[*high, *low], 16).map(|byte| (byte as u8, after))
            }
            _ => None,
        };
        let (byte, after) = escaped.unwrap_or((*first, rest));
        tag.push(byte);
        cell = after;
    }
    tag.into()
}

fn digits(text: &[u8], radix: u32) -> Option<u64> {
    let value = text.iter().try_fold(0u64, |value, &byte| {
        value
            .checked_mul(radix.into())?
            .checked_add(char::from(byte).to_digit(radix)?.into())
    });
    value.filter(|_| !text.is_empty())
}

/// Reads `HH:MM:SS.ffffff`, across midnights. Times only label charts, so any other is ignored.
#[derive(Default)]
pub struct Clock {
    last_us: u64,
}

impl Clock {
    pub fn read(&mut self, cell: &[u8]) -> Option<u64> {
        const DAY_US: u64 = 86_400_000_000;
        let [
            h1,
            h2,
            b':',
            m1,
            m2,
            b':',
            s1,
            s2,
            b'.' | b':',
            ref fraction @ ..,
        ] = *cell
        else {
            return None;
        };
        let minutes = digits(&[h1, h2], 10)? * 60 + digits(&[m1, m2], 10)?;
        let seconds = minutes * 60 + digits(&[s1, s2], 10)?;
        let time_of_day =
            seconds * 1_000_000 + digits(fraction, 10).filter(|_| cell.len() == 15)?;
        let mut now = (self.last_us - self.last_us % DAY_US).checked_add(time_of_day)?;
        if now < self.last_us.saturating_sub(DAY_US / 2) {
            now = now.checked_add(DAY_US)?;
        }
        self.last_us = self.last_us.max(now);
        Some(now)
    }
}

/// Reads byte counts in any number format that has kept every digit.
pub struct Sizes {
    /// The mark between thousands, once the file has shown it.
    grouping: Option<char>,
}

impl Sizes {
    /// Where commas separate cells, they are not decimal marks.
    pub fn new(delimiter: u8) -> Self {
        Self {
            grouping: (delimiter == b',').then_some(','),
        }
    }

    pub fn read(&mut self, cell: &[u8]) -> Result<u64> {
        match digits(cell, 10) {
            Some(bytes) => Ok(bytes),
            None => self
                .read_formatted(String::from_utf8_lossy(cell).trim())
                .with_context(|| format!("Size is {}", quote(cell))),
        }
    }

    fn read_formatted(&mut self, text: &str) -> Result<u64> {
        const FIX: &str = "Use the original log, or save the column as plain whole numbers";
        let not_whole = || format!("not a whole number of bytes below 2^64. {FIX}");
        if let Some((mantissa, exponent)) = text.split_once(['e', 'E']) {
            let (whole, fraction) = mantissa.split_once(['.', ',']).unwrap_or((mantissa, ""));
            let exponent: usize = exponent.parse().ok().with_context(not_whole)?;
            ensure!(
                fraction.len() >= exponent,
                "a spreadsheet has rounded off its digits. {FIX}"
            );
            let (kept, rest) = fraction
                .split_at_checked(exponent)
                .with_context(not_whole)?;
            ensure!(is_zeros(rest), not_whole());
            return digits([whole, kept].concat().as_bytes(), 10).with_context(not_whole);
        }
        let whole = self
            .without_zero_fraction(text)
            .with_context(|| format!("its last digits could be thousands or decimals. {FIX}"))?;
        let Some(mark) = whole.chars().find(|c| !c.is_ascii_digit()) else {
            return digits(whole.as_bytes(), 10).with_context(not_whole);
        };
        let groups: Vec<&str> = whole.split(mark).collect();
        // Indian grouping has twos before the last three.
        let well_grouped = (mark.is_whitespace() || ",.'’\u{fffd}".contains(mark))
            && (1..=3).contains(&groups[0].len())
            && !groups[0].starts_with('0')
            && groups[1..]
                .iter()
                .all(|group| (2..=3).contains(&group.len()))
            && groups[groups.len() - 1].len() == 3;
        ensure!(well_grouped, not_whole());
        self.grouping = Some(mark);
        digits(groups.concat().as_bytes(), 10).with_context(not_whole)
    }

    /// Drops ".0" or ",00". `None` for "512.000", while nothing has shown what the mark means.
    fn without_zero_fraction<'a>(&self, text: &'a str) -> Option<&'a str> {
        let Some(at) = text
            .rfind(['.', ','])
            .filter(|&at| is_zeros(&text[at + 1..]))
        else {
            return Some(text);
        };
        let (whole, mark) = (&text[..at], char::from(text.as_bytes()[at]));
        let could_be_thousands = text.len() - at == 4 && whole.len() <= 3 && whole != "0";
        if whole.contains(mark) {
            Some(text)
        } else if could_be_thousands {
            self.grouping
                .filter(|&grouping| grouping == mark)
                .map(|_| text)
        } else {
            Some(whole)
        }
    }
}

fn is_zeros(text: &str) -> bool {
    text.bytes().all(|byte| byte == b'0')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_that_kept_their_digits_are_read() {
        let spellings = [
            "1048576",
            "1,048,576",
            "1.048.576",
            "1 048 576",
            "1\u{202f}048\u{202f}576",
            "1'048'576",
            "10,48,576",
            "1048576.0",
            "1048576,000",
            "1,048,576.00",
            "1.048.576,000",
            "1.048576E+06",
            "1,04857600e6",
        ];
        for text in spellings {
            assert_eq!(
                Sizes::new(b';').read(text.as_bytes()).unwrap(),
                1 << 20,
                "{text}"
            );
        }
    }

    #[test]
    fn sizes_that_would_be_guesses_are_refused() {
        let spellings = [
            "1.37439E+11",
            "512.000",
            "1.5",
            "0.512",
            "-512",
            "12,34",
            "4KiB",
            "",
            "1.55e1",
            "e0",
        ];
        for text in spellings {
            assert!(Sizes::new(b';').read(text.as_bytes()).is_err(), "{text}");
        }
    }

    #[test]
    fn the_file_settles_what_a_mark_means() {
        assert_eq!(Sizes::new(b',').read(b"512,000").unwrap(), 512_000);
        let mut sizes = Sizes::new(b';');
        assert_eq!(sizes.read(b"4.096").unwrap(), 4096);
        assert_eq!(sizes.read(b"512.000").unwrap(), 512_000);
    }

    #[test]
    fn the_clock_runs_on_past_midnight() {
        let mut clock = Clock::default();
        let before = clock.read(b"23:59:59.500000").unwrap();
        assert_eq!(clock.read(b"23:59:59.499999").unwrap(), before - 1);
        assert_eq!(clock.read(b"00:00:00.250000").unwrap(), before + 750_000);
        assert_eq!(clock.read(b"59:59.5"), None);
    }
}
