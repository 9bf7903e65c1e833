//! Draws ratios as an SVG bar chart: a group of bars per row, and a panel for each of the row's
//! first two metrics. A bar is the median, and the line across its end is the spread.

use crate::results::Measured;

const LABELS: f64 = 160.0;
const PANEL: f64 = 350.0;
const LONGEST_BAR: f64 = 290.0;
const LINE: f64 = 17.0;
const PANELS: usize = 2;

pub fn draw(rows: &[Measured]) -> String {
    let mut highest = 1.0_f64;
    for row in rows {
        for server in &row.servers {
            let ratios = panels(row).filter_map(|panel| row.ratio(server, panel));
            highest = ratios.map(|ratio| ratio.high).fold(highest, f64::max);
        }
    }
    let unit = LONGEST_BAR / highest;
    let left = |panel: usize| LABELS + PANEL * panel as f64;
    let (mut body, mut y, mut columns) = (String::new(), 0.0, &[][..]);
    for row in rows {
        if columns != row.columns {
            columns = &row.columns;
            y += LINE * 1.4;
            for panel in panels(row) {
                let title = &columns[panel].title;
                body += &text(left(panel), y, r#"font-weight="bold" font-size="14""#, title);
            }
        }
        y += LINE * 1.6;
        body += &text(LABELS, y, r#"font-weight="bold""#, &row.name);
        for server in &row.servers {
            y += LINE;
            body += &text(LABELS - 8.0, y, r#"text-anchor="end""#, &server.name);
            let colour = if server.name.starts_with("ostraca") { "#c2562b" } else { "#a8b0b8" };
            for panel in panels(row) {
                let Some(ratio) = row.ratio(server, panel) else { continue };
                let (x, top, width) = (left(panel), y - 11.0, ratio.median * unit);
                let (low, high, middle) = (x + ratio.low * unit, x + ratio.high * unit, y - 4.5);
                body += &format!(
                    r##"<rect x="{x}" y="{top:.1}" width="{width:.1}" height="13" fill="{colour}"/><path d="M{low:.1} {middle:.1}H{high:.1}" stroke="#24292f"/>"##
                );
                body += &text(high + 5.0, y, "", &format!("{:.2}×", ratio.median));
            }
        }
    }
    y += LINE * 1.6;
    let caption = if rows.is_empty() {
        "This chart has yet to be generated."
    } else {
        "Bars are medians, as multiples of the better baseline. Lines span the lowest and highest round."
    };
    body += &text(LABELS, y, "", caption);
    let (width, height) = (left(PANELS), (y + LINE).round());
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="12" fill="#24292f">
<rect width="100%" height="100%" fill="white"/>
{body}</svg>
"##
    )
}

fn panels(row: &Measured) -> std::ops::Range<usize> {
    0..row.columns.len().min(PANELS)
}

fn text(x: f64, y: f64, attributes: &str, words: &str) -> String {
    let words = words.replace('&', "&amp;").replace('<', "&lt;");
    format!("<text x=\"{x:.1}\" y=\"{y:.1}\" {attributes}>{words}</text>\n")
}

#[test]
fn a_bar_is_the_median_and_its_line_is_the_spread() {
    let servers: [(_, &[f64]); 2] = [("ostraca", &[1., 2., 4.]), ("redis", &[1., 1., 1.])];
    let row = crate::results::example("a < b", &[crate::report::Metric::Gain("Speed")], &servers);
    let chart = draw(&[row]);
    for part in [r#"width="145.0""#, r#"d="M232.5 63.5H450.0""#, ">2.00×<", ">a &lt; b<"] {
        assert!(chart.contains(part), "no {part} in {chart}");
    }
}
