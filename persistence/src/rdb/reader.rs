//! Reads a file, a record at a time.
//!
//! The checksum comes last, so nothing read is to be trusted until [`Reader::read`] returns.

use super::decoder::{Decoder, module_name};
use super::format::{BLOOM_FIELD, EXTENSION_FIELD, VALKEY_VERSION, is_known_version, opcode};
use super::types::sketches::{BAD_BLOOM, read_legacy};
use super::{Attributes, Usage};
use crate::error::ensure;
use crate::{Error, Fault, Input};
use ostraca_storage::collections::Limits;
use ostraca_storage::{Content, Extension};
use ostraca_text::quote;

/// Files of earlier versions end without a checksum.
const CHECKSUM_VERSION: u16 = 5;

pub enum Record<'a> {
    Key {
        key: &'a [u8],
        content: Content<'a>,
        attributes: Attributes,
    },
    FunctionLibrary(&'a [u8]),
    Auxiliary {
        name: &'a [u8],
        value: &'a [u8],
    },
    /// A module's own state, which belongs to no key, was passed over.
    ModuleData {
        module: String,
    },
}

pub struct Reader<'a, 'b> {
    input: &'a mut Input<'b>,
    version: u16,
    decoder: Decoder,
    /// The attributes of the next key.
    attributes: Attributes,
    key: Vec<u8>,
    text: Vec<u8>,
}

impl Input<'_> {
    /// Whether an RDB comes next, as it may at the start of Redis's AOF.
    pub fn is_at_rdb(&mut self) -> bool {
        self.peek(6).is_ok_and(|start| start.starts_with(b"REDIS") || start.starts_with(b"VALKEY"))
    }

    /// The Unix second in which the RDB that comes next was begun, if it says. Nothing is consumed.
    pub fn rdb_time(&mut self) -> Option<i64> {
        const HEADER_BYTES: usize = 1024;
        let (start, mut time) = (self.peek(HEADER_BYTES).ok()?, None);
        let mut start = Input::of_bytes(&start[..start.len().min(HEADER_BYTES)]);
        // The piece ends within a record, so reading it fails.
        _ = Reader::read(&mut start, Limits::default(), |record, _| {
            if let Record::Auxiliary { name: b"ctime", value } = record {
                time = time.or(ostraca_text::parse_i64(value));
            }
            Ok(())
        });
        time
    }
}

impl<'a, 'b> Reader<'a, 'b> {
    /// Shows every record to `visit`, with the offset at which it ends, and leaves `input` after
    /// the checksum. `visit` may refuse a record.
    pub fn read(
        input: &'a mut Input<'b>,
        limits: Limits,
        mut visit: impl FnMut(Record<'_>, u64) -> Result<(), Fault>,
    ) -> Result<(), Error> {
        let version = header(input).map_err(|fault| input.error_at(0, fault))?;
        let decoder = Decoder::new(version, limits);
        let attributes = Attributes::default();
        let mut reader =
            Self { input, version, decoder, attributes, key: Vec::new(), text: Vec::new() };
        loop {
            let start = reader.input.offset();
            match reader.read_record(&mut visit) {
                Ok(true) => {}
                Ok(false) => return Ok(()),
                Err(fault) => return Err(reader.input.error_at(start, fault)),
            }
        }
    }

    /// Returns whether more follows.
    #[inline]
    fn read_record(
        &mut self,
        visit: &mut impl FnMut(Record<'_>, u64) -> Result<(), Fault>,
    ) -> Result<bool, Fault> {
        let input = &mut *self.input;
        let attributes = &mut self.attributes;
        match input.byte()? {
            kind @ ..opcode::FOREIGN_STATE => {
                let key = input.item(&mut self.key)?;
                let next = Attributes { database: attributes.database, ..Attributes::default() };
                let attributes = std::mem::replace(attributes, next);
                let content = self.decoder.content(input, kind);
                if let Some(content) = content.map_err(|fault| of_key(key, fault))? {
                    visit(Record::Key { key, content, attributes }, input.offset())?;
                }
            }
            opcode::DEADLINE_MILLISECONDS => attributes.deadline = Some(input.time()?),
            opcode::DEADLINE_SECONDS => {
                attributes.deadline = Some(i64::from(i32::from_le_bytes(input.array()?)) * 1000);
            }
            opcode::IDLE => attributes.usage = Some(Usage::IdleSeconds(input.length()?)),
            opcode::FREQUENCY => attributes.usage = Some(Usage::Frequency(input.byte()?)),
            opcode::DATABASE => attributes.database = input.length()? as usize,
            opcode::TABLE_SIZES => _ = (input.length()?, input.length()?),
            opcode::SLOT_INFO => _ = (input.length()?, input.length()?, input.length()?),
            opcode::AUXILIARY => {
                let name = input.item(&mut self.key)?;
                let mut value = Vec::new();
                input.string(&mut value)?;
                match name {
                    EXTENSION_FIELD => {
                        let bytes =
                            value.try_into().or(Err(Fault::Corrupt("an extension is damaged")))?;
                        attributes.extension = Some(Extension::from_bytes(bytes));
                    }
                    BLOOM_FIELD => {
                        let record = bloom_record(&value, attributes.database).ok_or(BAD_BLOOM)?;
                        visit(record, input.offset())?;
                    }
                    _ => visit(Record::Auxiliary { name, value: &value }, input.offset())?,
                }
            }
            opcode::FUNCTION => {
                visit(Record::FunctionLibrary(input.item(&mut self.text)?), input.offset())?;
            }
            opcode::MODULE_DATA => {
                let module = module_name(input.length()?);
                skip_module_data(input, &mut self.text)?;
                visit(Record::ModuleData { module }, input.offset())?;
            }
            opcode::PRERELEASE_FUNCTION => {
                return Err(Fault::Unsupported("a function from a prerelease of Redis 7".into()));
            }
            opcode::FOREIGN_STATE if self.version == VALKEY_VERSION => {
                return Err(Fault::Unsupported("it was saved while slots were migrating".into()));
            }
            opcode::FOREIGN_STATE => {
                let key = key_after_metadata(input, &mut self.key)?;
                return Err(of_key(key, Fault::Unsupported("a module's metadata".into())));
            }
            opcode::END => {
                if self.version >= CHECKSUM_VERSION {
                    let actual = input.checksum();
                    let stated = u64::from_le_bytes(input.array()?);
                    // Zero is what `rdbchecksum no` writes.
                    ensure(stated == actual || stated == 0, "the file's checksum is wrong")?;
                }
                return Ok(false);
            }
        }
        Ok(true)
    }
}

fn header(input: &mut Input<'_>) -> Result<u16, Fault> {
    let header: [u8; 9] = input.array()?;
    let digits = header.strip_prefix(b"REDIS").or(header.strip_prefix(b"VALKEY"));
    let version = digits.and_then(|digits| str::from_utf8(digits).ok()?.parse().ok());
    let version = version.ok_or(Fault::Corrupt("it is not an RDB file"))?;
    if !is_known_version(version) {
        return Err(Fault::Unsupported(format!("RDB version {version} is not known")));
    }
    Ok(version)
}

fn bloom_record(field: &[u8], database: usize) -> Option<Record<'_>> {
    let (deadline, rest) = field.split_first_chunk()?;
    let (key_length, rest) = rest.split_first_chunk()?;
    let key_length = u32::try_from(u64::from_le_bytes(*key_length)).ok()?;
    let (key, filter) = rest.split_at_checked(key_length as usize)?;
    let deadline = Some(i64::from_le_bytes(*deadline)).filter(|&deadline| deadline != 0);
    let attributes = Attributes { database, deadline, ..Attributes::default() };
    Some(Record::Key { key, content: Content::Value(read_legacy(filter)?.into()), attributes })
}

#[cold]
fn of_key(key: &[u8], fault: Fault) -> Fault {
    let Fault::Unsupported(what) = fault else { return fault };
    let key = quote(&key[..key.len().min(200)]);
    Fault::Unsupported(format!("the key {key} has {what}, which ostraca cannot hold"))
}

/// A module's data is tagged items, up to a tag of zero.
fn skip_module_data(input: &mut Input<'_>, buffer: &mut Vec<u8>) -> Result<(), Fault> {
    loop {
        match input.length()? {
            0 => return Ok(()),
            1 | 2 => _ = input.length()?,
            3 => _ = input.array::<4>()?,
            4 => _ = input.array::<8>()?,
            5 => _ = input.item(buffer)?,
            _ => return Err(Fault::Corrupt("a module's data is damaged")),
        }
    }
}

fn key_after_metadata<'k>(input: &mut Input<'_>, key: &'k mut Vec<u8>) -> Result<&'k [u8], Fault> {
    for _ in 0..input.length()? {
        let _class: [u8; 4] = input.array()?;
        skip_module_data(input, key)?;
    }
    let _kind = input.byte()?;
    input.item(key)
}
