//! A log's header.

use csv::ByteRecord;

/// Where a log's header is and how its rows are written.
pub struct Layout {
    /// Of the first row: in bytes, and in lines.
    pub offset: u64,
    pub first_line: u64,
    pub line_end: u8,
    pub delimiter: u8,
    /// Whether a space follows each delimiter. Otherwise one that begins a tag is the tag's.
    pub is_spaced: bool,
    pub columns: usize,
    pub action: usize,
    pub pointer: usize,
    pub size: usize,
    pub stream: Option<usize>,
    pub time: Option<usize>,
    pub tag: Option<usize>,
    /// Those of version 2.
    pub source: Option<usize>,
    pub reuse: Option<usize>,
    pub graph: Option<usize>,
    pub arena: Option<usize>,
    pub notes: Option<usize>,
}

impl Layout {
    /// Finds the header in the first bytes of a file, beneath any title rows.
    pub fn find(start: &[u8]) -> Option<Self> {
        let line_end = if start.trim_ascii_end().contains(&b'\n') {
            b'\n'
        } else {
            b'\r'
        };
        let mut offset = 0;
        for (line, number) in start.split_inclusive(|&byte| byte == line_end).zip(1..) {
            offset += line.len() as u64;
            let is_header = |delimiter| Self::from_header(line.trim_ascii_end(), delimiter);
            if let Some(layout) = [b',', b';', b'\t', b'|'].into_iter().find_map(is_header) {
                return Some(Self {
                    offset,
                    first_line: number + 1,
                    line_end,
                    ..layout
                });
            }
        }
        None
    }

    fn from_header(line: &[u8], delimiter: u8) -> Option<Self> {
        let line = str::from_utf8(line)
            .ok()
            .filter(|line| !line.starts_with(['{', '[']))?;
        let names: Vec<&str> = line.split(char::from(delimiter)).collect();
        let column = |wanted: &str| {
            let is_padding = |c: char| c == '"' || c.is_whitespace();
            names
                .iter()
                .position(|name| name.trim_matches(is_padding).eq_ignore_ascii_case(wanted))
        };
        Some(Self {
            offset: 0,
            first_line: 0,
            line_end: 0,
            delimiter,
            is_spaced: names[1..].iter().all(|name| name.starts_with(' ')),
            columns: names.len(),
            action: column("Action")?,
            pointer: column("Pointer")?,
            size: column("Size")?,
            stream: column("Stream"),
            time: column("Time"),
            tag: column("Tag"),
            source: column("Source"),
            reuse: column("Reuse"),
            graph: column("Graph"),
            arena: column("Arena"),
            notes: column("Notes"),
        })
    }

    /// Whether the columns after `Tag` are Weir's, and not somebody's own remarks.
    pub fn is_version_2(&self) -> bool {
        [self.source, self.reuse, self.graph, self.arena]
            .iter()
            .all(Option::is_some)
    }

    /// Whether a row gets as far as Stream. Spreadsheets leave off empty cells after that.
    pub fn is_whole(&self, row: &ByteRecord) -> bool {
        row.len()
            > self
                .action
                .max(self.pointer)
                .max(self.size)
                .max(self.stream.unwrap_or(0))
    }
}
