//! Settings that are one word of a few.
//!
//! Invariant: words are declared in the order in which Redis's error message lists them.

use super::{Kind, Parsed, position};

/// The kind of every enum declared here.
pub(crate) struct Choice;

/// A choice that nothing acts on, and so needs no type.
pub(crate) struct OneOf(pub &'static [&'static str]);

impl Kind<usize> for OneOf {
    fn parse(&self, text: &[u8], _: &usize) -> Parsed<usize> {
        position(self.0, text)
    }

    fn show(&self, &index: &usize) -> Vec<u8> {
        self.0[index].into()
    }

    fn takes(&self) -> String {
        self.0.join(", ")
    }
}

macro_rules! choices {
    ($($(#[$doc:meta])* $type:ident { $($variant:ident = $word:literal),+ $(,)? })+) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
        pub enum $type {
            // Only a placeholder until the setting's declared default is read.
            #[default]
            $($variant),+
        }

        impl $type {
            const WORDS: &[&str] = &[$($word),+];

            /// The word that the configuration uses for it.
            pub fn name(self) -> &'static str {
                Self::WORDS[self as usize]
            }
        }

        impl Kind<$type> for Choice {
            fn parse(&self, text: &[u8], _: &$type) -> Parsed<$type> {
                Ok([$($type::$variant),+][position($type::WORDS, text)?])
            }

            fn show(&self, value: &$type) -> Vec<u8> {
                value.name().into()
            }

            fn takes(&self) -> String {
                $type::WORDS.join(", ")
            }
        }
    )+};
}

choices! {
    /// The release of a replica that is Redis, which does not name its own.
    RedisRelease {
        Auto = "auto", V6_2 = "6.2", V7_0 = "7.0", V7_2 = "7.2", V7_4 = "7.4", V8_0 = "8.0",
        V8_2 = "8.2", V8_4 = "8.4", V8_6 = "8.6", V8_8 = "8.8",
    }
    LogLevel {
        Debug = "debug", Verbose = "verbose", Notice = "notice", Warning = "warning",
        Nothing = "nothing",
    }
    LogFormat { Legacy = "legacy", Logfmt = "logfmt", Json = "json" }
    LogTimestampFormat { Legacy = "legacy", Iso8601 = "iso8601", Milliseconds = "milliseconds" }
    /// `relative` is another word for `yes`.
    OomScoreAdj { No = "no", Yes = "yes", Relative = "relative", Absolute = "absolute" }
    SyslogFacility {
        User = "user", Local0 = "local0", Local1 = "local1", Local2 = "local2", Local3 = "local3",
        Local4 = "local4", Local5 = "local5", Local6 = "local6", Local7 = "local7",
    }
    Supervision { Upstart = "upstart", Systemd = "systemd", Auto = "auto", No = "no" }
    MaxmemoryPolicy {
        VolatileLru = "volatile-lru", VolatileLfu = "volatile-lfu",
        VolatileRandom = "volatile-random", VolatileTtl = "volatile-ttl",
        VolatileLrm = "volatile-lrm", AllkeysLru = "allkeys-lru", AllkeysLfu = "allkeys-lfu",
        AllkeysRandom = "allkeys-random", AllkeysLrm = "allkeys-lrm", NoEviction = "noeviction",
        AllkeysAdaptive = "allkeys-adaptive",
    }
    ForcedPacking { No = "no", Compressed = "compressed", Disk = "disk", Both = "both" }
    AppendFsync { EverySecond = "everysec", Always = "always", No = "no" }
    /// What a replica does when a full sync does not fit beside its old data.
    DisklessLoad {
        Disabled = "disabled", OnEmptyDb = "on-empty-db", SwapDb = "swapdb", FlushDb = "flushdb",
    }
    /// Which connections may do something dangerous.
    Allowed { No = "no", Yes = "yes", Local = "local" }
    PubsubDefault { AllChannels = "allchannels", ResetChannels = "resetchannels" }
    TlsAuthClients { No = "no", Yes = "yes", Optional = "optional" }
    EndpointType { Ip = "ip", Hostname = "hostname", Unknown = "unknown-endpoint" }
    TlsAuthUser { CommonName = "CN", Off = "off" }
    PropagationErrors { Ignore = "ignore", Panic = "panic", PanicOnReplicas = "panic-on-replicas" }
}

impl Allowed {
    /// `is_local` is true of a loopback or Unix-socket connection.
    pub fn permits(self, is_local: bool) -> bool {
        self == Self::Yes || (self == Self::Local && is_local)
    }
}
