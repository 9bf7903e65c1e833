//! The published results. Every generated section is a function of this record, so the README, the
//! page and the chart cannot disagree.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::setup::Setup;
use crate::results::Measured;
use crate::suites::Suite;

#[derive(Default, Serialize, Deserialize)]
pub struct Record {
    pub setup: Option<Setup>,
    pub suites: BTreeMap<String, SuiteRun>,
}

#[derive(Serialize, Deserialize)]
pub struct SuiteRun {
    /// When the `--publish` that ran it began.
    pub started: String,
    pub command: Vec<String>,
    /// False if it failed or ran out of time. `rows` then has those that it finished.
    pub is_complete: bool,
    pub rows: Vec<Measured>,
}

impl Record {
    /// A failed run never replaces a complete one.
    pub fn insert(&mut self, suite: Suite, run: SuiteRun) {
        if run.is_complete || !self.get(suite).is_some_and(|old| old.is_complete) {
            self.suites.insert(suite.name(), run);
        }
    }

    pub fn get(&self, suite: Suite) -> Option<&SuiteRun> {
        self.suites.get(&suite.name())
    }

    pub fn rows(&self, suite: Suite) -> &[Measured] {
        self.get(suite).map_or(&[], |run| &run.rows)
    }
}
