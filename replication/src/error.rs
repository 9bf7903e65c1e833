//! Why a replica gives up its link.

use ostraca_protocol::ProtocolError;
use std::num::ParseIntError;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum LinkError {
    #[error("masterauth was refused: {0}")]
    Auth(String),
    #[error("PSYNC was answered {0}")]
    Psync(String),
    #[error("a snapshot was due, and {0} came")]
    NoSnapshot(String),
    #[error("the primary sent an overlong line")]
    LongLine,
    #[error("the primary sent an inline command")]
    Inline,
    #[error("the primary sent a transaction of 4 GiB")]
    LongTransaction,
    #[error("{0} needs `databases` raised")]
    Database(String),
    #[error(transparent)]
    Number(#[from] ParseIntError),
    #[error(transparent)]
    Protocol(#[from] ProtocolError),
}
