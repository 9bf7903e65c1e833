//! Fits the stream to a stock replica, which would fail a command that it does not know, and drop
//! that command's whole transaction.
//!
//! Commands are propagated in their oldest forms, so most pass unchanged. The rest are rewritten,
//! or replaced by padding if they mean nothing to the replica, or else end its link. A replica
//! without the Bloom module goes without those keys: see [`sketches`].
//!
//! Invariant: what replaces a command is as long as it, so every replica counts the same offsets.

mod sketches;

use crate::resp::{self, UNLIMITED};
use crate::stream::{Edit, Stream};
use ostraca_persistence::rdb::{self, Feature, Modules, Needs, Target};
use ostraca_protocol::{Args, Parsed, parse};
use ostraca_runtime::redact;
use std::borrow::Cow;
use std::collections::HashSet;
use std::ops::Range;

/// Of a word that is no payload, this many bytes decide whether its command passes.
const TELLING_BYTES: u64 = 256;

const SHARD_CHANNELS: Feature = Feature::new("shard channels", (7, 0), Some((7, 2)));
const PAYLOAD: Feature = Feature::new("the value's encoding", (8, 8), None);
const C_NUMBERS: Feature = Feature::new("scores in hexadecimal or after spaces", (5, 0), None);
const FPHA: Feature = Feature::of_module("the JSON module with FPHA", (8, 8), Modules::JSON);
// These come only in a stream that is passed on from a stock primary.
const HSETEX: Feature = Feature::new("HSETEX and HGETEX", (8, 0), Some((9, 0)));
const HGETDEL: Feature = Feature::new("HGETDEL", (8, 0), Some((9, 1)));
const REFERENCES: Feature = Feature::new("KEEPREF, DELREF and ACKED", (8, 2), None);
const BIT_OPERATORS: Feature = Feature::new("BITOP's newer operators", (8, 2), None);
const MSETEX: Feature = Feature::new("MSETEX", (8, 4), Some((9, 1)));
const DELEX: Feature = Feature::new("DELEX", (8, 4), None);
const SET_IF_EQUAL: Feature = Feature::new("SET with IFEQ", (8, 4), Some((8, 1)));
const SET_COMPARISONS: Feature = Feature::new("SET with comparisons", (8, 4), None);
const INCREX: Feature = Feature::new("INCREX", (8, 8), None);
const AGGREGATE_COUNT: Feature = Feature::new("AGGREGATE COUNT", (8, 8), None);

#[derive(Default)]
pub struct StockFilter {
    /// The keys whose writes the server log has said are left out.
    reported_keys: HashSet<Vec<u8>>,
    /// What the last command said that the next one needs.
    announced: Option<Needs>,
}

/// What a replica gets for one command.
enum Form {
    Same,
    Nothing,
    Other(Vec<u8>),
}

impl StockFilter {
    /// What `target` needs changed in the stream from `offset` on, which is usually nothing. Fails,
    /// with the reason, at a write that it cannot be given.
    pub fn edits(
        &mut self,
        stream: &Stream,
        mut offset: u64,
        target: Target,
    ) -> Result<Vec<Edit>, String> {
        let mut edits = Vec::new();
        self.announced = None;
        while target != Target::Ostraca && offset < stream.end() {
            let whole = self.edit_run(stream.run_at(offset), offset, target, &mut edits)?;
            offset += whole as u64;
            // The next command, if there is one, goes on in another segment.
            let Some((words, end)) = locate_words(stream, offset) else { break };
            if !self.passes(stream, &words, target) {
                self.edit_run(&stream.read(offset..end), offset, target, &mut edits)?;
            }
            offset = end;
        }
        Ok(edits)
    }

    /// Edits the whole commands at the start of `run`, and returns their length.
    fn edit_run(
        &mut self,
        run: &[u8],
        offset: u64,
        target: Target,
        edits: &mut Vec<Edit>,
    ) -> Result<usize, String> {
        let mut spans = Vec::new();
        let mut at = 0;
        while let Ok(Parsed::Array { end }) = parse(&run[at..], 0, UNLIMITED, &mut spans) {
            let args = Args::new(&run[at..], &spans);
            let reason = |feature: Feature| {
                format!(
                    "{} needs {}, which {target} lacks",
                    redact::command(args.iter()),
                    feature.name
                )
            };
            let form = self.form(args, target).map_err(reason)?;
            self.announced = sketches::announced_by(args);
            let replacement = match form {
                Form::Same => None,
                Form::Nothing => Some(Vec::new()),
                Form::Other(bytes) => Some(bytes),
            };
            if let Some(mut bytes) = replacement {
                if bytes.len() < end {
                    bytes.extend(stand_in(end - bytes.len()).unwrap_or_default());
                }
                if bytes.len() != end {
                    return Err(format!(
                        "{} has no form of its length for {target}",
                        redact::command(args.iter())
                    ));
                }
                edits.push((offset + at as u64, bytes.into()));
            }
            spans.clear();
            at += end;
        }
        Ok(at)
    }

    /// Whether a command surely passes unchanged. Its large words are not copied.
    fn passes(&mut self, stream: &Stream, words: &[Range<u64>], target: Target) -> bool {
        let start = |word: &Range<u64>| word.start..word.end.min(word.start + TELLING_BYTES);
        let starts: Vec<_> = words.iter().map(|word| stream.read(start(word))).collect();
        match &starts[..] {
            // These must be read in turn, for what one says of the next.
            [name, ..] if self.announced.is_some() || is_any(name, &["ping"]) => false,
            [name, _, _, _, ..] if is_any(name, &["restore"]) => {
                let payload = stream.read(words[3].clone());
                rdb::sketch_needs(&payload).is_none_or(|needs| target.meets(needs))
                    && matches!(rdb::convert(&payload, target), Some(Cow::Borrowed(_)))
            }
            _ => {
                let (bytes, mut spans) = (resp::command(&starts), Vec::new());
                parse(&bytes, 0, UNLIMITED, &mut spans).is_ok()
                    && matches!(self.form(Args::new(&bytes, &spans), target), Ok(Form::Same))
            }
        }
    }

    fn form(&mut self, args: Args<'_>, target: Target) -> Result<Form, Feature> {
        let mut buffer = [0; 16];
        let Some(name) = args.get(0).filter(|name| args.len() > 1 && name.len() <= buffer.len())
        else {
            return Ok(Form::Same);
        };
        buffer[..name.len()].copy_from_slice(name);
        buffer.make_ascii_lowercase();
        let name = &buffer[..name.len()];
        let with = |index: usize, word: &[u8]| {
            command(args.iter().enumerate().map(|(at, old)| if at == index { word } else { old }))
        };
        Ok(match name {
            _ if name.starts_with(b"cache.") => Form::Nothing,
            _ if let Some(form) = self.sketch_form(name, args, target)? => form,
            b"restore" if args.len() > 3 => match rdb::convert(&args[3], target).ok_or(PAYLOAD)? {
                Cow::Borrowed(_) => Form::Same,
                Cow::Owned(payload) => with(3, &payload),
            },
            b"function" if args.len() > 2 && is_any(&args[1], &["restore"]) => {
                with(2, &rdb::convert_functions(&args[2], target).ok_or(Feature::FUNCTIONS)?)
            }
            // The replica can have no library, subscriber or producer for these to act on.
            b"function"
                if is_any(&args[1], &["flush", "delete"]) && !target.has(Feature::FUNCTIONS) =>
            {
                Form::Nothing
            }
            b"spublish" if !target.has(SHARD_CHANNELS) => Form::Nothing,
            b"xcfgset" if !target.has(Feature::PRODUCERS) => Form::Nothing,
            b"xsetid" if args.len() > 3 && !target.has(Feature::STREAM_COUNTERS) => {
                command(args.iter().take(3))
            }
            b"xgroup" if args.len() > 6 && !target.has(Feature::STREAM_COUNTERS) => {
                let creates = args.from(5).iter().find(|word| is_any(word, &["mkstream"]));
                command(args.iter().take(5).chain(creates))
            }
            _ if !target.has(C_NUMBERS) && has_c_number(name, args) => return Err(C_NUMBERS),
            _ => match feature_of(name, args) {
                Some(feature) if !target.has(feature) => return Err(feature),
                _ => Form::Same,
            },
        })
    }
}

/// Where the words of the command at `offset` lie, and where it ends. An empty line has no words.
fn locate_words(stream: &Stream, mut offset: u64) -> Option<(Vec<Range<u64>>, u64)> {
    const LONGEST_HEADER: u64 = 24;
    let header = |offset: &mut u64| {
        let bytes = stream.read(*offset..stream.end().min(*offset + LONGEST_HEADER));
        let length = bytes.iter().position(|byte| *byte == b'\n')?;
        *offset += length as u64 + 1;
        let number = bytes[..length].trim_ascii_end().get(1..).and_then(ostraca_text::parse_u64);
        Some(number.unwrap_or(0))
    };
    let mut words = Vec::new();
    for _ in 0..header(&mut offset)? {
        let length = header(&mut offset)?;
        words.push(offset..offset.checked_add(length)?);
        offset = offset.checked_add(length.checked_add(2)?).filter(|end| *end <= stream.end())?;
    }
    Some((words, offset))
}

fn is_any(word: &[u8], names: &[&str]) -> bool {
    names.iter().any(|name| word.eq_ignore_ascii_case(name.as_bytes()))
}

fn command<'w>(words: impl Iterator<Item = &'w [u8]>) -> Form {
    Form::Other(resp::command(&words.collect::<Vec<_>>()))
}

/// What a write needs that Redis 6.2 does not have.
fn feature_of(name: &[u8], args: Args<'_>) -> Option<Feature> {
    match name {
        b"set" => {
            let says = |names| args.iter().skip(3).any(|word| is_any(word, names));
            if says(&["ifne", "ifdeq", "ifdne"]) {
                Some(SET_COMPARISONS)
            } else {
                says(&["ifeq"]).then_some(SET_IF_EQUAL)
            }
        }
        b"function" => Some(Feature::FUNCTIONS),
        _ if name.starts_with(b"json.") => Some(feature_of_json(name, args)),
        b"hexpire" | b"hpexpire" | b"hexpireat" | b"hpexpireat" | b"hpersist" => {
            Some(Feature::FIELD_DEADLINES)
        }
        b"hsetex" | b"hgetex" => Some(HSETEX),
        b"hgetdel" => Some(HGETDEL),
        b"xdelex" | b"xackdel" => Some(REFERENCES),
        b"xidmprecord" => Some(Feature::PRODUCERS),
        b"xnack" => Some(Feature::RELEASED_ENTRIES),
        b"xadd" | b"xtrim" => feature_of_stream_options(args),
        b"bitop" if !is_any(&args[1], &["and", "or", "xor", "not"]) => Some(BIT_OPERATORS),
        b"arset" | b"armset" | b"ardel" | b"ardelrange" | b"arinsert" | b"arring" | b"arseek" => {
            Some(Feature::ARRAYS)
        }
        b"msetex" => Some(MSETEX),
        b"delex" => Some(DELEX),
        b"increx" => Some(INCREX),
        b"zunionstore" | b"zinterstore" => {
            after_keys(args).any(|word| is_any(word, &["count"])).then_some(AGGREGATE_COUNT)
        }
        _ => None,
    }
}

fn feature_of_json(name: &[u8], args: Args<'_>) -> Feature {
    match name {
        b"json.set" if args.iter().skip(4).any(|word| is_any(word, &["fpha"])) => FPHA,
        _ => Feature::JSON,
    }
}

/// The options of ZUNIONSTORE or ZINTERSTORE.
fn after_keys<'a>(args: Args<'a>) -> impl Iterator<Item = &'a [u8]> {
    let keys = args.get(2).and_then(ostraca_text::parse_u64).unwrap_or(0) as usize;
    args.iter().skip(keys.saturating_add(3))
}

/// Whether a score is in a form that C's `strtod` reads and Valkey does not.
fn has_c_number(name: &[u8], args: Args<'_>) -> bool {
    let is_odd = |text: &[u8]| {
        let start = text.iter().position(|byte| !b"(+-".contains(byte)).unwrap_or(0);
        matches!(text[start..], [b'0', b'x' | b'X', ..] | [b' ' | b'\t'..=b'\r', ..])
    };
    let is_option = |word: &&[u8]| is_any(word, &["nx", "xx", "gt", "lt", "ch", "incr"]);
    let mut rest = args.iter().skip(2).skip_while(is_option);
    match name {
        b"zadd" | b"zincrby" => rest.step_by(2).any(is_odd),
        b"geoadd" => rest.enumerate().any(|(index, word)| index % 3 < 2 && is_odd(word)),
        b"zremrangebyscore" => rest.any(is_odd),
        b"zrangestore" => {
            args.iter().skip(3).take(2).any(is_odd)
                && args.iter().skip(5).any(|word| is_any(word, &["byscore"]))
        }
        b"zunionstore" | b"zinterstore" => after_keys(args).any(is_odd),
        _ => false,
    }
}

/// What the options of XADD or XTRIM need. They end at the new entry's ID.
fn feature_of_stream_options(args: Args<'_>) -> Option<Feature> {
    let mut words = args.iter().skip(2);
    let mut feature = None;
    while let Some(word) = words.next() {
        if is_any(word, &["idmp", "idmpauto"]) {
            return Some(Feature::PRODUCERS);
        } else if is_any(word, &["keepref", "delref", "acked"]) {
            feature = Some(REFERENCES);
        } else if is_any(word, &["maxlen", "minid", "limit"]) {
            words.find(|value| !matches!(*value, b"=" | b"~"));
        } else if !is_any(word, &["nomkstream"]) {
            break;
        }
    }
    feature
}

/// A command of exactly `length` bytes that changes nothing. It takes two names to reach every
/// length, since each skips one wherever its argument's length gains a digit.
fn stand_in(length: usize) -> Option<Vec<u8>> {
    let mut candidates =
        ["PING", "EXISTS"].into_iter().flat_map(|name| (1..=10).map(move |digits| (name, digits)));
    let (name, padding) = candidates.find_map(|(name, digits)| {
        let padding =
            length.checked_sub("*2\r\n$4\r\n\r\n$\r\n\r\n".len() + name.len() + digits)?;
        (padding.max(1).ilog10() as usize + 1 == digits).then_some((name, padding))
    })?;
    Some(resp::command(&[name, &"-".repeat(padding)]))
}

#[cfg(test)]
mod tests {
    #[test]
    fn there_is_a_stand_in_of_every_length() {
        for length in (20..1100).chain(9_990..10_050) {
            assert_eq!(super::stand_in(length).unwrap().len(), length);
        }
    }
}
