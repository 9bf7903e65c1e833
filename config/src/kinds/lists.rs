//! Settings of several words.
//!
//! Invariant: the words may come apart, as on a line, or as one text, as from CONFIG SET.

use super::scalars::Textual;
use super::{Kind, Parsed, position, word};
use ostraca_text::{parse_f64, parse_i64, parse_memory, split_words};

const WRONG_COUNT: &str = "wrong number of arguments";

pub(crate) trait Wordy: Sized {
    const SYNTAX: &str;
    fn from_words(words: &[Vec<u8>], current: &Self) -> Parsed<Self>;
    /// Pieces of a line, already quoted.
    fn pieces(&self) -> Vec<String>;
}

/// The kind of every type here.
pub(crate) struct Words;

impl<T: Wordy> Kind<T> for Words {
    const IS_LIST: bool = true;

    fn parse(&self, text: &[u8], current: &T) -> Parsed<T> {
        T::from_words(&split_words(text).map_err(|error| error.to_string())?, current)
    }

    fn show(&self, value: &T) -> Vec<u8> {
        value.pieces().join(" ").into_bytes()
    }

    fn takes(&self) -> String {
        T::SYNTAX.into()
    }
}

fn number<T: TryFrom<i64>>(text: &[u8]) -> Option<T> {
    parse_i64(text)?.try_into().ok()
}

fn groups<'a, const N: usize>(words: &'a [Vec<u8>], error: &str) -> Parsed<&'a [[Vec<u8>; N]]> {
    match words.as_chunks() {
        (groups, []) => Ok(groups),
        _ => Err(error.into()),
    }
}

impl Wordy for Vec<Vec<u8>> {
    const SYNTAX: &str = "word ...";

    fn from_words(words: &[Vec<u8>], _: &Self) -> Parsed<Self> {
        Ok(words.to_vec())
    }

    fn pieces(&self) -> Vec<String> {
        self.iter().map(|text| word(text)).collect()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BindAddress {
    /// An address or a name. `*` is every IPv4 address, and `::*` every IPv6 one.
    pub host: String,
    /// Written with a leading `-`: the server starts even if the host lacks this address.
    pub optional: bool,
}

impl Wordy for Vec<BindAddress> {
    const SYNTAX: &str = "[-]address ...";

    fn from_words(words: &[Vec<u8>], _: &Self) -> Parsed<Self> {
        if words.len() > 16 {
            return Err("Too many bind addresses specified.".into());
        }
        let address = |text: &Vec<u8>| {
            let host = text.strip_prefix(b"-").unwrap_or(text);
            let is_valid = |byte: &u8| byte.is_ascii_alphanumeric() || b".:-_*%".contains(byte);
            if host.is_empty() || !host.iter().all(is_valid) {
                return Err("argument must be addresses or host names, parted by spaces".into());
            }
            Ok(BindAddress { host: String::from_bytes(host)?, optional: host.len() < text.len() })
        };
        words.iter().map(address).collect()
    }

    fn pieces(&self) -> Vec<String> {
        self.iter().map(|at| format!("{}{}", if at.optional { "-" } else { "" }, at.host)).collect()
    }
}

/// Save once `seconds` have passed since the last save, if there were at least `changes`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SaveRule {
    pub seconds: u64,
    pub changes: u64,
}

impl Wordy for Vec<SaveRule> {
    const SYNTAX: &str = "seconds changes ...";

    fn from_words(words: &[Vec<u8>], _: &Self) -> Parsed<Self> {
        const INVALID: &str = "Invalid save parameters";
        let rule = |[seconds, changes]: &[Vec<u8>; 2]| {
            let seconds = number(seconds).filter(|&seconds| seconds > 0).ok_or(INVALID)?;
            Ok(SaveRule { seconds, changes: number(changes).ok_or(INVALID)? })
        };
        groups(words, INVALID)?.iter().map(rule).collect()
    }

    fn pieces(&self) -> Vec<String> {
        self.iter().map(|rule| format!("{} {}", rule.seconds, rule.changes)).collect()
    }
}

/// A connection closes at `hard` bytes of unsent output, or after `soft_seconds` above `soft`.
/// Zero bytes means no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct OutputLimit {
    pub hard: u64,
    pub soft: u64,
    pub soft_seconds: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct OutputLimits {
    pub normal: OutputLimit,
    pub replica: OutputLimit,
    pub pubsub: OutputLimit,
}

impl Wordy for OutputLimits {
    const SYNTAX: &str = "class hard soft seconds ...";

    fn from_words(words: &[Vec<u8>], current: &Self) -> Parsed<Self> {
        const COUNT: &str = "Wrong number of arguments in buffer limit configuration.";
        const CLASS: &str = "Invalid client class specified in buffer limit configuration.";
        const VALUE: &str =
            "Error in hard, soft or soft_seconds setting in buffer limit configuration.";
        words.first().ok_or(COUNT)?;
        let mut limits = *current;
        for [class, hard, soft, seconds] in groups(words, COUNT)? {
            let limit = match &class.to_ascii_lowercase()[..] {
                b"normal" => &mut limits.normal,
                b"replica" | b"slave" => &mut limits.replica,
                b"pubsub" => &mut limits.pubsub,
                _ => return Err(CLASS.into()),
            };
            *limit = OutputLimit {
                hard: parse_memory(hard).ok_or(VALUE)?,
                soft: parse_memory(soft).ok_or(VALUE)?,
                soft_seconds: number(seconds).ok_or(VALUE)?,
            };
        }
        Ok(limits)
    }

    fn pieces(&self) -> Vec<String> {
        [("normal", self.normal), ("slave", self.replica), ("pubsub", self.pubsub)]
            .map(|(class, at)| format!("{class} {} {} {}", at.hard, at.soft, at.soft_seconds))
            .into()
    }
}

/// The server that a replica follows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Primary {
    pub host: String,
    pub port: u16,
}

impl Wordy for Option<Primary> {
    const SYNTAX: &str = "host port";

    fn from_words(words: &[Vec<u8>], _: &Self) -> Parsed<Self> {
        match words {
            [] => Ok(None),
            [no, one] if no.eq_ignore_ascii_case(b"no") && one.eq_ignore_ascii_case(b"one") => {
                Ok(None)
            }
            [host, port] => Ok(Some(Primary {
                host: String::from_bytes(host)?,
                port: number(port).ok_or("Invalid master port")?,
            })),
            _ => Err(WRONG_COUNT.into()),
        }
    }

    fn pieces(&self) -> Vec<String> {
        self.iter().map(|at| format!("{} {}", word(at.host.as_bytes()), at.port)).collect()
    }
}

/// The options of SHUTDOWN that a signal stands for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ShutdownOptions {
    /// `None` saves only if there are `save` rules.
    pub save: Option<bool>,
    pub now: bool,
    pub force: bool,
}

impl ShutdownOptions {
    const WORDS: [&str; 5] = ["default", "save", "nosave", "now", "force"];
}

/// Which of `names` are among `words`.
fn chosen<const N: usize>(names: [&str; N], words: &[Vec<u8>]) -> Parsed<[bool; N]> {
    let mut chosen = [false; N];
    for text in words {
        chosen[position(&names, text)?] = true;
    }
    Ok(chosen)
}

fn named<const N: usize>(names: [&str; N], chosen: [bool; N]) -> Vec<String> {
    names.into_iter().zip(chosen).filter(|pair| pair.1).map(|pair| pair.0.into()).collect()
}

impl Wordy for ShutdownOptions {
    const SYNTAX: &str = "default, or some of save, nosave, now, force";

    fn from_words(words: &[Vec<u8>], _: &Self) -> Parsed<Self> {
        words.first().ok_or(WRONG_COUNT)?;
        let [_, save, nosave, now, force] = chosen(Self::WORDS, words)?;
        if save && nosave {
            return Err("shutdown options SAVE and NOSAVE can't be used simultaneously".into());
        }
        Ok(Self { save: (save || nosave).then_some(save), now, force })
    }

    fn pieces(&self) -> Vec<String> {
        let (save, nosave) = (self.save == Some(true), self.save == Some(false));
        named(Self::WORDS, [*self == Self::default(), save, nosave, self.now, self.force])
    }
}

/// The figures that `cluster-slot-stats-enabled` turns on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SlotStats {
    pub cpu: bool,
    pub net: bool,
    pub mem: bool,
}

impl SlotStats {
    const WORDS: [&str; 5] = ["no", "yes", "cpu", "net", "mem"];
}

impl Wordy for SlotStats {
    const SYNTAX: &str = "no, yes, or some of cpu, net, mem";

    fn from_words(words: &[Vec<u8>], _: &Self) -> Parsed<Self> {
        words.first().ok_or(WRONG_COUNT)?;
        let [_, all, cpu, net, mem] = chosen(Self::WORDS, words)?;
        Ok(Self { cpu: cpu || all, net: net || all, mem: mem || all })
    }

    fn pieces(&self) -> Vec<String> {
        match *self {
            Self { cpu: true, net: true, mem: true } => vec!["yes".into()],
            Self { cpu, net, mem } => {
                named(Self::WORDS, [*self == Self::default(), false, cpu, net, mem])
            }
        }
    }
}

/// The versions that `tls-protocols` names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TlsProtocols([bool; 4]);

impl TlsProtocols {
    const WORDS: [&str; 4] = ["TLSv1", "TLSv1.1", "TLSv1.2", "TLSv1.3"];

    /// Whether each version is offered, from 1.0 to 1.3.
    pub fn offered(self) -> [bool; 4] {
        if self == Self::default() { [false, false, true, true] } else { self.0 }
    }
}

impl Wordy for TlsProtocols {
    const SYNTAX: &str = "TLSv1, TLSv1.1, TLSv1.2, TLSv1.3 ...";

    fn from_words(words: &[Vec<u8>], _: &Self) -> Parsed<Self> {
        chosen(Self::WORDS, words).map(Self)
    }

    fn pieces(&self) -> Vec<String> {
        named(Self::WORDS, self.0)
    }
}

impl Wordy for Vec<f64> {
    const SYNTAX: &str = "percentile ...";

    fn from_words(words: &[Vec<u8>], _: &Self) -> Parsed<Self> {
        const INVALID: &str = "Invalid latency-tracking-info-percentiles parameters";
        const RANGE: &str =
            "latency-tracking-info-percentiles parameters should sit between [0.0,100.0]";
        let percentile = |text: &Vec<u8>| match parse_f64(text).ok_or(INVALID)? {
            value @ 0.0..=100.0 => Ok(value),
            _ => Err(RANGE.into()),
        };
        words.iter().map(percentile).collect()
    }

    fn pieces(&self) -> Vec<String> {
        let trimmed = |text: String| text.trim_end_matches('0').trim_end_matches('.').to_owned();
        self.iter().map(|value| trimmed(format!("{value:.6}"))).collect()
    }
}

/// Relative TTLs of the keys that match `pattern` are shortened by up to `percent`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JitterRule {
    pub pattern: Vec<u8>,
    pub percent: u8,
}

impl Wordy for Vec<JitterRule> {
    const SYNTAX: &str = "pattern percent ...";

    fn from_words(words: &[Vec<u8>], _: &Self) -> Parsed<Self> {
        const INVALID: &str = "argument must be pairs of a pattern and a percentage from 0 to 100";
        let rule = |[pattern, percent]: &[Vec<u8>; 2]| {
            let percent = number(percent.strip_suffix(b"%").unwrap_or(percent));
            let percent = percent.filter(|&percent| percent <= 100).ok_or(INVALID)?;
            Ok(JitterRule { pattern: pattern.clone(), percent })
        };
        groups(words, INVALID)?.iter().map(rule).collect()
    }

    fn pieces(&self) -> Vec<String> {
        self.iter().map(|rule| format!("{} {}", word(&rule.pattern), rule.percent)).collect()
    }
}

/// A GET that misses a key which matches `pattern` waits up to this long for another client's load.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CoalesceRule {
    pub pattern: Vec<u8>,
    pub milliseconds: u32,
}

impl Wordy for Vec<CoalesceRule> {
    const SYNTAX: &str = "pattern milliseconds ...";

    fn from_words(words: &[Vec<u8>], _: &Self) -> Parsed<Self> {
        const INVALID: &str =
            "argument must be pairs of a pattern and milliseconds from 0 to 60000";
        let rule = |[pattern, time]: &[Vec<u8>; 2]| {
            let milliseconds = number(time).filter(|&time| time <= 60_000).ok_or(INVALID)?;
            Ok(CoalesceRule { pattern: pattern.clone(), milliseconds })
        };
        groups(words, INVALID)?.iter().map(rule).collect()
    }

    fn pieces(&self) -> Vec<String> {
        self.iter().map(|rule| format!("{} {}", word(&rule.pattern), rule.milliseconds)).collect()
    }
}
