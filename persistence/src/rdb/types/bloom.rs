//! Bloom filters, in ostraca's own encoding.

use crate::rdb::Target;
use crate::rdb::codec::{Codec, Encoding};
use crate::rdb::decoder::Decoder;
use crate::rdb::format::kind;
use crate::rdb::primitives::Output;
use crate::{Fault, Input};
use ostraca_storage::bloom::Bloom;
use std::io::{self, Write};

pub const BAD_BLOOM: Fault = Fault::Corrupt("a Bloom filter is damaged");

impl Codec for Bloom {
    fn rdb_type(&self, _: Target) -> u8 {
        kind::BLOOM
    }

    fn encode<W: Write>(&self, output: &mut Output<W>) -> io::Result<()> {
        write_with_prefix(self, &[], output)
    }

    fn decode(
        encoding: Encoding,
        _: &mut Decoder,
        input: &mut Input<'_>,
    ) -> Result<Option<Self>, Fault> {
        if encoding != Encoding::Redis(kind::BLOOM) {
            return Ok(None);
        }
        let mut bytes = Vec::new();
        input.string(&mut bytes)?;
        Bloom::from_bytes(&bytes).map(Some).ok_or(BAD_BLOOM)
    }
}

/// Writes one string, of `prefix` and then the filter.
pub fn write_with_prefix<W: Write>(
    bloom: &Bloom,
    prefix: &[u8],
    output: &mut Output<W>,
) -> io::Result<()> {
    let header = bloom.header();
    output.length((prefix.len() + header.len()) as u64 + bloom.bit_bytes())?;
    [prefix, &header].into_iter().chain(bloom.pages()).try_for_each(|piece| output.bytes(piece))
}
