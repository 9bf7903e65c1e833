//! Opens the disk tier at the start, and removes its file at the end.

use ostraca_config::Config;
use ostraca_engine::Engine;
use ostraca_packing::Tier;
use ostraca_runtime::device;
use std::io;

pub fn start(engine: &Engine) -> Result<(), String> {
    let config = &engine.state().config;
    let Some(dir) = &config.tier_dir else { return Ok(()) };
    let open = || -> io::Result<_> {
        let (device, free) = device::create(dir)?;
        if config.tier_size > free {
            log::warn!(
                "tier-size is {} MiB, but only {} are free",
                config.tier_size >> 20,
                free >> 20
            );
        }
        let size = if config.tier_size > 0 { config.tier_size } else { free / 2 };
        Tier::start(device, size).inspect_err(|_| device::remove(dir))
    };
    let tier = open().map_err(|error| format!("cannot use tier-dir {}: {error}", dir.display()))?;
    log::info!("The disk tier takes up to {} MiB in {}", tier.figures().size >> 20, dir.display());
    if config.maxmemory == 0 {
        log::warn!("tier-dir is set, but no value moves there until maxmemory is set too");
    }
    engine.shared.packing.tier.get_or_init(|| tier);
    Ok(())
}

pub fn remove(config: &Config) {
    if let Some(dir) = &config.tier_dir {
        device::remove(dir);
    }
}
