//! Turns a template into one command, and sometimes spoils it.
//!
//! Invariant: spoiling never puts a number where the template had none of its kind. A stray 5
//! could become a lifetime, and a stray 0 a timeout.

use std::collections::HashMap;

use fastrand::Rng;

use super::pattern::Pattern;
use super::{Step, Template};

const JUNK: [&str; 5] = ["", "junk", "1x", "1 ", "--1"];
const WRONG_COUNTS: [&str; 5] = ["0", "-1", "1", "5", "9223372036854775807"];

pub fn pick<'a, T>(rng: &mut Rng, weighted: &'a [(u32, T)]) -> &'a T {
    let mut left = rng.u32(..weighted.iter().map(|(weight, _)| weight).sum::<u32>());
    let chosen = weighted
        .iter()
        .find(|(weight, _)| left.checked_sub(*weight).map(|rest| left = rest).is_none());
    &chosen.unwrap().1
}

pub struct Expansion<'a> {
    words: &'a HashMap<String, Pattern>,
    rng: &'a mut Rng,
    first_of_line: Option<&'a Step>,
    count: usize,
    miscounts: bool,
    arguments: Vec<Vec<u8>>,
    keys: Vec<Vec<u8>>,
}

impl<'a> Expansion<'a> {
    pub fn new(
        words: &'a HashMap<String, Pattern>,
        rng: &'a mut Rng,
        first_of_line: Option<&'a Step>,
    ) -> Self {
        Expansion {
            words,
            rng,
            first_of_line,
            count: 1,
            miscounts: false,
            arguments: Vec::new(),
            keys: Vec::new(),
        }
    }

    pub fn step(mut self, template: &Template) -> Step {
        let fault = template.may_be_spoiled.then(|| self.rng.u8(..40));
        let mut pieces: Vec<_> = template.pieces.iter().collect();
        if let Some(0..=3) = fault {
            self.add_stray_option(&mut pieces);
        }
        self.miscounts = fault == Some(4);
        pieces.into_iter().for_each(|piece| self.expand(piece));
        let position = self.rng.usize(1..self.arguments.len().max(2));
        let junk = JUNK[self.rng.usize(..JUNK.len())].into();
        match (fault, self.arguments.get_mut(position)) {
            (Some(5), _) => self.arguments.truncate(position),
            (Some(6), _) => self.arguments.push(junk),
            (Some(7 | 8), Some(argument)) if !self.keys.contains(argument) => *argument = junk,
            _ => {}
        }
        Step { arguments: self.arguments, keys: self.keys, comparison: template.comparison.clone() }
    }

    /// Gives options that repeat, conflict, or come in an unusual order.
    fn add_stray_option(&mut self, pieces: &mut Vec<&Pattern>) {
        let options: Vec<_> = pieces
            .iter()
            .filter_map(|piece| match piece {
                Pattern::Optional(option) => Some(&**option),
                _ => None,
            })
            .collect();
        if let Some(option) = self.rng.choice(options) {
            pieces.insert(self.rng.usize(2..=pieces.len()), option);
        }
    }

    fn expand(&mut self, pattern: &Pattern) {
        let start = self.arguments.len();
        match pattern {
            Pattern::Keyword(name) => self.keyword(name),
            Pattern::Literal(bytes) => self.arguments.push(bytes.clone()),
            Pattern::Number(range) => {
                self.arguments.push(self.rng.i64(range.clone()).to_string().into())
            }
            Pattern::Word(word) => {
                self.expand(
                    self.words.get(word).unwrap_or_else(|| panic!("{word} is not defined")),
                );
                if word.ends_with("key") {
                    self.keys.extend_from_slice(&self.arguments[start..]);
                }
            }
            Pattern::Earlier(index) => {
                let first = self.first_of_line.expect("$ refers to an earlier command of the line");
                let argument = first.arguments.get(*index).cloned().unwrap_or_default();
                self.keys.extend(first.keys.iter().find(|&key| *key == argument).cloned());
                self.arguments.push(argument);
            }
            Pattern::Count => {
                self.count = self.rng.usize(1..=3);
                let wrong = self.rng.choice(WRONG_COUNTS).filter(|_| self.miscounts);
                self.arguments.push(wrong.map_or(self.count.to_string(), str::to_owned).into());
            }
            Pattern::Counted(item) => (0..self.count).for_each(|_| self.expand(item)),
            Pattern::Repeat(item, times) => {
                (0..self.rng.i64(times.clone())).for_each(|_| self.expand(item))
            }
            Pattern::Optional(item) => (0..self.rng.u8(..5) / 3).for_each(|_| self.expand(item)),
            Pattern::Glued(parts) => {
                self.expand(parts);
                let glued = self.arguments.split_off(start).concat();
                self.arguments.push(glued);
            }
            Pattern::Choice(alternatives) => {
                pick(self.rng, alternatives).iter().for_each(|item| self.expand(item))
            }
        }
    }

    fn keyword(&mut self, name: &str) {
        let lower_case = match self.rng.u8(..10) {
            0 => name.len(),
            1 => 1,
            _ => 0,
        };
        let mut bytes = name.as_bytes().to_vec();
        bytes[..lower_case].make_ascii_lowercase();
        self.arguments.push(bytes);
    }
}
