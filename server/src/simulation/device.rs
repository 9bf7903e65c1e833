//! The simulated server's disk tier: in memory, slow, and with the faults that a run asks for.

use super::scheduler;
use fastrand::Rng;
use ostraca_runtime::device::Device;
use std::cell::Cell;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::sync::Mutex;

/// Small enough for a few dozen values to need compaction.
const SIZE: usize = 1024;

/// Each chance is out of 256.
#[derive(Clone, Copy)]
struct Faults {
    bad_reads: u8,
    bad_writes: u8,
    /// The disk is full from this offset on.
    room: usize,
}

const SOUND: Faults = Faults { bad_reads: 0, bad_writes: 0, room: SIZE };

thread_local! {
    static FAULTS: Cell<Faults> = const { Cell::new(SOUND) };
}

/// Chooses the faults of writes, which no client may notice. Returns the flags of a server that packs
/// every string in one of `modes`.
pub fn packing_flags(modes: &[&str], random: &mut Rng) -> String {
    let bad_writes = random.choice([0, 0, 0, 10]).unwrap();
    let room = random.choice([SIZE, SIZE, SIZE / 4, SIZE / 8]).unwrap();
    FAULTS.set(Faults { bad_writes, room, ..SOUND });
    format!(
        " --debug-pack-values {} --tier-dir tier --tier-size {SIZE}",
        random.choice(modes).unwrap()
    )
}

/// Makes so many reads in 256 fail, or give other bytes.
pub fn spoil_reads(bad_reads: u8) {
    FAULTS.set(Faults { bad_reads, ..FAULTS.get() });
}

#[derive(Default)]
pub struct SlowDevice(Mutex<Vec<u8>>);

impl Device for SlowDevice {
    fn alignment(&self) -> usize {
        4
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        scheduler::pause();
        buffer.copy_from_slice(&self.0.lock().unwrap()[offset as usize..][..buffer.len()]);
        let mut random = scheduler::random();
        if random.u8(..) < FAULTS.get().bad_reads {
            if buffer.is_empty() || random.bool() {
                return Err(io::Error::other("a simulated fault"));
            }
            buffer[random.usize(..buffer.len())] ^= 1;
        }
        Ok(())
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        scheduler::pause();
        let (mut file, start) = (self.0.lock().unwrap(), offset as usize);
        if start + bytes.len() > FAULTS.get().room {
            return Err(ErrorKind::StorageFull.into());
        } else if scheduler::random().u8(..) < FAULTS.get().bad_writes {
            return Err(io::Error::other("a simulated fault"));
        }
        let length = file.len().max(start + bytes.len());
        file.resize(length, 0);
        file[start..][..bytes.len()].copy_from_slice(bytes);
        Ok(())
    }

    fn discard(&self, range: Range<u64>) -> io::Result<()> {
        for byte in
            self.0.lock().unwrap().iter_mut().take(range.end as usize).skip(range.start as usize)
        {
            *byte = 0;
        }
        Ok(())
    }
}
