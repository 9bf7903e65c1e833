//! The states in which the server refuses commands, and the commands that each state refuses.

use crate::Host;
use ostraca_commands::{Flag, Registered};
use ostraca_keyspace::budget::OUT_OF_MEMORY;
use ostraca_keyspace::{CommandError, READ_ONLY, RuntimeState, error};
use ostraca_protocol::Args;

/// What a request needs of the server. EXEC needs whatever any of its commands needs.
#[derive(Clone, Copy, Default)]
pub(super) struct Demands {
    pub writes: bool,
    pub grows: bool,
    pub needs_current_data: bool,
    pub needs_loaded_data: bool,
}

impl Demands {
    pub fn of<'a>(commands: impl IntoIterator<Item = &'a Registered>) -> Self {
        let mut demands = Self::default();
        for command in commands {
            demands.writes |= command.is(Flag::Write);
            demands.grows |= command.is(Flag::DenyOom);
            demands.needs_current_data |= !command.is(Flag::Stale);
            demands.needs_loaded_data |= !command.is(Flag::Loading);
        }
        demands
    }
}

#[derive(Clone, Copy)]
pub(super) enum Rule {
    /// The last write to the AOF, or the last BGSAVE, failed.
    Disk,
    /// `min-replicas-to-write` is not met.
    Replicas,
    ReadOnly,
    /// A replica has lost its primary, and may not serve old data.
    Stale,
    Loading,
    /// Applies if the caller found `maxmemory` used up.
    Memory {
        is_full: bool,
    },
}

impl Rule {
    #[inline]
    pub fn refuses(self, state: &RuntimeState, demands: Demands) -> bool {
        match self {
            Self::Disk => demands.writes && state.disk_refusal().is_some(),
            Self::Replicas => demands.writes && state.lacks_replicas(),
            Self::ReadOnly => demands.writes && state.is_read_only(),
            Self::Stale => demands.needs_current_data && state.is_stale(),
            Self::Loading => demands.needs_loaded_data && state.loading,
            Self::Memory { is_full } => demands.grows && is_full,
        }
    }

    #[inline]
    pub fn check(self, state: &RuntimeState, demands: Demands) -> Result<(), CommandError> {
        if self.refuses(state, demands) { Err(self.error(state)) } else { Ok(()) }
    }

    #[cold]
    fn error(self, state: &RuntimeState) -> CommandError {
        match self {
            Self::Disk => error!("{}", state.disk_refusal().unwrap_or_default()),
            Self::Replicas => "NOREPLICAS Not enough good replicas to write.".into(),
            Self::ReadOnly => READ_ONLY.into(),
            Self::Stale if state.role.is_emptied => {
                "MASTERDOWN This replica is empty until a full sync succeeds.".into()
            }
            Self::Stale => {
                "MASTERDOWN Link with MASTER is down and replica-serve-stale-data is set to 'no'."
                    .into()
            }
            Self::Loading => "LOADING Redis is loading the dataset in memory".into(),
            Self::Memory { .. } => OUT_OF_MEMORY.into(),
        }
    }
}

/// Whether a request gets an OOM error once `maxmemory` is reached. A script with a shebang does,
/// unless that says `no-writes` or `allow-oom`.
pub(crate) fn needs_memory(host: &dyn Host, command: &Registered, args: Args<'_>) -> bool {
    command.is(Flag::DenyOom)
        || command.is(Flag::MayReplicate)
            && host
                .script_flags(command, args)
                .is_some_and(|flags| !flags.no_writes && !flags.allow_oom)
}
