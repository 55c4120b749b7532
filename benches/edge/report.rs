//! Statistics, Markdown tables, and the files that a run leaves.

use std::fs;
use std::path::Path;

use anyhow::Result;

/// By nearest rank. Not a number if there are no values.
pub fn percentile(values: impl IntoIterator<Item = f64>, percent: f64) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    let rank = (values.len() as f64 * percent / 100.0).ceil() as usize;
    values.get(rank.saturating_sub(1)).copied().unwrap_or(f64::NAN)
}

pub fn median<T>(samples: &[T], figure: impl Fn(&T) -> f64) -> f64 {
    percentile(samples.iter().map(figure), 50.0)
}

/// The median, and in brackets the least and the most.
pub fn spread<T>(samples: &[T], figure: impl Fn(&T) -> f64) -> String {
    let [least, median, most] =
        [0.0, 50.0, 100.0].map(|percent| number(percentile(samples.iter().map(&figure), percent)));
    format!("{median} ({least}–{most})")
}

/// To about three digits.
pub fn number(value: f64) -> String {
    let decimals = usize::from(value.abs() < 100.0) + usize::from(value.abs() < 10.0);
    format!("{value:.decimals$}")
}

pub fn met_or_missed(met: bool) -> String {
    if met { "met" } else { "**missed**" }.into()
}

/// Prints a table whose columns also line up as plain text.
pub fn table<const N: usize>(caption: &str, header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) {
    let mut rows = Vec::from_iter([header.map(String::from)].into_iter().chain(rows));
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).fold(3, usize::max));
    rows.insert(1, widths.map(|width| "-".repeat(width)));
    println!("{caption}\n");
    for row in rows {
        let cells: Vec<_> = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        println!("| {} |", cells.join(" | "));
    }
    println!();
}

/// Writes a file under `target/edge`.
pub fn save(name: &str, content: &str) -> Result<()> {
    let file = Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("edge").join(name);
    fs::create_dir_all(file.with_file_name(""))?;
    fs::write(&file, content)?;
    eprintln!("wrote {}", file.display());
    Ok(())
}
