//! Sorted sets.

use crate::error::ensure;
use crate::rdb::Target;
use crate::rdb::codec::{Codec, Encoding};
use crate::rdb::decoder::{Decoder, REPEATED, UNEVEN};
use crate::rdb::format::kind;
use crate::rdb::packed::{Item, Packing};
use crate::rdb::primitives::Output;
use crate::{Fault, Input};
use ostraca_storage::collections::{Limits, SortedSet};
use ostraca_text::parse_f64;
use std::io::{self, Write};

const BAD_SCORE: Fault = Fault::Corrupt("a score is not a number");

impl Codec for SortedSet {
    fn rdb_type(&self, _: Target) -> u8 {
        kind::SORTED_SET
    }

    /// Highest score first, which is the order that Redis loads fastest.
    fn encode<W: Write>(&self, output: &mut Output<W>) -> io::Result<()> {
        output.count(self.len())?;
        self.iter().rev().try_for_each(|(member, score)| {
            output.string(member)?;
            output.bytes(&score.to_le_bytes())
        })
    }

    fn decode(
        encoding: Encoding,
        decoder: &mut Decoder,
        input: &mut Input<'_>,
    ) -> Result<Option<Self>, Fault> {
        let Encoding::Redis(kind) = encoding else { return Ok(None) };
        Ok(Some(match kind {
            kind::SORTED_SET | kind::SORTED_SET_TEXT => read(decoder, input, kind)?,
            kind::SORTED_SET_ZIPLIST => read_packed(decoder, input, Packing::Ziplist)?,
            kind::SORTED_SET_LISTPACK => read_packed(decoder, input, Packing::Listpack)?,
            _ => return Ok(None),
        }))
    }
}

/// Members in one buffer, since a sorted set is built fastest from all of them at once.
#[derive(Default)]
struct MemberBuffer {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl MemberBuffer {
    fn push(&mut self, member: &[u8]) {
        self.bytes.extend_from_slice(member);
        self.ends.push(self.bytes.len());
    }

    fn iter(&self) -> impl Iterator<Item = &[u8]> {
        let mut start = 0;
        self.ends.iter().map(move |&end| &self.bytes[std::mem::replace(&mut start, end)..end])
    }
}

fn read(decoder: &mut Decoder, input: &mut Input<'_>, kind: u8) -> Result<SortedSet, Fault> {
    let mut members = MemberBuffer::default();
    let mut scores = Vec::new();
    for _ in 0..input.length()? {
        members.push(input.item(&mut decoder.first)?);
        scores.push(match kind {
            kind::SORTED_SET => f64::from_le_bytes(input.array()?),
            _ => read_text_score(decoder, input)?,
        });
    }
    build(&members, &scores, &decoder.limits)
}

fn read_text_score(decoder: &mut Decoder, input: &mut Input<'_>) -> Result<f64, Fault> {
    match input.byte()? {
        253 => Err(BAD_SCORE),
        254 => Ok(f64::INFINITY),
        255 => Ok(f64::NEG_INFINITY),
        length => {
            decoder.second.clear();
            input.append_to(&mut decoder.second, length.into())?;
            parse_f64(&decoder.second).ok_or(BAD_SCORE)
        }
    }
}

fn read_packed(
    decoder: &mut Decoder,
    input: &mut Input<'_>,
    packing: Packing,
) -> Result<SortedSet, Fault> {
    let items = packing.items(input.item(&mut decoder.first)?)?;
    let (pairs, []) = items.as_chunks() else { return Err(UNEVEN) };
    let mut members = MemberBuffer::default();
    let mut scores = Vec::new();
    for [member, score] in pairs {
        members.push(&member.text());
        scores.push(match *score {
            Item::Integer(score) => score as f64,
            Item::Text(score) => parse_f64(score).ok_or(BAD_SCORE)?,
        });
    }
    build(&members, &scores, &decoder.limits)
}

fn build(members: &MemberBuffer, scores: &[f64], limits: &Limits) -> Result<SortedSet, Fault> {
    if scores.iter().any(|score| score.is_nan()) {
        return Err(BAD_SCORE);
    }
    let sorted_set = SortedSet::from_pairs(members.iter().zip(scores.iter().copied()), limits);
    ensure(sorted_set.len() == scores.len(), REPEATED).map(|()| sorted_set)
}
