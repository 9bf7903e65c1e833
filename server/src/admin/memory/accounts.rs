//! Where the memory is, for INFO and MEMORY.

use crate::admin::prelude::*;
use crate::admin::{Figures, ShardFigures};
use crate::repl;
use ostraca_engine::client_eviction;
use ostraca_keyspace::budget;
use ostraca_keyspace::client::{CallerFlags, Client};
use ostraca_storage::memory;
use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// In bytes, unless it counts something.
pub struct Accounts {
    pub used: usize,
    pub peak: usize,
    pub startup: usize,
    pub resident: usize,
    /// The free bytes between entries.
    pub idle: usize,
    pub clients: usize,
    /// What replicas need beyond the backlog.
    pub replicas: usize,
    pub stream: repl::StreamMemory,
    pub script_sources: usize,
    pub function_sources: usize,
    pub script_interpreters: usize,
    pub function_interpreter: usize,
    /// For each database that has keys, its number and the bytes of its index.
    pub indexes: Vec<(usize, usize)>,
    pub ghosts: usize,
    pub dictionaries: usize,
    pub keys: usize,
}

impl Accounts {
    pub fn of(server: &Server, db: &Keyspace<'_>, figures: &Figures) -> Self {
        let (shared, scripts) = (&server.engine.shared.memory, &server.scripts);
        let used = shared.note_peak(db.now());

        let buffered = |of_replicas| {
            let is_wanted = |client: &Arc<Client>| {
                client.session().flags.contains(CallerFlags::REPLICA) == of_replicas
            };
            let clients = server.engine.clients.iter().filter(is_wanted);
            clients.map(|client| client_eviction::buffered_bytes(&client) as usize).sum()
        };
        let functions = scripts.functions.summary();
        let stream = repl::memory(&server.replication);
        Self {
            used,
            peak: shared.peak.load(Relaxed),
            startup: shared.startup.load(Relaxed),
            resident: memory::resident(),
            idle: figures.total(|shard| shard.idle_bytes),
            clients: buffered(false),
            replicas: usize::saturating_sub(buffered(true), stream.unsent) + stream.for_replicas,
            stream,
            script_sources: scripts.cache.source_bytes(),
            function_sources: functions.source_bytes,
            script_interpreters: scripts.eval_heaps.bytes(),
            function_interpreter: scripts.function_heap.bytes(),
            indexes: figures
                .databases()
                .iter()
                .map(|(number, it)| (*number, it.index_bytes))
                .collect(),
            ghosts: figures.total(|shard| shard.ghost_bytes),
            dictionaries: server.engine.shared.packing.families.dictionary_bytes(),
            keys: figures.total(ShardFigures::keys),
        }
    }

    pub fn index(&self) -> usize {
        self.indexes.iter().map(|(_, bytes)| bytes).sum()
    }

    /// All that is not keys and values.
    pub fn overhead(&self) -> usize {
        let scripts = self.script_sources + self.function_sources;
        let heaps = self.script_interpreters + self.function_interpreter;
        let replication = self.stream.backlog + self.replicas;
        let tables = self.index() + self.ghosts + self.dictionaries;
        self.startup + self.clients + replication + scripts + heaps + tables
    }

    pub fn dataset(&self) -> usize {
        self.used.saturating_sub(self.overhead())
    }

    pub fn since_startup(&self) -> usize {
        self.used.saturating_sub(self.startup)
    }

    pub fn dataset_percentage(&self) -> f64 {
        100.0 * ratio(self.dataset(), self.since_startup())
    }

    pub fn peak_percentage(&self) -> f64 {
        100.0 * ratio(self.used, self.peak)
    }

    pub fn active(&self) -> usize {
        self.used + self.idle
    }

    /// The ratio and the difference of: active to used, resident to active, resident to used.
    pub fn gaps(&self) -> [(f64, i64); 3] {
        [(self.active(), self.used), (self.resident, self.active()), (self.resident, self.used)]
            .map(|(whole, part)| (ratio(whole, part), whole as i64 - part as i64))
    }
}

fn ratio(one: usize, other: usize) -> f64 {
    one as f64 / other.max(1) as f64
}

fn human(bytes: usize) -> String {
    match (bytes.max(1).ilog2() / 10).min(5) {
        0 => format!("{bytes}B"),
        power => {
            let unit = char::from(b"BKMGTP"[power as usize]);
            format!("{:.2}{unit}", ratio(bytes, 1 << (10 * power)))
        }
    }
}

/// INFO's section.
pub fn info(
    server: &Server,
    db: &Keyspace<'_>,
    figures: &Figures,
    mut field: impl FnMut(&str, &dyn Display),
) {
    let (accounts, server) = (Accounts::of(server, db, figures), server);
    let system = rustix::system::sysinfo();
    let scripts = accounts.script_sources + accounts.function_sources;
    for (name, bytes) in [
        ("used_memory", accounts.used),
        ("used_memory_rss", accounts.resident),
        ("used_memory_peak", accounts.peak),
        ("total_system_memory", system.totalram as usize * system.mem_unit as usize),
        ("used_memory_lua", accounts.script_interpreters),
        ("used_memory_vm_total", accounts.script_interpreters + accounts.function_interpreter),
        ("used_memory_scripts", scripts),
        ("maxmemory", db.config().maxmemory as usize),
    ] {
        field(name, &bytes);
        field(&format!("{name}_human"), &human(bytes));
    }
    field("maxmemory_policy", &db.config().maxmemory_policy.name());
    field("used_memory_peak_time", &(server.engine.shared.memory.peak_time.load(Relaxed) / 1000));
    field("used_memory_peak_perc", &format_args!("{:.2}%", accounts.peak_percentage()));
    field("used_memory_dataset_perc", &format_args!("{:.2}%", accounts.dataset_percentage()));
    let (libraries, functions) = {
        let summary = server.scripts.functions.summary();
        (summary.libraries, summary.functions)
    };
    let is_defragmenting = server
        .engine
        .sharding()
        .data()
        .iter()
        .any(|shard| server.engine.shared.is_queued(shard, ostraca_keyspace::Job::Defragment));
    for (name, number) in [
        ("used_memory_overhead", accounts.overhead()),
        ("used_memory_startup", accounts.startup),
        ("used_memory_dataset", accounts.dataset()),
        ("allocator_allocated", accounts.used),
        ("allocator_active", accounts.active()),
        ("allocator_resident", accounts.resident),
        ("used_memory_vm_eval", accounts.script_interpreters),
        ("used_memory_scripts_eval", accounts.script_sources),
        ("number_of_cached_scripts", server.scripts.cache.len()),
        ("number_of_functions", functions),
        ("number_of_libraries", libraries),
        ("used_memory_vm_functions", accounts.function_interpreter),
        ("used_memory_functions", accounts.function_sources),
        (
            "mem_not_counted_for_evict",
            memory::used().saturating_sub(budget::counted(&server.engine.shared)),
        ),
        ("mem_clients_slaves", accounts.replicas),
        ("mem_replication_backlog", accounts.stream.backlog),
        ("mem_total_replication_buffers", accounts.stream.backlog + accounts.stream.for_replicas),
        ("mem_aof_buffer", server.durability.aof().buffered()),
        ("mem_in_transit", ostraca_buffers::in_transit()),
        ("mem_clients_normal", accounts.clients),
        ("active_defrag_running", is_defragmenting.into()),
        (
            "lazyfree_pending_objects",
            server.engine.shared.lazyfree.counts.pending.load(Relaxed) as usize,
        ),
        ("lazyfreed_objects", server.engine.shared.lazyfree.counts.freed.load(Relaxed) as usize),
    ] {
        field(name, &number);
    }
    let names = ["allocator_frag", "allocator_rss", "mem_fragmentation"];
    for (name, (ratio, bytes)) in names.into_iter().zip(accounts.gaps()) {
        field(&format!("{name}_ratio"), &format_args!("{ratio:.2}"));
        field(&format!("{name}_bytes"), &bytes);
    }
    // `allocator_resident` is the whole process's.
    field("rss_overhead_ratio", &"1.00");
    field("rss_overhead_bytes", &0);
    field("mem_allocator", &"mimalloc");
}
