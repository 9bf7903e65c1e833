//! The simulated server's disk tier: in memory, and slow.

use super::scheduler;
use ostraca_runtime::device::Device;
use ostraca_storage::PackedRef;
use std::io;
use std::ops::Range;
use std::sync::Mutex;

pub fn read_surely(string: PackedRef<'_>) -> Vec<u8> {
    string.unpack().unwrap()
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
        Ok(())
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        scheduler::pause();
        let (mut file, start) = (self.0.lock().unwrap(), offset as usize);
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
