//! What DUMP and FUNCTION DUMP give: a body, the format's version and a checksum.

use super::codec;
use super::decoder::Decoder;
use super::format::{FUNCTIONS_VERSION, is_known_version, kind, opcode};
use super::primitives::Output;
use super::{Feature, Target};
use crate::Input;
use crc_fast::{CrcAlgorithm, checksum};
use ostraca_storage::collections::Limits;
use ostraca_storage::{Content, Value, ValueRef};
use std::borrow::Cow;
use std::io;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PayloadError {
    /// The version or the checksum is wrong.
    Footer,
    Body,
}

const FOOTER_SIZE: usize = 10;

fn seal(
    target: Target,
    version: u16,
    compress: bool,
    body: impl FnOnce(&mut Output<Vec<u8>>) -> io::Result<()>,
) -> Vec<u8> {
    let mut output = Output::new(Vec::new(), compress, target);
    body(&mut output).expect("memory takes every byte");
    let mut payload = output.sink;
    payload.extend(version.to_le_bytes());
    payload.extend(checksum(CrcAlgorithm::Crc64Redis, &payload).to_le_bytes());
    payload
}

fn unseal(payload: &[u8]) -> Option<(Input<'_>, u16)> {
    let (summed, stated) = payload.split_last_chunk()?;
    let (body, version) = summed.split_last_chunk()?;
    let stated = u64::from_le_bytes(*stated);
    let version = u16::from_le_bytes(*version);
    let is_sound = stated == 0 || stated == checksum(CrcAlgorithm::Crc64Redis, summed);
    (is_sound && (version == 0 || is_known_version(version)))
        .then(|| (Input::of_bytes(body), version))
}

/// States the oldest version that holds the value, so that the most servers accept it. Here and
/// below, the value must not be on disk, where reading it could fail.
pub fn dump(value: ValueRef<'_>, compress: bool) -> Vec<u8> {
    dump_for(value, Target::NEWEST, compress)
}

/// The target must not lack anything that the value needs.
pub fn dump_for(value: ValueRef<'_>, target: Target, compress: bool) -> Vec<u8> {
    seal(target, target.version_of(value), compress, |output| {
        output.bytes(&[codec::rdb_type(value, target)])?;
        codec::encode(value, output)
    })
}

/// The bytes that a value takes in an RDB, without its type and key.
pub fn encoded_length(value: ValueRef<'_>, compress: bool) -> usize {
    struct Counter(usize);
    impl io::Write for Counter {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.0 += bytes.len();
            Ok(bytes.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    let mut output = Output::new(Counter(0), compress, Target::NEWEST);
    codec::encode(value, &mut output).expect("a counter takes every byte");
    output.sink.0
}

pub fn restore(payload: &[u8], limits: Limits) -> Result<Value, PayloadError> {
    let (mut input, version) = unseal(payload).ok_or(PayloadError::Footer)?;
    let kind = input.byte().or(Err(PayloadError::Body))?;
    match Decoder::new(version, limits).content(&mut input, kind) {
        Ok(Some(Content::Value(value))) => Ok(value),
        Ok(Some(Content::String(string))) => Ok(string.to_vec().into()),
        Ok(None) | Err(_) => Err(PayloadError::Body),
    }
}

/// A payload of the same length that `target` takes, if the value has an encoding that fits. Redis
/// and Valkey stop reading at the value's end, so zeros fill the rest.
pub fn convert(payload: &[u8], target: Target) -> Option<Cow<'_, [u8]>> {
    let version = u16::from_le_bytes(*payload.last_chunk::<FOOTER_SIZE>()?.first_chunk()?);
    // Every version has modules' values, so only the value tells whether the target takes one.
    let is_module =
        payload.first() == Some(&kind::MODULE) && super::sketch_needs(payload).is_none();
    if version <= target.newest_redis_version() && (!is_module || target == Target::NEWEST) {
        return Some(payload.into());
    }
    let value = restore(payload, Limits::default()).ok()?;
    let value = ValueRef::from(&value);
    if target.lacks(value).is_some() {
        return None;
    }
    let converted = seal(target, target.version_of(value), true, |output| {
        output.bytes(&[codec::rdb_type(value, target)])?;
        codec::encode(value, output)?;
        output.sink.resize(output.sink.len().max(payload.len() - FOOTER_SIZE), 0);
        Ok(())
    });
    (converted.len() == payload.len()).then_some(converted.into())
}

/// The same for FUNCTION DUMP's payload, whose body is alike in every version.
pub fn convert_functions(payload: &[u8], target: Target) -> Option<Vec<u8>> {
    let body = &payload[..payload.len().checked_sub(FOOTER_SIZE)?];
    target
        .has(Feature::FUNCTIONS)
        .then(|| seal(target, FUNCTIONS_VERSION, false, |output| output.bytes(body)))
}

pub fn dump_functions(sources: impl IntoIterator<Item: AsRef<[u8]>>) -> Vec<u8> {
    seal(Target::NEWEST, FUNCTIONS_VERSION, true, |output| {
        sources.into_iter().try_for_each(|source| {
            output.bytes(&[opcode::FUNCTION])?;
            output.string(source.as_ref())
        })
    })
}

/// The source of each library.
pub fn restore_functions(payload: &[u8]) -> Result<Vec<Vec<u8>>, PayloadError> {
    let (mut input, _) = unseal(payload).ok_or(PayloadError::Footer)?;
    let mut sources = Vec::new();
    while let Ok(kind) = input.byte() {
        let mut source = Vec::new();
        if kind != opcode::FUNCTION || input.string(&mut source).is_err() {
            return Err(PayloadError::Body);
        }
        sources.push(source);
    }
    Ok(sources)
}
