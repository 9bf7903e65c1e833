//! A configuration file, and after a NUL, a name and a value for CONFIG SET on each line.
#![no_main]

use libfuzzer_sys::fuzz_target;
use ostraca_config::{Config, Loaded, load};
use ostraca_fuzz::{project_path, seed, split_once};
use ostraca_text::{lines, quote, split_words};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = vec![
        fs::read(project_path("deploy/ostraca.conf")).unwrap(),
        b"# a\r\nsave 1 2\r\ninclude x\r\nuser ann on >p ~*\r\nrename-command a ''\0save 3 4"
            .into(),
        b"replicaof localhost 1\nttl-jitter a* 10\nbind -::1 *\0maxmemory 1gb".into(),
    ];
    for (name, value) in Config::default().get(&["*"]) {
        let value = String::from_utf8_lossy(&value);
        seeds.push(format!("{name} {}\n\0{name} {value}", quote(value.as_bytes())).into());
    }
    seeds
}

fn is_include(line: &&[u8]) -> bool {
    split_words(line)
        .is_ok_and(|it| it.first().is_some_and(|it| it.eq_ignore_ascii_case(b"include")))
}

/// Loads a file that includes no other than the one that this target made.
fn load_confined(path: &Path, include: &[u8]) -> Result<Loaded, String> {
    let text = fs::read(path).unwrap();
    assert!(lines(&text).filter(is_include).all(|line| line.trim_ascii() == include.trim_ascii()));
    load(Some(path), &[]).map_err(|error| error.to_string())
}

fn users(loaded: &Loaded) -> Vec<Vec<Vec<u8>>> {
    loaded.users.iter().map(|user| [vec![user.name.clone()], user.rules.clone()].concat()).collect()
}

fn check(file: &[u8], changes: &[u8]) {
    let folder = tempfile::tempdir().unwrap();
    let [path, included] = ["main.conf", "included.conf"].map(|name| folder.path().join(name));
    fs::write(&included, "save 5 5\nmaxmemory 3mb\nappendonly yes\n").unwrap();
    let include = format!("include {}\n", quote(included.as_os_str().as_bytes())).into_bytes();
    let confined = lines(file).map(|line| if is_include(&line) { &include } else { line });
    // A second byte order mark would be taken for the first, and hide an `include`.
    let confined = confined.collect::<Vec<_>>().concat();
    if confined.starts_with("\u{feff}".as_bytes()) {
        return;
    }
    fs::write(&path, confined).unwrap();
    let loaded = match load_confined(&path, &include) {
        Ok(loaded) => loaded,
        Err(error) => return assert!(!error.contains(char::is_control), "{error:?}"),
    };

    let mut config = loaded.config.clone();
    for (name, value) in changes.split(|byte| *byte == b'\n').map(|line| split_once(line, b' ')) {
        match config.with_changes(&[(name, value)], true) {
            Ok(changed) => config = changed,
            Err(error) => assert!(!error.to_string().contains(['\r', '\n']), "{error:?}"),
        }
    }
    config.rewrite(&path, &users(&loaded)).unwrap();
    let reloaded = load_confined(&path, &include).unwrap();
    for (before, after) in config.get(&["*"]).iter().zip(&reloaded.config.get(&["*"])) {
        assert_eq!(before, after);
    }
    assert_eq!(users(&loaded), users(&reloaded));
}

fuzz_target!(init: seed(seeds), |data: &[u8]| {
    let (file, changes) = split_once(data, 0);
    check(file, changes);
});
