//! The server's files, which follow `CONFIG SET dir` and `dbfilename` at their next write.

use super::Outcome;
use ostraca_config::Config;
use ostraca_keyspace::RuntimeState;
use ostraca_persistence::{DataDir, Disk, Names};
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub struct Files {
    pub data: DataDir,
    snapshot_dir: PathBuf,
    aof_dir: PathBuf,
}

impl Files {
    pub fn new(config: &Config) -> Outcome<Self> {
        let names = Names {
            dbfilename: config.dbfilename.clone(),
            appenddirname: config.appenddirname.clone(),
            appendfilename: config.appendfilename.clone(),
        };
        let data = DataDir::new(open_disk(&config.dir)?, names);
        Ok(Self { data, snapshot_dir: config.dir.clone(), aof_dir: config.dir.clone() })
    }

    pub fn for_snapshot(&mut self, config: &Config) -> Outcome<&mut DataDir> {
        if self.snapshot_dir != config.dir || self.data.names().dbfilename != config.dbfilename {
            self.data.move_snapshots(open_disk(&config.dir)?, &config.dbfilename)?;
            self.snapshot_dir = config.dir.clone();
        }
        Ok(&mut self.data)
    }

    pub fn for_rewrite(&mut self, config: &Config) -> Outcome<&mut DataDir> {
        if self.aof_dir != config.dir {
            self.data.move_aof(open_disk(&config.dir)?);
            self.aof_dir = config.dir.clone();
        }
        Ok(&mut self.data)
    }

    pub fn log_notices(&mut self) {
        for notice in self.data.take_notices() {
            log::warn!("{notice}");
        }
    }
}

/// Fails on a replica that has dropped its data for a full sync, whose files are all that is left.
pub fn ensure_not_emptied(state: &RuntimeState) -> Outcome {
    if state.role.is_emptied {
        return Err("this replica is empty until a full sync succeeds".into());
    }
    Ok(())
}

pub fn open_disk(dir: &Path) -> Outcome<Arc<dyn Disk>> {
    Ok(ostraca_runtime::disk::open(dir).map_err(|error| format!("{}: {error}", dir.display()))?)
}
