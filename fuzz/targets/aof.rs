//! A data folder, of ostraca's or of Redis's, as `ostraca_fuzz::folder` writes one.
#![no_main]

use libfuzzer_sys::fuzz_target;
use ostraca_fuzz::folder::{MemoryDisk, pack};
use ostraca_fuzz::{project_path, seed};
use ostraca_persistence::log::{Ending, RedisLogReader};
use ostraca_persistence::rdb::Reader;
use ostraca_persistence::{Error, Folder, Import, RedisNames, repair};
use ostraca_protocol::{Limits, Parsed, parse};
use std::fs;
use std::sync::Arc;

const COMMANDS: &[u8] = b"*2\r\n$6\r\nSELECT\r\n$1\r\n1\r\n#TS:1\r\n*1\r\n$5\r\nMULTI\r\n\
    *2\r\n$4\r\nINCR\r\n$1\r\nn\r\n*1\r\n$4\r\nEXEC\r\n";
const EMPTY_RDB: &[u8] = b"REDIS0009\xff\0\0\0\0\0\0\0\0";

fn seeds() -> Vec<Vec<u8>> {
    let entries = fs::read_dir(project_path("tests/durability/version-1")).unwrap();
    let mut own = Vec::new();
    for entry in entries.map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        let bytes =
            if name.ends_with("rdb") { Vec::new() } else { fs::read(entry.path()).unwrap() };
        own.extend(pack([(&*name, &*bytes)]));
    }
    let list = b"file base seq 1 type b\nfile \"old\" seq 1 type h\nfile 2 seq 2 type i\n";
    let parts = [("log.manifest", &list[..]), ("base", EMPTY_RDB), ("2", COMMANDS)];
    let parts = parts.map(|(name, bytes)| pack([(&*format!("logs/{name}"), bytes)]));
    let with_preamble = pack([("log", &*[EMPTY_RDB, COMMANDS].concat())]);
    vec![[b"!", &*own].concat(), own, parts.concat(), with_preamble, pack([("log", COMMANDS)])]
}

/// The commands that a folder gave, and the error that ended them.
type Reading = (Vec<u8>, Option<String>);

fn drain(mut next: impl FnMut(&mut Vec<u8>) -> Result<bool, Error>) -> Reading {
    let (mut commands, mut at) = (Vec::new(), 0);
    loop {
        match next(&mut commands) {
            Ok(true) => {}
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

fn read_own(disk: &MemoryDisk) -> Option<(Reading, Ending)> {
    let mut log = Folder::open(Arc::new(disk.clone())).ok()?.saved().ok()?.log;
    Some((drain(|out| log.next_round(out)), log.ending()))
}

fn read_redis(disk: &MemoryDisk) -> Option<Reading> {
    let names =
        RedisNames { snapshot: "dump".into(), log_folder: "logs".into(), log: "log".into() };
    let import = Folder::open(Arc::new(disk.clone())).ok()?.import(&names, true).ok()??;
    let Import { mut snapshot, is_log, logs, .. } = import;
    if let Some(input) = &mut snapshot {
        Reader::read(input, Default::default(), |_, _| Ok(())).ok()?;
    }
    let mut log = RedisLogReader::new(snapshot.filter(|_| is_log).into_iter().chain(logs));
    Some(drain(|out| log.next_commands(out)))
}

fn check(packed: &[u8]) {
    let [whole, trickled] = [usize::MAX, 3].map(|piece| MemoryDisk::unpack(packed, piece));
    assert_eq!(read_redis(&whole), read_redis(&trickled));
    let Some((reading, ending)) = read_own(&whole) else { return };
    assert_eq!(read_own(&trickled).unwrap().0, reading);

    repair(&mut Folder::open(Arc::new(whole.clone())).unwrap(), &ending).unwrap();
    assert_eq!(read_own(&whole).unwrap().0, (reading.0, None), "a repair keeps the sound part");
}

fuzz_target!(init: seed(seeds), |data: &[u8]| check(data));
