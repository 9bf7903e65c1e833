//! A load that gives every worker full rounds, however few cores the machine has.
//!
//! Invariant: the server is stopped while the requests are sent. When it goes on, each worker finds
//! a pipeline on all of its connections, as it would on a saturated machine.

use std::io::{Read, Write};
use std::net::TcpStream;

use anyhow::{Context, Result, ensure};
use ostraca_test_support::PATIENCE;
use rustix::process::{Pid, WaitOptions, waitpid};

use super::replies::Replies;
use super::template::Template;
use crate::contenders::Contender;

/// Templates, each with its percentage of the operations.
pub type Mix = &'static [(usize, &'static str)];

pub struct Waves<'a> {
    server: &'a Contender,
    /// One for each percent.
    templates: Vec<Template>,
    keys: u32,
    connections: Vec<(TcpStream, Replies)>,
}

impl<'a> Waves<'a> {
    pub fn connect(server: &'a Contender, mix: Mix, keys: u32, connections: usize) -> Result<Self> {
        let connect = |_| {
            let socket = TcpStream::connect(server.address)?;
            socket.set_nodelay(true)?;
            socket.set_read_timeout(Some(PATIENCE))?;
            Ok((socket, Replies::default()))
        };
        let texts = mix.iter().flat_map(|&(percent, text)| std::iter::repeat_n(text, percent));
        let templates = texts.map(|text| Template::new(text, server.protocol));
        let (templates, connections) = (
            templates.collect::<Result<_>>()?,
            (0..connections).map(connect).collect::<Result<_>>()?,
        );
        Ok(Waves { server, templates, keys, connections })
    }

    /// Sends a pipeline on each connection, reads the replies, and counts the operations.
    pub fn send(&mut self, pipeline: usize) -> Result<usize> {
        let pid = Pid::from_raw(self.server.process()?.pid() as i32).context("no process id")?;
        self.server.set_paused(true)?;
        waitpid(Some(pid), WaitOptions::UNTRACED)?;
        let mut bytes = Vec::new();
        for (socket, replies) in &mut self.connections {
            bytes.clear();
            for _ in 0..pipeline {
                let template = &self.templates[fastrand::usize(..self.templates.len())];
                template.append_to(&mut bytes, || fastrand::u32(..self.keys));
                replies.expect(template.replies);
            }
            socket.write_all(&bytes)?;
        }
        self.server.set_paused(false)?;
        bytes.resize(1 << 14, 0);
        // The server answers the last connections last. So this thread seldom sleeps on a socket,
        // and few of the server's writes pay for waking it.
        for (socket, replies) in self.connections.iter_mut().rev() {
            while !replies.are_complete() {
                let length = match socket.read(&mut bytes) {
                    Err(error) if error.kind() == std::io::ErrorKind::Interrupted => continue,
                    result => result?,
                };
                ensure!(length > 0, "the server closed a connection");
                replies.take(&bytes[..length], self.server.protocol)?;
            }
        }
        Ok(self.connections.len() * pipeline)
    }
}
