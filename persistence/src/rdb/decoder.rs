//! Reads one value after another, reusing its buffers.

use super::codec::{self, Encoding};
use super::format::{VALKEY_VERSION, kind};
use super::module::ModuleType;
use crate::{Fault, Input};
use ostraca_storage::collections::Limits;
use ostraca_storage::{Content, Value};

/// A longer string keeps the buffer that it was read into.
const MAX_COPIED_STRING: usize = 64 * 1024;
pub const REPEATED: &str = "a collection repeats a member";
pub const UNEVEN: Fault = Fault::Corrupt("a packed collection has an item left over");

pub struct Decoder {
    version: u16,
    pub limits: Limits,
    /// Scratch space for the codecs: two buffers, to hold a field's name and its value at once.
    pub first: Vec<u8>,
    pub second: Vec<u8>,
}

impl Decoder {
    pub fn new(version: u16, limits: Limits) -> Self {
        Self { version, limits, first: Vec::new(), second: Vec::new() }
    }

    /// `None` for an empty collection, which old versions of Redis could save.
    #[inline]
    pub fn content(
        &mut self,
        input: &mut Input<'_>,
        kind: u8,
    ) -> Result<Option<Content<'_>>, Fault> {
        if kind != kind::STRING {
            return Ok(self.object(input, kind)?.map(Content::Value));
        }
        self.first.clear();
        input.string(&mut self.first)?;
        if self.first.len() <= MAX_COPIED_STRING {
            return Ok(Some(Content::String(&self.first)));
        }
        self.first.shrink_to_fit();
        Ok(Some(Content::Value(std::mem::take(&mut self.first).into())))
    }

    fn object(&mut self, input: &mut Input<'_>, kind: u8) -> Result<Option<Value>, Fault> {
        let encoding = match kind {
            kind::MODULE => Encoding::Module(input.length()?),
            kind::PRERELEASE_MODULE => return Err(unsupported(Encoding::Module(input.length()?))),
            kind::VALKEY_TIMED_HASH.. if self.version == VALKEY_VERSION => Encoding::Valkey(kind),
            _ => Encoding::Redis(kind),
        };
        let value = codec::decode(encoding, self, input)?.ok_or_else(|| unsupported(encoding))?;
        Ok((!value.is_empty_value()).then_some(value))
    }
}

fn unsupported(encoding: Encoding) -> Fault {
    Fault::Unsupported(match encoding {
        Encoding::Module(id) => format!("a value of the module type {}", module_name(id)),
        Encoding::Redis(kind) | Encoding::Valkey(kind) => {
            format!("a value of the unknown type {kind}")
        }
    })
}

pub fn module_name(id: u64) -> String {
    ModuleType::of_id(id).name()
}
