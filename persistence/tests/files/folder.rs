use crate::disk::MemoryDisk;
use fastrand::Rng;
use ostraca_buffers::Chain;
use ostraca_persistence::aof::{AofWriter, Commands, Frame, RedisAofReader};
use ostraca_persistence::rdb::{Attributes, NEWEST_VERSION, Reader, Record, ValueRef, Writer};
use ostraca_persistence::{
    AofState, Data, DataDir, Disk, Error, FileSet, Input, Names, Origin, Store, check,
};
use ostraca_protocol::encode_command;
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
    let mut commands = Commands::default();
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
        str::from_utf8(&commands.open).unwrap().lines().filter_map(|line| line.parse::<u64>().ok()),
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

    fn queue_round(&mut self) {
        let numbers = self.writes..self.writes + WRITES_IN_A_ROUND;
        let commands = Vec::from_iter(numbers.map(|it| format!("*1\r\n$6\r\n{it:06}\r\n")));
        self.aof.push(Frame::encode(commands.iter().map(|it| (0, it.as_bytes().into()))).unwrap());
        self.writes += WRITES_IN_A_ROUND;
    }

    fn write_round(&mut self) -> Outcome {
        self.queue_round();
        self.flush()
    }

    fn flush(&mut self) -> Outcome {
        let mut group = self.aof.take_group().unwrap();
        let outcome = group.write();
        self.aof.end_group(group);
        Ok(outcome?)
    }

    fn sync(&self) -> Outcome {
        Ok(self.aof.files().sync()?)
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
    server.queue_round();
    let mut group = server.aof.take_group().unwrap();
    server.queue_round();
    group.write().unwrap_err();
    server.aof.end_group(group);
    server.write_round().unwrap_err();
    disk.fail_after(None);
    // The rest of the frame must follow its start, although that file is clean now.
    server.sync().unwrap();
    server.write_round().unwrap();
    assert_eq!(server.aof.buffered(), 0);
    assert_eq!(recover(&mut open(&disk).unwrap()).unwrap(), 12);
}

fn set(key: &str, length: usize) -> Vec<u8> {
    let value = Vec::from_iter((0..length).map(|at| (at % 251) as u8));
    let mut command = Vec::new();
    encode_command(&mut command, [b"SET", key.as_bytes(), &value, b"PXAT", b"9"].iter());
    command
}

#[test]
fn a_shared_command_is_written_in_its_place_and_read_into_a_buffer_of_its_own() {
    let disk = MemoryDisk::default();
    let mut server = Server::start(&disk, Rng::with_seed(1)).unwrap();
    let (small, large) = (set("small", 5), set("large", 300_000));
    let mut shared = Chain::from(large[..1].to_vec());
    shared.share(large[1..].to_vec().into());
    let writes = [(0, small[..].into()), (0, shared.whole()), (3, small[..].into())];
    server.aof.push(Frame::encode(writes.into_iter()).unwrap());
    assert!(server.aof.buffered() > large.len());
    server.flush().unwrap();

    let (mut aof, mut commands) = (open(&disk).unwrap().saved().unwrap().aof, Commands::default());
    while aof.next_round(&mut commands).unwrap() {}
    assert!(commands.closed == [small.clone(), large]);
    assert!(commands.closed[1].capacity() < 301_000);
    assert_eq!(commands.open, [b"*2\r\n$6\r\nSELECT\r\n$1\r\n3\r\n", &*small].concat());
}

#[test]
fn a_large_command_of_redis_is_read_whole_and_dropped_with_its_torn_transaction() {
    let (small, large) = (set("small", 5), set("large", 300_000));
    let multi = b"*1\r\n$5\r\nMULTI\r\n".to_vec();
    for kept in [vec![large.clone()], vec![small.clone(), large.clone(), small.clone()]] {
        let cut = &large[..large.len() - 1];
        for torn in
            [cut.to_vec(), [&*multi, &large, &small].concat(), [&*multi, &small, cut].concat()]
        {
            let (kept, size) = (kept.concat(), kept.concat().len() + torn.len());
            let file = std::io::Cursor::new([&*kept, &torn].concat());
            let mut reader = RedisAofReader::new([Input::new("a", Box::new(file), size as u64)]);
            let mut commands = Commands::default();
            while reader.next_commands(&mut commands).unwrap() {}
            assert!(commands.to_vec() == kept && commands.closed.last() == Some(&large));
            assert!(commands.closed.last().unwrap().capacity() < 301_000);
            assert_eq!(reader.torn().unwrap().kept, kept.len() as u64);
        }
    }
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
    for round in 0..6 {
        if round == 3 {
            server.switch_aof().unwrap();
        }
        server.write_round().unwrap();
        server.sync().unwrap();
    }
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
    let mut out = Commands::default();
    while reader.next_commands(&mut out).unwrap() {}
    let words =
        str::from_utf8(&out.open).unwrap().lines().filter(|line| !line.starts_with(['*', '$']));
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
