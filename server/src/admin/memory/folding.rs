//! Groups the names of keys into families, by folding the parts that are ids into `*`.
//!
//! ```text
//! user:1234:cart   user:alice:cart   sess_9f3a11c0   api:v2:7
//! └───── user:*:cart ────────────┘   sess_*          api:v2:*
//! ```
//!
//! A part is an id if it has a digit, or if it is one among many different parts in its place.
//!
//! Invariant: each key is in exactly one family.

use std::collections::{BTreeMap, HashMap};

const SEPARATORS: &[u8] = b":/|";
/// Inside a part, one of these may end a word that stands before an id.
const JOINERS: &[u8] = b"_-.{#=@ ";
/// Whatever follows so many parts is folded.
const MOST_PARTS: usize = 8;
/// More different parts than this in one place are ids, but for those that are common.
const MANY: usize = 32;
/// A first part is common if so many sampled keys have it.
const COMMON_KEYS: usize = 16;
/// Any part is common if it has this share of the bytes in its place.
const COMMON_SHARE: f64 = 0.05;
/// The longest word with a digit, such as `oauth2`, that is not taken for an id.
const LONGEST_WORD: usize = 12;

pub struct Sampled {
    pub name: Box<[u8]>,
    /// What it stands for.
    pub keys: f64,
    pub bytes: f64,
}

/// A key, and the rest of its name.
type Member<'a> = (&'a Sampled, &'a [u8]);
/// A part, and the separator after it if there is one.
type Label<'a> = (Part<'a>, &'a [u8]);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Part<'a> {
    Word(&'a [u8]),
    /// An id, after this stem.
    Id(&'a [u8]),
}

/// Each family's pattern, keys and bytes, largest first.
pub fn families(sample: Vec<&Sampled>) -> Vec<(Vec<u8>, f64, f64)> {
    let mut totals = BTreeMap::new();
    let members = sample.into_iter().map(|key| (key, &*key.name)).collect();
    descend(&[], 0, members, &mut totals);
    let mut families: Vec<_> =
        totals.into_iter().map(|(pattern, (keys, bytes))| (pattern, keys, bytes)).collect();
    families.sort_by(|a, b| b.2.total_cmp(&a.2));
    families
}

/// Divides the members, whose first `depth` parts fit `pattern`, by their next part.
fn descend(
    pattern: &[u8],
    depth: usize,
    members: Vec<Member<'_>>,
    totals: &mut BTreeMap<Vec<u8>, (f64, f64)>,
) {
    for ((part, separator), members) in group(depth, members) {
        let pattern = match (part, pattern) {
            (Part::Word(word), _) => [pattern, word, separator].concat(),
            // Ids in a row, as in a path, are one.
            (Part::Id([]), [start @ .., b'*', _]) => [start, b"*", separator].concat(),
            (Part::Id(stem), _) => [pattern, stem, b"*", separator].concat(),
        };
        if separator.is_empty() {
            let (keys, bytes) = totals.entry(pattern).or_default();
            *keys += members.iter().map(|(key, _)| key.keys).sum::<f64>();
            *bytes += bytes_of(&members);
        } else {
            descend(&pattern, depth + 1, members, totals);
        }
    }
}

fn bytes_of(members: &[Member<'_>]) -> f64 {
    members.iter().map(|(key, _)| key.bytes).sum()
}

fn group(depth: usize, members: Vec<Member<'_>>) -> HashMap<Label<'_>, Vec<Member<'_>>> {
    let total = bytes_of(&members);
    let mut by_text = HashMap::<_, Vec<_>>::new();
    for (key, rest) in members {
        let end = rest.iter().position(|byte| SEPARATORS.contains(byte));
        let (text, rest) = rest.split_at(end.filter(|_| depth < MOST_PARTS).unwrap_or(rest.len()));
        let (separator, rest) = rest.split_at(rest.len().min(1));
        by_text.entry((text, separator)).or_default().push((key, rest));
    }

    let mut by_shape = HashMap::<_, Vec<_>>::new();
    for ((text, separator), members) in by_text {
        by_shape.entry((shape(text), separator)).or_default().push((text, members));
    }
    let mut by_part = HashMap::<_, Vec<_>>::new();
    for ((shape, separator), variants) in by_shape {
        let keys: usize = variants.iter().map(|(_, members)| members.len()).sum();
        for (text, members) in variants {
            let is_word = text.first().is_some_and(u8::is_ascii_alphabetic)
                && text.len() <= LONGEST_WORD
                && members.len() >= (keys / 4).max(2);
            let part = if is_word { Part::Word(text) } else { shape };
            by_part.entry((part, separator)).or_default().extend(members);
        }
    }

    let has_many = by_part.len() > MANY;
    let mut groups = HashMap::<_, Vec<_>>::new();
    for ((part, separator), members) in by_part {
        let is_common = bytes_of(&members) >= COMMON_SHARE * total
            || depth == 0 && members.len() >= COMMON_KEYS;
        let names_one_key = depth > 0 && separator.is_empty() && members.len() == 1;
        let is_id = has_many && !is_common || names_one_key || depth == MOST_PARTS;
        let part = if is_id { Part::Id(b"") } else { part };
        groups.entry((part, separator)).or_default().extend(members);
    }
    groups
}

/// A part with a digit is an id, which may follow a word, as in `user42` or `sess_9f3a`.
fn shape(text: &[u8]) -> Part<'_> {
    let Some(first_digit) = text.iter().position(u8::is_ascii_digit) else {
        return Part::Word(text);
    };
    let (before, rest) = text.split_at(first_digit);
    let stem = match before.iter().rposition(|byte| JOINERS.contains(byte)) {
        Some(joiner) => &before[..=joiner],
        None if rest.iter().all(u8::is_ascii_digit) => before,
        None => b"",
    };
    let is_hexadecimal = stem.iter().all(|byte| byte.is_ascii_hexdigit() || *byte == b'-');
    Part::Id(if is_hexadecimal { b"" } else { stem })
}

#[test]
fn ids_are_folded_and_words_stay() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut names = vec!["leaderboard".to_owned()];
    for n in 0..500 {
        let word: String = (0..8).map(|_| random.lowercase()).collect();
        let token: String = (0..24).map(|_| random.alphanumeric()).collect();
        let hex = format!("{:032x}", random.u128(..));
        names.extend([
            format!("user:{n}:cart"),
            format!("user:{word}:cart"),
            format!("user:{n}:profile"),
            format!("sess_{hex}"),
            format!("token:{token}"),
            format!("api:v2:{}-{}", &hex[..8], &hex[8..12]),
            format!("item{n}"),
            format!("page/{}", [&*word; 3][..1 + n % 3].join("/")),
            format!("{}{n}", "a:".repeat(100)),
        ]);
    }
    let sampled = |name: &String| Sampled { name: name.as_bytes().into(), keys: 2.0, bytes: 9.0 };
    let sample: Vec<_> = names.iter().map(sampled).collect();
    let found: Vec<_> = families(sample.iter().collect())
        .iter()
        .map(|(pattern, keys, _)| format!("{} {keys}", pattern.escape_ascii()))
        .collect();
    let expected = "user:*:cart 2000,a:a:a:a:a:a:a:a:* 1000,api:v2:* 1000,item* 1000,page/* 1000,\
                    sess_* 1000,token:* 1000,user:*:profile 1000,leaderboard 2";
    assert_eq!(found.join(","), expected);
}
