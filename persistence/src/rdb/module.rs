//! The values of Redis's modules: a type's ID, tagged items, and an end mark.
//!
//! Invariant: an item is read only as what its tag says, and a value only counts as read once its
//! end mark is. So a value of another layout is an error, and never shifts the rest of the file.

use super::codec::Encoding;
use super::primitives::Output;
use crate::error::ensure;
use crate::{Fault, Input};
use std::io::{self, Write};

const LETTERS: &[u8] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
const VERSION_BITS: u32 = 10;
const DAMAGED: &str = "a module's value is damaged";

mod tag {
    pub const END: u8 = 0;
    /// Signed numbers have this tag too.
    pub const UNSIGNED: u8 = 2;
    pub const FLOAT: u8 = 3;
    pub const DOUBLE: u8 = 4;
    pub const STRING: u8 = 5;
}

/// The name of a module's type, as it stands in an ID: nine letters of six bits each. The last ten
/// bits of an ID are the version of the encoding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ModuleType(u64);

impl ModuleType {
    /// In a constant, a name with other letters does not compile.
    pub const fn new(name: &[u8; 9]) -> Self {
        let (mut bits, mut index) = (0, 0);
        while index < name.len() {
            let mut letter = 0;
            while LETTERS[letter] != name[index] {
                letter += 1;
            }
            bits = bits << 6 | letter as u64;
            index += 1;
        }
        Self(bits)
    }

    pub fn of_id(id: u64) -> Self {
        Self(id >> VERSION_BITS)
    }

    pub fn name(self) -> String {
        (0..9)
            .rev()
            .map(|index| char::from(LETTERS[(self.0 >> (6 * index)) as usize & 63]))
            .collect()
    }

    /// Writes a whole value, whose type byte is `kind::MODULE`.
    pub fn write<W: Write>(
        self,
        version: u16,
        output: &mut Output<W>,
        items: impl FnOnce(&mut ItemWriter<'_, W>) -> io::Result<()>,
    ) -> io::Result<()> {
        output.length(self.0 << VERSION_BITS | u64::from(version))?;
        items(&mut ItemWriter(output))?;
        output.bytes(&[tag::END])
    }

    /// Reads a whole value, or nothing if it is another type's or its version is not in `versions`.
    /// `items` is given the version.
    pub fn read<T>(
        self,
        versions: &[u16],
        encoding: Encoding,
        input: &mut Input<'_>,
        items: impl FnOnce(u16, &mut ItemReader<'_, '_>) -> Result<T, Fault>,
    ) -> Result<Option<T>, Fault> {
        let Encoding::Module(id) = encoding else { return Ok(None) };
        let version = (id % (1 << VERSION_BITS)) as u16;
        if Self::of_id(id) != self || !versions.contains(&version) {
            return Ok(None);
        }
        let mut reader = ItemReader(input);
        let value = items(version, &mut reader)?;
        reader.expect(tag::END)?;
        Ok(Some(value))
    }
}

pub struct ItemWriter<'a, W>(&'a mut Output<W>);

impl<W: Write> ItemWriter<'_, W> {
    pub fn unsigned(&mut self, number: u64) -> io::Result<()> {
        self.0.bytes(&[tag::UNSIGNED])?;
        self.0.length(number)
    }

    pub fn float(&mut self, number: f32) -> io::Result<()> {
        self.0.bytes(&[tag::FLOAT])?;
        self.0.bytes(&number.to_le_bytes())
    }

    pub fn double(&mut self, number: f64) -> io::Result<()> {
        self.0.bytes(&[tag::DOUBLE])?;
        self.0.bytes(&number.to_le_bytes())
    }

    pub fn string(&mut self, string: &[u8]) -> io::Result<()> {
        self.0.bytes(&[tag::STRING])?;
        self.0.string(string)
    }

    /// A long string, of which `read` appends a range to a buffer.
    pub fn string_in_pieces(
        &mut self,
        length: usize,
        mut read: impl FnMut(std::ops::Range<usize>, &mut Vec<u8>),
    ) -> io::Result<()> {
        self.0.bytes(&[tag::STRING])?;
        self.0.string_in_pieces(length, |range, _, out| read(range, out))
    }

    /// A string of `length` bytes that lies nowhere whole. It is not compressed. `parts` must write
    /// exactly so many bytes.
    pub fn string_in_parts(
        &mut self,
        length: u64,
        parts: impl FnOnce(&mut W) -> io::Result<()>,
    ) -> io::Result<()> {
        self.0.bytes(&[tag::STRING])?;
        self.0.length(length)?;
        parts(&mut self.0.sink)
    }
}

pub struct ItemReader<'a, 'b>(&'a mut Input<'b>);

impl ItemReader<'_, '_> {
    fn expect(&mut self, tag: u8) -> Result<(), Fault> {
        ensure(self.0.length()? == u64::from(tag), DAMAGED)
    }

    pub fn unsigned(&mut self) -> Result<u64, Fault> {
        self.expect(tag::UNSIGNED)?;
        self.0.length()
    }

    pub fn float(&mut self) -> Result<f32, Fault> {
        self.expect(tag::FLOAT)?;
        self.0.array().map(f32::from_le_bytes)
    }

    pub fn double(&mut self) -> Result<f64, Fault> {
        self.expect(tag::DOUBLE)?;
        self.0.array().map(f64::from_le_bytes)
    }

    /// Reads a string into `buffer`, in place of what it held.
    pub fn string<'s>(&mut self, buffer: &'s mut Vec<u8>) -> Result<&'s [u8], Fault> {
        self.expect(tag::STRING)?;
        buffer.clear();
        self.0.string(buffer)?;
        Ok(buffer)
    }
}

#[test]
fn a_value_is_read_only_by_its_type_version_and_tags() {
    const TYPE: ModuleType = ModuleType::new(b"ReJSON-RL");
    assert_eq!(TYPE.name(), "ReJSON-RL");
    let mut output = Output::new(Vec::new(), true, super::Target::NEWEST);
    let written = TYPE.write(3, &mut output, |items| {
        items.unsigned(1 << 40)?;
        items.float(1.5)?;
        items.double(-0.1)?;
        items.string(b"12")?;
        items.string_in_parts(4, |sink| sink.write_all(b"four"))
    });
    written.unwrap();
    assert_eq!(output.sink[..9], *b"\x81\x45\xe2\x52\x38\xdf\x91\x2c\x03");
    let read = |kind: ModuleType, version, strings| {
        let mut input = Input::of_bytes(&output.sink);
        let encoding = Encoding::Module(input.length()?);
        kind.read(&[version], encoding, &mut input, |_, items| {
            let mut text = format!("{} {} {}", items.unsigned()?, items.float()?, items.double()?);
            for _ in 0..strings {
                text += &format!(" {}", items.string(&mut Vec::new())?.escape_ascii());
            }
            Ok(text)
        })
    };
    assert_eq!(read(TYPE, 3, 2).unwrap().unwrap(), "1099511627776 1.5 -0.1 12 four");
    assert_eq!(read(TYPE, 4, 2).unwrap(), None);
    assert_eq!(read(ModuleType::new(b"MBbloom--"), 3, 2).unwrap(), None);
    assert!(read(TYPE, 3, 1).is_err() && read(TYPE, 3, 3).is_err());
}
