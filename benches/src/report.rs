//! Interleaves the servers' turns, and reports each row as soon as it is measured.

use std::fs::File;
use std::io::Write;

use anyhow::{Result, ensure};

use crate::contenders::Contender;
use crate::results::{Column, Measured, Series};
use crate::tables;

#[derive(Clone, Copy)]
pub enum Metric {
    /// More is better.
    Gain(&'static str),
    /// Less is better.
    Cost(&'static str),
}

impl Metric {
    pub fn column(self) -> Column {
        let (Metric::Gain(title) | Metric::Cost(title)) = self;
        Column { title: title.into(), more_is_better: matches!(self, Metric::Gain(_)) }
    }
}

pub struct Report {
    pub rows: Vec<Measured>,
    /// Gets each row as a line of JSON, so that a later failure does not lose it.
    json: Option<File>,
    last_header: String,
}

impl Report {
    pub fn new(json: Option<File>) -> Report {
        Report { rows: Vec::new(), json, last_header: String::new() }
    }

    pub fn heading(&mut self, title: &str) {
        println!("\n## {title}");
        self.last_header.clear();
    }

    /// Gives each server `rounds` turns, and prints the row.
    pub fn measure<const N: usize>(
        &mut self,
        name: &str,
        metrics: [Metric; N],
        servers: &[Contender],
        rounds: u16,
        mut turn: impl FnMut(&Contender) -> Result<[f64; N]>,
    ) -> Result<()> {
        self.measure_phases(&[(name, &metrics)], servers, rounds, |server| Ok(turn(server)?.into()))
    }

    /// Like `measure`, for a turn that gives several rows. It returns their figures end to end.
    pub fn measure_phases(
        &mut self,
        phases: &[(&str, &[Metric])],
        servers: &[Contender],
        rounds: u16,
        mut turn: impl FnMut(&Contender) -> Result<Vec<f64>>,
    ) -> Result<()> {
        let name = phases[0].0;
        let series = |server: &Contender| Series {
            name: server.name.clone(),
            is_baseline: server.is_baseline,
            is_peer: server.is_peer,
            rounds: Vec::new(),
        };
        let mut all: Vec<_> = servers.iter().map(series).collect();
        for round in 0..usize::from(rounds) {
            eprintln!("{name}: round {} of {rounds}", round + 1);
            // Each round starts with the next server, so that none is always first.
            for index in (0..servers.len()).map(|place| (place + round) % servers.len()) {
                let figures = turn(&servers[index])?;
                ensure!(
                    figures.iter().all(|figure| figure.is_finite()),
                    "{name}: the turn was too short to measure {}",
                    servers[index].name
                );
                all[index].rounds.push(figures);
            }
        }
        for &(name, metrics) in phases {
            let take = |series: &mut Series| {
                let rounds = series.rounds.iter_mut().map(|it| it.drain(..metrics.len()).collect());
                Series { rounds: rounds.collect(), name: series.name.clone(), ..*series }
            };
            let servers = all.iter_mut().map(take).collect();
            let columns = metrics.iter().map(|metric| metric.column()).collect();
            self.add(Measured { name: name.to_owned(), columns, servers })?;
        }
        Ok(())
    }

    pub fn add(&mut self, row: Measured) -> Result<()> {
        let header = tables::header(&row);
        if self.last_header != header {
            print!("\n{header}");
            self.last_header = header;
        }
        print!("{}", tables::lines(&row));
        if let Some(file) = &mut self.json {
            file.write_all((serde_json::to_string(&row)? + "\n").as_bytes())?;
        }
        self.rows.push(row);
        Ok(())
    }
}
