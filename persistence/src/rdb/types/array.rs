//! Arrays: a count, the last insertion's index if there was one, and each element with its index.

use crate::error::ensure;
use crate::rdb::codec::{Codec, Encoding};
use crate::rdb::decoder::Decoder;
use crate::rdb::format::kind;
use crate::rdb::primitives::Output;
use crate::rdb::{Feature, Target};
use crate::{Fault, Input};
use ostraca_storage::collections::array::{Array, Number};
use std::io::{self, Write};

/// What precedes an element.
mod tag {
    pub const STRING: u64 = 0;
    pub const INTEGER: u64 = 1;
    pub const FLOAT: u64 = 2;
    pub const SHORT_STRING: u64 = 3;
}

const LONGEST_SHORT_STRING: usize = 7;

impl Codec for Array {
    fn rdb_type(&self, _: Target) -> u8 {
        kind::ARRAY
    }

    fn missing_feature(&self, target: Target) -> Option<Feature> {
        Some(Feature::ARRAYS).filter(|feature| !target.has(*feature))
    }

    fn encode<W: Write>(&self, output: &mut Output<W>) -> io::Result<()> {
        output.count(self.count())?;
        let last_inserted = self.cursor().checked_sub(1);
        output.length(last_inserted.is_some().into())?;
        if let Some(index) = last_inserted {
            output.length(index)?;
        }
        for (index, value) in self.iter() {
            output.length(index)?;
            let (tag, number) = match Number::of(value) {
                Some(Number::Integer(integer)) => (tag::INTEGER, Some(integer.to_le_bytes())),
                Some(Number::Float(float)) => (tag::FLOAT, Some(float.to_le_bytes())),
                None if value.len() <= LONGEST_SHORT_STRING => (tag::SHORT_STRING, None),
                None => (tag::STRING, None),
            };
            output.length(tag)?;
            match number {
                Some(bytes) => output.bytes(&bytes)?,
                None => output.string(value)?,
            }
        }
        Ok(())
    }

    fn decode(
        encoding: Encoding,
        decoder: &mut Decoder,
        input: &mut Input<'_>,
    ) -> Result<Option<Self>, Fault> {
        if encoding != Encoding::Redis(kind::ARRAY) {
            return Ok(None);
        }
        let (mut array, count) = (Self::default(), input.length()?);
        ensure(count > 0, "an array is empty")?;
        match input.length()? {
            0 => {}
            1 => array.seek(read_index(input)? + 1),
            _ => return Err(Fault::Corrupt("an array's cursor has an unknown form")),
        }
        for _ in 0..count {
            let index = read_index(input)?;
            array.set(index, read_element(input, &mut decoder.first)?);
        }
        Ok(Some(array))
    }
}

fn read_index(input: &mut Input<'_>) -> Result<u64, Fault> {
    let index = input.length()?;
    ensure(index <= Array::LAST_INDEX, "an array has an index that is too high")?;
    Ok(index)
}

fn read_element<'b>(input: &mut Input<'_>, buffer: &'b mut Vec<u8>) -> Result<&'b [u8], Fault> {
    let number = match input.length()? {
        tag::STRING => return input.item(buffer),
        tag::SHORT_STRING => {
            let string = input.item(buffer)?;
            ensure(string.len() <= LONGEST_SHORT_STRING, "an array's short string is long")?;
            return Ok(string);
        }
        tag::INTEGER => Number::Integer(i64::from_le_bytes(input.array()?)),
        tag::FLOAT => Number::Float(f64::from_le_bytes(input.array()?)),
        _ => return Err(Fault::Corrupt("an array's element has an unknown form")),
    };
    buffer.clear();
    number.write(buffer);
    Ok(buffer)
}
