//! Writes measured rows as Markdown tables.

use crate::results::{Figure, Measured, Series};

/// One table for each run of rows that have the same columns.
pub fn tables(rows: &[Measured]) -> String {
    let groups = rows.chunk_by(|a, b| header(a) == header(b));
    let tables: Vec<_> =
        groups.map(|rows| header(&rows[0]) + &rows.iter().map(lines).collect::<String>()).collect();
    tables.join("\n")
}

/// One metric of all `rows`, with a column for each server. The first server's cells are in full.
pub fn by_server(rows: &[Measured], column: usize) -> String {
    let Some(widest) = rows.iter().max_by_key(|row| row.servers.len()) else {
        return String::new();
    };
    let names: Vec<_> = widest.servers.iter().map(|server| &*server.name).collect();
    let mut text = heading(&[&widest.columns[column].title], names.iter().copied());
    for row in rows {
        let cell = |name: &&str| match row.servers.iter().position(|it| it.name == *name) {
            Some(0) => cell(row, &row.servers[0], column),
            Some(index) => number(row.servers[index].figure(column).median),
            None => String::new(),
        };
        text += &format!(
            "| {} | {} |\n",
            row.name,
            names.iter().map(cell).collect::<Vec<_>>().join(" | ")
        );
    }
    text
}

/// A row with one metric takes one line, with a column per server. Others take a line per server.
pub fn header(row: &Measured) -> String {
    if let [column] = &row.columns[..] {
        heading(&[&column.title], row.servers.iter().map(|server| &*server.name))
    } else {
        heading(&["Load", "Server"], row.columns.iter().map(|column| &*column.title))
    }
}

/// The first two lines of a table, with `labels` aligned left and `figures` right.
pub fn heading<'a>(labels: &[&str], figures: impl IntoIterator<Item = &'a str>) -> String {
    let figures: Vec<_> = figures.into_iter().collect();
    let (left, right) = (" --- |".repeat(labels.len()), " ---: |".repeat(figures.len()));
    format!("| {} | {} |\n|{left}{right}\n", labels.join(" | "), figures.join(" | "))
}

pub fn lines(row: &Measured) -> String {
    if row.columns.len() == 1 {
        let cells: Vec<_> = row.servers.iter().map(|server| cell(row, server, 0)).collect();
        return format!("| {} | {} |\n", row.name, cells.join(" | "));
    }
    let mut text = String::new();
    for (index, server) in row.servers.iter().enumerate() {
        let cells: Vec<_> =
            (0..row.columns.len()).map(|column| cell(row, server, column)).collect();
        let load = if index == 0 { &row.name } else { "" };
        text += &format!("| {load} | {} | {} |\n", server.name, cells.join(" | "));
    }
    text
}

fn cell(row: &Measured, server: &Series, column: usize) -> String {
    let figure = with_spread(server, server.figure(column));
    match row.ratio(server, column) {
        Some(ratio) if !server.is_baseline => format!("{figure} **{:.2}×**", ratio.median),
        _ => figure,
    }
}

/// A figure of `server`'s, such as `543k (520k–561k)`. A single round has no spread.
pub fn with_spread(server: &Series, figure: Figure) -> String {
    let [median, low, high] = [figure.median, figure.low, figure.high].map(number);
    if server.rounds.len() == 1 { median } else { format!("{median} ({low}–{high})") }
}

fn number(value: f64) -> String {
    match value {
        999_500.0.. => format!("{:.2}M", value / 1e6),
        1e5.. => format!("{:.0}k", value / 1e3),
        1e4.. => format!("{:.1}k", value / 1e3),
        100.0.. => format!("{value:.0}"),
        10.0.. => format!("{value:.1}"),
        _ => format!("{value:.2}"),
    }
}

#[test]
fn cells_have_the_median_the_spread_and_the_ratio() {
    use crate::report::Metric::{Cost, Gain};
    use crate::results::example;

    let timed: [(_, &[f64]); 2] = [("ostraca", &[3e6, 1e6, 2e6]), ("redis", &[5e5, 4e4, 6e5])];
    let counted: [(_, &[f64]); 2] = [("ostraca", &[60.]), ("redis", &[120.])];
    let rows = [
        example("GET", &[Gain("Speed"), Gain("Per CPU")], &timed),
        example("Strings", &[Cost("Bytes")], &counted),
        example("Lists", &[Cost("Bytes")], &counted),
    ];
    let expected = "\
| Load | Server | Speed | Per CPU |
| --- | --- | ---: | ---: |
| GET | ostraca | 2.00M (1.00M–3.00M) **4.00×** | 2.00M (1.00M–3.00M) **4.00×** |
|  | redis | 500k (40.0k–600k) | 500k (40.0k–600k) |

| Bytes | ostraca | redis |
| --- | ---: | ---: |
| Strings | 60.0 **0.50×** | 120 |
| Lists | 60.0 **0.50×** | 120 |
";
    assert_eq!(tables(&rows), expected);
}
