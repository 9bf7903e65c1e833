//! Sets.

use crate::error::ensure;
use crate::rdb::Target;
use crate::rdb::codec::{Codec, Encoding};
use crate::rdb::decoder::{Decoder, REPEATED};
use crate::rdb::format::kind;
use crate::rdb::packed::{Item, Packing};
use crate::rdb::primitives::Output;
use crate::{Fault, Input};
use ostraca_storage::collections::Set;
use std::io::{self, Write};

impl Codec for Set {
    fn rdb_type(&self, _: Target) -> u8 {
        kind::SET
    }

    fn encode<W: Write>(&self, output: &mut Output<W>) -> io::Result<()> {
        output.count(self.len())?;
        self.iter().try_for_each(|member| output.string(&member))
    }

    fn decode(
        encoding: Encoding,
        decoder: &mut Decoder,
        input: &mut Input<'_>,
    ) -> Result<Option<Self>, Fault> {
        let Encoding::Redis(kind) = encoding else { return Ok(None) };
        Ok(Some(match kind {
            kind::SET => read(decoder, input)?,
            kind::SET_INTEGERS => read_packed(decoder, input, Packing::Integers)?,
            kind::SET_LISTPACK => read_packed(decoder, input, Packing::Listpack)?,
            _ => return Ok(None),
        }))
    }
}

fn read(decoder: &mut Decoder, input: &mut Input<'_>) -> Result<Set, Fault> {
    let mut set = Set::default();
    let count = input.length()?;
    for index in 0..count {
        let member = input.item(&mut decoder.first)?;
        if index == 0 {
            set.reserve(member, count as usize, &decoder.limits);
        }
        ensure(set.insert(member, &decoder.limits), REPEATED)?;
    }
    Ok(set)
}

fn read_packed(
    decoder: &mut Decoder,
    input: &mut Input<'_>,
    packing: Packing,
) -> Result<Set, Fault> {
    let items = packing.items(input.item(&mut decoder.first)?)?;
    let members: Vec<_> = items.into_iter().map(Item::text).collect();
    let set = Set::from_members(&members, &decoder.limits);
    ensure(set.len() == members.len(), REPEATED).map(|()| set)
}
