//! Measured rows, with the figure of every round, and the medians, spreads and ratios of those.

use serde::{Deserialize, Serialize};

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Column {
    pub title: String,
    pub more_is_better: bool,
}

/// One load, as measured on each server.
#[derive(Clone, Serialize, Deserialize)]
pub struct Measured {
    pub name: String,
    pub columns: Vec<Column>,
    /// In a comparison with peers, ostraca at its defaults comes first.
    pub servers: Vec<Series>,
}

/// One server's figures in one row.
#[derive(Clone, Serialize, Deserialize)]
pub struct Series {
    pub name: String,
    /// Ratios refer to the best of the baseline servers.
    pub is_baseline: bool,
    /// A real server other than ostraca.
    pub is_peer: bool,
    /// For each round, one figure per column.
    pub rounds: Vec<Vec<f64>>,
}

/// A median, and the lowest and highest round.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Figure {
    pub median: f64,
    pub low: f64,
    pub high: f64,
}

impl Figure {
    fn of(samples: impl Iterator<Item = f64>) -> Figure {
        let mut samples: Vec<_> = samples.collect();
        samples.sort_by(f64::total_cmp);
        let last = samples.len() - 1;
        let median = f64::midpoint(samples[last / 2], samples[samples.len() / 2]);
        Figure { median, low: samples[0], high: samples[last] }
    }
}

impl Series {
    pub fn figure(&self, column: usize) -> Figure {
        Figure::of(self.rounds.iter().map(|round| round[column]))
    }
}

impl Measured {
    /// The ratio of `server`'s median to the best baseline median. Its spread compares the two
    /// servers round by round.
    pub fn ratio(&self, server: &Series, column: usize) -> Option<Figure> {
        let baseline = self.best(column, |other| other.is_baseline)?;
        let divisor = baseline.figure(column);
        if divisor.low <= 0.0 {
            return None;
        }
        let rounds = server.rounds.iter().zip(&baseline.rounds);
        let spread = Figure::of(rounds.map(|(own, other)| own[column] / other[column]));
        Some(Figure { median: server.figure(column).median / divisor.median, ..spread })
    }

    /// The best peer, if its median is better than ostraca's.
    pub fn winning_peer(&self, column: usize) -> Option<&Series> {
        let peer = self.best(column, |server| server.is_peer)?;
        (self.score(peer, column) > self.score(&self.servers[0], column)).then_some(peer)
    }

    fn best(&self, column: usize, among: impl Fn(&Series) -> bool) -> Option<&Series> {
        let candidates = self.servers.iter().filter(|server| among(server));
        candidates.max_by(|a, b| self.score(a, column).total_cmp(&self.score(b, column)))
    }

    /// The median, signed so that more is better.
    fn score(&self, server: &Series, column: usize) -> f64 {
        let median = server.figure(column).median;
        if self.columns[column].more_is_better { median } else { -median }
    }
}

/// A row for tests, in which every column has the same figures.
#[cfg(test)]
pub fn example(
    name: &str,
    metrics: &[crate::report::Metric],
    servers: &[(&str, &[f64])],
) -> Measured {
    let series = |&(name, rounds): &(&str, &[f64])| Series {
        name: name.into(),
        is_baseline: matches!(name, "redis" | "valkey"),
        is_peer: !name.starts_with("ostraca") && name != "limit",
        rounds: rounds.iter().map(|&figure| vec![figure; metrics.len()]).collect(),
    };
    Measured {
        name: name.into(),
        columns: metrics.iter().map(|metric| metric.column()).collect(),
        servers: servers.iter().map(series).collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::Metric;

    const BOTH: &[Metric] = &[Metric::Gain("Speed"), Metric::Cost("Wait")];

    #[test]
    fn a_ratio_refers_to_the_better_baseline_and_pairs_the_rounds() {
        let servers: [(_, &[f64]); 3] = [
            ("ostraca", &[60., 20., 40.]),
            ("redis", &[10., 10., 10.]),
            ("valkey", &[20., 20., 10.]),
        ];
        let row = example("load", BOTH, &servers);
        let ratio = |column| row.ratio(&row.servers[0], column).unwrap();
        assert_eq!(ratio(0), Figure { median: 2.0, low: 1.0, high: 4.0 });
        assert_eq!(ratio(1), Figure { median: 4.0, low: 2.0, high: 6.0 });
    }

    #[test]
    fn an_even_number_of_rounds_has_the_median_between_the_middle_two() {
        let figure = Figure::of([9.0, 1.0, 2.0, 4.0].into_iter());
        assert_eq!(figure, Figure { median: 3.0, low: 1.0, high: 9.0 });
    }

    #[test]
    fn any_peer_can_win_but_the_limit_cannot_and_a_tie_is_no_win() {
        let servers: [(_, &[f64]); 4] =
            [("ostraca", &[5.]), ("redis", &[5.]), ("memcached", &[6.]), ("limit", &[9.])];
        let row = example("load", BOTH, &servers);
        assert_eq!(row.winning_peer(0).unwrap().name, "memcached");
        assert!(row.winning_peer(1).is_none());
    }
}
