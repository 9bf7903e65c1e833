//! Where `ostraca export` puts its file.

use ostraca_test_support::{Launch, Server};
use std::fs::{self, File, Permissions};
use std::os::unix::fs::{FileTypeExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use tempfile::TempDir;

fn saved() -> (Server, TempDir) {
    let server = Launch::ostraca().flags("--appendonly yes").start();
    server.client().pipeline(["SET key value", "BF.ADD filter a", "SAVE"]);
    (server, TempDir::new().unwrap())
}

fn export(server: &Server, out: impl AsRef<Path>) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ostraca"));
    command.args(["export", "--dir"]).arg(server.dir()).arg(out.as_ref());
    command
}

#[track_caller]
fn succeeds(command: &mut Command) -> Vec<u8> {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

#[track_caller]
fn assert_is_only_the_data(file: Vec<u8>) {
    assert_eq!(file[file.len() - 9], 0xff, "the checksum is last");
    Launch::ostraca().file("dump.rdb", file).start().client().check("GET key", "value");
}

#[test]
fn standard_output_gets_the_file_and_no_message() {
    let (server, folder) = saved();
    // The test's own link stands for /dev/stdout, which a fault here would replace.
    let (link, file) = (folder.path().join("stdout"), folder.path().join("redirected"));
    symlink("/proc/self/fd/1", &link).unwrap();
    for name in [Path::new("-"), &link] {
        assert_is_only_the_data(succeeds(export(&server, name).current_dir(&folder)));
        succeeds(export(&server, name).current_dir(&folder).stdout(File::create(&file).unwrap()));
        assert_is_only_the_data(fs::read(&file).unwrap());
    }
    assert!(link.is_symlink());
}

#[test]
fn a_fifo_is_written_through() {
    let (server, folder) = saved();
    let fifo = folder.path().join("fifo");
    succeeds(Command::new("mkfifo").arg(&fifo));
    let path = fifo.clone();
    let reader = std::thread::spawn(move || fs::read(path).unwrap());
    succeeds(&mut export(&server, &fifo));
    assert!(fs::metadata(&fifo).unwrap().file_type().is_fifo());
    assert_is_only_the_data(reader.join().unwrap());
}

/// The device is a terminal of the test's own, so a fault here could replace none of the system's.
#[test]
fn a_device_is_written_through() {
    let (server, folder) = saved();
    // `script` runs the command on a new terminal, and prints what is written to that.
    let export =
        r#"stty raw && "$OSTRACA" export --dir "$DIR" "$(tty)" >log 2>&1 && test -c "$(tty)""#;
    let mut script = Command::new("script");
    script.args(["--quiet", "--return", "--echo", "never", "--command", export, "transcript"]);
    script.env("OSTRACA", env!("CARGO_BIN_EXE_ostraca")).env("DIR", server.dir());
    assert_is_only_the_data(succeeds(script.env("SHELL", "/bin/sh").current_dir(&folder)));
}

#[test]
fn a_link_stays_and_its_file_keeps_its_mode() {
    let (server, folder) = saved();
    let (link, real) = (folder.path().join("latest"), folder.path().join("real"));
    symlink("real", &link).unwrap();
    succeeds(&mut export(&server, &link));
    fs::set_permissions(&real, Permissions::from_mode(0o600)).unwrap();
    succeeds(&mut export(&server, &link));
    assert!(link.is_symlink());
    assert_eq!(fs::metadata(&real).unwrap().permissions().mode() & 0o777, 0o600);
    assert_is_only_the_data(fs::read(real).unwrap());
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 2);
}

fn files_in(folder: &Path) -> Vec<(PathBuf, Vec<u8>)> {
    let mut files = Vec::new();
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            files.extend(files_in(&path));
        } else if !path.ends_with("output.log") {
            files.push((path.clone(), fs::read(path).unwrap()));
        }
    }
    files.sort();
    files
}

#[test]
fn no_file_of_the_server_is_overwritten() {
    let (mut server, folder) = saved();
    server.terminate();
    let before = files_in(server.dir());
    assert!(before.len() >= 5);
    for (index, (path, _)) in before.iter().enumerate() {
        let link = folder.path().join(index.to_string());
        symlink(path, &link).unwrap();
        for name in [path, &link] {
            let output = export(&server, name).output().unwrap();
            assert!(!output.status.success(), "{path:?}");
            assert!(String::from_utf8_lossy(&output.stderr).contains("the server's own files"));
        }
    }
    assert!(files_in(server.dir()) == before);
    succeeds(&mut export(&server, server.dir().join("backup.rdb")));
    succeeds(&mut export(&server, folder.path().join("dump.rdb")));
}
