//! The snapshot without keys that `redis-cli --functions-rdb` asks for.
//!
//! It is small and no stream follows it, so its connection never becomes a replica.

use crate::admin::prelude::*;
use crate::durability::function_libraries;
use ostraca_keyspace::client::CallerFlags;
use ostraca_persistence::rdb::{FUNCTIONS_VERSION, Writer};
use ostraca_replication::ReplicaConf;

/// What `REPLCONF rdb-filter-only` has asked for.
pub struct RdbFilter {
    has_functions: bool,
}

impl RdbFilter {
    pub fn parse(list: &[u8]) -> Result<Self, CommandError> {
        let mut filter = Self { has_functions: false };
        for word in list.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty()) {
            if !is(word, "functions") {
                let text = "ERR Unrecognized rdb-filter-only option: ";
                return Err(CommandError::quoting(text, word, ""));
            }
            filter.has_functions = true;
        }
        Ok(filter)
    }
}

/// Answers SYNC, and returns true, if the connection has a filter.
pub fn send_filtered(db: &mut GlobalContext, reply: &mut Reply) -> Result<bool, CommandError> {
    let mut session = db.client().session();
    let Some(&RdbFilter { has_functions }) = session.attachments.get() else { return Ok(false) };
    if !session.attachments.get::<ReplicaConf>().is_some_and(|conf| conf.wants_only_snapshot) {
        return Err("ERR rdb-filter-only needs REPLCONF rdb-only 1".into());
    }
    session.flags |= CallerFlags::CLOSING;
    drop(session);
    let libraries = if has_functions { function_libraries(db) } else { Vec::new() };
    let write = || {
        let mut writer = Writer::new(Vec::new(), FUNCTIONS_VERSION, false)?;
        for source in &libraries {
            writer.function_library(source)?;
        }
        writer.finish()
    };
    let rdb = write().expect("memory takes every byte");
    reply.raw(format!("${}\r\n", rdb.len()).as_bytes());
    reply.raw(&rdb);
    Ok(true)
}
