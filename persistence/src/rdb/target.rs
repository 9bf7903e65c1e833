//! The server that will read what is written, and what each release of it can hold.
//!
//! Invariant: a value is written for a target whole, or [`Target::lacks`] says why it cannot be.
//! Only bookkeeping that the target has no command to show is left out.

use super::codec;
use super::format::{VALKEY_VERSION, kind};
use ostraca_storage::ValueRef;
use ostraca_storage::sketch::Needs;
use std::fmt;

/// A major and a minor version.
pub type Release = (u16, u16);

/// Which of the modules whose types ostraca has are loaded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Modules(u8);

impl Modules {
    pub const NONE: Self = Self(0);
    pub const JSON: Self = Self(1);
    pub const BLOOM: Self = Self(2);
    pub const ALL: Self = Self::JSON.union(Self::BLOOM);

    pub const fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    fn contains(self, other: Self) -> bool {
        self.union(other) == self
    }

    fn named(name: &str) -> Option<Self> {
        match name {
            "none" => Some(Self::NONE),
            "json" => Some(Self::JSON),
            "bloom" => Some(Self::BLOOM),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Target {
    /// Any release of ostraca.
    Ostraca,
    Redis(Release, Modules),
    /// This release of Redis, or any later one. It is not known to have any module.
    RedisFrom(Release),
    Valkey(Release),
}

/// Something that came after Redis 6.2, with the first releases that have it and the modules
/// that they need for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Feature {
    pub name: &'static str,
    pub redis: Release,
    pub valkey: Option<Release>,
    pub modules: Modules,
}

impl Feature {
    pub const FUNCTIONS: Self = Self::new("functions", (7, 0), Some((7, 2)));
    pub const STREAM_COUNTERS: Self = Self::new("a stream's counters", (7, 0), Some((7, 2)));
    pub const ACTIVE_TIMES: Self = Self::new("consumers' active times", (7, 2), Some((7, 2)));
    pub const FIELD_DEADLINES: Self = Self::new("deadlines of hash fields", (7, 4), Some((9, 0)));
    pub const PRODUCERS: Self = Self::new("idempotent producers", (8, 6), None);
    pub const RELEASED_ENTRIES: Self = Self::new("entries released by XNACK", (8, 8), None);
    pub const ARRAYS: Self = Self::new("arrays", (8, 8), None);
    pub const JSON: Self = Self::of_module("a type of the JSON module", (6, 0), Modules::JSON);
    pub const SKETCHES: Self = Self::of_module("the Bloom module", (6, 0), Modules::BLOOM);
    pub(super) const SHORT_BACK_LENGTHS: Self =
        Self::new("a value whose encoding changed in Redis 8.8", (8, 8), Some((9, 1)));

    pub const fn new(name: &'static str, redis: Release, valkey: Option<Release>) -> Self {
        Self { name, redis, valkey, modules: Modules::NONE }
    }

    pub const fn of_module(name: &'static str, redis: Release, modules: Modules) -> Self {
        Self { name, redis, valkey: None, modules }
    }
}

impl Target {
    /// Stands for an unknown reader too. Each value then gets the oldest encoding that holds all of
    /// it, so an older server either reads it rightly or refuses its type.
    pub const NEWEST: Self = Self::Redis((8, 8), Modules::ALL);

    /// Reads `redis-7.0` or `valkey-9.1.0`, in either case. A missing minor version is 0.
    ///
    /// Redis has the modules that follow, as in `redis-7.4+json+bloom` or `redis-8.8+none`, or else
    /// those of its official packages: all from 8.0 on.
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.to_ascii_lowercase();
        let (text, names) = text.split_once('+').map_or((&*text, None), |(a, b)| (a, Some(b)));
        let (server, version) = text.split_once('-')?;
        let mut numbers = version.split('.').map(|number| number.parse().ok());
        let release = (numbers.next()??, numbers.next().unwrap_or(Some(0))?);
        let modules = match names {
            Some(names) => names
                .split('+')
                .try_fold(Modules::NONE, |all, name| Some(all.union(Modules::named(name)?)))?,
            None if release >= (8, 0) => Modules::ALL,
            None => Modules::NONE,
        };
        match server {
            "redis" if release >= (5, 0) => Some(Self::Redis(release, modules)),
            "valkey" if release >= (7, 2) && names.is_none() => Some(Self::Valkey(release)),
            _ => None,
        }
    }

    pub fn has(self, feature: Feature) -> bool {
        match self {
            Self::Ostraca => true,
            Self::Redis(release, modules) => {
                release >= feature.redis && modules.contains(feature.modules)
            }
            Self::RedisFrom(release) => Self::Redis(release, Modules::NONE).has(feature),
            Self::Valkey(release) => feature.valkey.is_some_and(|first| release >= first),
        }
    }

    /// Whether it takes the filters and sketches that have these needs.
    pub fn meets(self, needs: Needs) -> bool {
        match needs {
            Needs::Module => self.has(Feature::SKETCHES),
            Needs::Ostraca => self == Self::Ostraca,
        }
    }

    pub fn without_sketches(self) -> Self {
        let Self::Redis(release, modules) = self else { return self };
        Self::Redis(release, Modules(modules.0 & !Modules::BLOOM.0))
    }

    /// Why it goes without a key that has these needs, in words that follow the key's name.
    pub fn explain(self, needs: Needs) -> String {
        match needs {
            Needs::Module => format!("needs the Bloom module, which this {self} lacks"),
            Needs::Ostraca => {
                "is a Bloom filter with the hash of ostraca's first release. It cannot \
                be converted, so only ostraca can hold it"
                    .into()
            }
        }
    }

    /// Whether a file for it leaves the value out. A filter of the first release never is: it
    /// travels in an auxiliary field, which only ostraca reads.
    #[inline]
    pub fn leaves_out(self, value: ValueRef<'_>) -> bool {
        value.sketch_needs() == Some(Needs::Module) && !self.meets(Needs::Module)
    }

    /// What the value needs that this server does not have. Filters and sketches are not judged
    /// here, since the other keys are written [without them](Self::leaves_out).
    #[inline]
    pub fn lacks(self, value: ValueRef<'_>) -> Option<Feature> {
        codec::missing_feature(value, self)
    }

    /// The oldest version of the format that has the encoding in which this server gets the value.
    pub fn version_of(self, value: ValueRef<'_>) -> u16 {
        kind::version(codec::rdb_type(value, self))
    }

    /// The newest version of the format that it loads, among Redis's numbers.
    pub fn newest_redis_version(self) -> u16 {
        match self {
            Self::Ostraca => super::NEWEST_VERSION,
            Self::Valkey(_) => 11,
            Self::Redis(release, _) | Self::RedisFrom(release) => {
                let new_formats = [(7, 0), (7, 2), (7, 4), (8, 6), (8, 8)];
                super::OLDEST_VERSION
                    + new_formats.partition_point(|first| *first <= release) as u16
            }
        }
    }

    /// The version to state before the data is known. A reader goes by each value's own type, but
    /// Valkey takes its own types only under its own version.
    pub fn version_ahead(self) -> u16 {
        match self {
            Self::Valkey(_) if self.has(Feature::FIELD_DEADLINES) => VALKEY_VERSION,
            _ => super::OLDEST_VERSION,
        }
    }

    /// ostraca reads both widths now, but its first release reads only the long one.
    pub(super) fn needs_short_back_lengths(self) -> bool {
        self != Self::Ostraca && self.has(Feature::SHORT_BACK_LENGTHS)
    }
}

/// In a replication stream, a PING with this text says that the next command acts on a filter or a
/// sketch with these needs.
pub fn announcement(needs: Needs) -> &'static [u8] {
    match needs {
        Needs::Module => b"next-needs-bloom",
        Needs::Ostraca => b"next-needs-ostraca",
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ostraca => f.write_str("ostraca"),
            Self::Redis((major, minor), _) => write!(f, "Redis {major}.{minor}"),
            Self::RedisFrom((major, minor)) => write!(f, "Redis {major}.{minor} or later"),
            Self::Valkey((major, minor)) => write!(f, "Valkey {major}.{minor}"),
        }
    }
}

#[test]
fn a_target_has_the_modules_that_it_names_or_else_those_of_its_packages() {
    let has_json = |name| Target::parse(name).map(|target| target.has(Feature::JSON));
    for name in ["redis-8.0", "Redis-7.4+JSON", "redis-8.8+bloom+json"] {
        assert_eq!(has_json(name), Some(true), "{name}");
    }
    for name in ["redis-7.4", "redis-8.8+none", "redis-8.8+bloom", "valkey-9.1"] {
        assert_eq!(has_json(name), Some(false), "{name}");
    }
    for name in ["redis-8.8+", "redis-8.8+search", "valkey-9.1+json"] {
        assert_eq!(has_json(name), None, "{name}");
    }
    assert!(!Target::RedisFrom((8, 8)).has(Feature::JSON));
}
