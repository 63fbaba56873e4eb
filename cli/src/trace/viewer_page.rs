//! The page of PyTorch's `trace_plot`, which has a whole snapshot in one line of its script.

use std::io::{self, BufRead, BufReader, Read};

use anyhow::{Result, bail};
use base64::engine::general_purpose::STANDARD;
use base64::read::DecoderReader;

use super::limits::HEADER_BYTES;
use super::source::Source;

pub fn recognises(start: &[u8]) -> bool {
    let start = start.trim_ascii_start().to_ascii_lowercase();
    start.starts_with(b"<!doctype html") || start.starts_with(b"<html")
}

/// The pickle.
pub fn open(source: Source) -> Result<impl Read> {
    let (mut page, mut before) = (BufReader::new(source), Vec::new());
    // The data is the string that follows the key.
    let is_at_data = |before: &[u8]| {
        let key = before
            .strip_suffix(b"\"")
            .and_then(|it| it.trim_ascii_end().strip_suffix(b":"));
        key.is_some_and(|key| key.trim_ascii_end().ends_with(b"\"base64\""))
    };
    while !is_at_data(&before) {
        let room = HEADER_BYTES - before.len() as u64;
        if page.by_ref().take(room).read_until(b'"', &mut before)? == 0 {
            bail!(why_not(&String::from_utf8_lossy(&before)));
        }
    }
    Ok(DecoderReader::new(Quoted(page), &STANDARD))
}

fn why_not(page: &str) -> &'static str {
    if page.contains("Memory Timeline HTML") {
        "this memory timeline is only a picture; export it again, as .raw.json.gz or .json"
    } else if page.contains("alloc_data") {
        "this page is from an old PyTorch, and has no snapshot in it; use the pickle that it was made from"
    } else {
        "not a trace: a web page that has no snapshot, as those of PyTorch's trace_plot have"
    }
}

/// Ends before the next quotation mark.
struct Quoted<R>(R);

impl<R: BufRead> Read for Quoted<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let ready = self.0.fill_buf()?;
        let ready = &ready[..ready.len().min(buffer.len())];
        let length = ready.iter().take_while(|&&byte| byte != b'"').count();
        buffer[..length].copy_from_slice(&ready[..length]);
        self.0.consume(length);
        Ok(length)
    }
}
