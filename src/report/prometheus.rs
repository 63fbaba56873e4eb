//! Prometheus's text format, version 0.0.4.

use std::fmt::{Display, Write};

use super::names::text_without;

#[derive(Clone, Copy)]
pub enum Kind {
    Counter,
    Gauge,
    Summary,
}

/// A label, written as `key="value"`, whose value may be any bytes.
pub fn label(key: &str, value: impl AsRef<[u8]>) -> String {
    // The format can escape a line feed, but not the other characters that end a line somewhere.
    let unwanted = |c: char| {
        c.is_control() && !matches!(c, '\n' | '\t') || matches!(c, '\u{2028}' | '\u{2029}')
    };
    let value = text_without(value.as_ref(), unwanted);
    let value = value.replace('\\', "\\\\").replace('"', "\\\"");
    format!("{key}=\"{}\"", value.replace('\n', "\\n"))
}

/// A page of metrics. The samples of one family must be written together, after its heading.
#[derive(Default)]
pub struct Page(String);

impl Page {
    pub fn family(&mut self, name: &str, kind: Kind, help: &str) {
        let kind = match kind {
            Kind::Counter => "counter",
            Kind::Gauge => "gauge",
            Kind::Summary => "summary",
        };
        let _ = writeln!(self.0, "# HELP {name} {help}\n# TYPE {name} {kind}");
    }

    /// `labels` come from [`label`].
    pub fn sample(&mut self, name: &str, labels: &[&str], value: impl Display) {
        let _ = writeln!(self.0, "{name}{{{}}} {value}", labels.join(","));
    }

    pub fn finish(self) -> String {
        self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_cannot_end_its_quotes_or_its_line() {
        assert_eq!(
            label("name", b"a\"} 1\nb\\\r\xff"),
            r#"name="a\"} 1\nb\\\\x0d\\xff""#
        );
    }
}
