//! A data folder, of ostraca's or of Redis's, as `ostraca_fuzz::folder` writes one.
#![no_main]

use libfuzzer_sys::fuzz_target;
use ostraca_fuzz::folder::{MemoryDisk, pack};
use ostraca_fuzz::{project_path, seed};
use ostraca_persistence::aof::{Commands, Ending, RedisAofReader};
use ostraca_persistence::rdb::Reader;
use ostraca_persistence::{Data, DataDir, Error, Import, Names, Origin, Store};
use ostraca_protocol::{Limits, Parsed, parse};
use std::fs;
use std::sync::Arc;

const COMMANDS: &[u8] = b"*2\r\n$6\r\nSELECT\r\n$1\r\n1\r\n#TS:1\r\n*1\r\n$5\r\nMULTI\r\n\
    *2\r\n$4\r\nINCR\r\n$1\r\nn\r\n*1\r\n$4\r\nEXEC\r\n";
const EMPTY_RDB: &[u8] = b"REDIS0009\xff\0\0\0\0\0\0\0\0";

/// The manifest and the AOFs of a store, under the names of version 1.
fn pack_folder(path: &str, prefix: &str) -> Vec<u8> {
    let mut packed = Vec::new();
    for entry in fs::read_dir(project_path(path)).unwrap().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        let bytes =
            if name.ends_with("rdb") { Vec::new() } else { fs::read(entry.path()).unwrap() };
        packed.extend(pack([(name.trim_start_matches(prefix), &*bytes)]));
    }
    packed
}

fn seeds() -> Vec<Vec<u8>> {
    let own = pack_folder("tests/durability/version-1", "");
    let newer = pack_folder("tests/durability/version-2/appendonlydir", "appendonly.aof.");
    let list = b"file base seq 1 type b\nfile \"old\" seq 1 type h\nfile 2 seq 2 type i\n";
    let parts = [("log.manifest", &list[..]), ("base", EMPTY_RDB), ("2", COMMANDS)];
    let parts = parts.map(|(name, bytes)| pack([(&*format!("logs/{name}"), bytes)]));
    let with_preamble = pack([("log", &*[EMPTY_RDB, COMMANDS].concat())]);
    vec![
        [b"!", &*own].concat(),
        own,
        newer,
        parts.concat(),
        with_preamble,
        pack([("log", COMMANDS)]),
    ]
}

/// The commands that a folder gave, and the error that ended them.
type Reading = (Vec<u8>, Option<String>);

fn drain(mut next: impl FnMut(&mut Commands) -> Result<bool, Error>) -> Reading {
    let (mut commands, mut at) = (Vec::new(), 0);
    loop {
        let mut read = Commands::default();
        match next(&mut read) {
            Ok(true) => commands.extend(read.to_vec()),
            end => return (commands[..at].into(), end.err().map(|error| error.to_string())),
        }
        // Replay would drop, without a word, what is no whole command.
        while at < commands.len() {
            let limits = Limits { max_bulk: u32::MAX as usize, authenticated: true };
            match parse(&commands, at, limits, &mut Vec::new()) {
                Ok(Parsed::Array { end }) => at = end,
                other => panic!("the log gave {other:?}"),
            }
        }
    }
}

fn open(disk: &MemoryDisk) -> Option<Store> {
    let mut store = Store::of_version_1(Arc::new(disk.clone()));
    store.read().ok().map(|()| store)
}

fn read_own(disk: &MemoryDisk) -> Option<(Reading, Ending)> {
    let mut aof = open(disk)?.saved().ok()?.aof;
    Some((drain(|out| aof.next_round(out)), aof.ending()))
}

fn read_redis(disk: &MemoryDisk) -> Option<Reading> {
    let [dbfilename, appenddirname, appendfilename] = ["dump", "logs", "log"].map(String::from);
    let names = Names { dbfilename, appenddirname, appendfilename };
    let mut dir = DataDir::new(Arc::new(disk.clone()), names);
    let origin = dir.choose(true).ok().map(|it| it.origin).filter(|it| *it != Origin::Version1)?;
    let Data::Import(Import { mut snapshot, is_aof, aofs }) = dir.open(origin).ok()? else {
        return None;
    };
    if let Some(input) = &mut snapshot {
        Reader::read(input, Default::default(), |_, _| Ok(())).ok()?;
    }
    let mut log = RedisAofReader::new(snapshot.filter(|_| is_aof).into_iter().chain(aofs));
    Some(drain(|out| log.next_commands(out)))
}

fn check(packed: &[u8]) {
    let [whole, trickled] = [usize::MAX, 3].map(|piece| MemoryDisk::unpack(packed, piece));
    assert_eq!(read_redis(&whole), read_redis(&trickled));
    let Some((reading, ending)) = read_own(&whole) else { return };
    assert_eq!(read_own(&trickled).unwrap().0, reading);

    open(&whole).unwrap().close_aof(&ending).unwrap();
    assert_eq!(read_own(&whole).unwrap().0, (reading.0, None), "a repair keeps the sound part");
}

fuzz_target!(init: seed(seeds), |data: &[u8]| check(data));
