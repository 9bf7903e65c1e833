//! What DUMP and FUNCTION DUMP give: a body, the format's version and a checksum.

use super::ValueRef;
use super::decode::Decoder;
use super::format::{FUNCTIONS_VERSION, is_known_version, opcode};
use super::primitives::Output;
use crate::Input;
use crc_fast::{CrcAlgorithm, checksum};
use ostraca_storage::collections::Limits;
use ostraca_storage::{Content, Value};
use std::io;
use std::sync::Arc;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PayloadError {
    /// The version or the checksum is wrong.
    Footer,
    Body,
}

fn seal(
    version: u16,
    compress: bool,
    body: impl FnOnce(&mut Output<Vec<u8>>) -> io::Result<()>,
) -> Vec<u8> {
    let mut output = Output::new(Vec::new(), compress);
    body(&mut output).expect("memory takes every byte");
    let mut payload = output.sink;
    payload.extend(version.to_le_bytes());
    payload.extend(checksum(CrcAlgorithm::Crc64Redis, &payload).to_le_bytes());
    payload
}

fn unseal(payload: &[u8]) -> Option<(Input<'_>, u16)> {
    let (summed, stated) = payload.split_last_chunk()?;
    let (body, version) = summed.split_last_chunk()?;
    let (stated, version) = (u64::from_le_bytes(*stated), u16::from_le_bytes(*version));
    let is_sound = stated == 0 || stated == checksum(CrcAlgorithm::Crc64Redis, summed);
    (is_sound && (version == 0 || is_known_version(version)))
        .then(|| (Input::of_bytes(body), version))
}

/// States the oldest version that holds the value, so that the most servers accept it.
pub fn dump(value: ValueRef<'_>, compress: bool) -> Vec<u8> {
    seal(value.version(), compress, |output| {
        output.bytes(&[value.kind()])?;
        output.value(value)
    })
}

pub fn restore(payload: &[u8], limits: Limits) -> Result<Value, PayloadError> {
    let (mut input, version) = unseal(payload).ok_or(PayloadError::Footer)?;
    let kind = input.byte().or(Err(PayloadError::Body))?;
    match Decoder::new(version, limits).content(&mut input, kind) {
        Ok(Some(Content::Value(value))) => Ok(value),
        Ok(Some(Content::String(string))) => Ok(Arc::new(string.to_vec()).into()),
        Ok(None) | Err(_) => Err(PayloadError::Body),
    }
}

pub fn dump_functions(sources: impl IntoIterator<Item: AsRef<[u8]>>) -> Vec<u8> {
    seal(FUNCTIONS_VERSION, true, |output| {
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
