//! The compiled patterns of one search's `=~`.
//!
//! Invariant: they take about [`KEPT_BYTES`] at most, although a document can supply any number.

use super::{BYTES_PER_STEP, Budget, Exceeded};
use regex_automata::Input;
use regex_automata::meta::{Cache, Regex};
use std::collections::HashMap;

/// The most memory of one compiled regex. A larger one matches nothing, as an invalid one does.
const REGEX_BYTES: usize = 10 << 20;
const KEPT_BYTES: usize = if cfg!(test) { 100_000 } else { 32 << 20 };

type Compiled = Box<(Regex, Cache)>;

#[derive(Default)]
pub(super) struct Regexes<'a> {
    compiled: HashMap<&'a [u8], Option<Compiled>>,
    bytes: usize,
}

impl<'a> Regexes<'a> {
    /// The time is linear in the text, with a factor that grows with the compiled pattern.
    pub fn is_match(
        &mut self,
        pattern: &'a [u8],
        text: &[u8],
        budget: &mut Budget,
    ) -> Result<bool, Exceeded> {
        if !self.compiled.contains_key(pattern) {
            if self.bytes > KEPT_BYTES {
                *self = Self::default();
            }
            let compiled = compile(pattern, budget)?.map(|regex| {
                let cache = regex.create_cache();
                self.bytes += size_of::<Cache>() + regex.memory_usage() + cache.memory_usage();
                Box::new((regex, cache))
            });
            self.compiled.insert(pattern, compiled);
        }
        budget.spend(pattern.len() / BYTES_PER_STEP)?;
        let Some(Some(compiled)) = self.compiled.get_mut(pattern) else { return Ok(false) };
        let (regex, cache) = &mut **compiled;
        budget.spend(text.len() * (1 + regex.memory_usage() / (32 * 1024)))?;
        // A search fills its cache with the states that it meets.
        self.bytes -= cache.memory_usage();
        let found = regex.search_half_with(cache, &Input::new(text).earliest(true));
        self.bytes += cache.memory_usage();
        Ok(found.is_some())
    }
}

fn compile(pattern: &[u8], budget: &mut Budget) -> Result<Option<Regex>, Exceeded> {
    budget.spend(1024 + 16 * pattern.len())?;
    // Compiling stops at the size that the steps left can pay for.
    let most = REGEX_BYTES.min(budget.steps.saturating_mul(4));
    let mut builder = Regex::builder();
    builder.configure(Regex::config().nfa_size_limit(Some(most)));
    let regex = builder.build(&String::from_utf8_lossy(pattern));
    budget.spend(match &regex {
        Ok(regex) => regex.memory_usage() / 4,
        Err(error) => error.size_limit().map_or(0, |limit| limit / 4 + 1),
    })?;
    Ok(regex.ok())
}

#[test]
fn many_patterns_are_all_matched_and_few_are_kept() {
    let patterns: Vec<_> = (0..200).map(|number| format!("^[a-c]+{number}$")).collect();
    let (mut regexes, mut budget) = (Regexes::default(), Budget::of_steps(usize::MAX));
    for (number, pattern) in patterns.iter().enumerate() {
        let is_match = regexes.is_match(pattern.as_bytes(), b"abc150", &mut budget);
        assert_eq!(is_match, Ok(number == 150));
        assert!(regexes.compiled.len() < 100);
    }
}
