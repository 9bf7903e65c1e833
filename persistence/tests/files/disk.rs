use ostraca_persistence::{Disk, DiskFile, Lock};
use std::collections::BTreeMap;
use std::io::{self, Cursor, Read};
use std::sync::{Arc, Mutex, MutexGuard};

#[derive(Clone, Default)]
struct Content {
    bytes: Vec<u8>,
    synced: usize,
}

#[derive(Clone, Default)]
struct State {
    contents: Vec<Content>,
    names: BTreeMap<String, usize>,
    synced_names: BTreeMap<String, usize>,
    /// Changes of names since the last sync. Each is atomic, and any of them may survive.
    renames: Vec<(Option<String>, Option<String>, usize)>,
    /// How many more changes succeed.
    budget: Option<usize>,
}

#[derive(Clone, Default)]
pub struct MemoryDisk(Arc<Mutex<State>>);

struct File(MemoryDisk, usize);

fn folder_of(name: &str) -> &str {
    name.rsplit_once('/').map_or("", |(folder, _)| folder)
}

impl MemoryDisk {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    fn change(&self) -> io::Result<MutexGuard<'_, State>> {
        let mut state = self.state();
        if let Some(budget) = &mut state.budget {
            *budget = budget.checked_sub(1).ok_or(io::ErrorKind::StorageFull)?;
        }
        Ok(state)
    }

    pub fn fail_after(&self, changes: Option<usize>) {
        self.state().budget = changes;
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        let state = self.state();
        state.contents[state.names[name]].bytes.clone()
    }

    pub fn write(&self, name: &str, bytes: &[u8]) {
        let file = self.create(name).unwrap();
        let mut state = self.state();
        state.contents.last_mut().unwrap().bytes = bytes.into();
        drop(state);
        file.sync().and_then(|()| self.sync(folder_of(name))).unwrap();
    }

    /// What might be there after a power cut.
    pub fn after_power_cut(&self, random: &mut fastrand::Rng) -> Self {
        let State { mut contents, synced_names: mut names, renames, .. } = self.state().clone();
        for (from, to, index) in renames.into_iter().filter(|_| random.bool()) {
            from.map(|from| names.remove(&from));
            to.map(|to| names.insert(to, index));
        }
        for content in &mut contents {
            let length = content.bytes.len();
            content.bytes.truncate(random.usize(content.synced..=length));
            if random.bool() {
                content.bytes.resize(length, 0);
            }
            content.synced = content.bytes.len();
        }
        let state = State { contents, synced_names: names.clone(), names, ..State::default() };
        Self(Arc::new(Mutex::new(state)))
    }
}

impl State {
    fn index(&self, name: &str) -> io::Result<usize> {
        Ok(*self.names.get(name).ok_or(io::ErrorKind::NotFound)?)
    }

    fn rename(&mut self, from: Option<&str>, to: Option<&str>, index: usize) {
        from.map(|from| self.names.remove(from));
        to.map(|to| self.names.insert(to.into(), index));
        self.renames.push((from.map(Into::into), to.map(Into::into), index));
    }
}

impl Disk for MemoryDisk {
    fn list(&self, folder: &str) -> io::Result<Vec<String>> {
        let prefix = if folder.is_empty() { String::new() } else { format!("{folder}/") };
        let entry = |name: &String| Some(name.strip_prefix(&prefix)?.split('/').next()?.to_owned());
        let mut names: Vec<_> = self.state().names.keys().filter_map(entry).collect();
        names.dedup();
        Ok(names)
    }

    fn open(&self, name: &str, offset: u64) -> io::Result<(Box<dyn Read + Send>, u64)> {
        self.state().index(name)?;
        let mut bytes = Cursor::new(self.read(name));
        bytes.set_position(offset);
        let size = bytes.get_ref().len() as u64;
        Ok((Box::new(bytes), size))
    }

    /// A folder is only a prefix of names here.
    fn create_folder(&self, _: &str) -> io::Result<()> {
        Ok(())
    }

    fn link(&self, from: &str, to: &str) -> io::Result<()> {
        let mut state = self.change()?;
        state.index(from).map(|index| state.rename(None, Some(to), index))
    }

    /// One process uses the disk at a time.
    fn lock(&self, _: &str) -> io::Result<Lock> {
        Ok(Box::new(()))
    }

    fn create(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        let mut state = self.change()?;
        let index = state.contents.len();
        state.contents.push(Content::default());
        state.rename(None, Some(name), index);
        Ok(Box::new(File(self.clone(), index)))
    }

    fn cut(&self, name: &str, length: u64) -> io::Result<()> {
        let mut state = self.change()?;
        let index = state.index(name)?;
        state.contents[index].bytes.truncate(length as usize);
        state.contents[index].synced = length as usize;
        Ok(())
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let mut state = self.change()?;
        state.index(from).map(|index| state.rename(Some(from), Some(to), index))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        let mut state = self.change()?;
        state.index(name).map(|index| state.rename(Some(name), None, index))
    }

    fn sync(&self, folder: &str) -> io::Result<()> {
        let State { renames, synced_names, .. } = &mut *self.change()?;
        let is_here = |name: &Option<String>| name.as_deref().map(folder_of) == Some(folder);
        for (from, to, index) in
            renames.extract_if(.., |(from, to, _)| is_here(from) || is_here(to))
        {
            from.map(|from| synced_names.remove(&from));
            to.map(|to| synced_names.insert(to, index));
        }
        Ok(())
    }
}

impl DiskFile for File {
    /// Takes a little at a time, so that a failure can fall within a frame.
    fn append(&self, bytes: &[u8]) -> io::Result<usize> {
        let taken = &bytes[..bytes.len().min(70)];
        self.0.change()?.contents[self.1].bytes.extend(taken);
        Ok(taken.len())
    }

    fn sync(&self) -> io::Result<()> {
        let content = &mut self.0.change()?.contents[self.1];
        content.synced = content.bytes.len();
        Ok(())
    }
}
