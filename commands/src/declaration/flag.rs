//! The flags of a declaration.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flag {
    // It may change data. This and the next flags are Redis's, in the order that COMMAND shows.
    Write,
    ReadOnly,
    DenyOom,
    Module,
    Admin,
    PubSub,
    NoScript,
    /// Also ends its connection's batch.
    Blocking,
    Loading,
    Stale,
    SkipMonitor,
    SkipSlowlog,
    /// It may use a slot that is being imported, as if after ASKING.
    Asking,
    Fast,
    NoAuth,
    NoMandatoryKeys,
    NoAsyncLoading,
    NoMulti,
    AllowBusy,

    // Those that COMMAND does not show.
    /// It may reach the AOF without being a write, and so waits out a pause of writes. COMMAND
    /// shows neither this flag nor those below.
    MayReplicate,
    /// It changes no data, but a stock primary sends it to its replicas, which must run it.
    Replayed,
    /// Needs `enable-debug-command`.
    Protected,
    /// A RESP2 subscriber may send it.
    WhileSubscribed,
    /// Runs at once, even after MULTI.
    NeverQueued,
    /// Reads or changes its connection's session. If it runs on a shard, it ends its batch.
    Session,
    /// Changes the connection's user or name, which earlier commands read when they run on their
    /// shards. So it waits until those have run.
    Identity,
    /// May defer its reply, or change how the next command is checked.
    EndsBatch,
    /// When its wait times out, it runs once more, unable to block, to give its own answer.
    AnswersTimeout,
    /// Takes constant time, although Redis does not call it fast.
    Brief,
    /// Needs no shard, but waits until the running scripts end or pass `busy-reply-threshold`.
    AwaitsScripts,
    /// It may run ahead on the pool as a slow write. With `EndsBatch` it always can. Without, it can
    /// at the end of a pipeline, or once its connection has had such a command that was slow.
    Offloads,
    /// It acts on another server, so it should not be repeated.
    External,
    /// It reads one string, and may wait for it under `coalesce-misses`.
    Coalesces,
    /// It may begin a purge, so it waits while too many are running, or a snapshot waits for those.
    Purges,
}
