//! Seeded command sequences, generated from the templates in `tests/workloads/`.
//!
//! Invariant: a seed always gives the same commands, and any two correct servers that run them end
//! with the same data. No command waits, and no deadline falls due while a test runs.

mod comparison;
mod expansion;
mod pattern;

use std::collections::HashMap;
use std::fs;

use fastrand::Rng;

use crate::Request;
pub use comparison::Comparison;
use expansion::{Expansion, pick};
use pattern::Pattern;

/// One generated command.
#[derive(Clone, Debug)]
pub struct Step {
    pub arguments: Vec<Vec<u8>>,
    pub keys: Vec<Vec<u8>>,
    pub comparison: Comparison,
}

impl Request for Step {
    fn arguments(&self) -> Vec<&[u8]> {
        self.arguments.arguments()
    }
}

struct Template {
    pieces: Vec<Pattern>,
    may_be_spoiled: bool,
    comparison: Comparison,
}

#[derive(Default)]
pub struct Workload {
    files: Vec<String>,
    words: HashMap<String, Pattern>,
    lines: Vec<(u32, Vec<Template>)>,
}

impl Workload {
    /// Loads `tests/workloads/NAME.txt`.
    pub fn load(name: &str) -> Workload {
        let mut workload = Workload::default();
        workload.include("words");
        workload.include(name);
        workload
    }

    /// At least `count` commands for one connection, which they never leave inside a MULTI.
    pub fn generate(&self, seed: u64, count: usize) -> Vec<Step> {
        let mut rng = Rng::with_seed(seed);
        let mut steps = Vec::new();
        while steps.len() < count {
            let first = steps.len();
            for template in pick(&mut rng, &self.lines) {
                let step = Expansion::new(&self.words, &mut rng, steps.get(first)).step(template);
                steps.push(step);
            }
        }
        if steps.iter().any(|step| step.arguments[0].eq_ignore_ascii_case(b"MULTI")) {
            steps.push(Step {
                arguments: vec![b"EXEC".into()],
                keys: Vec::new(),
                comparison: Comparison::Exact,
            });
        }
        steps
    }

    fn include(&mut self, name: &str) {
        if self.files.iter().any(|file| file == name) {
            return;
        }
        self.files.push(name.to_owned());
        let path = format!("{}/../workloads/{name}.txt", env!("CARGO_MANIFEST_DIR"));
        let text = fs::read_to_string(&path).unwrap_or_else(|error| panic!("{path}: {error}"));
        for line in text.lines().map(str::trim) {
            self.add(line).unwrap_or_else(|error| panic!("{name}.txt: {error}: {line}"));
        }
    }

    fn add(&mut self, line: &str) -> Result<(), String> {
        match line.splitn(3, ' ').collect::<Vec<_>>()[..] {
            [""] | ["//", ..] => {}
            ["use", name] => self.include(name),
            [word, "=", definition] => {
                if self.words.insert(word.to_owned(), pattern::choice(definition)?).is_some() {
                    return Err(format!("{word} is defined twice"));
                }
            }
            _ => {
                let weighted = line
                    .split_once(": ")
                    .and_then(|(weight, rest)| Some((weight.parse().ok()?, rest)));
                let (weight, commands) = weighted.unwrap_or((1, line));
                self.lines
                    .push((weight, commands.split(" ; ").map(template).collect::<Result<_, _>>()?));
            }
        }
        Ok(())
    }
}

fn template(text: &str) -> Result<Template, String> {
    let (command, comparison) = text.split_once(" => ").unwrap_or((text, ""));
    Ok(Template {
        pieces: pattern::sequence(command.trim_start_matches('!'))?,
        may_be_spoiled: !command.starts_with('!'),
        comparison: Comparison::parse(comparison)?,
    })
}
