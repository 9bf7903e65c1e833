//! What the format asks of every type of value, and the dispatch to it, which is generated from
//! storage's table of types. Strings are handled here, since they are written as plain bytes.

use super::decoder::Decoder;
use super::format::kind;
use super::primitives::Output;
use super::{Feature, Target};
use crate::{Fault, Input};
use ostraca_storage::{Object, Value, ValueRef};
use std::io::{self, Write};

/// What the start of a value says about its form.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Encoding {
    /// A type byte, by Redis's numbers.
    Redis(u8),
    /// A type byte to which Valkey gives a meaning of its own.
    Valkey(u8),
    /// The ID of a module's type, which holds its name and encoding version.
    Module(u64),
}

pub trait Codec: Object {
    /// The type byte of the oldest encoding that holds all that `target` keeps of the value.
    fn rdb_type(&self, target: Target) -> u8;

    /// What the value needs that `target` does not have.
    fn missing_feature(&self, _target: Target) -> Option<Feature> {
        None
    }

    /// Writes the value in the encoding that `rdb_type` names for the output's target.
    fn encode<W: Write>(&self, output: &mut Output<W>) -> io::Result<()>;

    /// Reads a value. If the encoding is another type's, reads nothing and returns `None`.
    ///
    /// The value must be built through its type's own methods, so that damaged bytes cannot break
    /// its invariants.
    fn decode(
        encoding: Encoding,
        decoder: &mut Decoder,
        input: &mut Input<'_>,
    ) -> Result<Option<Self>, Fault>;
}

macro_rules! define_dispatch {
    ($($variant:ident($object:ty),)*) => {
        #[inline]
        pub fn rdb_type(value: ValueRef<'_>, target: Target) -> u8 {
            match value {
                ValueRef::String(_) | ValueRef::Packed(_) => kind::STRING,
                $(ValueRef::$variant(object) => object.rdb_type(target),)*
            }
        }

        #[inline]
        pub fn missing_feature(value: ValueRef<'_>, target: Target) -> Option<Feature> {
            match value {
                ValueRef::String(_) | ValueRef::Packed(_) => None,
                $(ValueRef::$variant(object) => object.missing_feature(target),)*
            }
        }

        #[inline]
        pub fn encode<W: Write>(value: ValueRef<'_>, output: &mut Output<W>) -> io::Result<()> {
            match value {
                ValueRef::String(string) => output.string(string),
                ValueRef::Packed(string) => output.string(&string.unpack()?),
                $(ValueRef::$variant(object) => object.encode(output),)*
            }
        }

        /// Reads any value but a string. `None` if no type has this encoding.
        pub fn decode(
            encoding: Encoding,
            decoder: &mut Decoder,
            input: &mut Input<'_>,
        ) -> Result<Option<Value>, Fault> {
            $(
                if let Some(object) = <$object>::decode(encoding, decoder, input)? {
                    return Ok(Some(object.into()));
                }
            )*
            Ok(None)
        }
    };
}

ostraca_storage::value_types!(define_dispatch);
