use crate::disk::MemoryDisk;
use fastrand::Rng;
use ostraca_persistence::aof::{AofWriter, RedisAofReader};
use ostraca_persistence::rdb::{Attributes, NEWEST_VERSION, Reader, Record, ValueRef, Writer};
use ostraca_persistence::{
    AofState, Data, DataDir, Disk, Error, FileSet, Names, Origin, Store, check,
};
use std::sync::Arc;

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

const WRITES_IN_A_ROUND: u64 = 3;

/// A server whose writes are the numbers from 0, each a key of its own.
struct Server {
    store: Store,
    aof: AofWriter,
    writes: u64,
    random: Rng,
}

fn open(disk: &MemoryDisk) -> Result<Store, Error> {
    let mut store = Store::new(Arc::new(disk.clone()), "", "a");
    store.read().map(|()| store)
}

/// Loads a store, checks that it holds a prefix of whole rounds, and returns how many writes.
fn recover(store: &mut Store) -> Result<u64, Error> {
    let mut saved = store.saved()?;
    let mut numbers = Vec::new();
    let mut commands = Vec::new();
    for input in &mut saved.snapshot {
        Reader::read(input, Default::default(), |record, _| {
            let Record::Key { key, .. } = record else { panic!("only keys were written") };
            numbers.push(str::from_utf8(key).unwrap().parse::<u64>().unwrap());
            Ok(())
        })?;
    }
    numbers.sort();
    while saved.aof.next_round(&mut commands)? {}
    numbers.extend(
        str::from_utf8(&commands).unwrap().lines().filter_map(|line| line.parse::<u64>().ok()),
    );
    let writes = numbers.len() as u64;
    assert!(numbers.into_iter().eq(0..writes) && writes.is_multiple_of(WRITES_IN_A_ROUND));
    store.close_aof(&saved.aof.ending()).map(|_| writes)
}

impl Server {
    fn start(disk: &MemoryDisk, mut random: Rng) -> Outcome<Self> {
        let mut store = open(disk)?;
        store.lock()?;
        let writes = recover(&mut store)?;
        let set = store.next_set(random.usize(1..5));
        let aof = store.create_aof(set)?;
        store.continue_aof(0, set)?;
        store.leftovers(Some(set))();
        Ok(Self { store, aof, writes, random })
    }

    fn write_round(&mut self) -> Outcome {
        for position in 0..WRITES_IN_A_ROUND {
            let command = format!("*1\r\n$6\r\n{:06}\r\n", self.writes + position);
            self.aof.push(
                self.random.usize(..self.aof.set().files),
                position,
                0,
                command.as_bytes(),
            );
        }
        self.writes += WRITES_IN_A_ROUND;
        self.aof.end_round();
        Ok(self.aof.flush()?)
    }

    fn sync(&self) -> Outcome {
        Ok(self.aof.files().dirty().try_for_each(|shard| self.aof.files().sync(shard))?)
    }

    fn switch_aof(&mut self) -> Outcome<FileSet> {
        let set = self.store.next_set(self.aof.set().files);
        let aof = self.store.create_aof(set)?;
        self.sync()?;
        self.store.continue_aof(self.aof.rounds(), set)?;
        self.aof = aof;
        Ok(set)
    }

    fn save(&mut self, set: FileSet, writes: u64) -> Outcome {
        for (shard, file) in self.store.create_snapshot(set)?.iter().enumerate() {
            let mut writer = Writer::new(&**file, NEWEST_VERSION, true)?;
            for number in (shard as u64..writes).step_by(set.files) {
                writer.key(
                    number.to_string().as_bytes(),
                    ValueRef::String(b""),
                    &Attributes::default(),
                )?;
            }
            writer.finish()?.sync()?;
        }
        Ok(())
    }

    /// Runs until the disk fails. `promised` counts the writes that were synced.
    fn run(&mut self, promised: &mut u64) -> Outcome {
        loop {
            self.write_round()?;
            match self.random.u8(..12) {
                0 => {
                    let set = self.switch_aof()?;
                    let writes = self.writes;
                    *promised = writes;
                    self.write_round()?;
                    self.save(set, writes)?;
                    self.store.commit(set, true)?;
                    self.store.leftovers(Some(set))();
                }
                1..4 => *promised = self.sync().map(|()| self.writes)?,
                _ => {}
            }
        }
    }
}

#[test]
fn a_snapshot_that_was_loaded_after_a_kill_survives_a_power_cut() {
    for changes in 0..12 {
        let disk = MemoryDisk::default();
        let mut random = Rng::with_seed(changes as u64);
        let mut server = Server::start(&disk, random.fork()).unwrap();
        let sets = [server.store.next_set(1), server.store.next_set(1)];
        server.save(sets[0], 3).unwrap();
        server.store.commit(sets[0], false).unwrap();
        server.save(sets[1], 6).unwrap();
        disk.fail_after(Some(changes));
        _ = server.store.commit(sets[1], false);
        disk.fail_after(None);

        let mut store = open(&disk).unwrap();
        store.lock().unwrap();
        let loaded = recover(&mut store).unwrap();
        store.leftovers(None)();
        for _ in 0..20 {
            let mut store = open(&disk.after_power_cut(&mut random)).unwrap();
            assert_eq!(recover(&mut store).unwrap(), loaded, "after {changes} changes");
        }
    }
}

#[test]
fn power_cuts_at_any_moment_leave_a_prefix_with_every_synced_write() {
    let mut total = 0;
    for seed in 0..300 {
        let mut random = Rng::with_seed(seed);
        let mut disk = MemoryDisk::default();
        let mut promised = 0;
        for _ in 0..6 {
            disk.fail_after(Some(random.usize(..200) >> random.u8(..4)));
            if let Ok(mut server) = Server::start(&disk, random.fork()) {
                assert!(server.writes >= promised, "seed {seed}");
                promised = server.writes;
                server.run(&mut promised).unwrap_err();
            }
            // Otherwise only the process died, and the next must make durable what it finds.
            if random.u8(..4) > 0 {
                disk = disk.after_power_cut(&mut random);
            }
        }
        disk.fail_after(None);
        assert!(recover(&mut open(&disk).unwrap()).unwrap() >= promised, "seed {seed}");
        total += promised;
    }
    assert!(total > 10_000);
}

#[test]
fn an_aof_goes_on_from_the_byte_at_which_the_disk_filled() {
    let disk = MemoryDisk::default();
    let mut server = Server::start(&disk, Rng::with_seed(1)).unwrap();
    disk.fail_after(Some(1));
    server.write_round().unwrap_err();
    server.write_round().unwrap_err();
    disk.fail_after(None);
    server.write_round().unwrap();
    assert_eq!(recover(&mut open(&disk).unwrap()).unwrap(), 9);
}

/// A store with a snapshot, a closed AOF and an open one, and how many writes it holds.
fn full_folder() -> (MemoryDisk, u64) {
    let disk = MemoryDisk::default();
    let mut server = Server::start(&disk, Rng::with_seed(4)).unwrap();
    server.write_round().unwrap();
    let set = server.switch_aof().unwrap();
    server.save(set, server.writes).unwrap();
    server.store.commit(set, true).unwrap();
    server.store.leftovers(Some(set))();
    for _ in 0..3 {
        server.write_round().unwrap();
    }
    server.switch_aof().unwrap();
    for _ in 0..3 {
        server.write_round().unwrap();
    }
    server.sync().unwrap();
    (disk, server.writes)
}

#[test]
fn any_flipped_bit_is_a_refusal_that_names_its_file() {
    let (sound, _) = full_folder();
    for name in sound.list("").unwrap() {
        for at in 0..sound.read(&name).len() {
            let disk = sound.after_power_cut(&mut Rng::new());
            let mut bytes = sound.read(&name);
            bytes[at] ^= 0x10;
            disk.write(&name, &bytes);
            disk.fail_after(Some(0));
            let report = open(&disk).and_then(|store| store.saved()).map(check);
            let error =
                report.map_or_else(Some, |mut it| it.snapshot_damage.pop().or(it.aof_damage));
            let Some(Error::At { file, offset, .. }) = error else {
                panic!("{name} {at}: {error:?}")
            };
            assert!(file == name && (offset <= at as u64 || name.ends_with(".rdb")));
        }
    }
}

#[test]
fn repair_cuts_a_closed_aof_and_keeps_what_it_removes() {
    let (disk, writes) = full_folder();
    let name = "a.ostraca-2-0.aof";
    let whole = disk.read(name);
    disk.write(name, &whole[..whole.len() - 1]);
    let mut store = open(&disk).unwrap();
    let report = check(store.saved().unwrap());
    assert!(report.aof_damage.unwrap().to_string().starts_with(name));
    let copies = store.close_aof(&report.ending).unwrap();
    assert_eq!([disk.read(name), disk.read(&copies[0])].concat(), whole[..whole.len() - 1]);
    let recovered = recover(&mut open(&disk).unwrap()).unwrap();
    assert!(recovered == (1 + report.rounds) * WRITES_IN_A_ROUND && recovered < writes);
}

fn data_dir(disk: &MemoryDisk) -> DataDir {
    let [dbfilename, appenddirname, appendfilename] =
        ["dump.rdb", "logs", "a.aof"].map(String::from);
    DataDir::new(Arc::new(disk.clone()), Names { dbfilename, appenddirname, appendfilename })
}

fn write_rdb<W: std::io::Write>(sink: W, keys: u64) -> std::io::Result<W> {
    let mut writer = Writer::new(sink, NEWEST_VERSION, true)?;
    for key in 0..keys {
        writer.key(&key.to_le_bytes(), ValueRef::String(b""), &Attributes::default())?;
    }
    writer.finish()
}

/// Starts without the AOF, and returns where the data came from and how many keys it has.
fn start(dir: &mut DataDir) -> Outcome<(Origin, u64)> {
    let origin = dir.start(false, true)?.origin;
    let keys = match dir.open(origin)? {
        Data::Own(saved) => check(saved).keys,
        Data::Import(import) => ostraca_persistence::check_rdb(import.snapshot.unwrap())?,
        Data::Nothing => 0,
    };
    dir.loaded(origin, Default::default())?;
    Ok((origin, keys))
}

fn save(dir: &mut DataDir, keys: u64) -> Outcome {
    let (files, merge) = dir.begin_snapshot(1)?;
    write_rdb(&*files[0], keys)?.sync()?;
    dir.commit_snapshot(merge.run(9)?, AofState::Off)?;
    dir.snapshot_leftovers()();
    Ok(())
}

/// A backup of one key is restored over a save of nine. Each later save has one key more.
#[test]
fn a_power_cut_in_a_save_or_a_restore_leaves_a_whole_rdb_and_no_false_restore() {
    let backup = write_rdb(Vec::new(), 1).unwrap();
    let mut unfinished = 0;
    for seed in 0..600 {
        let disk = MemoryDisk::default();
        let mut random = Rng::with_seed(seed);
        let mut dir = data_dir(&disk);
        start(&mut dir).and_then(|_| save(&mut dir, 9)).unwrap();
        disk.write("dump.rdb", &backup);
        disk.fail_after(Some(random.usize(..90)));
        let mut dir = data_dir(&disk);
        let mut saved = 1;
        if start(&mut dir).is_ok() {
            while save(&mut dir, saved + 1).is_ok() {
                saved += 1;
            }
        }

        let disk = disk.after_power_cut(&mut random);
        let mut dir = data_dir(&disk);
        let (origin, keys) = start(&mut dir).unwrap();
        let in_rdb = ostraca_persistence::check_rdb(dir.open_rdb().unwrap().unwrap()).unwrap();
        assert!(saved <= in_rdb && in_rdb <= keys && keys <= saved + 1, "seed {seed}");
        assert_eq!(origin, if keys == 1 { Origin::Rdb } else { Origin::Snapshot }, "seed {seed}");
        unfinished += u64::from(in_rdb < keys);
        let mut displaced = Store::new(Arc::new(disk), "dump.rdb.ostraca-displaced-1", "dump.rdb");
        displaced.read().unwrap();
        assert_eq!(check(displaced.saved().unwrap()).keys, 9, "seed {seed}");
    }
    assert!(unfinished > 0);
}

#[test]
fn an_aof_of_redis_is_read_in_its_manifests_order_without_an_unfinished_transaction() {
    let disk = MemoryDisk::default();
    let command = |name: &str| format!("*1\r\n${}\r\n{name}\r\n", name.len());
    let manifest = "# note\r\nfile old seq 1 type h\r\n\r\n\
        file \"in cr\" seq 2 type i\nfile base seq 2 type b\n";
    disk.write("logs/a.aof.manifest", manifest.as_bytes());
    disk.write("logs/base", command("one").as_bytes());
    let commands = ["multi", "two", "EXEC", "MULTI", "lost"].map(command).concat();
    disk.write("logs/in cr", format!("#TS:1\r\n{commands}").as_bytes());
    let Ok(Data::Import(import)) = data_dir(&disk).open(Origin::RedisAof) else {
        panic!("no import")
    };
    let mut reader = RedisAofReader::new(import.aofs);
    let mut out = Vec::new();
    while reader.next_commands(&mut out).unwrap() {}
    let words = str::from_utf8(&out).unwrap().lines().filter(|line| !line.starts_with(['*', '$']));
    assert!(words.eq(["one", "SELECT", "0", "two"]));
    assert_eq!(reader.torn().unwrap().name, "logs/in cr");
}

#[test]
fn a_kill_and_then_a_power_cut_in_the_first_starts_never_lose_the_manifest() {
    for seed in 0..2000 {
        let disk = MemoryDisk::default();
        let mut random = Rng::with_seed(seed);
        for _ in 0..2 {
            disk.fail_after(Some(random.usize(..16)));
            let mut dir = data_dir(&disk);
            _ = dir.start(true, false).and_then(|_| dir.resume_aof(2));
        }
        let choice = data_dir(&disk.after_power_cut(&mut random)).start(true, false);
        assert!(choice.is_ok(), "seed {seed}");
    }
}
