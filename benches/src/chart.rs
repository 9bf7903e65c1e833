//! Draws ratios as an SVG chart: a line for each row, and a panel for each of its first two metrics.
//! The bar is the first server's median, with its spread. Marks show the other servers.

use crate::results::Measured;

const LABELS: f64 = 250.0;
const PANEL: f64 = 340.0;
const LONGEST_BAR: f64 = 280.0;
/// A greater ratio is drawn as this one.
const HIGHEST: f64 = 4.0;
const LINE: f64 = 19.0;
const PANELS: usize = 2;
const CAPTION: &str = "Bar: ostraca's median and spread, as a multiple of the better of Redis and \
    Valkey. Dots: the peers. Stroke: the limit. The axis ends at 4.";

pub fn draw(rows: &[Measured]) -> String {
    let left = |panel: usize| LABELS + PANEL * panel as f64;
    let place = |panel, ratio: f64| left(panel) + ratio.min(HIGHEST) * LONGEST_BAR / HIGHEST;
    let (mut body, mut y) = (String::new(), LINE * 1.2);
    for (panel, column) in
        rows.iter().take(1).flat_map(|row| row.columns.iter().take(PANELS)).enumerate()
    {
        body += &text(left(panel), y, r#"font-weight="bold" font-size="14""#, &column.title);
        let (x, top, length) = (place(panel, 1.0), y + 6.0, LINE * rows.len() as f64);
        body += &format!(r##"<path d="M{x:.1} {top:.1}v{length}" stroke="#d0d7de"/>"##);
    }
    for row in rows {
        y += LINE;
        body += &text(LABELS - 8.0, y, r#"text-anchor="end""#, &row.name);
        for panel in 0..row.columns.len().min(PANELS) {
            for (index, server) in row.servers.iter().enumerate() {
                let Some(ratio) = row.ratio(server, panel) else { continue };
                let [low, x, high] =
                    [ratio.low, ratio.median, ratio.high].map(|it| place(panel, it));
                let (start, top, middle) = (left(panel), y - 11.0, y - 4.5);
                if index == 0 {
                    body += &format!(
                        r##"<path d="M{start} {middle:.1}H{x:.1}" stroke="#e89a76" stroke-width="13"/><path d="M{low:.1} {middle:.1}H{high:.1}" stroke="#a8401a"/>"##
                    );
                    body +=
                        &text(start + LONGEST_BAR + 8.0, y, "", &format!("{:.2}×", ratio.median));
                } else if server.is_peer {
                    body += &format!(
                        r##"<circle cx="{x:.1}" cy="{middle:.1}" r="2.5" fill="#57606a"/>"##
                    );
                } else {
                    body += &format!(
                        r##"<path d="M{x:.1} {top:.1}v13" stroke="#24292f" stroke-width="2"/>"##
                    );
                }
            }
        }
    }
    y += LINE * 1.6;
    body += &text(
        20.0,
        y,
        "",
        if rows.is_empty() { "This chart has yet to be generated." } else { CAPTION },
    );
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

#[test]
fn a_bar_is_the_median_and_its_line_is_the_spread() {
    let servers: [(_, &[f64]); 2] = [("ostraca", &[1., 2., 4.]), ("redis", &[1., 1., 1.])];
    let row = crate::results::example("a < b", &[crate::report::Metric::Gain("Speed")], &servers);
    let chart = draw(&[row]);
    for part in ["M250 37.3H390.0", "M320.0 37.3H530.0", r#"cx="320.0""#, ">2.00×<", ">a &lt; b<"]
    {
        assert!(chart.contains(part), "no {part} in {chart}");
    }
}
