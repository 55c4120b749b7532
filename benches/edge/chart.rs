//! A plain SVG bar chart.

use crate::report::number;

const WIDTH: usize = 760;
const BARS_AT: usize = 170;
const LONGEST_BAR: f64 = 500.0;
const LINE: usize = 18;

pub struct Group {
    pub title: String,
    pub bars: Vec<Bar>,
}

pub struct Bar {
    pub label: String,
    pub value: f64,
    pub ours: bool,
}

/// Each group has a scale of its own, which starts at zero.
pub fn draw(title: &str, unit: &str, groups: &[Group]) -> String {
    let mut y = 28;
    let mut shapes =
        vec![format!(r#"<text x="16" y="{y}" font-size="15" font-weight="bold">{title}</text>"#)];
    for group in groups {
        y += LINE + 12;
        shapes.push(format!(r#"<text x="16" y="{y}" font-weight="bold">{}</text>"#, group.title));
        let most = group.bars.iter().map(|bar| bar.value).fold(f64::MIN_POSITIVE, f64::max);
        for Bar { label, value, ours } in &group.bars {
            y += LINE;
            let length = (value / most * LONGEST_BAR).round() as usize;
            let fill = if *ours { "#0969da" } else { "#afb8c1" };
            shapes.extend([
                format!(r#"<text x="{}" y="{y}" text-anchor="end">{label}</text>"#, BARS_AT - 8),
                format!(r#"<rect x="{BARS_AT}" y="{}" width="{length}" height="13" fill="{fill}"/>"#, y - 11),
                format!(r#"<text x="{}" y="{y}">{} {unit}</text>"#, BARS_AT + length + 6, number(*value)),
            ]);
        }
    }
    format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{}" font-family="sans-serif" font-size="12">
<title>{title}</title>
<rect width="100%" height="100%" fill="white"/>
{}
</svg>
"#,
        y + LINE,
        shapes.join("\n"),
    )
}
