//! One sequence of commands, run on both servers from an empty data set.
//!
//! Invariant: a reported mismatch is not the echo of an earlier one. Once the servers disagree
//! about a key, that key and every key later used with it are left out of the comparison.

use std::collections::HashSet;
use std::fmt::Write;

use fastrand::Rng;
use ostraca_test_support::workload::{Comparison, Step};
use ostraca_test_support::{Client, Dataset, Reply, Server, encode, show};

const HISTORY: usize = 6;

/// In each pair, ostraca comes first and Redis second.
pub struct Episode<'a> {
    servers: [&'a Server; 2],
    clients: [Client; 2],
    steps: &'a [Step],
    replies: Vec<[Reply; 2]>,
}

impl<'a> Episode<'a> {
    pub fn new(servers: [&'a Server; 2], protocol: u64, steps: &'a [Step]) -> Self {
        let clients = servers.map(|server| {
            let mut client = if protocol == 3 { server.resp3_client() } else { server.client() };
            client.ok("FLUSHALL");
            client
        });
        Episode { servers, clients, steps, replies: Vec::new() }
    }

    /// Calls `report` with the command's name and a description, for each mismatch.
    pub fn run(mut self, mut rng: Rng, mut report: impl FnMut(String, String)) {
        while self.replies.len() < self.steps.len() {
            self.exchange(1 << rng.u8(..7));
        }
        let mut agreed = true;
        let mut in_doubt = HashSet::<&Vec<u8>>::new();
        let mut queued: Vec<&Step> = Vec::new();
        for (index, (step, [ours, theirs])) in self.steps.iter().zip(&self.replies).enumerate() {
            let name = show(&step.arguments[..1]).to_uppercase();
            let (mut comparison, mut parts) = (step.comparison.clone(), vec![step]);
            match (name.as_str(), theirs) {
                ("MULTI", Reply::Status(_)) => queued.clear(),
                (_, Reply::Status(status)) if status == "QUEUED" => queued.push(step),
                ("EXEC", Reply::Array(_)) => {
                    comparison = Comparison::Each(
                        queued.iter().map(|step| step.comparison.queued()).collect(),
                    );
                    parts.append(&mut queued);
                }
                _ => {}
            }
            let keys: Vec<_> = parts.iter().flat_map(|step| &step.keys).collect();
            // A command without keys may depend on any of them.
            if keys.iter().any(|key| in_doubt.contains(key))
                || keys.is_empty() && !in_doubt.is_empty()
            {
                in_doubt.extend(keys);
            } else if !comparison.accepts(ours, theirs) {
                let mut text = self.history(index, &keys);
                for part in parts {
                    writeln!(text, "  command: {:.400}", show(part)).unwrap();
                }
                let [ours, theirs] =
                    from_first_difference([format!("{ours:?}"), format!("{theirs:?}")]);
                report(name, format!("{text}  ostraca: {ours:.400}\n  Redis:   {theirs:.400}\n"));
                in_doubt.extend(keys);
                agreed = false;
            }
        }
        if agreed {
            self.compare_data(report);
        }
    }

    /// Runs up to `depth` commands as one pipeline, and follows the cursor of a scan that ends it.
    fn exchange(&mut self, depth: usize) {
        let is_scan = |step: &Step| matches!(step.comparison, Comparison::Scan { .. });
        let rest = &self.steps[self.replies.len()..];
        let batch = rest[..depth.min(rest.len())].split_inclusive(is_scan).next().unwrap();
        let bytes: Vec<_> = batch.iter().flat_map(encode).collect();
        self.clients.iter_mut().for_each(|client| client.write(&bytes));
        for step in batch {
            self.replies.push(self.clients.each_mut().map(|client| {
                let (reply, _) = client.try_read().unwrap_or_else(|error| {
                    let pipeline: Vec<_> =
                        batch.iter().map(|step| format!("{:.200}", show(step))).collect();
                    panic!(
                        "no reply to {:.200}: {error}\nin the pipeline\n{}",
                        show(step),
                        pipeline.join("\n")
                    )
                });
                if is_scan(step) { finish_scan(client, step, reply) } else { reply }
            }));
        }
    }

    fn compare_data(&self, mut report: impl FnMut(String, String)) {
        let [ours, theirs] = self.servers.map(|server| Dataset::read(&mut server.client()));
        for difference in ours.differences_beyond_clocks(&theirs) {
            let mut keys = self.steps.iter().flat_map(|step| &step.keys);
            let key = keys.find(|key| difference.starts_with(&format!("{} in ", show([key]))));
            let history = self.history(self.steps.len(), key.as_slice());
            report(
                "final data".into(),
                format!("{history}  ostraca against Redis: {difference:.1500}\n"),
            );
        }
    }

    /// The last commands before `end` that used one of `keys`, with Redis's replies.
    fn history(&self, end: usize, keys: &[&Vec<u8>]) -> String {
        let related =
            |step: &Step| keys.is_empty() || step.keys.iter().any(|key| keys.contains(&key));
        let earlier = self.steps[..end].iter().zip(&self.replies).filter(|(step, _)| related(step));
        let lines: Vec<_> = earlier
            .map(|(step, [_, reply])| {
                format!("    {:.140} -> {:.60}\n", show(step), format!("{reply:?}"))
            })
            .collect();
        lines[lines.len().saturating_sub(HISTORY)..].concat()
    }
}

/// Every item of the scan that `first` began. Errors and QUEUED pass through.
fn finish_scan(client: &mut Client, step: &Step, first: Reply) -> Reply {
    let Reply::Array(page) = &first else { return first };
    let mut items = page[1].items().to_vec();
    if page[0].bytes() != b"0" {
        let cursor_at = if step.arguments[0].eq_ignore_ascii_case(b"SCAN") { 1 } else { 2 };
        let mut request = step.arguments.clone();
        request[cursor_at] = page[0].bytes().to_vec();
        items.extend(client.scan(request, cursor_at));
    }
    Reply::Array(items)
}

/// Drops the start that two long texts share.
fn from_first_difference(texts: [String; 2]) -> [String; 2] {
    let shared =
        texts[0].chars().zip(texts[1].chars()).take_while(|(ours, theirs)| ours == theirs).count();
    if shared < 200 {
        return texts;
    }
    texts.map(|text| "...".chars().chain(text.chars().skip(shared - 60)).collect())
}
