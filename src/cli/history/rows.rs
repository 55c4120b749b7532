//! Entries, one a line.

use crate::cli::output;
use crate::inspect::Row;

const HEADINGS: [&str; 7] = ["ID", "TIME", "ROUTE", "STEP", "OUTCOME", "DELIVERY", "DETAIL"];
/// For lines that come one by one, and so cannot be measured first.
const WIDTHS: [usize; 7] = [16, 20, 14, 8, 18, 12, 0];

pub(super) fn table(rows: &[Row]) -> String {
    output::table([HEADINGS.map(String::from)].into_iter().chain(rows.iter().map(cells)))
}

pub(super) fn heading() -> String {
    pad(HEADINGS.map(String::from))
}

pub(super) fn line(row: &Row) -> String {
    pad(cells(row))
}

fn pad(cells: [String; 7]) -> String {
    let padded = cells.iter().zip(WIDTHS).map(|(cell, width)| format!("{:width$}", output::printable(cell)));
    Vec::from_iter(padded).join("  ").trim_end().to_owned()
}

fn cells(row: &Row) -> [String; 7] {
    let or_dash = |text: Option<&String>| text.map_or("-".into(), String::clone);
    let repeats = if row.count > 1 { format!(" ×{}", row.count) } else { String::new() };
    let to_the_second = row.at.split_once('.').map_or(row.at.clone(), |(seconds, _)| format!("{seconds}Z"));
    [
        row.id.clone(),
        to_the_second,
        or_dash(row.route.as_ref().or(row.client.as_ref())),
        row.step.to_string(),
        format!("{}{repeats}", row.outcome),
        or_dash(row.delivery_id.as_ref().or(row.guard_id.as_ref())),
        detail(row),
    ]
}

fn detail(row: &Row) -> String {
    let is_of_stranger = !row.authentic;
    let is_at_route = row.route.is_some() && row.outcome != "unknown_route";
    let parts = [
        row.event.clone(),
        if is_at_route { None } else { row.path.clone() },
        if is_of_stranger { row.source.as_ref().map(|source| format!("from {source}")) } else { None },
        row.cause.clone().or(row.detail.clone()),
        row.tokens.map(|tokens| format!("{tokens} tokens")),
    ];
    Vec::from_iter(parts.into_iter().flatten()).join("; ")
}
