//! INFO keysizes: how many keys of each database and type have each length, in powers of two.

use super::{Facts, Report};
use crate::admin::prelude::*;

pub(super) fn key_sizes(_: &Server, db: &Facts, report: &mut Report) {
    for (number, database) in db.figures.databases() {
        for histogram in &database.histograms {
            let used = histogram.counts.iter().enumerate().filter(|(_, count)| **count > 0);
            let bins: Vec<_> = used.map(|(bin, count)| format!("{}={count}", label(bin))).collect();
            if let Some(name) = histogram.name.filter(|_| !bins.is_empty()) {
                report.field(format_args!("db{number}_distrib_{name}"), bins.join(","));
            }
        }
    }
}

/// The least length in a bin: 0, 1, 2, 4 and so on, with 1K for 1,024.
fn label(bin: usize) -> String {
    const UNITS: [&str; 7] = ["", "K", "M", "G", "T", "P", "E"];
    match bin.checked_sub(1) {
        None => "0".into(),
        Some(power) => format!("{}{}", 1 << (power % 10), UNITS[power / 10]),
    }
}
