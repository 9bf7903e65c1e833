//! Settings that are one number, switch, text or path.
//!
//! Invariant: a declared range fits the type of its field.

use super::{Kind, Parsed};
use ostraca_text::{parse_f64, parse_i64, parse_memory};
use std::ffi::OsStr;
use std::fmt::Display;
use std::num::NonZero;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

fn within<T: TryFrom<i128>>(value: i128, min: i128, max: i128) -> Parsed<T> {
    T::try_from(value)
        .ok()
        .filter(|_| (min..=max).contains(&value))
        .ok_or_else(|| format!("argument must be between {min} and {max} inclusive"))
}

fn printed(value: impl Display) -> Vec<u8> {
    value.to_string().into_bytes()
}

pub(crate) struct Switch;

impl Kind<bool> for Switch {
    fn parse(&self, text: &[u8], _: &bool) -> Parsed<bool> {
        match &text.to_ascii_lowercase()[..] {
            b"yes" => Ok(true),
            b"no" => Ok(false),
            _ => Err("argument must be 'yes' or 'no'".into()),
        }
    }

    fn show(&self, &value: &bool) -> Vec<u8> {
        printed(if value { "yes" } else { "no" })
    }

    fn takes(&self) -> String {
        "yes, no".into()
    }
}

/// The least and the greatest value.
pub(crate) struct Integer(pub i128, pub i128);

impl<T: TryFrom<i128> + Display> Kind<T> for Integer {
    fn parse(&self, text: &[u8], _: &T) -> Parsed<T> {
        let value = parse_i64(text).ok_or("argument couldn't be parsed into an integer")?;
        within(value.into(), self.0, self.1)
    }

    fn show(&self, value: &T) -> Vec<u8> {
        printed(value)
    }

    fn takes(&self) -> String {
        match *self {
            Self(min, _) if min <= i32::MIN.into() => "integer".into(),
            Self(min, max) if max >= i32::MAX.into() => format!("{min} or more"),
            Self(min, max) => format!("{min} to {max}"),
        }
    }
}

/// The least and the greatest number of bytes.
pub(crate) struct Memory(pub i128, pub i128);

impl<T: TryFrom<i128> + Display> Kind<T> for Memory {
    fn parse(&self, text: &[u8], _: &T) -> Parsed<T> {
        let value = parse_memory(text).ok_or("argument must be a memory value")?;
        within(value.into(), self.0, self.1)
    }

    fn show(&self, value: &T) -> Vec<u8> {
        printed(value)
    }

    fn takes(&self) -> String {
        format!("bytes, {}", Kind::<T>::takes(&Integer(self.0, self.1)))
    }
}

/// Bytes, or a percentage of the memory that the process may use.
pub(crate) struct MemoryOrShare;

impl Kind<u64> for MemoryOrShare {
    fn parse(&self, text: &[u8], current: &u64) -> Parsed<u64> {
        let Some(percent) = text.strip_suffix(b"%") else {
            return Memory(0, u64::MAX.into()).parse(text, current);
        };
        let Some(percent @ 1..=100) = parse_i64(percent) else {
            return Err("percentage argument must be a whole number between 1 and 100".into());
        };
        match crate::available_memory() {
            0 => Err("the system does not say how much memory it has".into()),
            bytes => Ok(bytes * percent as u64 / 100),
        }
    }

    fn show(&self, value: &u64) -> Vec<u8> {
        printed(value)
    }

    fn is_relative(&self, text: &[u8]) -> bool {
        text.ends_with(b"%")
    }

    fn takes(&self) -> String {
        "bytes, or a percentage".into()
    }
}

/// Another kind, whose value is then checked or corrected.
pub(crate) struct Refined<K, T>(pub K, pub fn(T) -> Parsed<T>);

impl<K: Kind<T>, T: 'static> Kind<T> for Refined<K, T> {
    fn parse(&self, text: &[u8], current: &T) -> Parsed<T> {
        self.1(self.0.parse(text, current)?)
    }

    fn show(&self, value: &T) -> Vec<u8> {
        self.0.show(value)
    }

    fn takes(&self) -> String {
        self.0.takes()
    }
}

pub(crate) struct Workers;

impl Kind<usize> for Workers {
    fn parse(&self, text: &[u8], current: &usize) -> Parsed<usize> {
        const MAX: usize = 256;
        if text.eq_ignore_ascii_case(b"auto") {
            return Ok(std::thread::available_parallelism().map_or(1, NonZero::get).min(MAX));
        }
        Integer(1, MAX as i128).parse(text, current)
    }

    fn show(&self, value: &usize) -> Vec<u8> {
        printed(value)
    }

    fn takes(&self) -> String {
        "1 to 256, auto".into()
    }
}

pub(crate) struct Permissions;

impl Kind<u32> for Permissions {
    fn parse(&self, text: &[u8], _: &u32) -> Parsed<u32> {
        u32::from_str_radix(&String::from_utf8_lossy(text), 8)
            .ok()
            .filter(|&mode| mode <= 0o777)
            .ok_or_else(|| "argument must be an octal number between 0 and 777 inclusive".into())
    }

    fn show(&self, value: &u32) -> Vec<u8> {
        format!("{value:o}").into_bytes()
    }

    fn takes(&self) -> String {
        "octal mode".into()
    }
}

pub(crate) struct Probability;

impl Kind<f64> for Probability {
    fn parse(&self, text: &[u8], _: &f64) -> Parsed<f64> {
        parse_f64(text)
            .filter(|&value| value > 0.0 && value < 1.0)
            .ok_or_else(|| "argument must be a number above 0 and below 1".into())
    }

    fn show(&self, value: &f64) -> Vec<u8> {
        printed(value)
    }

    fn takes(&self) -> String {
        "above 0, below 1".into()
    }
}

/// The value of `maxmemory-clients`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ClientMemory {
    #[default]
    Unlimited,
    Bytes(u64),
    PercentOfMaxmemory(u8),
}

impl ClientMemory {
    /// The limit in bytes, if there is one under this `maxmemory`.
    pub fn limit(self, maxmemory: u64) -> Option<u64> {
        match self {
            Self::Bytes(bytes) => Some(bytes),
            Self::PercentOfMaxmemory(percent) if maxmemory > 0 => {
                Some((u128::from(maxmemory) * u128::from(percent) / 100) as u64)
            }
            _ => None,
        }
    }
}

pub(crate) struct MemoryOrPercent;

impl Kind<ClientMemory> for MemoryOrPercent {
    fn parse(&self, text: &[u8], _: &ClientMemory) -> Parsed<ClientMemory> {
        match (parse_memory(text), text.strip_suffix(b"%").and_then(parse_i64)) {
            (Some(0), _) | (_, Some(0)) => Ok(ClientMemory::Unlimited),
            (Some(bytes), _) => Ok(ClientMemory::Bytes(bytes)),
            (_, Some(percent @ 1..=100)) => Ok(ClientMemory::PercentOfMaxmemory(percent as u8)),
            (_, Some(101..)) => Err("percentage argument must be less or equal to 100".into()),
            _ => Err("argument must be a memory or percent value".into()),
        }
    }

    fn show(&self, value: &ClientMemory) -> Vec<u8> {
        match value {
            ClientMemory::Unlimited => printed(0),
            ClientMemory::Bytes(bytes) => printed(bytes),
            ClientMemory::PercentOfMaxmemory(percent) => format!("{percent}%").into_bytes(),
        }
    }

    fn takes(&self) -> String {
        "bytes, or a percentage".into()
    }
}

/// A type that is written as it stands.
pub(crate) trait Textual: Sized {
    const NOUN: &str = "text";
    fn from_bytes(text: &[u8]) -> Parsed<Self>;
    fn bytes(&self) -> &[u8];
}

impl Textual for Vec<u8> {
    fn from_bytes(text: &[u8]) -> Parsed<Self> {
        Ok(text.to_vec())
    }

    fn bytes(&self) -> &[u8] {
        self
    }
}

/// Names and addresses are printed in INFO and in manifests, so they must stay on one line.
impl Textual for String {
    fn from_bytes(text: &[u8]) -> Parsed<Self> {
        match str::from_utf8(text) {
            Ok(text) if !text.contains(char::is_control) => Ok(text.into()),
            _ => Err("argument must be UTF-8 text without control characters".into()),
        }
    }

    fn bytes(&self) -> &[u8] {
        self.as_bytes()
    }
}

impl Textual for PathBuf {
    const NOUN: &str = "path";

    fn from_bytes(text: &[u8]) -> Parsed<Self> {
        if text.iter().any(u8::is_ascii_control) {
            return Err("argument must be a path without control characters".into());
        }
        Ok(OsStr::from_bytes(text).into())
    }

    fn bytes(&self) -> &[u8] {
        self.as_os_str().as_bytes()
    }
}

/// The empty text stands for `None`.
impl<T: Textual> Textual for Option<T> {
    const NOUN: &str = T::NOUN;

    fn from_bytes(text: &[u8]) -> Parsed<Self> {
        (!text.is_empty()).then(|| T::from_bytes(text)).transpose()
    }

    fn bytes(&self) -> &[u8] {
        self.as_ref().map_or(b"", T::bytes)
    }
}

pub(crate) struct Text;

impl<T: Textual> Kind<T> for Text {
    fn parse(&self, text: &[u8], _: &T) -> Parsed<T> {
        T::from_bytes(text)
    }

    fn show(&self, value: &T) -> Vec<u8> {
        value.bytes().to_vec()
    }

    fn takes(&self) -> String {
        T::NOUN.into()
    }
}

/// The name of a locale that is installed, or none for the environment's.
pub(crate) struct LocaleName;

impl Kind<String> for LocaleName {
    fn parse(&self, text: &[u8], _: &String) -> Parsed<String> {
        let name = str::from_utf8(text).ok().filter(|name| ostraca_text::is_locale(name));
        Ok(name.ok_or("Invalid locale name")?.into())
    }

    fn show(&self, value: &String) -> Vec<u8> {
        value.as_bytes().to_vec()
    }

    fn takes(&self) -> String {
        "locale name".into()
    }
}

/// A file name inside `dir`. Its fields are the error for an empty name, unless that is allowed,
/// and the error for a path.
pub(crate) struct FileName(pub Option<&'static str>, pub &'static str);

impl Kind<String> for FileName {
    fn parse(&self, text: &[u8], _: &String) -> Parsed<String> {
        match String::from_bytes(text)? {
            name if name.is_empty()
                && let Some(error) = self.0 =>
            {
                Err(error.into())
            }
            name if name.contains(['/', '\\']) || name == ".." => Err(self.1.into()),
            name => Ok(name),
        }
    }

    fn show(&self, value: &String) -> Vec<u8> {
        printed(value)
    }

    fn takes(&self) -> String {
        "name".into()
    }
}

/// A relative path starts from the directory named before, as each `dir` is a `cd` in Redis.
pub(crate) struct Directory;

impl Kind<PathBuf> for Directory {
    fn parse(&self, text: &[u8], current: &PathBuf) -> Parsed<PathBuf> {
        let path = Option::<PathBuf>::from_bytes(text)?.ok_or("No such file or directory")?;
        Ok(current.join(path))
    }

    fn show(&self, value: &PathBuf) -> Vec<u8> {
        value.bytes().to_vec()
    }

    fn takes(&self) -> String {
        PathBuf::NOUN.into()
    }
}
