//! The numbers that the format gives to things.

/// Redis 5's, and the oldest that is written.
pub const OLDEST_VERSION: u16 = 9;
/// Redis 8.8's.
pub const NEWEST_VERSION: u16 = 14;
pub const FUNCTIONS_VERSION: u16 = 10;
/// Valkey 9's. It shares Redis's numbers up to version 11, and has its own after that.
pub const VALKEY_VERSION: u16 = 80;

pub fn is_known_version(version: u16) -> bool {
    matches!(version, 1..=NEWEST_VERSION | VALKEY_VERSION)
}

pub mod opcode {
    /// Redis: a module's metadata for the next key. Valkey: a slot migration in progress.
    pub const FOREIGN_STATE: u8 = 243;
    pub const SLOT_INFO: u8 = 244;
    pub const FUNCTION: u8 = 245;
    pub const PRERELEASE_FUNCTION: u8 = 246;
    pub const MODULE_DATA: u8 = 247;
    pub const IDLE: u8 = 248;
    pub const FREQUENCY: u8 = 249;
    pub const AUXILIARY: u8 = 250;
    pub const TABLE_SIZES: u8 = 251;
    pub const DEADLINE_MILLISECONDS: u8 = 252;
    pub const DEADLINE_SECONDS: u8 = 253;
    pub const DATABASE: u8 = 254;
    pub const END: u8 = 255;
}

pub mod kind {
    pub const STRING: u8 = 0;
    pub const LIST: u8 = 1;
    pub const SET: u8 = 2;
    pub const SORTED_SET_TEXT: u8 = 3;
    pub const HASH: u8 = 4;
    pub const SORTED_SET: u8 = 5;
    pub const PRERELEASE_MODULE: u8 = 6;
    pub const MODULE: u8 = 7;
    pub const HASH_ZIPMAP: u8 = 9;
    pub const LIST_ZIPLIST: u8 = 10;
    pub const SET_INTEGERS: u8 = 11;
    pub const SORTED_SET_ZIPLIST: u8 = 12;
    pub const HASH_ZIPLIST: u8 = 13;
    pub const LIST_OF_ZIPLISTS: u8 = 14;
    pub const STREAM_1: u8 = 15;
    pub const HASH_LISTPACK: u8 = 16;
    pub const SORTED_SET_LISTPACK: u8 = 17;
    pub const LIST_OF_LISTPACKS: u8 = 18;
    pub const STREAM_2: u8 = 19;
    pub const SET_LISTPACK: u8 = 20;
    pub const STREAM_3: u8 = 21;
    pub const VALKEY_TIMED_HASH: u8 = 22;
    /// The release candidates of Redis 7.4 wrote these two, without the earliest deadline.
    pub const PRERELEASE_TIMED_HASH: u8 = 22;
    pub const PRERELEASE_TIMED_HASH_LISTPACK: u8 = 23;
    pub const TIMED_HASH: u8 = 24;
    pub const TIMED_HASH_LISTPACK: u8 = 25;
    pub const STREAM_4: u8 = 26;
    pub const STREAM_5: u8 = 27;
    pub const ARRAY: u8 = 28;
    /// ostraca's own, and only in a DUMP payload.
    pub const BLOOM: u8 = 200;

    /// The first version of the format that has this kind, of those that are written.
    pub fn version(kind: u8) -> u16 {
        match kind {
            STREAM_2 => 10,
            STREAM_3 => 11,
            TIMED_HASH => 12,
            STREAM_4 => 13,
            STREAM_5 | ARRAY => 14,
            VALKEY_TIMED_HASH => super::VALKEY_VERSION,
            _ => super::OLDEST_VERSION,
        }
    }
}

/// The first byte of a length or string, where it is not a short length.
pub mod prefix {
    pub const LENGTH_14: u8 = 0x40;
    pub const LENGTH_32: u8 = 0x80;
    pub const LENGTH_64: u8 = 0x81;
    pub const INTEGER_8: u8 = 0xc0;
    pub const INTEGER_16: u8 = 0xc1;
    pub const INTEGER_32: u8 = 0xc2;
    pub const COMPRESSED: u8 = 0xc3;
}

/// The auxiliary field that holds a Bloom filter of the first release: a deadline or zero and the
/// length of the key, in eight bytes each, the key, and the filter's own bytes.
pub const BLOOM_FIELD: &[u8] = b"ostraca-bloom";
/// The auxiliary field that holds the next key's [`ostraca_storage::Extension`].
pub const EXTENSION_FIELD: &[u8] = b"ostraca-extension";
