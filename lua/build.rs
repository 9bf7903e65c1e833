//! Builds the Lua 5.1 of the `lua-src` crate, with two changes to its source.
//!
//! Stock Lua hashes at most 32 bytes of a string. Records that differ elsewhere then share one chain
//! of its string table, and reading n of them takes n² comparisons. Like Redis's, this Lua hashes
//! every byte, which also gives `pairs` the order that it has there.
//!
//! Scripts build key names from ids, and stock Lua turns each into text with `sprintf`, which costs
//! as much as a command. This one writes whole numbers itself.

use std::path::{Path, PathBuf};
use std::{env, fs};

const LAYOUT_CHECKS: &str = "src/vm/frame.c";
const NUMBERS: &str = "src/vm/numbers.c";
/// A file, a text in it, and what replaces that.
const PATCHES: [(&str, &str, &str); 2] = [
    ("lstring.c", "size_t step = (l>>5)+1;", "size_t step = 1;"),
    (
        "lvm.c",
        "lua_number2str(s, n);",
        "extern void ostraca_number_to_text(char *, double); ostraca_number_to_text(s, n);",
    ),
];

fn main() {
    println!("cargo:rerun-if-changed=build.rs");
    println!("cargo:rerun-if-changed={LAYOUT_CHECKS}");
    println!("cargo:rerun-if-changed={NUMBERS}");
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    let sources = find_sources(&out.join("probe"));

    let mut files = files_in(&sources, ".c");
    for (name, old, new) in PATCHES {
        let stock = fs::read_to_string(sources.join(name)).expect("lua-src has the file");
        assert_eq!(stock.matches(old).count(), 1, "the patch no longer applies to {name}");
        fs::write(out.join(name), stock.replace(old, new)).expect("OUT_DIR is writable");
        files.retain(|file| !file.ends_with(name));
        files.push(out.join(name));
    }
    files.extend([LAYOUT_CHECKS.into(), NUMBERS.into()]);
    let mut build = cc::Build::new();
    build
        .files(files)
        // Calls within one file can then be inlined.
        .flag("-fno-semantic-interposition")
        .include(&sources)
        .define("LUA_USE_LINUX", None)
        .warnings(false);
    if env::var_os("CARGO_CFG_DEBUG_ASSERTIONS").is_some() {
        build.define("LUA_USE_APICHECK", None);
    }
    if env::var("OPT_LEVEL").is_ok_and(|level| level == "0") {
        build.opt_level(1);
    }
    // The bindings refer to the library too, and come after it on the linker's command line.
    build.link_lib_modifier("+whole-archive").compile("lua");
}

/// `lua-src` builds its sources, but does not say where they are. The compiler does, in the list of
/// dependencies that `-MD` makes it write, so this has the crate make one unoptimised build.
#[allow(unsafe_code)]
fn find_sources(scratch: &Path) -> PathBuf {
    let flags = env::var("CFLAGS").unwrap_or_default();
    // SAFETY: a build script has one thread, so nothing reads the environment meanwhile.
    let set_flags = |flags: &str| unsafe { env::set_var("CFLAGS", flags) };
    // An earlier run may have left the list of another version.
    _ = fs::remove_dir_all(scratch);
    set_flags(&format!("{flags} -MD"));
    let built = lua_src::Build::new().out_dir(scratch).opt_level("0").build(lua_src::Lua51);
    set_flags(&flags);

    let list = files_in(built.lib_dir(), "lstring.d").pop().expect("the compiler honours -MD");
    // The list is a rule for make: "object: source header ...", in which spaces are escaped.
    let rule = fs::read_to_string(list).expect("the list is text").replace("\\\n", " ");
    let (_, inputs) = rule.split_once(": ").expect("the list is a rule");
    let (folder, _) = inputs.split_once("lstring.c").expect("the rule names its source");
    folder.trim_start().replace("\\ ", " ").into()
}

/// Sorted, so that the build is reproducible.
fn files_in(folder: &Path, ending: &str) -> Vec<PathBuf> {
    let entries =
        fs::read_dir(folder).unwrap_or_else(|error| panic!("{}: {error}", folder.display()));
    let mut files: Vec<_> =
        entries.map(|entry| entry.expect("the folder is readable").path()).collect();
    files.retain(|file| file.to_string_lossy().ends_with(ending));
    files.sort();
    files
}
