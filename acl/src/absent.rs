//! The commands and categories that other servers have, and that an ACL file may therefore name.
//!
//! Invariant: a rule about one of these is kept and written back, and allows no request.

/// A subcommand follows its command. A name that the server has after all is skipped.
pub(crate) const COMMANDS: &[&str] = &[
    // Redis 6.
    "host: post stralgo",
    // Redis 7 and 8.
    "module module|load module|loadex module|unload restore-asking sflush trimslots",
    "vadd vcard vdim vemb vgetattr vinfo vismember vlinks vrandmember vrange vrem vsetattr vsim",
    // Valkey 8 and 9.
    "client client|capa client|import-source cluster cluster|cancelslotmigrations \
     cluster|flushslot cluster|getslotmigrations cluster|migrateslots clusterscan delifeq \
     script script|show",
    // The modules that Redis 8's packages load.
    "ts.add ts.alter ts.create ts.createrule ts.decrby ts.del ts.deleterule ts.get ts.incrby \
     ts.info ts.madd ts.mget ts.mrange ts.mrevrange ts.queryindex ts.range ts.revrange",
    "ft._list ft.aggregate ft.aliasadd ft.aliasdel ft.aliasupdate ft.alter ft.config ft.create \
     ft.cursor ft.dictadd ft.dictdel ft.dictdump ft.drop ft.dropindex ft.explain ft.explaincli \
     ft.hybrid ft.info ft.profile ft.search ft.spellcheck ft.sugadd ft.sugdel ft.sugget ft.suglen \
     ft.syndump ft.synupdate ft.tagvals",
];

/// Those of the same modules.
const CATEGORIES: [&str; 2] = ["search", "timeseries"];

pub(crate) fn is_category(lower_case_name: &[u8]) -> bool {
    CATEGORIES.iter().any(|name| name.as_bytes() == lower_case_name)
}
