//! The groups of commands that rules such as `+@read` name.
//!
//! Invariant: the flags are declared in the order of Redis's ACL CAT.

bitflags::bitflags! {
    /// A set of categories. In a constant, join them with `union`.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Categories: u32 {
        const KEYSPACE = 1 << 0;
        const READ = 1 << 1;
        const WRITE = 1 << 2;
        const SET = 1 << 3;
        const SORTEDSET = 1 << 4;
        const LIST = 1 << 5;
        const HASH = 1 << 6;
        const STRING = 1 << 7;
        const ARRAY = 1 << 8;
        const BITMAP = 1 << 9;
        const HYPERLOGLOG = 1 << 10;
        const GEO = 1 << 11;
        const STREAM = 1 << 12;
        const PUBSUB = 1 << 13;
        const ADMIN = 1 << 14;
        const FAST = 1 << 15;
        const SLOW = 1 << 16;
        const BLOCKING = 1 << 17;
        const DANGEROUS = 1 << 18;
        const CONNECTION = 1 << 19;
        const TRANSACTION = 1 << 20;
        const SCRIPTING = 1 << 21;
        const BLOOM = 1 << 22;
        const CUCKOO = 1 << 23;
        const CMS = 1 << 24;
        const TOPK = 1 << 25;
        const TDIGEST = 1 << 26;
        const JSON = 1 << 27;
    }
}

impl Categories {
    /// The category of this name, in either case and without its `@`.
    pub fn named(name: &[u8]) -> Option<Self> {
        Self::from_name(str::from_utf8(&name.to_ascii_uppercase()).ok()?)
    }

    /// The names in this set, as ACL CAT lists them.
    pub fn names(self) -> impl Iterator<Item = String> {
        self.iter_names().map(|(name, _)| name.to_ascii_lowercase())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_come_in_redis_order() {
        let set = Categories::FAST | Categories::SORTEDSET | Categories::READ;
        assert_eq!(set.names().collect::<Vec<_>>(), ["read", "sortedset", "fast"]);
        assert_eq!(Categories::named(b"PubSub"), Some(Categories::PUBSUB));
        assert_eq!(Categories::named(b"all"), None);
    }
}
