//! Reading and rewriting files, and the command line.

use ostraca_config::{Error, KeyspaceEvents, Loaded, SaveRule, load_command_line};
use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;
use tempfile::TempDir;

struct Folder(TempDir);

impl Folder {
    /// `main.conf` holds `text`, in which `$DIR` stands for the folder.
    fn with(text: &str) -> Self {
        let folder = Self(TempDir::new().unwrap());
        folder.write("main.conf", text);
        folder
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.path(name), text.replace("$DIR", self.0.path().to_str().unwrap())).unwrap();
    }

    fn text(&self) -> String {
        fs::read_to_string(self.path("main.conf")).unwrap()
    }

    fn load(&self, flags: &[&str]) -> Result<Loaded, Error> {
        let mut arguments = vec![self.path("main.conf").into_os_string()];
        arguments.extend(flags.iter().map(OsString::from));
        load_command_line(&arguments)
    }

    /// Rewrites the file with `changes`, and checks that it then loads with them.
    fn rewrite(&self, changes: &[(&str, &str)], users: &[Vec<Vec<u8>>]) -> Loaded {
        let config = self.load(&[]).unwrap().config.with_changes(changes, true).unwrap();
        config.rewrite(&self.path("main.conf"), users).unwrap();
        let loaded = self.load(&[]).unwrap();
        assert!(loaded.config == config, "{}", self.text());
        loaded
    }
}

#[test]
fn a_file_loads_however_it_was_saved() {
    let clean = "# it's a comment\nport 7000\nmaxmemory 1mb\nhz 20\nslaveof h 1\nhz 30\n";
    let expected = Folder::with(clean).load(&[]).unwrap();
    assert_eq!((expected.config.port, expected.config.maxmemory), (7000, 1 << 20));
    assert_eq!(expected.ignored, ["hz"]);
    for text in [
        clean.replace('\n', "\r\n"),
        clean.replace('\n', "\r"),
        clean.replace('\n', " \n\n\t").replace(' ', " \t"),
        clean.replace("maxmemory 1mb", "MaxMemory '1MB'"),
        format!("\u{feff}{}", clean.trim_end()),
    ] {
        assert!(Folder::with(&text).load(&[]).unwrap().config == expected.config, "{text:?}");
    }
}

#[test]
fn a_fault_is_named_with_its_line() {
    for (line, message) in [
        ("maxmemroy 1", "unknown directive 'maxmemroy'; the nearest is 'maxmemory'"),
        ("\x1b[32mhz 10", "a directive's name holds a control character"),
        ("requirepass=secret", "requirepass: only a space may part it from its value"),
        ("requirepass \"secret", "unbalanced quotes"),
        ("port 1 # x", "port: wrong number of arguments (a comment needs a line of its own)"),
        ("workers 257", "workers: argument must be between 1 and 256 inclusive"),
        ("import-mode yes", "import-mode: import mode is not supported"),
        ("loadmodule a.so", "loadmodule: only JSON and Bloom are built in"),
        ("loadmodule redisbloom.so SIZE 1", "loadmodule: it takes INITIAL_SIZE"),
        ("loadmodule redisbloom.so ERROR_RATE", "loadmodule: bf-error-rate: wrong number"),
        ("dbfilename ../x", "dbfilename: dbfilename can't be a path, just a filename"),
        ("dir /dev/null", "dir /dev/null: Not a directory"),
        ("include /no/such.conf", "include: /no/such.conf: No such file or directory"),
        ("include $DIR/*.conf", "include: more than 16 levels"),
        ("user a off", "user: Duplicate user found"),
    ] {
        let first = if line.starts_with("user") { "user a on" } else { "" };
        let error = Folder::with(&format!("{first}\n{line}")).load(&[]).err().unwrap().to_string();
        assert!(error.contains(&format!("main.conf:2: {message}")), "{error}");
    }
}

#[test]
fn flags_follow_the_file() {
    let folder = Folder::with("save 1 2\nsave 3 4\nport 1\ndir /no/such\nrename-command keys \"\"");
    let flags = ["--dir=/", "--port 2", "--bind", "a", "-::1", "--requirepass", "--x"];
    let Loaded { config, renames, .. } = folder.load(&flags).unwrap();
    assert_eq!(
        config.save,
        [(1, 2), (3, 4)].map(|(seconds, changes)| SaveRule { seconds, changes })
    );
    assert_eq!((config.port, config.bind[1].optional), (2, true));
    assert_eq!(config.requirepass.unwrap(), b"--x");
    assert_eq!(renames[0].new_name, None);
    assert_eq!(Folder::with("save").load(&[]).unwrap().config.save, []);
    for flags in [
        &["--save", "", "--dir", "/"][..],
        &["--save", "--dir", "/"],
        &["--save", "\"\"", "--dir", "/"],
    ] {
        assert_eq!(folder.load(flags).unwrap().config.save, []);
    }
}

#[test]
fn includes_are_read_in_order_of_name() {
    let folder = Folder::with("dir $DIR\ninclude *.inc\ninclude none*\ntimeout 3");
    folder.write("b.inc", "port 2\ntimeout 2");
    folder.write("a.inc", "port 1\nmaxclients 1");
    let config = folder.load(&[]).unwrap().config;
    assert_eq!((config.port, config.maxclients, config.timeout), (2, 1, 3));
}

#[test]
fn a_rewrite_touches_only_what_changed() {
    let folder = Folder::with("# a\r\nsave 1 1\r\nsave 2 2\r\nslave-priority 1\r\nMAXMEMORY 1gb");
    fs::rename(folder.path("main.conf"), folder.path("real")).unwrap();
    symlink("real", folder.path("main.conf")).unwrap();
    fs::set_permissions(folder.path("real"), fs::Permissions::from_mode(0o640)).unwrap();
    for _ in 0..2 {
        folder.rewrite(&[("replica-priority", "2"), ("save", "5 5"), ("hz", "11")], &[]);
        let expected = "# a\r\nsave 5 5\r\nslave-priority 2\r\nMAXMEMORY 1gb\r\n\
                        # Generated by CONFIG REWRITE\r\nhz 11\r\n";
        assert_eq!(folder.text(), expected);
    }
    assert!(folder.path("main.conf").is_symlink());
    assert_eq!(fs::metadata(folder.path("real")).unwrap().permissions().mode() & 0o777, 0o640);
}

#[test]
fn a_rewrite_keeps_text_as_text() {
    let folder = Folder::with("user old on\n");
    let changes = [
        ("requirepass", "x\nport 1 \"'"),
        ("ttl-jitter", "\"a\\nb\" 5"),
        ("notify-keyspace-events", "AKn"),
        ("bind", ""),
    ];
    let user = vec![b"u\"".to_vec(), b"~a\nport".to_vec()];
    let loaded = folder.rewrite(&changes, std::slice::from_ref(&user));
    assert!(loaded.config.notify_keyspace_events.contains(KeyspaceEvents::NEW));
    assert_eq!(loaded.users.len(), 1);
    assert_eq!((&loaded.users[0].name, &loaded.users[0].rules[..]), (&user[0], &user[1..]));
}

#[test]
fn a_rewrite_overrides_included_files() {
    let folder = Folder::with("dir $DIR\ntimeout 1\ninclude other\n");
    folder.write("other", "timeout 2\nsave 1 1\nuser a on\n");
    let changes = [("timeout", "0"), ("save", "2 2"), ("dir", "/")];
    let loaded = folder.rewrite(&changes, &[vec![b"a".to_vec(), b"off".to_vec()]]);
    assert_eq!(loaded.users[0].rules, [b"off"]);
}

#[test]
fn a_broken_file_is_not_rewritten() {
    let folder = Folder::with("");
    let config = folder.load(&[]).unwrap().config;
    folder.write("main.conf", "prot 1");
    assert!(config.rewrite(&folder.path("main.conf"), &[]).is_err());
    assert_eq!(folder.text(), "prot 1");
}

#[test]
fn a_rewritten_list_of_one_awkward_word_stays_one_word() {
    for value in [r#""0\x0000""#, r#""two words""#, r#""it's""#, "plain"] {
        let folder = Folder::with("");
        let load = || load_command_line(&[folder.path("main.conf").into()]).unwrap().config;
        let change = (b"rdma-bind".as_slice(), value.as_bytes());
        let config = load().with_changes(&[change], true).unwrap();
        config.rewrite(&folder.path("main.conf"), &[]).unwrap();
        assert_eq!(load().get(&["rdma-bind"])[0].1, value.as_bytes());
    }
}

#[test]
fn a_promoted_replica_keeps_no_primary() {
    for (text, expected) in [
        ("slaveof a 1\nport 1\n", "port 1\n"),
        ("include $DIR/other\nreplicaof a 1\n", "other\nreplicaof no one\n"),
    ] {
        let folder = Folder::with(text);
        folder.write("other", "replicaof b 2\n");
        let mut config = folder.load(&[]).unwrap().config;
        config.replicaof = None;
        config.rewrite(&folder.path("main.conf"), &[]).unwrap();
        assert!(folder.text().ends_with(expected), "{}", folder.text());
        assert_eq!(folder.load(&[]).unwrap().config.replicaof, None);
    }
}
