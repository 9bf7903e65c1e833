//! The names that keyspace notifications give to changes.

use ostraca_config::KeyspaceEvents as Class;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Event {
    pub class: Class,
    pub name: &'static str,
}

impl Event {
    /// A change that breaks WATCH and invalidates caches, but publishes no keyspace event.
    pub const NONE: Self = Self::of(Class::empty(), "");
    pub const DEL: Self = Self::generic("del");
    pub const EXPIRE: Self = Self::generic("expire");
    pub const PERSIST: Self = Self::generic("persist");
    pub(crate) const EXPIRED: Self = Self::of(Class::EXPIRED, "expired");
    pub(crate) const EVICTED: Self = Self::of(Class::EVICTED, "evicted");
    pub(crate) const NEW: Self = Self::of(Class::NEW, "new");
    pub(crate) const OVERWRITTEN: Self = Self::of(Class::OVERWRITTEN, "overwritten");
    pub(crate) const TYPE_CHANGED: Self = Self::of(Class::TYPE_CHANGED, "type_changed");
    pub(crate) const KEY_MISS: Self = Self::of(Class::KEY_MISS, "keymiss");

    const fn of(class: Class, name: &'static str) -> Self {
        Self { class, name }
    }

    pub const fn generic(name: &'static str) -> Self {
        Self::of(Class::GENERIC, name)
    }

    pub const fn string(name: &'static str) -> Self {
        Self::of(Class::STRING, name)
    }

    pub const fn list(name: &'static str) -> Self {
        Self::of(Class::LIST, name)
    }

    pub const fn set(name: &'static str) -> Self {
        Self::of(Class::SET, name)
    }

    pub const fn hash(name: &'static str) -> Self {
        Self::of(Class::HASH, name)
    }

    pub const fn sorted_set(name: &'static str) -> Self {
        Self::of(Class::SORTED_SET, name)
    }

    pub const fn stream(name: &'static str) -> Self {
        Self::of(Class::STREAM, name)
    }

    pub const fn array(name: &'static str) -> Self {
        Self::of(Class::ARRAY, name)
    }

    pub const fn module(name: &'static str) -> Self {
        Self::of(Class::MODULE, name)
    }
}
