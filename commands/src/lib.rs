//! How commands are declared and found, and every command on data, with a folder for each type.
//!
//! Invariant: a handler here sees a `Keyspace` and nothing else, so it cannot tell how many shards
//! it holds, and cannot reach the server. The server adds its own commands to the same [`Table`].

pub mod access;
mod arguments;
pub mod data;
mod declaration;
mod registry;
mod table;

pub use declaration::{
    Access, Arity, Begin, Command, DataHandler, DataRouting, Declaration, Find, Flag, Group,
    Growth, Keys, Merge, ScatterHandler, ShardScope, Unset,
};
pub use registry::Registry;
pub use table::{Handler, Registered, Routing, Table, Verb};

/// What every file of commands needs.
pub mod prelude {
    pub use crate::arguments::*;
    pub use crate::declaration::Arity::{AtLeast, Exactly};
    pub use crate::declaration::Flag::*;
    pub(crate) use crate::declaration::stated_offset;
    pub use crate::declaration::{
        Access, Begin, Command, DataRouting, Find, Group, Growth, Keys, Merge,
    };
    pub use ostraca_acl::Categories;
    pub use ostraca_keyspace::offload::{bytes_cost, elements_cost};
    pub use ostraca_keyspace::{CommandError, Deadline, Event, Keyspace, Outcome, error};
    pub use ostraca_protocol::{Args, Reply};
}
