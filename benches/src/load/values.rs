//! Writes values that a template cannot make, and reads them back, in either protocol.
//!
//! Invariant: wrong bytes fail the run, and so does an error. The one exception is memcached's
//! refusal of a write for lack of memory, which shows later as a missing key.

use std::io::{BufRead, Write};
use std::thread;

use anyhow::{Context, Result, bail, ensure};

use super::{Protocol, number};
use crate::contenders::Contender;

const PIPELINE: usize = 32;
const WRITERS: usize = 4;
/// Enough to keep a disk busy.
const READERS: usize = 16;

/// Numbered keys, and their values.
pub trait Items: Sync {
    fn key(&self, number: u32) -> String;
    /// Replaces the contents of `value`.
    fn value(&self, number: u32, value: &mut Vec<u8>);
}

pub fn store(server: &Contender, items: &impl Items, numbers: &[u32]) -> Result<()> {
    let stored = in_parallel(numbers, WRITERS, |pipelines| {
        let (mut client, mut out, mut value) = (server.client()?, Vec::new(), Vec::new());
        let mut line = String::new();
        for pipeline in pipelines {
            out.clear();
            for &number in pipeline {
                items.value(number, &mut value);
                let (key, length) = (items.key(number), value.len());
                match server.protocol {
                    Protocol::Resp => {
                        write!(out, "*3\r\n$3\r\nSET\r\n${}\r\n{key}\r\n${length}\r\n", key.len())?
                    }
                    Protocol::Memcached => write!(out, "set {key} 0 0 {length}\r\n")?,
                }
                out.extend_from_slice(&value);
                out.extend_from_slice(b"\r\n");
            }
            client.try_write(&out)?;
            for _ in pipeline {
                match next_line(client.reader(), &mut line)? {
                    "+OK" | "STORED" | "SERVER_ERROR out of memory storing object" => {}
                    other => bail!("a write got {other:?}"),
                }
            }
        }
        Ok(0)
    });
    stored.map(drop).with_context(|| format!("writing to {}", server.name))
}

/// Compares each value with what was written, and returns the number of missing keys.
pub fn read_back(server: &Contender, items: &impl Items, numbers: &[u32]) -> Result<usize> {
    let missing = in_parallel(numbers, READERS, |pipelines| {
        let (mut client, mut out, mut missing) = (server.client()?, Vec::new(), 0);
        let (mut expected, mut found) = (Vec::new(), Vec::new());
        for pipeline in pipelines {
            out.clear();
            for key in pipeline.iter().map(|&number| items.key(number)) {
                match server.protocol {
                    Protocol::Resp => {
                        write!(out, "*2\r\n$3\r\nGET\r\n${}\r\n{key}\r\n", key.len())?
                    }
                    Protocol::Memcached => write!(out, "get {key}\r\n")?,
                }
            }
            client.try_write(&out)?;
            for &number in pipeline {
                if next_value(client.reader(), &mut found)? {
                    items.value(number, &mut expected);
                    ensure!(found == expected, "{} has the wrong bytes", items.key(number));
                } else {
                    missing += 1;
                }
            }
        }
        Ok(missing)
    });
    missing.with_context(|| format!("reading from {}", server.name))
}

/// Deals pipelines of `numbers` out to threads, and sums what they return.
fn in_parallel(
    numbers: &[u32],
    threads: usize,
    work: impl Fn(Vec<&[u32]>) -> Result<usize> + Sync,
) -> Result<usize> {
    thread::scope(|scope| {
        let start = |index| {
            let (work, pipelines) = (&work, numbers.chunks(PIPELINE).skip(index).step_by(threads));
            scope.spawn(move || work(pipelines.collect()))
        };
        let running: Vec<_> = (0..threads).map(start).collect();
        running.into_iter().map(|thread| thread.join().expect("a connection panicked")).sum()
    })
}

fn next_line<'a>(reader: &mut impl BufRead, line: &'a mut String) -> Result<&'a str> {
    line.clear();
    ensure!(reader.read_line(line)? > 0, "the server closed a connection");
    Ok(line.trim_end())
}

/// Reads the reply to a GET into `value`. False if it is a miss.
fn next_value(reader: &mut impl BufRead, value: &mut Vec<u8>) -> Result<bool> {
    let mut line = String::new();
    let (length, ending) = match next_line(reader, &mut line)? {
        "$-1" | "END" => return Ok(false),
        line if line.starts_with('$') => (&line[1..], "\r\n"),
        line if line.starts_with("VALUE ") => {
            (line.rsplit(' ').next().unwrap_or_default(), "\r\nEND\r\n")
        }
        line => bail!("a read got {line:?}"),
    };
    let length = number(length.as_bytes());
    value.resize(length + ending.len(), 0);
    reader.read_exact(value)?;
    ensure!(value.ends_with(ending.as_bytes()), "a value is not as long as its reply says");
    value.truncate(length);
    Ok(true)
}

#[test]
fn a_read_is_a_value_a_miss_or_an_error() {
    let read = |reply: &str| {
        let mut value = Vec::new();
        next_value(&mut reply.as_bytes(), &mut value).map(|is_hit| is_hit.then_some(value)).ok()
    };
    for hit in ["$3\r\na\r\n\r\n", "VALUE k 0 3\r\na\r\n\r\nEND\r\n"] {
        assert_eq!(read(hit), Some(Some(b"a\r\n".to_vec())));
    }
    for miss in ["$-1\r\n", "END\r\n"] {
        assert_eq!(read(miss), Some(None));
    }
    for error in ["-ERR disk\r\n", "SERVER_ERROR\r\n", "$1\r\nabc\r\n", ""] {
        assert_eq!(read(error), None);
    }
}
