//! JSON.SET and JSON.GET, whole and by path, and memory, beside Redis with RedisJSON.
//!
//! The documents are cut from the files of the npm package vega-datasets. Each is stored once, since
//! RedisJSON shares equal strings among all its keys.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use ostraca_test_support::{Client, encode};

use crate::Options;
use crate::contenders::{Contender, Peer};
use crate::documents::{Cut, Source, source};
use crate::report::{Metric, Report};

/// A pipeline has at most this many requests, and ends once its documents have this many bytes.
const PIPELINE: usize = 64;
const PIPELINE_BYTES: usize = 256 * 1024;

/// Each has a path that leads to one number in each document.
const SOURCES: [(Source, &str); 7] = [
    (source("flights-20k", "", Cut::EachRecord), "$.delay"),
    (source("movies", "", Cut::EachRecord), "$['IMDB Votes']"),
    (source("earthquakes", "/features", Cut::EachRecord), "$.properties.mag"),
    (source("movies", "", Cut::Arrays(25)), "$[12]['IMDB Votes']"),
    (source("jobs", "", Cut::Arrays(1250)), "$[600].count"),
    (source("us-10m", "", Cut::Whole), "$.arcs[5000][0][1]"),
    (source("earthquakes", "", Cut::Whole), "$.features[900].properties.mag"),
];

/// Requests that are sent together, and their number.
type Pipeline = (Vec<u8>, usize);

/// A request for each document, or several if there are few. A pipeline moves `bytes` for each.
fn pipelines(
    documents: &[String],
    bytes: usize,
    request: impl Fn(&str, &str) -> Vec<u8>,
) -> Vec<Pipeline> {
    let depth = (PIPELINE_BYTES / bytes).clamp(1, PIPELINE);
    let requests =
        documents.iter().enumerate().cycle().take(documents.len().next_multiple_of(depth));
    let requests: Vec<_> =
        requests.map(|(n, text)| request(&format!("doc:{n:06}"), text)).collect();
    requests.chunks(depth).map(|requests| (requests.concat(), requests.len())).collect()
}

fn exchange(client: &mut Client, (bytes, count): &Pipeline) -> Result<usize> {
    client.try_write(bytes)?;
    for _ in 0..*count {
        let (reply, _) = client.try_read()?;
        ensure!(!reply.is_error() && !reply.is_null() && reply.bytes() != b"[]", "got {reply}");
    }
    Ok(*count)
}

/// `used_memory` once the connection that stored the documents is gone.
fn memory_after(server: &Contender, requests: &[Pipeline]) -> Result<f64> {
    let mut client = server.client()?;
    client.ok("FLUSHALL SYNC");
    for pipeline in requests {
        exchange(&mut client, pipeline)?;
    }
    drop(client);
    let mut client = server.client()?;
    client.wait_for_info("connected_clients", "1");
    client.wait_for_info("lazyfree_pending_objects", "0");
    Ok(client.info_number("used_memory") as f64)
}

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    let (module, folder) = (options.json_module.as_ref())
        .zip(options.json_documents.as_ref())
        .context("the json suite needs --json-module and --json-documents")?;
    let flags = format!("--loadmodule {}", module.canonicalize()?.display());
    let with_module =
        |server: Contender| if server.is_peer { server.restarted_with(&flags) } else { Ok(server) };
    let servers = Contender::start_all(options, &[1], &[Peer::Redis])?;
    let servers = servers.into_iter().map(with_module).collect::<Result<Vec<_>>>()?;
    let (mut weights, mut speeds) = (Vec::new(), Vec::new());
    for (source @ Source { file, .. }, path) in &SOURCES {
        let documents = source.documents(folder)?;
        let bytes = documents.iter().map(String::len).sum::<usize>() / documents.len();
        let name = format!("{file}, {bytes} bytes");
        let set = pipelines(&documents, bytes, |key, text| encode(["JSON.SET", key, "$", text]));
        let get = pipelines(&documents, bytes, |key, _| encode(["JSON.GET", key]));
        let get_path = pipelines(&documents, 1, |key, _| encode(["JSON.GET", key, path]));
        let set_path = pipelines(&documents, 1, |key, _| encode(["JSON.SET", key, path, "12.5"]));
        let rows = [
            ("JSON.SET", set.clone()),
            ("JSON.GET", get),
            ("JSON.GET by path", get_path),
            ("JSON.SET by path", set_path),
        ];
        weights.push((format!("{name}: memory"), documents.len(), set.clone()));
        speeds.push((set, rows.map(|(row, requests)| (format!("{name}: {row}"), requests))));
    }
    for (name, count, set) in weights.iter().filter(|row| options.wants(&row.0)) {
        report.measure(name, [Metric::Cost("Bytes per document")], &servers, 1, |server| {
            // The first filling grows the buffers that a server keeps.
            memory_after(server, set)?;
            let empty = memory_after(server, &[])?;
            Ok([(memory_after(server, set)? - empty) / *count as f64])
        })?;
    }
    for (set, rows) in &speeds {
        for (name, requests) in rows.iter().filter(|row| options.wants(&row.0)) {
            for server in &servers {
                memory_after(server, set)?;
            }
            let metrics =
                [Metric::Gain("Operations per second"), Metric::Gain("Per server CPU-second")];
            report.measure(name, metrics, &servers, options.rounds, |server| {
                turn(options, server, requests)
            })?;
        }
    }
    Ok(())
}

fn turn(options: &Options, server: &Contender, requests: &[Pipeline]) -> Result<[f64; 2]> {
    let mut client = server.client()?;
    let (cpu, start, mut operations) = (server.cpu_seconds()?, Instant::now(), 0);
    for pipeline in requests.iter().cycle().take_while(|_| start.elapsed() < options.turn) {
        operations += exchange(&mut client, pipeline)?;
    }
    let (seconds, cpu) = (start.elapsed().as_secs_f64(), server.cpu_seconds()? - cpu);
    Ok([operations as f64 / seconds, operations as f64 / cpu])
}
