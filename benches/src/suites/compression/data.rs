//! The values of the compression suite: real records, repeated under other keys, and random bytes.

use std::fs;
use std::ops::RangeInclusive;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;

use crate::Options;
use crate::documents::{Cut, Source, source};
use crate::load::Sequence;
use crate::load::values::Items;

const BYTES: u32 = 150_000_000;
/// With less distinct text, a dictionary could hold much of a kind's records whole.
const LEAST_DISTINCT_BYTES: usize = 1_000_000;
/// Smaller files are mostly redirections, and a few huge ones would outweigh all the others.
const PAGE_BYTES: RangeInclusive<u64> = 2_000..=100_000;
const RANDOM_BYTES: usize = 512;

const RECORDS: [(&str, Source); 5] = [
    ("film", source("movies", "", Cut::EachRecord)),
    ("earthquake", source("earthquakes", "/features", Cut::EachRecord)),
    ("delays", source("flights-200k", "", Cut::Arrays(11))),
    ("flights", source("flights-20k", "", Cut::Arrays(6))),
    ("terrain", source("platformer-terrain", "", Cut::Arrays(4))),
];
const SMALL_RECORDS: [(&str, Source); 1] = [("flight", source("flights-20k", "", Cut::EachRecord))];

/// A key prefix, and the distinct values under it.
type Kind = (&'static str, Vec<Vec<u8>>);

/// Key numbers go round the kinds, and each kind goes round its values.
pub struct Data {
    kinds: Vec<Kind>,
    pub keys: u32,
    bytes: usize,
}

impl Data {
    pub fn records(options: &Options) -> Result<Data> {
        Data::cut_from(options, &RECORDS)
    }

    pub fn small_records(options: &Options) -> Result<Data> {
        Data::cut_from(options, &SMALL_RECORDS)
    }

    pub fn pages(options: &Options) -> Result<Data> {
        let folder = options.html_pages.as_ref().context("this row needs --html-pages")?;
        let mut pages = Vec::new();
        read_pages(folder, &mut pages).with_context(|| format!("reading {}", folder.display()))?;
        // Neighbours are alike, and the first pages would otherwise stand for all.
        Rng::with_seed(1).shuffle(&mut pages);
        Data::new(options, vec![("page", pages)])
    }

    pub fn random(options: &Options) -> Result<Data> {
        let mut bytes = vec![0; (options.sized(BYTES) as usize).next_multiple_of(RANDOM_BYTES)];
        Rng::with_seed(1).fill(&mut bytes);
        Data::new(options, vec![("random", bytes.chunks(RANDOM_BYTES).map(Vec::from).collect())])
    }

    fn cut_from(options: &Options, sources: &[(&'static str, Source)]) -> Result<Data> {
        let folder = options.json_documents.as_ref().context("this row needs --json-documents")?;
        let kinds = sources.iter().map(|(prefix, source)| {
            Ok((*prefix, source.documents(folder)?.into_iter().map(String::into_bytes).collect()))
        });
        Data::new(options, kinds.collect::<Result<_>>()?)
    }

    fn new(options: &Options, kinds: Vec<Kind>) -> Result<Data> {
        for (prefix, values) in &kinds {
            let bytes: usize = values.iter().map(Vec::len).sum();
            ensure!(bytes >= LEAST_DISTINCT_BYTES, "{prefix}: {bytes} bytes of values are too few");
        }
        let mut data = Data { kinds, keys: 0, bytes: 0 };
        while data.bytes < options.sized(BYTES) as usize {
            data.bytes += data.record(data.keys).len();
            data.keys += 1;
        }
        Ok(data)
    }

    fn kind(&self, number: u32) -> usize {
        number as usize % self.kinds.len()
    }

    fn record(&self, number: u32) -> &[u8] {
        let (_, values) = &self.kinds[self.kind(number)];
        &values[number as usize / self.kinds.len() % values.len()]
    }

    /// The number of values, their mean size, and how often they repeat.
    pub fn describe(&self) -> String {
        let keys = self.keys as usize;
        let each = keys / self.kinds.len();
        let distinct: usize = self.kinds.iter().map(|(_, values)| values.len().min(each)).sum();
        let repeats = keys as f64 / distinct as f64;
        format!("{keys} of {} bytes, {distinct} distinct × {repeats:.1}", self.bytes / keys)
    }

    /// GETs whose keys have Zipf 0.99 popularity.
    pub fn skewed_reads(&self, count: u32) -> Sequence {
        let (mut sum, mut rng) = (0.0, Rng::with_seed(1));
        let add = |rank| {
            sum += f64::from(rank).powf(-0.99);
            sum
        };
        let cumulative: Vec<f64> = (1..=self.keys).map(add).collect();
        let read = |_| {
            let point = rng.f64() * sum;
            let number = cumulative.partition_point(|below| *below < point) as u32;
            (self.kind(number) as u32, number)
        };
        let templates = self.kinds.iter().map(|(prefix, _)| format!("GET {prefix}:########"));
        Sequence { templates: templates.collect(), steps: (0..count).map(read).collect() }
    }
}

impl Items for Data {
    fn key(&self, number: u32) -> String {
        format!("{}:{number:08}", self.kinds[self.kind(number)].0)
    }

    fn value(&self, number: u32, value: &mut Vec<u8>) {
        self.record(number).clone_into(value);
    }
}

fn read_pages(folder: &Path, pages: &mut Vec<Vec<u8>>) -> Result<()> {
    let mut entries = fs::read_dir(folder)?.collect::<Result<Vec<_>, _>>()?;
    entries.sort_by_key(fs::DirEntry::file_name);
    for entry in entries {
        let (path, metadata) = (entry.path(), entry.metadata()?);
        let is_html = path.extension().is_some_and(|extension| extension == "html");
        if metadata.is_dir() {
            read_pages(&path, pages)?;
        } else if is_html && PAGE_BYTES.contains(&metadata.len()) {
            pages.push(fs::read(path)?);
        }
    }
    Ok(())
}
