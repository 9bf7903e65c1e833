//! `nodes.conf` on disk.
//!
//! Invariant: the file is replaced whole, so a crash leaves the old one or the new one.

use ostraca_cluster::Topology;
use ostraca_config::Config;
use ostraca_runtime::disk::{Disk, LocalDisk, Lock};
use std::io::{self, ErrorKind, Write};

pub struct NodesFile {
    folder: LocalDisk,
    name: String,
    _lock: Lock,
}

impl NodesFile {
    /// A missing or empty file makes a new node.
    pub fn open(config: &Config) -> Result<(Self, Topology), String> {
        let path = config.dir.join(config.cluster_config_file.clone().unwrap_or_default());
        let cannot = |why: &dyn std::fmt::Display| {
            format!("cannot use cluster-config-file {}: {why}", path.display())
        };
        let name = path.file_name().and_then(|name| name.to_str()).filter(|_| !path.is_dir());
        let (name, parent) = name.zip(path.parent()).ok_or_else(|| cannot(&"it names no file"))?;
        let folder = LocalDisk::new(parent).map_err(|error| cannot(&error))?;
        let lock = folder.lock(&format!("{name}.lock")).map_err(|error| match error.kind() {
            ErrorKind::WouldBlock => cannot(&"another node uses it, and each needs its own"),
            _ => cannot(&error),
        })?;
        let text = match std::fs::read_to_string(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
            text => text.map_err(|error| cannot(&error))?,
        };
        let topology = if text.trim().is_empty() {
            Topology::fresh(&mut fastrand::Rng::with_seed(secure_seed()))
        } else {
            Topology::from_file(&text, config.tls_cluster).map_err(|error| cannot(&error))?
        };
        Ok((Self { folder, name: name.into(), _lock: lock }, topology))
    }

    /// Saves the text, if there is one. A node that cannot remember its votes must not go on, so a
    /// failure ends the process, as it does in Redis.
    pub fn write(&self, text: Option<String>) {
        if let Some(Err(error)) = text.map(|text| self.replace(&text)) {
            log::error!("Stopping, since {} cannot be saved: {error}", self.name);
            std::process::exit(1);
        }
    }

    fn replace(&self, text: &str) -> io::Result<()> {
        let temporary = format!("{}.tmp", self.name);
        let file = self.folder.create(&temporary)?;
        (&*file).write_all(text.as_bytes())?;
        file.sync()?;
        self.folder.rename(&temporary, &self.name)?;
        self.folder.sync("")
    }
}

/// Nodes that start at one instant from one image must still get different ids, so the seed is the
/// system's and not the clock's.
pub fn secure_seed() -> u64 {
    use std::hash::BuildHasher;
    std::hash::RandomState::new().hash_one(())
}
