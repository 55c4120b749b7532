//! What commands print. Text that a sender wrote never reaches a terminal as control codes.

use std::fmt::Display;
use std::io::{IsTerminal, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;

use crate::telemetry::escape;

/// `format!` panics on a greater width. A longer cell is printed whole, but out of line.
const MAX_WIDTH: usize = u16::MAX as usize;

#[derive(Clone, Copy, clap::Args)]
pub(super) struct Format {
    /// Report as JSON
    #[arg(long)]
    pub json: bool,
}

impl Format {
    pub(super) fn report<T: Serialize>(self, value: &T, text: impl FnOnce(&T) -> String) {
        if self.json {
            #[expect(
                clippy::expect_used,
                reason = "only a map whose keys are not strings fails to serialize"
            )]
            let json = serde_json::to_string_pretty(value).expect("reports have string keys");
            print(Vec::from_iter(json.split('\n').map(escape::json)).join("\n"));
        } else {
            print(printable_lines(&text(value)));
        }
    }
}

pub(super) fn print(line: impl Display) {
    print_bytes(format!("{line}\n").as_bytes());
}

/// A reader that has seen enough, such as `head`, is no error.
pub(super) fn print_bytes(bytes: &[u8]) {
    let _ = std::io::stdout().write_all(bytes);
}

/// Byte for byte into a file or a pipe, and as safe text onto a terminal.
pub(super) fn print_body(base64: impl AsRef<[u8]>) -> anyhow::Result<()> {
    let body = BASE64_STANDARD.decode(base64)?;
    if std::io::stdout().is_terminal() {
        print(printable_lines(&String::from_utf8_lossy(&body)));
    } else {
        print_bytes(&body);
    }
    Ok(())
}

/// On one line.
pub(super) fn printable(text: &str) -> String {
    escape::text(text).into()
}

pub(super) fn printable_lines(text: &str) -> String {
    Vec::from_iter(text.split('\n').map(escape::text)).join("\n")
}

/// Rows in aligned columns.
pub(super) fn table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows: Vec<_> = rows.into_iter().map(|row| row.map(|cell| printable(&cell))).collect();
    let mut widths = [0; N];
    for row in &rows {
        for (width, cell) in widths.iter_mut().zip(row) {
            *width = cell.chars().count().min(MAX_WIDTH).max(*width);
        }
    }
    let line = |row: &[String; N]| {
        let cells: Vec<_> = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        cells.join("  ").trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

/// "1 route", "2 routes".
pub(super) fn counted(count: impl Display, noun: &str) -> String {
    let count = count.to_string();
    format!("{count} {noun}{}", if count == "1" { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cell_too_wide_to_pad_is_printed_whole() {
        let wide = "x".repeat(MAX_WIDTH + 1);
        let rows = [["a".into(), wide.clone()], ["bb".into(), "c".into()]];
        assert_eq!(table(rows), format!("a   {wide}\nbb  c"));
    }
}
