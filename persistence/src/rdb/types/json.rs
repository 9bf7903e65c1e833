//! JSON documents, as RedisJSON's type. Every release since 2.0 reads the text that is written.

use crate::rdb::codec::{Codec, Encoding};
use crate::rdb::decoder::Decoder;
use crate::rdb::format::kind;
use crate::rdb::module::ModuleType;
use crate::rdb::primitives::Output;
use crate::rdb::{Feature, Target};
use crate::{Fault, Input};
use ostraca_storage::json::{Json, Printer};
use std::io::{self, Write};

const TYPE: ModuleType = ModuleType::new(b"ReJSON-RL");
const TEXT: u16 = 3;
const CBOR: u16 = 4;
/// The text of a heavier document is never held whole, and so is not compressed.
const HEAVIEST_WHOLE: usize = 256 * 1024;

impl Codec for Json {
    fn rdb_type(&self, _: Target) -> u8 {
        kind::MODULE
    }

    fn missing_feature(&self, target: Target) -> Option<Feature> {
        (!target.has(Feature::JSON)).then_some(Feature::JSON)
    }

    fn encode<W: Write>(&self, output: &mut Output<W>) -> io::Result<()> {
        let root = self.node();
        TYPE.write(TEXT, output, |items| {
            if root.weight() <= HEAVIEST_WHOLE {
                let mut text = Vec::with_capacity(2 * root.weight() + 64);
                Printer::for_snapshot(&mut text).value(root);
                return items.string(&text);
            }
            let mut length = 0;
            Printer::snapshot_in_parts(root, |part| {
                length += part.len() as u64;
                Ok(())
            })?;
            items.string_in_parts(length, |sink| {
                Printer::snapshot_in_parts(root, |part| sink.write_all(part))
            })
        })
    }

    fn decode(
        encoding: Encoding,
        _: &mut Decoder,
        input: &mut Input<'_>,
    ) -> Result<Option<Self>, Fault> {
        TYPE.read(&[TEXT, CBOR], encoding, input, |version, items| {
            let mut buffer = Vec::new();
            let bytes = items.string(&mut buffer)?;
            let document = match version {
                TEXT => str::from_utf8(bytes).ok().and_then(|text| Self::from_snapshot(text).ok()),
                _ => Self::from_cbor(bytes),
            };
            document.ok_or(Fault::Corrupt("a JSON document is damaged or too deep"))
        })
    }
}
