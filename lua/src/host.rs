//! What a running script may ask of the server.

/// A version of the Redis protocol.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Resp {
    #[default]
    Two,
    Three,
}

/// The level given to `redis.log`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogLevel {
    Debug,
    Verbose,
    Notice,
    Warning,
}

/// The answer to `redis.acl_check_cmd`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AclVerdict {
    Allowed,
    Denied,
    UnknownCommand,
    WrongArity,
}

/// The server, as one run of a script sees it. `args` is never empty and starts with the command.
pub trait Host {
    /// Runs a command and returns its whole reply in `resp`. A refusal is an error reply too, such
    /// as `-ERR Unknown Redis command called from script`.
    fn call(&mut self, args: &[&[u8]], resp: Resp) -> &[u8];

    /// Says whether the script's user may run this command.
    fn acl_check_cmd(&mut self, args: &[&[u8]]) -> AclVerdict;

    /// Chooses whether this run's later writes go to the AOF and to replicas. A run starts with both on.
    fn set_repl(&mut self, to_aof: bool, to_replicas: bool);

    fn log(&mut self, level: LogLevel, message: &[u8]);

    /// Called every 100,000 Lua instructions. `true` ends the script, even inside `pcall`.
    fn interrupted(&mut self) -> bool;
}
