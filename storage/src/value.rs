//! The types of value that a key can hold.

use crate::bloom::Bloom;
use crate::collections::{Hash, List, Set, SortedSet};
use crate::stream::Stream;
use std::sync::Arc;

/// A string too long to sit inside its entry. Shared, so that a copy or a snapshot costs nothing
/// until the next write.
pub type LongString = Arc<Vec<u8>>;

/// A Rust value that an entry holds in place. A slot hides the type, and moves between threads with
/// its table, so the type must be `Send`.
pub trait Object: Default + Clone + Send + Into<Value> + sealed::Sealed {
    const KIND: Kind;
}

mod sealed {
    pub trait Sealed {}
}

/// Something to do with whichever [`Object`] a kind names.
pub(crate) trait ForObject {
    type Output;

    fn run<T: Object>(self) -> Self::Output;
}

/// Something to do with whichever [`Object`] a value holds.
pub(crate) trait WithObject {
    type Output;

    fn run<T: Object>(self, object: T) -> Self::Output;
}

/// The most that an [`Object`] may take.
pub(crate) const OBJECT_SIZE: usize = 16;

macro_rules! objects {
    ($($variant:ident($object:ty) = $name:literal,)*) => {
        /// A value outside any table. A clone shares what is large.
        #[derive(Clone)]
        pub enum Value {
            $($variant($object),)*
        }

        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Kind {
            $($variant,)*
        }

        impl Kind {
            pub const ALL: &[Kind] = &[$(Kind::$variant,)*];

            /// What TYPE answers.
            pub fn name(self) -> &'static str {
                match self {
                    $(Kind::$variant => $name,)*
                }
            }

            pub(crate) fn dispatch<F: ForObject>(self, action: F) -> F::Output {
                match self {
                    $(Kind::$variant => action.run::<$object>(),)*
                }
            }
        }

        impl Value {
            pub fn kind(&self) -> Kind {
                match self {
                    $(Value::$variant(_) => Kind::$variant,)*
                }
            }

            pub(crate) fn dispatch<F: WithObject>(self, action: F) -> F::Output {
                match self {
                    $(Value::$variant(object) => action.run(object),)*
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

objects! {
    String(LongString) = "string",
    List(List) = "list",
    Set(Set) = "set",
    SortedSet(SortedSet) = "zset",
    Hash(Hash) = "hash",
    Stream(Stream) = "stream",
    Bloom(Bloom) = "MBbloom--",
}

pub(crate) fn string_heap_bytes(string: &LongString) -> usize {
    crate::memory::rounded(string.capacity()) + 48
}

impl Value {
    /// About the memory that the value holds outside its entry.
    pub fn heap_bytes(&self) -> usize {
        match self {
            Value::String(string) => string_heap_bytes(string),
            Value::List(list) => list.heap_bytes(),
            Value::Set(set) => set.heap_bytes(),
            Value::SortedSet(sorted_set) => sorted_set.heap_bytes(),
            Value::Hash(hash) => hash.heap_bytes(),
            Value::Stream(stream) => stream.heap_bytes(),
            Value::Bloom(bloom) => bloom.heap_bytes(),
        }
    }
}
