//! Interleaves rounds, and prints their medians and ratios as Markdown.

use anyhow::Result;

use crate::contenders::Contender;

#[derive(Clone, Copy, PartialEq)]
pub enum Metric {
    /// More is better.
    Gain(&'static str),
    /// Less is better.
    Cost(&'static str),
}

impl Metric {
    pub fn title(self) -> &'static str {
        let (Metric::Gain(title) | Metric::Cost(title)) = self;
        title
    }
}

pub struct Measured {
    pub name: String,
    pub metrics: Vec<Metric>,
    pub servers: Vec<(String, Vec<Figure>)>,
}

pub struct Figure {
    pub median: f64,
    /// To the best of the baseline servers, if any took part.
    pub ratio: Option<f64>,
}

#[derive(Default)]
pub struct Report {
    pub rows: Vec<Measured>,
    open_table: Vec<Metric>,
}

impl Report {
    pub fn heading(&mut self, title: &str) {
        println!("\n## {title}");
        self.open_table.clear();
    }

    /// Gives each server `rounds` turns, and prints the row.
    pub fn measure<const N: usize>(
        &mut self,
        name: &str,
        metrics: [Metric; N],
        servers: &[Contender],
        rounds: u16,
        mut turn: impl FnMut(&Contender) -> Result<[f64; N]>,
    ) -> Result<()> {
        let mut samples = vec![Vec::new(); servers.len()];
        for round in 0..usize::from(rounds) {
            eprintln!("{name}: round {} of {rounds}", round + 1);
            // Each round starts with another server, so none always follows the same one.
            for index in (0..servers.len()).map(|place| (place + round) % servers.len()) {
                samples[index].push(turn(&servers[index])?);
            }
        }
        let medians: Vec<[f64; N]> = samples
            .iter()
            .map(|turns| {
                std::array::from_fn(|metric| median(turns.iter().map(|turn| turn[metric])))
            })
            .collect();
        let figure = |metric: usize, median: f64| {
            let baseline = servers.iter().zip(&medians).filter(|(server, _)| server.is_baseline);
            let better = if let Metric::Gain(_) = metrics[metric] { f64::max } else { f64::min };
            let best = baseline.map(|(_, medians)| medians[metric]).reduce(better);
            Figure { median, ratio: best.filter(|&best| best > 0.0).map(|best| median / best) }
        };
        let lines = servers.iter().zip(&medians).map(|(server, medians)| {
            (server.name.clone(), (0..N).map(|metric| figure(metric, medians[metric])).collect())
        });
        self.print(Measured {
            name: name.to_owned(),
            metrics: metrics.to_vec(),
            servers: lines.collect(),
        });
        Ok(())
    }

    pub fn print(&mut self, row: Measured) {
        if self.open_table != row.metrics {
            let titles: Vec<_> = row.metrics.iter().map(|metric| metric.title()).collect();
            println!(
                "\n| Load | Server | {} |\n| --- | --- |{}",
                titles.join(" | "),
                " ---: |".repeat(titles.len())
            );
            self.open_table.clone_from(&row.metrics);
        }
        for (index, (server, figures)) in row.servers.iter().enumerate() {
            let cells: Vec<_> = figures.iter().map(cell).collect();
            println!(
                "| {} | {server} | {} |",
                if index == 0 { &row.name } else { "" },
                cells.join(" | ")
            );
        }
        self.rows.push(row);
    }
}

fn median(samples: impl Iterator<Item = f64>) -> f64 {
    let mut samples: Vec<_> = samples.collect();
    samples.sort_by(f64::total_cmp);
    f64::midpoint(samples[(samples.len() - 1) / 2], samples[samples.len() / 2])
}

fn cell(figure: &Figure) -> String {
    let value = match figure.median {
        value @ 1e6.. => format!("{:.2}M", value / 1e6),
        value @ 1e4.. => format!("{:.1}k", value / 1e3),
        value @ 100.0.. => format!("{value:.0}"),
        value @ 10.0.. => format!("{value:.1}"),
        value => format!("{value:.2}"),
    };
    figure.ratio.map_or(value.clone(), |ratio| format!("{value} ({ratio:.2})"))
}
