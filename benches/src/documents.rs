//! JSON documents, cut from the files of the npm package vega-datasets.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::Value;

pub struct Source {
    pub file: &'static str,
    /// A JSON pointer to what is cut up.
    records: &'static str,
    cut: Cut,
}

pub enum Cut {
    EachRecord,
    Arrays(usize),
    Whole,
}

pub const fn source(file: &'static str, records: &'static str, cut: Cut) -> Source {
    Source { file, records, cut }
}

impl Source {
    pub fn documents(&self, folder: &Path) -> Result<Vec<String>> {
        let file = folder.join(self.file).with_extension("json");
        let text = fs::read(&file).with_context(|| format!("cannot read {}", file.display()))?;
        let whole: Value = serde_json::from_slice(&text)?;
        let records = || whole.pointer(self.records).and_then(Value::as_array).context("no array");
        Ok(match self.cut {
            Cut::EachRecord => records()?.iter().map(Value::to_string).collect(),
            Cut::Arrays(count) => {
                records()?.chunks_exact(count).map(|it| Value::from(it).to_string()).collect()
            }
            Cut::Whole => vec![whole.to_string()],
        })
    }
}
