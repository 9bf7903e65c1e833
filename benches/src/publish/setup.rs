//! Describes the machine and the programs of a run.

use std::ffi::OsStr;
use std::path::Path;
use std::process::Command;
use std::{fs, thread};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::memtier;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Setup {
    pub machine: String,
    pub programs: String,
}

impl Setup {
    /// Fails if a peer is missing, since ratios without it would flatter ostraca.
    pub fn detect(ostraca: &Path) -> Result<Setup> {
        let mut programs = vec![format!("ostraca {}", version(ostraca.as_os_str())?)];
        for (name, program) in [
            ("Redis", "redis-server"),
            ("Valkey", "valkey-server"),
            ("memcached", "memcached"),
            (memtier::PROGRAM, memtier::PROGRAM),
        ] {
            programs.push(format!("{name} {}", version(program.as_ref())?));
        }
        Ok(Setup { machine: machine()?, programs: programs.join(", ") })
    }
}

fn machine() -> Result<String> {
    let cpu = fs::read_to_string("/proc/cpuinfo")?;
    let memory = fs::read_to_string("/proc/meminfo")?;
    let kernel = fs::read_to_string("/proc/sys/kernel/osrelease")?;
    let total = field(&memory, "MemTotal").context("/proc/meminfo has no MemTotal")?;
    let is_virtual = field(&cpu, "flags").is_some_and(|flags| flags.contains("hypervisor"));
    Ok(format!(
        "{} with {} cores ({}), {:.0} GiB and Linux {}",
        if is_virtual { "a virtual machine" } else { "a machine" },
        thread::available_parallelism()?,
        field(&cpu, "model name").unwrap_or(std::env::consts::ARCH),
        total.trim_end_matches(" kB").parse::<f64>()? / f64::from(1 << 20),
        version_in(&kernel).context("the kernel has no version")?,
    ))
}

fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    let mut fields = text.lines().filter_map(|line| line.split_once(':'));
    fields.find(|(key, _)| key.trim() == name).map(|(_, value)| value.trim())
}

fn version(program: &OsStr) -> Result<String> {
    let text = output(program, &["--version"])?;
    let version = version_in(&text).with_context(|| format!("{program:?} gave no version"))?;
    Ok(version.to_owned())
}

/// The first number with a dot in it.
fn version_in(text: &str) -> Option<&str> {
    let mut numbers = text.split(|letter: char| !letter.is_ascii_digit() && letter != '.');
    numbers.find(|number| number.trim_matches('.').contains('.'))
}

pub fn now() -> Result<String> {
    output("date".as_ref(), &["-u", "+%F %R UTC"])
}

fn output(program: &OsStr, arguments: &[&str]) -> Result<String> {
    let output = Command::new(program).args(arguments).output();
    let output = output.with_context(|| format!("--publish needs {program:?}"))?;
    Ok(String::from_utf8(output.stdout)?.trim().to_owned())
}

#[test]
fn a_version_is_the_first_dotted_number() {
    assert_eq!(version_in("Valkey server v=9.1.0 malloc=jemalloc-5.3.0"), Some("9.1.0"));
    assert_eq!(version_in("ostraca 0.1.0 (Redis 8.8.0)"), Some("0.1.0"));
    assert_eq!(version_in("No. 64"), None);
}
