//! Reads the CBOR that RedisJSON 8.8 saves, in which an array of numbers is a tagged string of
//! little-endian bytes (RFC 8746).

use super::builder::{Builder, Built};
use super::packed::{self, FALSE, NULL, TRUE};
use super::{Json, MAX_DEPTH, Number, Precision};
use minicbor::Decoder;
use minicbor::data::Type;

/// RedisJSON's own tag, since RFC 8746 has none for bfloat16.
const BRAIN_ARRAY: u64 = 0x1_0000;

#[derive(Clone, Copy)]
enum Element {
    Unsigned,
    Signed,
    Float(Precision),
}

impl Json {
    /// `None` unless the bytes are exactly one value that JSON can hold.
    pub fn from_cbor(bytes: &[u8]) -> Option<Self> {
        let builder = Builder::for_input(bytes.len());
        let mut reader = Reader { input: Decoder::new(bytes), builder };
        let value = reader.value(0)?;
        (reader.input.position() == bytes.len()).then(|| reader.builder.finish(value))
    }
}

struct Reader<'b> {
    input: Decoder<'b>,
    builder: Builder,
}

impl Reader<'_> {
    fn value(&mut self, depth: usize) -> Option<Built> {
        let (input, out) = (&mut self.input, &mut self.builder.out);
        match input.datatype().ok()? {
            Type::Null => out.push(input.null().ok().map(|()| NULL)?),
            Type::Bool => out.push(if input.bool().ok()? { TRUE } else { FALSE }),
            Type::U8 | Type::U16 | Type::U32 | Type::U64 => {
                packed::push_number(out, input.u64().ok()?.into());
            }
            Type::I8 | Type::I16 | Type::I32 | Type::I64 => {
                packed::push_integer(out, input.i64().ok()?);
            }
            Type::F16 => {
                let &[_, high, low] = input.input()[input.position()..].first_chunk()?;
                input.set_position(input.position() + 3);
                push_float(out, Precision::Half.read(&[low, high]), Precision::Double)?;
            }
            Type::F32 | Type::F64 => push_float(out, input.f64().ok()?, Precision::Double)?,
            Type::String => {
                let text = input.str().ok()?.as_bytes();
                return Some(self.builder.string(text, packed::is_plain(text)));
            }
            _ if depth == MAX_DEPTH => return None,
            Type::Array => return self.container(false, depth + 1),
            Type::Map => return self.container(true, depth + 1),
            Type::Tag => return self.typed_array(),
            _ => return None,
        }
        Some(None)
    }

    fn container(&mut self, is_named: bool, depth: usize) -> Option<Built> {
        let count = if is_named { self.input.map() } else { self.input.array() }.ok()??;
        let mut open = self.builder.open(is_named);
        for _ in 0..count {
            if is_named {
                self.builder.name(&mut open, self.input.str().ok()?.as_bytes());
            }
            let value = self.value(depth)?;
            self.builder.add(&mut open, value);
        }
        Some(self.builder.close(&mut open))
    }

    fn typed_array(&mut self) -> Option<Built> {
        let float = |precision: Precision| (Element::Float(precision), precision.size());
        let (element, size) = match self.input.tag().ok()?.as_u64() {
            tag @ (64 | 69..=71) => (Element::Unsigned, 1 << (tag % 4)),
            tag @ (72 | 77..=79) => (Element::Signed, 1 << (tag % 4)),
            84 => float(Precision::Half),
            85 => float(Precision::Single),
            86 => float(Precision::Double),
            BRAIN_ARRAY => float(Precision::Brain),
            _ => return None,
        };
        let bytes = self.input.bytes().ok().filter(|bytes| bytes.len().is_multiple_of(size))?;
        let mut open = self.builder.open(false);
        for bytes in bytes.chunks(size) {
            let bits = bytes.iter().rfold(0, |bits, byte| bits << 8 | u64::from(*byte));
            let (out, unused) = (&mut self.builder.out, 64 - 8 * size);
            match element {
                Element::Unsigned => packed::push_number(out, Number::from(bits)),
                Element::Signed => packed::push_integer(out, (bits as i64) << unused >> unused),
                Element::Float(precision) => push_float(out, precision.read(bytes), precision)?,
            }
            self.builder.add(&mut open, None);
        }
        Some(self.builder.close(&mut open))
    }
}

/// Refuses what is not finite. A double of a few digits is packed as it would be from text.
fn push_float(out: &mut Vec<u8>, number: f64, precision: Precision) -> Option<()> {
    let as_decimal = |places: usize| {
        let scale = packed::POWERS_OF_TEN[places] as f64;
        let digits = (number * scale).round();
        (digits / scale == number).then_some((digits as i64, places))
    };
    if precision == Precision::Double
        && (1e-5..1e9).contains(&number.abs())
        && let Some((digits, places)) = (1..=6).find_map(as_decimal)
    {
        packed::push_decimal(out, digits, places);
        return Some(());
    }
    number.is_finite().then(|| packed::push_float(out, number, precision))
}
