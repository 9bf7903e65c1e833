//! Draws ratios as an SVG bar chart: a group of bars per row, and a panel for each of the row's
//! first two metrics.

use crate::report::Measured;

const LABELS: f64 = 110.0;
const PANEL: f64 = 350.0;
const LONGEST_BAR: f64 = 290.0;
const LINE: f64 = 17.0;
const PANELS: usize = 2;

pub fn draw(rows: &[Measured]) -> String {
    let figures = rows
        .iter()
        .flat_map(|row| &row.servers)
        .flat_map(|(_, figures)| figures.iter().take(PANELS));
    let unit = LONGEST_BAR / figures.filter_map(|figure| figure.ratio).fold(1.0, f64::max);
    let left = |panel: usize| LABELS + PANEL * panel as f64;
    let (mut body, mut y, mut metrics) = (String::new(), 0.0, &[][..]);
    for row in rows {
        if metrics != row.metrics {
            metrics = &row.metrics;
            y += LINE * 1.4;
            for (panel, metric) in metrics.iter().take(PANELS).enumerate() {
                body +=
                    &text(left(panel), y, r#"font-weight="bold" font-size="14""#, metric.title());
            }
        }
        y += LINE * 1.6;
        body += &text(LABELS, y, r#"font-weight="bold""#, &row.name);
        for (server, figures) in &row.servers {
            y += LINE;
            body += &text(LABELS - 8.0, y, r#"text-anchor="end""#, server);
            let colour = if server.starts_with("ostraca") { "#c2562b" } else { "#a8b0b8" };
            for (panel, figure) in figures.iter().take(PANELS).enumerate() {
                let Some(ratio) = figure.ratio else { continue };
                let (x, top, width) = (left(panel), y - 11.0, ratio * unit);
                body += &format!(
                    r#"<rect x="{x}" y="{top:.1}" width="{width:.1}" height="13" fill="{colour}"/>"#
                );
                body += &text(x + width + 5.0, y, "", &format!("{ratio:.2}×"));
            }
        }
    }
    let (width, height) = (left(PANELS), (y + LINE).round());
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="12" fill="#24292f">
<rect width="100%" height="100%" fill="white"/>
{body}</svg>
"##
    )
}

fn text(x: f64, y: f64, attributes: &str, words: &str) -> String {
    let words = words.replace('&', "&amp;").replace('<', "&lt;");
    format!("<text x=\"{x:.1}\" y=\"{y:.1}\" {attributes}>{words}</text>\n")
}
