//! `debug-pack-values`: lets tests run every command on packed values, of any length.

use super::packer::{install, stage};
use crate::Keyspace;
use ostraca_config::ForcedPacking;
use ostraca_storage::{Entry, hash};

/// Packs every string of the held shards, as far as the tier has room, and waits for the disk.
#[cold]
pub fn pack_everything(db: &mut Keyspace<'_>) {
    let (shared, mode) = (db.shared, db.config().debug_pack_values);
    let compresses = mode != ForcedPacking::Disk;
    let tier = shared.packing.tier.get().filter(|_| mode != ForcedPacking::Compressed);
    let mut compressor = shared.packing.families.compressor();
    for database in db.shards_mut().flat_map(|shard| &mut shard.databases) {
        let (plain, compressed) = database.table.strings_in_memory();
        if plain == 0 && (compressed == 0 || tier.is_none()) {
            continue;
        }
        let in_memory =
            |entry: Entry<'_>| Some(entry.string().or_else(|| entry.packed()?.frame())?.len());
        let entries = database.table.iter().filter(|entry| in_memory(*entry).is_some());
        let mut keys: Vec<_> = entries.map(|entry| entry.key().to_vec()).collect();
        // The order of a table depends on the hash's secret, which no seed of the simulation decides.
        keys.sort_unstable();
        for key in keys {
            let (slot, entry) = database.table.find(hash(&key), &key).expect("it was just seen");
            if let Some(string) =
                entry.string().filter(|it| compresses && u32::try_from(it.len()).is_ok())
            {
                let packed = compressor.compress_anyway(string);
                install(shared, database, slot, packed);
            }
            let entry = database.table.entry(slot);
            if let Some((tier, length)) = tier.zip(in_memory(entry))
                && length < tier.too_long()
                && tier.has_room(length)
            {
                let packed = stage(tier, entry);
                install(shared, database, slot, packed);
            }
        }
    }
    if let Some(tier) = tier {
        tier.flush();
    }
}
