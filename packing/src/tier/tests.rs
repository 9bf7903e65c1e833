//! The tier against a model, on a device that may be full or damaged. The tests run the writer's steps.

use super::Tier;
use super::writer::Writer;
use crate::{Packed, PackedRef, lock};
use ostraca_runtime::device::Device;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

const SIZE: usize = 64 * 1024;
const ALIGNMENT: usize = 16;

type Hook = Box<dyn FnOnce() + Send>;

#[derive(Default)]
struct State {
    bytes: Vec<u8>,
    room: usize,
    /// Runs at the start of the next read.
    before_read: Option<Hook>,
}

#[derive(Clone)]
struct Memory(Arc<Mutex<State>>);

impl Device for Memory {
    fn alignment(&self) -> usize {
        ALIGNMENT
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        assert_eq!((buffer.as_ptr().addr() | buffer.len() | offset as usize) % ALIGNMENT, 0);
        let hook = lock(&self.0).before_read.take();
        if let Some(hook) = hook {
            hook();
        }
        buffer.copy_from_slice(&lock(&self.0).bytes[offset as usize..][..buffer.len()]);
        Ok(())
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        assert_eq!((bytes.as_ptr().addr() | bytes.len() | offset as usize) % ALIGNMENT, 0);
        let mut state = lock(&self.0);
        if offset as usize + bytes.len() > state.room {
            return Err(ErrorKind::StorageFull.into());
        }
        state.bytes[offset as usize..][..bytes.len()].copy_from_slice(bytes);
        Ok(())
    }

    fn discard(&self, range: Range<u64>) -> io::Result<()> {
        lock(&self.0).bytes[range.start as usize..range.end as usize].fill(0);
        Ok(())
    }
}

struct Rig {
    device: Memory,
    tier: Arc<Tier>,
    writer: Writer,
    random: fastrand::Rng,
    values: Vec<(Packed, Vec<u8>)>,
}

impl Rig {
    fn new(seed: u64) -> Self {
        let device = Memory(Arc::new(Mutex::new(State {
            bytes: vec![0; SIZE],
            room: SIZE,
            before_read: None,
        })));
        let tier = Tier::new(Box::new(device.clone()), SIZE as u64).unwrap();
        let (writer, random) = (Writer::new(&tier), fastrand::Rng::with_seed(seed));
        Self { device, tier, writer, random, values: Vec::new() }
    }

    /// Adds values, and removes others at random to make room. Returns how many writes failed.
    fn churn(&mut self, count: usize) -> usize {
        let mut failures = 0;
        for _ in 0..count {
            let longest = if self.random.u8(..50) == 0 { 3000 } else { 64 };
            let mut bytes = vec![0; self.random.usize(..longest)];
            self.random.fill(&mut bytes);
            while !self.tier.has_room(bytes.len()) {
                self.values.swap_remove(self.random.usize(..self.values.len()));
            }
            self.values.push((self.tier.add_plain(&bytes.clone().into()), bytes));
            if self.random.u8(..20) == 0 {
                self.values.push(self.values[self.random.usize(..self.values.len())].clone());
            }
            while self.tier.is_backed_up(0) {
                if self.writer.write().is_err() {
                    failures += 1;
                    break;
                }
            }
        }
        failures
    }

    /// Checks every value that can be read, and returns how many cannot.
    fn unreadable(&self) -> usize {
        let reads =
            self.values.iter().map(|(packed, bytes)| (PackedRef::Object(packed).unpack(), bytes));
        reads
            .filter(|(read, bytes)| read.as_ref().inspect(|read| assert_eq!(read, bytes)).is_err())
            .count()
    }
}

#[test]
fn values_survive_compaction_which_writes_each_byte_a_few_times() {
    for seed in 0..4 {
        let mut rig = Rig::new(seed);
        for _ in 0..10 {
            assert_eq!((rig.churn(1500), rig.unreadable()), (0, 0));
        }
        let figures = rig.tier.figures();
        assert!(figures.compacted_bytes > figures.admitted_bytes / 8, "nothing was compacted");
        assert!(figures.written_bytes < 5 * figures.admitted_bytes);

        rig.values.clear();
        rig.writer.write().unwrap();
        rig.writer.discard_empty_pages();
        let file = &rig.tier.file;
        assert_eq!((file.live.load(Relaxed), file.staged.load(Relaxed)), (0, 0));
        assert!((0..file.pages()).all(|page| file.live_in(page).load(Relaxed) == 0));
        assert!(lock(&rig.device.0).bytes.iter().all(|byte| *byte == 0));
    }
}

#[test]
fn a_full_disk_loses_nothing_and_makes_the_tier_smaller_for_a_while() {
    let mut rig = Rig::new(1);
    let whole = rig.tier.figures().capacity;
    lock(&rig.device.0).room = SIZE / 2;
    assert!(rig.churn(5000) > 0);
    assert!(rig.tier.figures().capacity <= whole / 2);
    assert_eq!((rig.churn(2000), rig.unreadable()), (0, 0));
    lock(&rig.device.0).room = SIZE;
    rig.writer.unbar();
    assert_eq!((rig.churn(2000), rig.unreadable(), rig.tier.figures().capacity), (0, 0, whole));
}

#[test]
fn damage_is_an_error_even_after_compaction() {
    let mut rig = Rig::new(2);
    rig.churn(3000);
    for byte in lock(&rig.device.0).bytes.iter_mut().step_by(100) {
        *byte ^= 1;
    }
    assert!(rig.unreadable() > 0);
    let compacted = rig.tier.figures().compacted_bytes;
    rig.churn(1000);
    assert!(rig.tier.figures().compacted_bytes > compacted && rig.unreadable() > 0);
}

#[test]
fn a_read_follows_a_value_whose_page_is_overwritten_meanwhile() {
    let mut rig = Rig::new(3);
    let packed = rig.tier.add_plain(&b"the value".to_vec().into());
    rig.churn(100);
    let (device, tier) = (rig.device.clone(), Arc::clone(&rig.tier));
    lock(&device.0).before_read = Some(Box::new(move || {
        rig.churn(10_000);
        assert!(!lock(&rig.device.0).bytes.starts_with(b"the value"), "it has not moved");
    }));
    assert_eq!(PackedRef::Object(&packed).unpack().unwrap(), b"the value");
    assert!(lock(&device.0).before_read.is_none());
    assert_eq!(tier.figures().read_errors, 0);
}
