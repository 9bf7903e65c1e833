//! Spreads deadlines, so that keys written together do not expire together.
//!
//! Invariant: a time to live only gets shorter, and never reaches zero.

use crate::data::keys::scan::Pattern;
use crate::prelude::*;

/// A deadline that was given as a time to live, after the first `ttl-jitter` rule for its key.
#[inline]
pub fn by_rule(db: &Keyspace, key: &[u8], deadline: i64) -> i64 {
    let rule = db.config().ttl_jitter.iter().find(|rule| Pattern(&rule.pattern).matches(key));
    rule.map_or(deadline, |rule| by_percent(db, deadline, rule.percent))
}

pub fn by_percent(db: &Keyspace, deadline: i64, percent: u8) -> i64 {
    let left = deadline.saturating_sub(db.deadline_base());
    if left <= 1 || db.is_replay() {
        return deadline;
    }
    let most = (i128::from(left) * i128::from(percent) / 100) as i64;
    deadline - db.random().i64(0..=most.min(left - 1))
}
