//! The sections about compression and the disk tier.

use super::{Facts, Report};
use crate::admin::prelude::*;
use ostraca_keyspace::hit_curve;
use ostraca_runtime::lock;
use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;

/// The change in one of these fields could be the compressed size of one value.
const SIZES: [&str; 7] = [
    "compressed_bytes",
    "tier_live_bytes",
    "tier_staged_bytes",
    "tier_read_bytes",
    "tier_written_bytes",
    "tier_admitted_bytes",
    "tier_compacted_bytes",
];

/// What the counters were at the last CONFIG RESETSTAT.
#[derive(Default)]
pub struct PackingBaseline(Mutex<BTreeMap<&'static str, u64>>);

impl PackingBaseline {
    pub fn reset(&self, server: &Server) {
        let counters = compression_counters(server).into_iter().chain(tier_counters(server));
        *lock(&self.0) = counters.collect();
    }

    /// 0 for a field that is no counter.
    pub fn of(&self, field: &str) -> u64 {
        lock(&self.0).get(field).copied().unwrap_or(0)
    }
}

fn compression_counters(server: &Server) -> [(&'static str, u64); 2] {
    let packing = &server.engine.shared.packing;
    [
        ("compression_trainings", packing.families.finished_trainings()),
        ("compression_promotions", packing.compressed_promotions.load(Relaxed)),
    ]
}

fn tier_counters(server: &Server) -> Vec<(&'static str, u64)> {
    let packing = &server.engine.shared.packing;
    let Some(figures) = packing.tier.get().map(|tier| tier.figures()) else { return Vec::new() };
    vec![
        ("tier_reads", figures.reads),
        ("tier_read_bytes", figures.read_bytes),
        ("tier_read_errors", figures.read_errors),
        ("tier_writes", figures.writes),
        ("tier_written_bytes", figures.written_bytes),
        ("tier_write_errors", figures.write_errors),
        ("tier_admitted_bytes", figures.admitted_bytes),
        ("tier_compacted_bytes", figures.compacted_bytes),
        ("tier_promotions", packing.tier_promotions.load(Relaxed)),
    ]
}

fn write(
    server: &Server,
    db: &Facts,
    fields: impl IntoIterator<Item = (&'static str, u64)>,
    report: &mut Report,
) {
    for (name, value) in fields {
        if db.shows_sizes || !SIZES.contains(&name) {
            report.field(name, value.saturating_sub(server.packing_baseline.of(name)));
        }
    }
}

pub(super) fn compression(server: &Server, db: &Facts, report: &mut Report) {
    let (totals, families) = (db.figures.packed(), &db.engine.shared.packing.families);
    let gauges = [
        ("compression_enabled", db.config().value_compression.into()),
        ("compressed_values", totals.compressed_values),
        ("compressed_plain_bytes", totals.compressed_length),
        ("compressed_bytes", totals.compressed_bytes),
        ("compression_dictionaries", families.dictionaries()),
        ("compression_dictionary_bytes", families.dictionary_bytes()),
        ("compression_hopeless_families", families.hopeless()),
    ];
    write(server, db, gauges.map(|(name, value)| (name, value as u64)), report);
    write(server, db, compression_counters(server), report);
}

pub(super) fn tier(server: &Server, db: &Facts, report: &mut Report) {
    let (totals, shared) = (db.figures.packed(), &db.engine.shared);
    let figures = shared.packing.tier.get().map(|tier| tier.figures());
    report.field("tier_enabled", u8::from(figures.is_some()));
    let Some(figures) = figures else { return };
    report.field("tier_status", if figures.is_failing { "err" } else { "ok" });
    let gauges = [
        ("tier_values", totals.tiered_values as u64),
        ("tier_plain_bytes", totals.tiered_length as u64),
        ("tier_size_bytes", figures.size),
        ("tier_capacity_bytes", figures.capacity),
        ("tier_live_bytes", figures.live),
        ("tier_staged_bytes", figures.staged),
    ];
    write(server, db, gauges, report);
    write(server, db, tier_counters(server), report);
    if db.config().hit_curve {
        report.field("tier_hit_ratio", format_args!("{:.4}", hit_curve::tier_hit_ratio(shared)));
    }
}
