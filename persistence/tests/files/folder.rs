use crate::disk::MemoryDisk;
use fastrand::Rng;
use ostraca_persistence::log::{LogWriter, RedisLogReader};
use ostraca_persistence::rdb::{Attributes, NEWEST_VERSION, Reader, Record, ValueRef, Writer};
use ostraca_persistence::{Disk, Error, FileSet, Folder, MANIFEST, RedisNames, check, repair};
use std::sync::Arc;

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

const WRITES_IN_A_ROUND: u64 = 3;

/// A server whose writes are the numbers from 0, each a key of its own.
struct Server {
    folder: Folder,
    log: LogWriter,
    writes: u64,
    random: Rng,
}

fn open(disk: &MemoryDisk) -> Result<Folder, Error> {
    Folder::open(Arc::new(disk.clone()))
}

/// Loads a folder, checks that it holds a prefix of whole rounds, and returns how many writes.
fn recover(folder: &mut Folder) -> Result<u64, Error> {
    let (mut saved, mut numbers, mut commands) = (folder.saved()?, Vec::new(), Vec::new());
    for input in &mut saved.snapshot {
        Reader::read(input, Default::default(), |record, _| {
            let Record::Key { key, .. } = record else { panic!("only keys were written") };
            numbers.push(str::from_utf8(key).unwrap().parse::<u64>().unwrap());
            Ok(())
        })?;
    }
    numbers.sort();
    while saved.log.next_round(&mut commands)? {}
    numbers.extend(
        str::from_utf8(&commands).unwrap().lines().filter_map(|line| line.parse::<u64>().ok()),
    );
    let writes = numbers.len() as u64;
    assert!(numbers.into_iter().eq(0..writes) && writes.is_multiple_of(WRITES_IN_A_ROUND));
    folder.close_log(&saved.log.ending()).map(|()| writes)
}

impl Server {
    fn start(disk: &MemoryDisk, mut random: Rng) -> Outcome<Self> {
        let mut folder = open(disk)?;
        let writes = recover(&mut folder)?;
        let set = folder.next_set(random.usize(1..5));
        let log = folder.create_log(set)?;
        folder.continue_log(0, set)?;
        folder.leftovers(Some(set))();
        Ok(Self { folder, log, writes, random })
    }

    fn write_round(&mut self) -> Outcome {
        for place in 0..WRITES_IN_A_ROUND {
            let command = format!("*1\r\n$6\r\n{:06}\r\n", self.writes + place);
            self.log.push(self.random.usize(..self.log.set().files), place, 0, command.as_bytes());
        }
        self.writes += WRITES_IN_A_ROUND;
        self.log.end_round();
        Ok(self.log.flush()?)
    }

    fn sync(&self) -> Outcome {
        Ok(self.log.files().dirty().try_for_each(|shard| self.log.files().sync(shard))?)
    }

    fn switch_log(&mut self) -> Outcome<FileSet> {
        let set = self.folder.next_set(self.log.set().files);
        let log = self.folder.create_log(set)?;
        self.sync()?;
        self.folder.continue_log(self.log.rounds(), set)?;
        self.log = log;
        Ok(set)
    }

    fn save(&mut self, set: FileSet, writes: u64) -> Outcome {
        for (shard, file) in self.folder.create_snapshot(set)?.iter().enumerate() {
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
                    let (set, writes) = (self.switch_log()?, self.writes);
                    *promised = writes;
                    self.write_round()?;
                    self.save(set, writes)?;
                    self.folder.commit(set, true, &[])?;
                    self.folder.leftovers(Some(set))();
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
        let (disk, mut random) = (MemoryDisk::default(), Rng::with_seed(changes as u64));
        let mut server = Server::start(&disk, random.fork()).unwrap();
        let sets = [server.folder.next_set(1), server.folder.next_set(1)];
        server.save(sets[0], 3).unwrap();
        server.folder.commit(sets[0], false, &[]).unwrap();
        server.save(sets[1], 6).unwrap();
        disk.fail_after(Some(changes));
        _ = server.folder.commit(sets[1], false, &[]);
        disk.fail_after(None);

        let mut folder = open(&disk).unwrap();
        let loaded = recover(&mut folder).unwrap();
        folder.leftovers(None)();
        for _ in 0..20 {
            let mut folder = open(&disk.after_power_cut(&mut random)).unwrap();
            assert_eq!(recover(&mut folder).unwrap(), loaded, "after {changes} changes");
        }
    }
}

#[test]
fn power_cuts_at_any_moment_leave_a_prefix_with_every_synced_write() {
    let mut total = 0;
    for seed in 0..300 {
        let (mut random, mut disk, mut promised) = (Rng::with_seed(seed), MemoryDisk::default(), 0);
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
fn a_log_goes_on_from_the_byte_at_which_the_disk_filled() {
    let disk = MemoryDisk::default();
    let mut server = Server::start(&disk, Rng::with_seed(1)).unwrap();
    disk.fail_after(Some(1));
    server.write_round().unwrap_err();
    server.write_round().unwrap_err();
    disk.fail_after(None);
    server.write_round().unwrap();
    assert_eq!(recover(&mut open(&disk).unwrap()).unwrap(), 9);
}

/// A folder with a snapshot, a closed log and an open one, and how many writes it holds.
fn full_folder() -> (MemoryDisk, u64) {
    let disk = MemoryDisk::default();
    let mut server = Server::start(&disk, Rng::with_seed(4)).unwrap();
    server.write_round().unwrap();
    let set = server.switch_log().unwrap();
    server.save(set, server.writes).unwrap();
    server.folder.commit(set, true, &[]).unwrap();
    server.folder.leftovers(Some(set))();
    (0..3).for_each(|_| server.write_round().unwrap());
    server.switch_log().unwrap();
    (0..3).for_each(|_| server.write_round().unwrap());
    server.sync().unwrap();
    (disk, server.writes)
}

#[test]
fn any_flipped_bit_is_a_refusal_that_names_its_file() {
    let (sound, _) = full_folder();
    for name in sound.list().unwrap() {
        for at in 0..sound.read(&name).len() {
            let (disk, mut bytes) = (sound.after_power_cut(&mut Rng::new()), sound.read(&name));
            bytes[at] ^= 0x10;
            disk.write(&name, &bytes);
            disk.fail_after(Some(0));
            let report = open(&disk).and_then(|folder| folder.saved()).map(check);
            let error =
                report.map_or_else(Some, |mut it| it.snapshot_damage.pop().or(it.log_damage));
            let Some(Error::At { file, offset, .. }) = error else {
                panic!("{name} {at}: {error:?}")
            };
            assert!(file == name && (offset <= at as u64 || name.ends_with(".rdb")));
        }
    }
}

#[test]
fn repair_cuts_a_closed_log_and_keeps_what_it_removes() {
    let (disk, writes) = full_folder();
    let name = "ostraca-2-0.aof";
    let whole = disk.read(name);
    disk.write(name, &whole[..whole.len() - 1]);
    let mut folder = open(&disk).unwrap();
    let report = check(folder.saved().unwrap());
    assert!(report.log_damage.unwrap().to_string().starts_with(name));
    let copies = repair(&mut folder, &report.ending).unwrap();
    assert_eq!([disk.read(name), disk.read(&copies[0])].concat(), whole[..whole.len() - 1]);
    let recovered = recover(&mut open(&disk).unwrap()).unwrap();
    assert!(recovered == (1 + report.rounds) * WRITES_IN_A_ROUND && recovered < writes);
}

fn redis_names() -> RedisNames {
    RedisNames { snapshot: "dump.rdb".into(), log_folder: "logs".into(), log: "a.aof".into() }
}

#[test]
fn an_import_that_a_power_cut_interrupts_is_redone_or_finished() {
    for seed in 0..200 {
        let (disk, mut random) = (MemoryDisk::default(), Rng::with_seed(seed));
        disk.write("dump.rdb", b"original");
        let start = |disk: &MemoryDisk| -> Outcome {
            let mut folder = open(disk)?;
            if let Some(import) = folder.import(&redis_names(), false)? {
                let set = folder.next_set(1);
                folder.create_snapshot(set)?;
                folder.commit(set, false, &import.originals)?;
            }
            Ok(folder.finish_import().map(drop)?)
        };
        disk.fail_after(Some(random.usize(..20)));
        _ = start(&disk);
        let disk = disk.after_power_cut(&mut random);
        start(&disk).unwrap();
        assert_eq!(disk.read("dump.rdb.imported"), b"original");
        disk.write("dump.rdb", b"later");
        assert!(start(&disk).unwrap_err().to_string().contains(MANIFEST));
    }
}

#[test]
fn a_log_of_redis_is_read_in_its_manifests_order_without_an_unfinished_transaction() {
    let disk = MemoryDisk::default();
    let command = |name: &str| format!("*1\r\n${}\r\n{name}\r\n", name.len());
    let manifest = "# note\r\nfile old seq 1 type h\r\n\r\nfile \"in cr\" seq 2 type i\nfile base seq 2 type b\n";
    disk.write("logs/a.aof.manifest", manifest.as_bytes());
    disk.write("logs/base", command("one").as_bytes());
    let commands = ["multi", "two", "EXEC", "MULTI", "lost"].map(command).concat();
    disk.write("logs/in cr", format!("#TS:1\r\n{commands}").as_bytes());
    let import = open(&disk).unwrap().import(&redis_names(), true).unwrap().unwrap();
    let (mut reader, mut out) = (RedisLogReader::new(import.logs), Vec::new());
    while reader.next_commands(&mut out).unwrap() {}
    let words = str::from_utf8(&out).unwrap().lines().filter(|line| !line.starts_with(['*', '$']));
    assert!(words.eq(["one", "SELECT", "0", "two"]));
    assert_eq!(reader.torn().unwrap().name, "logs/in cr");
}
