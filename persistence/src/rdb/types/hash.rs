//! Hashes, with or without deadlines on their fields.

use crate::error::ensure;
use crate::rdb::codec::{Codec, Encoding};
use crate::rdb::decoder::{Decoder, REPEATED, UNEVEN};
use crate::rdb::format::kind;
use crate::rdb::packed::Packing;
use crate::rdb::primitives::Output;
use crate::rdb::{Feature, Target};
use crate::{Fault, Input};
use ostraca_storage::collections::{Deadline, Hash, Limits};
use std::io::{self, Write};

/// The latest deadline that Redis lets a field have.
const MAX_FIELD_DEADLINE: u64 = (1 << 48) - 1;
/// The latest that its commands take.
const MAX_COMMAND_DEADLINE: u64 = (1 << 46) - 1;

impl Codec for Hash {
    fn rdb_type(&self, target: Target) -> u8 {
        match (self.next_deadline(), target) {
            (None, _) => kind::HASH,
            (Some(_), Target::Valkey(_)) => kind::VALKEY_TIMED_HASH,
            (Some(_), _) => kind::TIMED_HASH,
        }
    }

    fn missing_feature(&self, target: Target) -> Option<Feature> {
        let is_missing = !target.has(Feature::FIELD_DEADLINES) && self.next_deadline().is_some();
        is_missing.then_some(Feature::FIELD_DEADLINES)
    }

    fn encode<W: Write>(&self, output: &mut Output<W>) -> io::Result<()> {
        let earliest = self.next_deadline();
        if let Some(earliest) = earliest {
            if matches!(output.target, Target::Valkey(_)) {
                return write_for_valkey(self, output);
            }
            output.time(earliest as i64)?;
        }
        output.count(self.len())?;
        self.iter().try_for_each(|field| {
            if let Some(earliest) = earliest {
                output.length(field.deadline.map_or(0, |deadline| deadline - earliest + 1))?;
            }
            output.string(field.name)?;
            output.string(field.value)
        })
    }

    fn decode(
        encoding: Encoding,
        decoder: &mut Decoder,
        input: &mut Input<'_>,
    ) -> Result<Option<Self>, Fault> {
        use Encoding::{Redis, Valkey};
        use Packing::{Listpack, Ziplist, Zipmap};
        Ok(Some(match encoding {
            Redis(kind::HASH | kind::TIMED_HASH | kind::PRERELEASE_TIMED_HASH)
            | Valkey(kind::VALKEY_TIMED_HASH) => read(decoder, input, encoding)?,
            Redis(kind::HASH_ZIPMAP) => read_packed::<2>(decoder, input, Zipmap)?,
            Redis(kind::HASH_ZIPLIST) => read_packed::<2>(decoder, input, Ziplist)?,
            Redis(kind::HASH_LISTPACK) => read_packed::<2>(decoder, input, Listpack)?,
            Redis(kind::PRERELEASE_TIMED_HASH_LISTPACK) => {
                read_packed::<3>(decoder, input, Listpack)?
            }
            Redis(kind::TIMED_HASH_LISTPACK) => {
                input.time()?;
                read_packed::<3>(decoder, input, Listpack)?
            }
            _ => return Ok(None),
        }))
    }
}

fn write_for_valkey<W: Write>(hash: &Hash, output: &mut Output<W>) -> io::Result<()> {
    output.count(hash.len())?;
    hash.iter().try_for_each(|field| {
        output.string(field.name)?;
        output.string(field.value)?;
        output.time(field.deadline.map_or(-1, |deadline| deadline as i64))
    })
}

fn read(decoder: &mut Decoder, input: &mut Input<'_>, encoding: Encoding) -> Result<Hash, Fault> {
    // Deadlines count from the earliest, which is 1. A prerelease wrote them as they are.
    let earliest = match encoding {
        Encoding::Redis(kind::TIMED_HASH) => Some(input.time()? as u64),
        Encoding::Redis(kind::PRERELEASE_TIMED_HASH) => Some(1),
        _ => None,
    };
    let mut hash = Hash::default();
    let count = input.length()?;
    hash.reserve(count as usize, &decoder.limits);
    for _ in 0..count {
        let mut deadline = None;
        if let Some(earliest) = earliest {
            deadline = input.length()?.checked_sub(1).map(|later| earliest.saturating_add(later));
        }
        let name = input.item(&mut decoder.first)?;
        let value = input.item(&mut decoder.second)?;
        if encoding == Encoding::Valkey(kind::VALKEY_TIMED_HASH) {
            // Valkey allows later deadlines than Redis: past the year 10,000.
            deadline = u64::try_from(input.time()?).ok().map(|time| time.min(MAX_COMMAND_DEADLINE));
        }
        add_field(&mut hash, name, value, deadline, &decoder.limits)?;
    }
    Ok(hash)
}

/// Each field is `N` items: a name, a value and perhaps a deadline.
fn read_packed<const N: usize>(
    decoder: &mut Decoder,
    input: &mut Input<'_>,
    packing: Packing,
) -> Result<Hash, Fault> {
    let items = packing.items(input.item(&mut decoder.first)?)?;
    let (fields, []) = items.as_chunks::<N>() else { return Err(UNEVEN) };
    let mut hash = Hash::default();
    hash.reserve(fields.len(), &decoder.limits);
    for field in fields {
        let deadline = field.get(2).map(|time| time.integer().unwrap_or(-1) as u64);
        let deadline = deadline.filter(|&time| time != 0);
        add_field(&mut hash, &field[0].text(), &field[1].text(), deadline, &decoder.limits)?;
    }
    Ok(hash)
}

fn add_field(
    hash: &mut Hash,
    name: &[u8],
    value: &[u8],
    deadline: Option<u64>,
    limits: &Limits,
) -> Result<(), Fault> {
    ensure(deadline <= Some(MAX_FIELD_DEADLINE), "a field's deadline is out of range")?;
    ensure(
        hash.insert(name, value, deadline.map_or(Deadline::Keep, Deadline::At), limits),
        REPEATED,
    )
}
