//! Filters and sketches, as Redis's Bloom module stores them. A Bloom filter of ostraca's first
//! release has an encoding of its own.
//!
//! Invariant: no size in a value is trusted. Memory is taken only for bytes that have been read.

use crate::error::ensure;
use crate::rdb::Target;
use crate::rdb::codec::{Codec, Encoding};
use crate::rdb::decoder::Decoder;
use crate::rdb::format::kind;
use crate::rdb::module::{ItemReader, ItemWriter, ModuleType};
use crate::rdb::primitives::Output;
use crate::{Fault, Input};
use ostraca_storage::ValueType;
use ostraca_storage::sketch::bloom::{self, Layer, LayerShape};
use ostraca_storage::sketch::count_min::Counters;
use ostraca_storage::sketch::t_digest::{Centroid, Digest};
use ostraca_storage::sketch::top_k::{self, Leader, Ranking};
use ostraca_storage::sketch::{Bloom, CountMin, Cuckoo, Needs, Pages, TDigest, TopK, cuckoo};
use std::io::{self, Write};

pub const BAD_BLOOM: Fault = Fault::Corrupt("a Bloom filter is damaged");
const DAMAGE: &str = "a filter or a sketch is damaged";
const DAMAGED: Fault = Fault::Corrupt(DAMAGE);

const fn module_type<T: ValueType>() -> ModuleType {
    ModuleType::new(T::NAME.as_bytes().first_chunk().expect("a name has nine letters"))
}

const BLOOM: ModuleType = module_type::<Bloom>();
const CUCKOO: ModuleType = module_type::<Cuckoo>();
const COUNT_MIN: ModuleType = module_type::<CountMin>();
const TOP_K: ModuleType = module_type::<TopK>();
const T_DIGEST: ModuleType = module_type::<TDigest>();

/// A place of a top-k's heap, as the module has it in memory: the fingerprint (4), the item's length
/// (4), a pointer (8), the count (4) and padding (4). The module ignores the pointer when it loads,
/// so the first one holds [`Ranking::draws`].
const LEADER_BYTES: usize = 24;

/// What a server needs for the filter or sketch in a DUMP payload. Only its first bytes are read.
pub fn sketch_needs(payload: &[u8]) -> Option<Needs> {
    let mut input = Input::of_bytes(payload);
    match input.byte().ok()? {
        kind::BLOOM => Some(Needs::Ostraca),
        kind::MODULE => {
            let module_type = ModuleType::of_id(input.length().ok()?);
            [BLOOM, CUCKOO, COUNT_MIN, TOP_K, T_DIGEST]
                .contains(&module_type)
                .then_some(Needs::Module)
        }
        _ => None,
    }
}

fn write_numbers<W: Write>(items: &mut ItemWriter<'_, W>, numbers: &[u64]) -> io::Result<()> {
    numbers.iter().try_for_each(|number| items.unsigned(*number))
}

fn write_pages<W: Write>(items: &mut ItemWriter<'_, W>, pages: &Pages) -> io::Result<()> {
    match pages.pieces().next() {
        Some(whole) if whole.len() == pages.size() => items.string(whole),
        _ => items.string_in_pieces(pages.size(), |range, out| {
            for piece in pages.read(range) {
                out.extend_from_slice(piece);
            }
        }),
    }
}

fn number<T: TryFrom<u64>>(items: &mut ItemReader<'_, '_>) -> Result<T, Fault> {
    items.unsigned()?.try_into().or(Err(DAMAGED))
}

fn pages(items: &mut ItemReader<'_, '_>) -> Result<Pages, Fault> {
    items.string(&mut Vec::new()).map(Pages::of)
}

impl Codec for Bloom {
    fn rdb_type(&self, _: Target) -> u8 {
        if self.is_legacy() { kind::BLOOM } else { kind::MODULE }
    }

    fn encode<W: Write>(&self, output: &mut Output<W>) -> io::Result<()> {
        if self.is_legacy() {
            return write_legacy(self, &[], output);
        }
        BLOOM.write(4, output, |items| {
            write_numbers(items, &[self.items(), self.layers().len() as u64])?;
            write_numbers(items, &[self.options().into(), self.expansion().into()])?;
            self.layers().iter().try_for_each(|Layer { shape, bits }| {
                items.unsigned(shape.capacity)?;
                items.double(shape.error_rate)?;
                items.unsigned(shape.hashes.into())?;
                items.double(shape.bits_per_item)?;
                write_numbers(items, &[shape.bits, shape.power.into()])?;
                write_pages(items, bits)?;
                items.unsigned(shape.items)
            })
        })
    }

    fn decode(
        encoding: Encoding,
        _: &mut Decoder,
        input: &mut Input<'_>,
    ) -> Result<Option<Self>, Fault> {
        if encoding == Encoding::Redis(kind::BLOOM) {
            let mut bytes = Vec::new();
            input.string(&mut bytes)?;
            return read_legacy(&bytes).map(Some).ok_or(BAD_BLOOM);
        }
        BLOOM.read(&[1, 2, 3, 4], encoding, input, |version, items| {
            let (total, count) = (items.unsigned()?, number::<u16>(items)?);
            let options = if version >= 2 { number(items)? } else { 0 };
            let expansion = if version >= 4 { number(items)? } else { 2 };
            let mut layers = Vec::new();
            for _ in 0..count {
                let shape = LayerShape {
                    capacity: items.unsigned()?,
                    error_rate: items.double()?,
                    hashes: number(items)?,
                    bits_per_item: items.double()?,
                    bits: items.unsigned()?,
                    power: number(items)?,
                    items: 0,
                };
                let bits = pages(items)?;
                layers
                    .push(Layer { shape: LayerShape { items: items.unsigned()?, ..shape }, bits });
            }
            layers.shrink_to_fit();
            let filter = bloom::Filter::from_parts(total, options, expansion, layers);
            filter.map(Self::new).ok_or(BAD_BLOOM)
        })
    }
}

/// Writes one string, of `prefix` and then a filter of the first release.
pub fn write_legacy<W: Write>(bloom: &Bloom, prefix: &[u8], out: &mut Output<W>) -> io::Result<()> {
    let header = bloom.header();
    out.length((prefix.len() + header.len()) as u64 + bloom.bit_bytes())?;
    let bits = bloom.layers().iter().flat_map(|layer| layer.bits.pieces());
    [prefix, &header].into_iter().chain(bits).try_for_each(|piece| out.bytes(piece))
}

pub fn read_legacy(bytes: &[u8]) -> Option<Bloom> {
    bloom::Filter::from_legacy_bytes(bytes).map(Bloom::new)
}

impl Codec for Cuckoo {
    fn rdb_type(&self, _: Target) -> u8 {
        kind::MODULE
    }

    fn encode<W: Write>(&self, output: &mut Output<W>) -> io::Result<()> {
        let cuckoo::Shape { buckets, bucket_size, most_kicks, expansion } = self.shape();
        CUCKOO.write(4, output, |items| {
            let count = self.layers().len() as u64;
            write_numbers(items, &[count, buckets, self.items(), self.deletions()])?;
            write_numbers(items, &[bucket_size.into(), most_kicks.into(), expansion.into()])?;
            self.layers().iter().try_for_each(|layer| {
                items.unsigned(layer.size() as u64 / u64::from(bucket_size))?;
                write_pages(items, layer)
            })
        })
    }

    fn decode(
        encoding: Encoding,
        _: &mut Decoder,
        input: &mut Input<'_>,
    ) -> Result<Option<Self>, Fault> {
        CUCKOO.read(&[4], encoding, input, |_, items| {
            let (count, buckets) = (number::<u16>(items)?, items.unsigned()?);
            let (total, deletions) = (items.unsigned()?, items.unsigned()?);
            let (bucket_size, most_kicks) = (number::<u8>(items)?, number(items)?);
            let shape =
                cuckoo::Shape { buckets, bucket_size, most_kicks, expansion: number(items)? };
            let mut layers = Vec::new();
            for _ in 0..count {
                let size = items.unsigned()?.checked_mul(bucket_size.into());
                let layer = pages(items)?;
                ensure(size == Some(layer.size() as u64), DAMAGE)?;
                layers.push(layer);
            }
            cuckoo::Filter::from_parts(shape, total, deletions, layers)
                .map(Self::new)
                .ok_or(DAMAGED)
        })
    }
}

impl Codec for CountMin {
    fn rdb_type(&self, _: Target) -> u8 {
        kind::MODULE
    }

    fn encode<W: Write>(&self, output: &mut Output<W>) -> io::Result<()> {
        COUNT_MIN.write(0, output, |items| {
            write_numbers(items, &[self.width() as u64, self.depth() as u64, self.total()])?;
            write_pages(items, self.cells())
        })
    }

    fn decode(
        encoding: Encoding,
        _: &mut Decoder,
        input: &mut Input<'_>,
    ) -> Result<Option<Self>, Fault> {
        COUNT_MIN.read(&[0], encoding, input, |_, items| {
            let (width, depth, total) = (items.unsigned()?, items.unsigned()?, items.unsigned()?);
            Counters::from_parts(width, depth, total, pages(items)?).map(Self::new).ok_or(DAMAGED)
        })
    }
}

impl Codec for TopK {
    fn rdb_type(&self, _: Target) -> u8 {
        kind::MODULE
    }

    fn encode<W: Write>(&self, output: &mut Output<W>) -> io::Result<()> {
        let (top_k::Shape { width, depth, decay }, heap) = (self.shape(), self.heap());
        TOP_K.write(0, output, |items| {
            write_numbers(items, &[heap.len() as u64, width.into(), depth.into()])?;
            items.double(decay)?;
            write_pages(items, self.cells())?;
            items.string_in_parts((heap.len() * LEADER_BYTES) as u64, |sink| {
                let mut draws = self.draws();
                heap.iter().try_for_each(|leader| {
                    let length = leader.item.as_ref().map_or(0, |item| item.len()) as u64;
                    let head = length << 32 | u64::from(leader.fingerprint);
                    let place = [head, std::mem::take(&mut draws), leader.count.into()];
                    sink.write_all(place.map(u64::to_le_bytes).as_flattened())
                })
            })?;
            heap.iter().try_for_each(|leader| {
                items.string(&[leader.item.as_deref().unwrap_or_default(), b"\0"].concat())
            })
        })
    }

    fn decode(
        encoding: Encoding,
        decoder: &mut Decoder,
        input: &mut Input<'_>,
    ) -> Result<Option<Self>, Fault> {
        TOP_K.read(&[0], encoding, input, |_, items| {
            let (k, width, depth) = (number::<u32>(items)?, number(items)?, number(items)?);
            let (shape, cells) =
                (top_k::Shape { width, depth, decay: items.double()? }, pages(items)?);
            let mut places = Vec::new();
            ensure(items.string(&mut places)?.len() == k as usize * LEADER_BYTES, DAMAGE)?;
            let (mut heap, mut draws) = (Vec::new(), None);
            for [head, pointer, count] in places.as_chunks::<8>().0.as_chunks::<3>().0 {
                let [head, pointer, count] = [*head, *pointer, *count].map(u64::from_le_bytes);
                draws.get_or_insert(pointer);
                let item = items.string(&mut decoder.first)?.strip_suffix(b"\0").ok_or(DAMAGED)?;
                let item = (head != 0 || !item.is_empty()).then(|| item.into());
                heap.push(Leader { fingerprint: head as u32, count: count as u32, item });
            }
            Ranking::from_parts(shape, cells, heap, draws.unwrap_or(0))
                .map(Self::new)
                .ok_or(DAMAGED)
        })
    }
}

impl Codec for TDigest {
    fn rdb_type(&self, _: Target) -> u8 {
        kind::MODULE
    }

    /// The format has no place for pending centroids, so a copy merges them.
    fn encode<W: Write>(&self, output: &mut Output<W>) -> io::Result<()> {
        let mut digest = Digest::clone(self);
        digest.merge_pending();
        let ((min, max), centroids) = (digest.range(), digest.merged());
        T_DIGEST.write(0, output, |items| {
            [digest.compression() as f64, min, max].iter().try_for_each(|it| items.double(*it))?;
            let (capacity, count) = (digest.capacity() as u64, centroids.len() as u64);
            write_numbers(items, &[capacity, count, 0, digest.merges()])?;
            let means = centroids.iter().map(|centroid| centroid.mean);
            let weights = centroids.iter().map(|centroid| centroid.weight as f64);
            let mut doubles = [digest.weight() as f64, 0.0].into_iter().chain(means).chain(weights);
            doubles.try_for_each(|number| items.double(number))
        })
    }

    fn decode(
        encoding: Encoding,
        _: &mut Decoder,
        input: &mut Input<'_>,
    ) -> Result<Option<Self>, Fault> {
        T_DIGEST.read(&[0], encoding, input, |_, items| {
            let (compression, min, max) = (items.double()?, items.double()?, items.double()?);
            let (_capacity, count) = (items.unsigned()?, items.unsigned()?);
            let (pending, merges) = (items.unsigned()?, items.unsigned()?);
            let _weights = (items.double()?, items.double()?);
            let mut centroids = Vec::new();
            for _ in 0..count {
                centroids.push(Centroid { mean: items.double()?, weight: 0 });
            }
            for centroid in &mut centroids {
                centroid.weight = items.double()? as u64;
            }
            // The module leaves a lone value out of its centroids, but that is the least value too.
            if (count, pending) == (0, 1) {
                centroids.push(Centroid { mean: min, weight: 1 });
            }
            centroids.shrink_to_fit();
            let digest = Digest::from_parts(compression as u64, (min, max), merges, centroids);
            digest.map(Self::new).ok_or(DAMAGED)
        })
    }
}
