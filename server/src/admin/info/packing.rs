//! The sections about compression and the disk tier.

use super::{Facts, Report};
use crate::admin::prelude::*;
use std::sync::atomic::Ordering::Relaxed;

pub(super) fn compression(_: &Server, db: &Facts, report: &mut Report) {
    let (totals, packing) = (db.figures.packed(), &db.engine.shared.packing);
    report.field("compression_enabled", u8::from(db.config().value_compression));
    report.field("compressed_values", totals.compressed_values);
    report.field("compressed_plain_bytes", totals.compressed_length);
    report.field("compressed_bytes", totals.compressed_bytes);
    report.field("compression_dictionaries", packing.families.dictionaries());
    report.field("compression_dictionary_bytes", packing.families.dictionary_bytes());
    report.field("compression_trainings", packing.families.finished_trainings());
    report.field("compression_hopeless_families", packing.families.hopeless());
    report.field("compression_promotions", packing.compressed_promotions.load(Relaxed));
}

pub(super) fn tier(_: &Server, db: &Facts, report: &mut Report) {
    let (totals, packing) = (db.figures.packed(), &db.engine.shared.packing);
    let figures = packing.tier.get().map(|tier| tier.figures());
    report.field("tier_enabled", u8::from(figures.is_some()));
    let Some(figures) = figures else { return };
    report.field("tier_status", if figures.is_failing { "err" } else { "ok" });
    report.field("tier_values", totals.tiered_values);
    report.field("tier_plain_bytes", totals.tiered_length);
    for (name, value) in [
        ("size_bytes", figures.size),
        ("capacity_bytes", figures.capacity),
        ("live_bytes", figures.live),
        ("staged_bytes", figures.staged),
        ("reads", figures.reads),
        ("read_bytes", figures.read_bytes),
        ("read_errors", figures.read_errors),
        ("writes", figures.writes),
        ("written_bytes", figures.written_bytes),
        ("write_errors", figures.write_errors),
        ("admitted_bytes", figures.admitted_bytes),
        ("compacted_bytes", figures.compacted_bytes),
        ("promotions", packing.tier_promotions.load(Relaxed)),
    ] {
        report.field(format_args!("tier_{name}"), value);
    }
}
