//! Builds the Lua 5.1 of the `lua-src` crate, with one change to its source.
//!
//! Stock Lua hashes at most 32 bytes of a string. Records that differ elsewhere then share one chain
//! of its string table, and reading n of them takes n² comparisons. Like Redis's, this Lua hashes
//! every byte, which also gives `pairs` the order that it has there.

use std::path::{Path, PathBuf};
use std::{env, fs};

const LAYOUT_CHECKS: &str = "src/vm/frame.c";
const PATCHED_FILE: &str = "lstring.c";
const SAMPLING: &str = "size_t step = (l>>5)+1;";
const EVERY_BYTE: &str = "size_t step = 1;";

fn main() {
    println!("cargo:rerun-if-changed=build.rs");
    println!("cargo:rerun-if-changed={LAYOUT_CHECKS}");
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    let sources = find_sources(&out.join("probe"));

    let stock = fs::read_to_string(sources.join(PATCHED_FILE)).expect("lua-src has lstring.c");
    assert_eq!(stock.matches(SAMPLING).count(), 1, "the patch no longer applies to {PATCHED_FILE}");
    let patched = out.join(PATCHED_FILE);
    fs::write(&patched, stock.replace(SAMPLING, EVERY_BYTE)).expect("OUT_DIR is writable");

    let mut files = files_in(&sources, ".c");
    files.retain(|file| !file.ends_with(PATCHED_FILE));
    files.push(LAYOUT_CHECKS.into());
    let mut build = cc::Build::new();
    build
        .files(files)
        .file(patched)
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
    let (folder, _) = inputs.split_once(PATCHED_FILE).expect("the rule names its source");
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
