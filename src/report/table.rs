//! Tables for a terminal.

use std::fmt::Write;

/// Lines of right-aligned columns. The last column is for a name: it is not aligned, so that a
/// long or wide one moves nothing else.
pub fn table<const COLUMNS: usize>(
    headings: [&str; COLUMNS],
    rows: impl IntoIterator<Item = [String; COLUMNS]>,
) -> String {
    let rows: Vec<_> = [headings.map(String::from)]
        .into_iter()
        .chain(rows)
        .collect();
    let width = |column: usize| rows.iter().map(|row| row[column].len()).max();
    let widths: Vec<_> = (0..COLUMNS - 1).filter_map(width).collect();
    let mut out = String::new();
    for row in &rows {
        for (cell, &width) in row.iter().zip(&widths) {
            let _ = write!(out, "{cell:>width$}  ");
        }
        let _ = writeln!(out, "{}", row[COLUMNS - 1]);
    }
    out
}
