//! One connection, as its worker sees it: its state, and whether it needs a turn.

mod reading;
mod writing;

pub use writing::replica_output_limit;

use super::Stream;
use super::backpressure::{Backpressure, Flow};
use super::input::Input;
use super::output::Output;
use ostraca_config::Config;
use ostraca_engine::{Blocked, ConnectionState};
use ostraca_keyspace::client::{CallerFlags, Client};
use std::os::fd::RawFd;
use std::sync::Arc;

/// What an unauthenticated connection may have waiting, in either direction.
const MAX_UNAUTHENTICATED: usize = 1 << 20;

#[derive(Clone, Copy)]
pub enum State {
    Idle,
    /// It has a batch in a round.
    InFlight,
    /// Its last command, of the round with this ticket, has yet to answer.
    Blocked(Blocked, u64),
    /// Its next command may not run before this time.
    Paused(i64),
}

/// A request that needs a round of its own.
pub enum Alone {
    /// The input begins with one of this length.
    Large(usize),
    Offloaded,
}

/// Why a connection must be closed at once.
pub struct CloseReason(pub &'static str);

pub struct Connection {
    stream: Stream,
    pub planning: ConnectionState,
    pub state: State,
    input: Input,
    pub output: Output,
    backpressure: Backpressure,
    /// The socket may have input that has not been read.
    pub is_readable: bool,
    /// A read may stop short of what there is to find: the end of the input, or the bytes behind
    /// urgent data. So the socket is read until it has nothing.
    pub may_read_short: bool,
    /// The length of the last read, which the next one is likely to have too.
    pub last_read: usize,
    /// The buffered input may hold a whole request.
    has_buffered_request: bool,
    /// It is in the worker's list of connections to attend to.
    pub is_listed: bool,
    /// Nothing more is read, and it closes once its output is sent.
    pub is_closing: bool,
    /// When the peer closed its end, if the connection was then paused, or blocked on something
    /// other than keys.
    pub input_ended_at: Option<i64>,
    /// It closes as soon as its round is back.
    pub close_asap: bool,
    /// The answer to a blocked command that overtook the round in which it blocked.
    pub early_answer: Option<Vec<u8>>,
    /// A request that waits for [`Self::plan_alone`].
    pub alone: Option<Alone>,
    /// `maxmemory-clients`, not its own limit, bounds the replies of its batch.
    is_bound_by_total: bool,
    over_soft_limit_since: Option<i64>,
    /// The release of its held GET has been asked for.
    is_interrupted: bool,
}

impl Connection {
    pub fn new(stream: Stream, client: Arc<Client>) -> Self {
        Self {
            is_readable: stream.may_hold_input(),
            stream,
            planning: ConnectionState::new(client),
            state: State::Idle,
            input: Input::default(),
            output: Output::default(),
            backpressure: Backpressure::default(),
            may_read_short: false,
            last_read: 0,
            has_buffered_request: false,
            is_listed: false,
            is_closing: false,
            input_ended_at: None,
            close_asap: false,
            early_answer: None,
            alone: None,
            is_bound_by_total: false,
            over_soft_limit_since: None,
            is_interrupted: false,
        }
    }

    /// Whether the worker has something to do for it without a further event.
    #[inline]
    pub fn needs_attention(&self) -> bool {
        let has_input = match self.state {
            State::Idle if self.planning.offloaded.is_some() => true,
            State::Idle => match self.backpressure.flow {
                Flow::Open => self.is_readable || self.has_buffered_request,
                Flow::ReadingAhead => self.is_readable,
                Flow::Held => false,
            },
            State::InFlight => false,
            State::Blocked(..) | State::Paused(_) => self.is_readable,
        };
        has_input && !self.is_closing || self.output.can_send()
    }

    /// Whether its requests wait for it to read its replies.
    #[inline]
    pub fn is_held(&self) -> bool {
        self.backpressure.flow != Flow::Open
    }

    /// Whether it is closing and all its output has been sent.
    #[inline]
    pub fn is_finished(&self) -> bool {
        self.is_closing && self.output.is_empty() && matches!(self.state, State::Idle)
    }

    /// The socket, if the connection's next turn is sure to begin with a read that can be batched.
    #[inline]
    pub fn reader(&self) -> Option<RawFd> {
        let is_idle = matches!(self.state, State::Idle) && !self.is_closing && !self.is_held();
        let is_drained = self.input.is_empty() && self.planning.offloaded.is_none();
        self.stream.bare_socket().filter(|_| is_idle && self.is_readable && is_drained)
    }

    /// The socket, if nothing is queued for it, so that its next write can be batched.
    #[inline]
    pub fn writer(&self) -> Option<RawFd> {
        self.stream.bare_socket().filter(|_| self.output.is_empty() && !self.output.is_stalled)
    }

    /// Ends a block or a pause. If the peer closed meanwhile, the next read finds that again.
    pub fn resume(&mut self) {
        self.state = State::Idle;
        self.is_interrupted = false;
        self.is_readable |= self.input_ended_at.take().is_some();
    }

    /// Whether its GET is held, and must now be released because more input, or the end of the input,
    /// has come. It is true only once for each wait.
    #[inline]
    pub fn take_interruption(&mut self) -> bool {
        matches!(self.state, State::Blocked(Blocked { ends_at_input: true, .. }, _))
            && (!self.input.is_empty() || self.input_ended_at.is_some())
            && !std::mem::replace(&mut self.is_interrupted, true)
    }

    /// Whether it left at least `grace` milliseconds ago, and is blocked in WAIT or the like.
    pub fn has_abandoned_wait(&self, now: i64, grace: i64) -> bool {
        matches!(self.state, State::Blocked(..))
            && self.input_ended_at.is_some_and(|ended| now - ended >= grace)
            && self.planning.client.activity.blocked.get() > 0
    }

    /// Whether the `timeout` setting has run out. Blocked and paused clients, subscribers, monitors
    /// and replicas are exempt.
    pub fn has_timed_out(&self, config: &Config, now: i64) -> bool {
        let exempt = CallerFlags::SUBSCRIBED | CallerFlags::MONITOR | CallerFlags::REPLICA;
        let idle = now - self.planning.client.activity.last_active.get() as i64;
        config.timeout != 0
            && idle > config.timeout as i64 * 1000
            && matches!(self.state, State::Idle)
            && (self.output.pending_replies() == 0 || self.output.is_stalled)
            && !self.planning.caller.flags.intersects(exempt)
    }
}
