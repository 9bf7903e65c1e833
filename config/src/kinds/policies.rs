//! Settings that tell the kernel how to treat the process.

use super::lists::Wordy;
use super::{Kind, Parsed};
use ostraca_text::parse_i64;
use std::collections::BTreeSet;

/// The most that the kernel's usual set of processors holds.
const MAX_PROCESSORS: usize = 1024;

/// Processors, written as `taskset -c` takes them: `0-7:2,9`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CpuList {
    text: String,
    pub processors: BTreeSet<usize>,
}

pub(crate) struct Processors;

impl Kind<CpuList> for Processors {
    fn parse(&self, text: &[u8], _: &CpuList) -> Parsed<CpuList> {
        let text = String::from_utf8_lossy(text).into_owned();
        let mut processors = BTreeSet::new();
        for item in text.split(',').filter(|item| !item.trim().is_empty()) {
            processors.extend(range_of(item).ok_or("argument must be a list such as 0-7:2,9")?);
        }
        Ok(CpuList { text, processors })
    }

    fn show(&self, value: &CpuList) -> Vec<u8> {
        value.text.clone().into()
    }

    fn takes(&self) -> String {
        "first[-last[:step]],...".into()
    }
}

fn range_of(item: &str) -> Option<impl Iterator<Item = usize>> {
    let number = |text: &str| text.trim().parse().ok().filter(|it| *it < MAX_PROCESSORS);
    let (range, step) = item.split_once(':').unwrap_or((item, "1"));
    let (first, last) = range.split_once('-').unwrap_or((range, range));
    let (first, last, step) = (number(first)?, number(last)?, number(step)?);
    (first <= last && step > 0).then(|| (first..=last).step_by(step))
}

/// The OOM scores of a primary, a replica, and Redis's child processes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct OomScores(pub [i64; 3]);

impl Wordy for OomScores {
    const SYNTAX: &str = "primary replica child";

    fn from_words(words: &[Vec<u8>], _: &Self) -> Parsed<Self> {
        const INVALID: &str =
            "Invalid oom-score-adj-values, elements must be between -2000 and 2000.";
        let [primary, replica, child] = words else {
            return Err("wrong number of arguments".into());
        };
        let score = |text: &[u8]| parse_i64(text).filter(|it| (-2000..=2000).contains(it));
        let score = |text| score(text).ok_or(INVALID);
        Ok(Self([score(primary)?, score(replica)?, score(child)?]))
    }

    fn pieces(&self) -> Vec<String> {
        self.0.iter().map(i64::to_string).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_of_processors_has_ranges_and_steps() {
        let parse = |text: &str| Processors.parse(text.as_bytes(), &CpuList::default());
        assert_eq!(parse("0-6:3, 1,9-10").unwrap().processors, [0, 1, 3, 6, 9, 10].into());
        assert!(parse("").unwrap().processors.is_empty());
        for text in ["x", "3-1", "0-4:0", "1-", "-1", "0-99999999999"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
