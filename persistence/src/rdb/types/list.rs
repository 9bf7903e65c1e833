//! Lists.

use crate::rdb::Target;
use crate::rdb::codec::{Codec, Encoding};
use crate::rdb::decoder::Decoder;
use crate::rdb::format::kind;
use crate::rdb::packed::Packing;
use crate::rdb::primitives::Output;
use crate::{Fault, Input};
use ostraca_storage::collections::{End, List};
use std::io::{self, Write};

impl Codec for List {
    fn rdb_type(&self, _: Target) -> u8 {
        kind::LIST
    }

    fn encode<W: Write>(&self, output: &mut Output<W>) -> io::Result<()> {
        output.count(self.len())?;
        self.iter().try_for_each(|item| output.string(item))
    }

    fn decode(
        encoding: Encoding,
        decoder: &mut Decoder,
        input: &mut Input<'_>,
    ) -> Result<Option<Self>, Fault> {
        match encoding {
            Encoding::Redis(
                kind @ (kind::LIST
                | kind::LIST_ZIPLIST
                | kind::LIST_OF_ZIPLISTS
                | kind::LIST_OF_LISTPACKS),
            ) => read(decoder, input, kind).map(Some),
            _ => Ok(None),
        }
    }
}

fn read(decoder: &mut Decoder, input: &mut Input<'_>, kind: u8) -> Result<List, Fault> {
    let mut list = List::default();
    let nodes = if kind == kind::LIST_ZIPLIST { 1 } else { input.length()? };
    for _ in 0..nodes {
        let packing = match kind {
            kind::LIST => None,
            kind::LIST_OF_LISTPACKS => match input.length()? {
                1 => None,
                2 => Some(Packing::Listpack),
                _ => return Err(Fault::Corrupt("a list's node has an unknown form")),
            },
            _ => Some(Packing::Ziplist),
        };
        let node = input.item(&mut decoder.first)?;
        let mut push = |item: &[u8]| list.push(End::Back, item, &decoder.limits);
        match packing {
            None => push(node),
            Some(packing) => {
                for item in packing.items(node)? {
                    push(&item.text());
                }
            }
        }
    }
    Ok(list)
}
