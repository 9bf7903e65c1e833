//! The table of value types, and the enums and dispatch that are generated from it.
//!
//! Dispatch is a `match` on the kind, so no call goes through a pointer.

use crate::string::LongString;
use crate::value_type::ValueType;
use ostraca_packing::{Packed, PackedRef, Unreadable};

/// Calls the macro `$generate` with a row `Variant(Type),` for each type but the string. Strings
/// are special everywhere, because a short one lies inside its entry, and any one may be packed.
///
/// A new type implements [`ValueType`] and gets a row here. The compiler then asks for its codec
/// in `ostraca-persistence`. The rows may be in any order: no file stores a `Kind`.
#[macro_export]
macro_rules! value_types {
    ($generate:ident) => {
        $generate! {
            List($crate::collections::List),
            Set($crate::collections::Set),
            SortedSet($crate::collections::SortedSet),
            Hash($crate::collections::Hash),
            Stream($crate::stream::Stream),
            Array($crate::collections::array::Array),
            Bloom($crate::sketch::Bloom),
            Cuckoo($crate::sketch::Cuckoo),
            CountMin($crate::sketch::CountMin),
            TopK($crate::sketch::TopK),
            TDigest($crate::sketch::TDigest),
            Json($crate::json::Json),
        }
    };
}

/// A [`ValueType`] that has a [`Kind`], so that an entry can hold it. The trait is sealed because
/// the table casts an entry's bytes to the type that its kind names.
pub trait Object: ValueType + Into<Value> + sealed::Sealed {
    const KIND: Kind;
}

mod sealed {
    pub trait Sealed {}
}

/// A closure that is generic over the [`Object`] that a [`Kind`] names.
pub(crate) trait KindVisitor {
    type Output;

    fn visit<T: Object>(self) -> Self::Output;
}

/// A closure that is generic over the [`Object`] that a [`Value`] holds.
pub(crate) trait ValueVisitor {
    type Output;

    fn visit<T: Object>(self, object: T) -> Self::Output;
}

/// The most bytes that an [`Object`] may take.
pub(crate) const OBJECT_SIZE: usize = 16;

macro_rules! define_owned {
    ($($variant:ident($object:ty),)*) => {
        /// A value outside any table. A clone shares what is large.
        #[derive(Clone)]
        pub enum Value {
            $($variant($object),)*
        }

        /// The type of a value. A packed string's is `String`: only the table stores `Packed`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Kind {
            $($variant,)*
        }

        impl Kind {
            pub const ALL: &[Kind] = &[$(Kind::$variant,)*];

            /// The reply to TYPE.
            pub fn name(self) -> &'static str {
                match self {
                    $(Kind::$variant => <$object>::NAME,)*
                }
            }

            #[inline]
            pub(crate) fn dispatch<V: KindVisitor>(self, visitor: V) -> V::Output {
                match self {
                    $(Kind::$variant => visitor.visit::<$object>(),)*
                }
            }
        }

        impl Value {
            pub fn kind(&self) -> Kind {
                match self {
                    $(Value::$variant(_) => Kind::$variant,)*
                }
                .as_seen()
            }

            /// See [`ValueType::heap_bytes`].
            pub fn heap_bytes(&self) -> usize {
                match self {
                    $(Value::$variant(object) => object.heap_bytes(),)*
                }
            }

            /// See [`ValueType::is_empty_value`].
            pub fn is_empty_value(&self) -> bool {
                match self {
                    $(Value::$variant(object) => object.is_empty_value(),)*
                }
            }

            pub(crate) fn dispatch<V: ValueVisitor>(self, visitor: V) -> V::Output {
                match self {
                    $(Value::$variant(object) => visitor.visit(object),)*
                }
            }
        }

        $(
            const _: () = assert!(size_of::<$object>() <= OBJECT_SIZE && align_of::<$object>() <= 8);

            impl sealed::Sealed for $object {}

            impl Object for $object {
                const KIND: Kind = Kind::$variant;
            }

            impl From<$object> for Value {
                fn from(object: $object) -> Self {
                    Value::$variant(object)
                }
            }
        )*
    };
}

macro_rules! define_values {
    ($($variant:ident($object:ty),)*) => {
        define_owned! { String(LongString), Packed(Packed), $($variant($object),)* }

        /// A borrowed value, in a table or outside one.
        #[derive(Clone, Copy)]
        pub enum ValueRef<'a> {
            String(&'a [u8]),
            Packed(PackedRef<'a>),
            $($variant(&'a $object),)*
        }

        impl ValueRef<'_> {
            /// About how many bytes a pass over the whole value reads.
            #[inline]
            pub fn weight(self) -> usize {
                match self {
                    Self::String(string) => string.len(),
                    Self::Packed(string) => string.len(),
                    $(Self::$variant(object) => object.heap_bytes(),)*
                }
            }

            /// See [`ValueType::encoding`]. `None` for a string, whose encoding in Redis also
            /// depends on its key and on how it was written.
            pub fn encoding(self) -> Option<&'static str> {
                match self {
                    Self::String(_) | Self::Packed(_) => None,
                    $(Self::$variant(object) => Some(object.encoding()),)*
                }
            }

            /// See [`ValueType::ordered_len`].
            pub fn ordered_len(self) -> Option<usize> {
                match self {
                    Self::String(_) | Self::Packed(_) => None,
                    $(Self::$variant(object) => object.ordered_len(),)*
                }
            }

            /// See [`ValueType::next_field_deadline`].
            #[inline]
            pub fn next_field_deadline(self) -> Option<u64> {
                match self {
                    Self::String(_) | Self::Packed(_) => None,
                    $(Self::$variant(object) => object.next_field_deadline(),)*
                }
            }

            /// See [`ValueType::prefetch_member`].
            #[inline]
            pub(crate) fn prefetch_member(self, hash: u32, level: u8) -> bool {
                match self {
                    Self::String(_) | Self::Packed(_) => false,
                    $(Self::$variant(object) => object.prefetch_member(hash, level),)*
                }
            }
        }

        impl<'a> From<&'a Value> for ValueRef<'a> {
            fn from(value: &'a Value) -> Self {
                match value {
                    Value::String(string) => Self::String(string),
                    Value::Packed(string) => Self::Packed(PackedRef::Object(string)),
                    $(Value::$variant(object) => Self::$variant(object),)*
                }
            }
        }
    };
}

value_types!(define_values);

impl Kind {
    #[inline]
    pub(crate) fn as_seen(self) -> Self {
        if self == Self::Packed { Self::String } else { self }
    }
}

impl ValueRef<'_> {
    /// Shows `visit` the value, with a packed string as a plain one. This may wait for the disk.
    pub fn unpacked<T>(self, visit: impl FnOnce(ValueRef<'_>) -> T) -> Result<T, Unreadable> {
        Ok(match self {
            Self::Packed(string) => visit(ValueRef::String(&string.unpack()?)),
            _ => visit(self),
        })
    }

    pub fn is_on_disk(self) -> bool {
        matches!(self, Self::Packed(string) if string.is_on_disk())
    }
}
