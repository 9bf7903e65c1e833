//! Writes all of a server's data as one RDB file, for a given reader.
//!
//! Invariant: nothing is written until the target is known to hold every key but the filters and
//! sketches that it goes without, and a regular file is replaced whole or not at all.

use crate::durability::{Outcome, function_libraries, style_of};
use crate::host::Server;
use crate::version::VERSION;
use ostraca_keyspace::Keyspace;
use ostraca_persistence::rdb::{
    FUNCTIONS_VERSION, Feature, OLDEST_VERSION, Target, ValueRef, Writer,
};
use ostraca_runtime::clock;
use ostraca_storage::Entry;
use ostraca_text::quote;
use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// The kernel's limit on a chain of symbolic links.
const MAX_LINKS: usize = 40;

pub enum Destination {
    /// Standard output, under any name.
    Stdout(File),
    /// A FIFO or a device.
    Special(PathBuf),
    /// A regular file, or one to create. Symbolic links to it have been followed.
    Regular(PathBuf),
}

pub fn is_same_file(a: &Metadata, b: &Metadata) -> bool {
    (a.dev(), a.ino()) == (b.dev(), b.ino())
}

impl Destination {
    /// If it is standard output, messages go to standard error from now on.
    pub fn of(path: &Path) -> io::Result<Self> {
        let stdout = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        let (existing, ours) = (fs::metadata(path).ok(), stdout.metadata()?);
        if path == "-" || existing.as_ref().is_some_and(|it| is_same_file(it, &ours)) {
            rustix::stdio::dup2_stdout(io::stderr())?;
            return Ok(Self::Stdout(stdout));
        }
        match existing {
            Some(existing) if existing.is_dir() => return Err(ErrorKind::IsADirectory.into()),
            Some(existing) if !existing.is_file() => return Ok(Self::Special(path.into())),
            _ => {}
        }
        // A link may lead to a file that does not exist yet.
        let mut path = std::path::absolute(path)?;
        for _ in 0..MAX_LINKS {
            match fs::read_link(&path) {
                Ok(next) => path = path.with_file_name(next),
                Err(_) => return Ok(Self::Regular(path)),
            }
        }
        Err(rustix::io::Errno::LOOP.into())
    }

    fn write(self, fill: impl FnOnce(&File) -> io::Result<()>) -> io::Result<()> {
        match self {
            Self::Stdout(file) => fill(&file),
            Self::Special(path) => fill(&File::options().write(true).open(path)?),
            Self::Regular(path) => {
                let folder = path.parent().unwrap_or(Path::new("/"));
                let create = |name: &Path| File::create_new(name);
                let unfinished =
                    tempfile::Builder::new().suffix(".part").make_in(folder, create)?;
                if let Ok(old) = fs::metadata(&path) {
                    unfinished.as_file().set_permissions(old.permissions())?;
                }
                fill(unfinished.as_file())?;
                unfinished.as_file().sync_all()?;
                unfinished.persist(&path)?;
                match File::open(folder)?.sync_all() {
                    // Some file systems cannot sync a directory.
                    Err(error) if error.kind() == ErrorKind::InvalidInput => Ok(()),
                    synced => synced,
                }
            }
        }
    }
}

pub struct Written {
    pub keys: usize,
    pub version: u16,
}

/// Without a target, the file holds everything, and Redis skips what only ostraca has.
pub fn write(
    server: &Server,
    target: Option<Target>,
    destination: Destination,
) -> Outcome<Written> {
    server.engine.run_global_and_wait(move |db| {
        let libraries = function_libraries(db);
        let written = options(db, target, !libraries.is_empty())?;
        let (target, style) = (target.unwrap_or(Target::NEWEST), style_of(db));
        destination.write(|file| {
            let mut writer = Writer::for_target(target, file, written.version, style.compress)?;
            writer.auxiliary("ostraca-ver", VERSION.as_bytes())?;
            writer.auxiliary("ctime", clock::since_epoch().as_secs().to_string().as_bytes())?;
            for source in &libraries {
                writer.function_library(source)?;
            }
            for (database, entry) in entries(db).filter(|it| !target.leaves_out(it.1.into())) {
                writer.key(entry.key(), entry.into(), &style.attributes(database, entry))?;
            }
            writer.finish().map(drop)
        })?;
        Ok(written)
    })
}

fn entries<'d>(db: &'d Keyspace<'_>) -> impl Iterator<Item = (usize, Entry<'d>)> {
    let databases = db.shards().flat_map(|shard| shard.databases.iter().enumerate());
    databases.flat_map(|(number, database)| database.table.iter().map(move |entry| (number, entry)))
}

/// Finds the oldest version that holds the data, and names each key that the target cannot hold.
fn options(db: &Keyspace<'_>, target: Option<Target>, has_functions: bool) -> Outcome<Written> {
    let reader = target.unwrap_or(Target::NEWEST);
    let mut version = if has_functions { FUNCTIONS_VERSION } else { OLDEST_VERSION };
    let (mut keys, mut unfit) = (0, Vec::new());
    if has_functions && !reader.has(Feature::FUNCTIONS) {
        unfit.push("the libraries of functions".to_owned());
    }
    for (database, entry) in entries(db) {
        let value = ValueRef::from(entry);
        let name = || format!("{} in database {database}", quote(entry.key()));
        if let Some(needs) = value.sketch_needs().filter(|needs| !reader.meets(*needs)) {
            log::warn!("{reader} goes without {}, which {}", name(), reader.explain(needs));
        } else if let Some(feature) = reader.lacks(value) {
            unfit.push(format!("{}, which has {}", name(), feature.name));
        }
        version = version.max(reader.version_of(value));
        if !reader.leaves_out(value) {
            keys += 1;
        }
    }
    if !unfit.is_empty() {
        return Err(format!(
            "nothing was written, since {reader} cannot hold:\n  {}",
            unfit.join("\n  ")
        )
        .into());
    }
    Ok(Written { keys, version })
}
