//! Connecting the processes that a launcher started.
//!
//! Rank 0 directs the run. Every other rank connects to it, hands the connection to a rank process
//! of its own, and waits for that process to end.

use std::collections::VecDeque;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::time::{Duration, Instant};
use std::{env, io, thread};

use serde::de::DeserializeOwned;
use socket2::{Domain, SockRef, Socket, TcpKeepalive, Type};

use super::handshake::{Answer, Challenge, Greeting, Identity, LineReader, new_challenge};
use super::launcher::Launch;
use crate::child::{Caller, POLL_INTERVAL, Process, Role, check_system, write_line};
use crate::cuda::GpuError;
use crate::replay::error::ReplayError;

/// A launcher starts its processes within seconds of each other, even from a slow file system.
const TIMEOUT: Duration = Duration::from_secs(60);

/// For one attempt to connect, and for the challenge that follows.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(3);

/// With more unfinished handshakes than this, rank 0 drops the oldest. A real rank then tries again.
const MAX_PENDING: usize = 256;

/// After this much silence the kernel probes the peer, and repeats that at the same interval. So a
/// machine that loses power or its network is noticed, and frees the others' GPUs.
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(5);

/// Rank 0's connections to the launcher's other ranks. The default has none, for a run without a launcher.
#[derive(Debug, Default)]
pub struct Rendezvous {
    pub(super) launcher: Option<&'static str>,
    /// From rank 1 on.
    pub(super) peers: Vec<TcpStream>,
}

impl Rendezvous {
    /// Connects to the other processes, if `torchrun`, `mpirun` or `srun` started this one.
    ///
    /// Only rank 0 gets a value. Any other rank serves rank 0 until the run is over, and then gets `None`.
    /// `warn` is told if anyone on the network could join.
    pub fn join(caller: Caller<'_>, warn: &dyn Fn(&str)) -> Result<Option<Self>, ReplayError> {
        let Some(launch) = Launch::read(|name| env::var(name).ok())? else { return Ok(Some(Self::default())) };
        check_system()?;
        let deadline = Deadline { end: Instant::now() + TIMEOUT, is_cancelled: caller.is_cancelled };
        let Launch { launcher, host, port, .. } = &launch;
        let failed = |error: io::Error| match error.kind() {
            io::ErrorKind::Interrupted => GpuError::Cancelled(String::new()).into(),
            _ => ReplayError::Ranks(format!(
                "rank {} under {launcher} could not connect with the others at {host}, port {port}: {error}. \
                 MASTER_ADDR names rank 0's machine, and DEBUBBLE_PORT another port",
                launch.rank
            )),
        };
        if launch.rank > 0 {
            // However the rank process ends, rank 0 reports it. A failing status here would make the
            // launcher kill rank 0 first.
            Process::run_for_peer(caller, Role::NcclRanks, connect(&launch, deadline).map_err(failed)?)?;
            return Ok(None);
        }
        if launch.loopback().is_none() && launch.secret.is_empty() {
            warn(&format!(
                "rank 0 listens on port {port} of every interface, where anyone can join as a rank. \
                 Give all ranks the same DEBUBBLE_SECRET to prevent that"
            ));
        }
        let peers = listen(&launch).and_then(|listener| accept_ranks(&listener, &launch, deadline)).map_err(failed)?;
        Ok(Some(Self { launcher: Some(launcher), peers }))
    }
}

#[derive(Clone, Copy)]
struct Deadline<'a> {
    end: Instant,
    is_cancelled: &'a dyn Fn() -> bool,
}

impl Deadline<'_> {
    /// Sleeps briefly. False means that the time is up.
    fn pause(self) -> io::Result<bool> {
        if (self.is_cancelled)() {
            return Err(io::ErrorKind::Interrupted.into());
        }
        thread::sleep(POLL_INTERVAL);
        Ok(Instant::now() < self.end)
    }
}

fn identity(launch: &Launch) -> Identity {
    Identity { debubble: env!("CARGO_PKG_VERSION").into(), job: launch.job, rank: launch.rank, size: launch.size }
}

/// Readies a connection whose handshake is over for the run.
fn finish_handshake(stream: TcpStream) -> io::Result<TcpStream> {
    let keepalive = TcpKeepalive::new().with_time(KEEPALIVE_INTERVAL).with_interval(KEEPALIVE_INTERVAL);
    SockRef::from(&stream).set_tcp_keepalive(&keepalive)?;
    stream.set_nodelay(true)?;
    stream.set_nonblocking(false)?;
    Ok(stream)
}

/// On loopback if rank 0's address is there. Otherwise on every interface, for IPv4 and IPv6 alike.
fn listen(launch: &Launch) -> io::Result<TcpListener> {
    let bind = |address: SocketAddr| {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        socket.set_reuse_address(true)?;
        if address.is_ipv6() {
            socket.set_only_v6(false)?;
        }
        socket.bind(&address.into())?;
        socket.listen(MAX_PENDING as i32)?;
        io::Result::Ok(socket.into())
    };
    match launch.loopback() {
        Some(address) => bind((address, launch.port).into()),
        // A machine may have IPv6 turned off.
        None => bind((Ipv6Addr::UNSPECIFIED, launch.port).into())
            .or_else(|_| bind((Ipv4Addr::UNSPECIFIED, launch.port).into())),
    }
}

/// A connection that has been sent its challenge.
struct Pending {
    stream: TcpStream,
    challenge: Challenge,
    reader: LineReader,
}

impl Pending {
    fn new(stream: TcpStream) -> io::Result<Self> {
        let challenge = new_challenge()?;
        stream.set_nonblocking(true)?;
        write_line(&stream, &challenge)?;
        Ok(Self { stream, challenge, reader: LineReader::default() })
    }
}

/// Waits for ranks 1 and up. It never waits on one connection, and drops any that is not such a rank.
fn accept_ranks(listener: &TcpListener, launch: &Launch, deadline: Deadline<'_>) -> io::Result<Vec<TcpStream>> {
    listener.set_nonblocking(true)?;
    let mut peers: Vec<Option<TcpStream>> = (1..launch.size).map(|_| None).collect();
    let (mut pending, mut last_refusal) = (VecDeque::new(), String::new());
    while let Some(missing) = peers.iter().position(Option::is_none) {
        if !deadline.pause()? {
            return Err(io::Error::other(format!("rank {} did not connect in time{last_refusal}", missing + 1)));
        }
        pending.extend(listener.incoming().take(MAX_PENDING).map_while(Result::ok).flat_map(Pending::new));
        pending.drain(..pending.len().saturating_sub(MAX_PENDING));
        for mut connection in std::mem::take(&mut pending) {
            let greeting: Greeting = match connection.reader.poll(&connection.stream) {
                Ok(Some(greeting)) => greeting,
                Ok(None) => {
                    pending.push_back(connection);
                    continue;
                }
                Err(_) => continue,
            };
            if let Some(reason) = refusal(&greeting, connection.challenge, launch, &peers) {
                last_refusal = format!(" (a connection was refused: {reason})");
                _ = write_line(&connection.stream, &Answer::Refused { reason });
            } else if write_line(&connection.stream, &greeting.accept(&launch.secret, connection.challenge)).is_ok() {
                peers[greeting.identity.rank - 1] = finish_handshake(connection.stream).ok();
            }
        }
    }
    Ok(peers.into_iter().flatten().collect())
}

fn refusal(greeting: &Greeting, challenge: Challenge, launch: &Launch, peers: &[Option<TcpStream>]) -> Option<String> {
    let (ours, theirs) = (identity(launch), &greeting.identity);
    let rank = theirs.rank;
    match peers.get(rank.wrapping_sub(1)) {
        _ if !greeting.is_authentic(&launch.secret, challenge) => {
            Some(format!("rank {rank} and rank 0 differ in DEBUBBLE_SECRET"))
        }
        _ if theirs.debubble != ours.debubble => {
            Some(format!("rank {rank} runs debubble {}, and rank 0 runs {}", theirs.debubble, ours.debubble))
        }
        Some(None) if (theirs.job, theirs.size) == (ours.job, ours.size) => None,
        _ => Some(format!("rank {rank} of {} belongs to another job than this rank 0", theirs.size)),
    }
}

/// Tries until rank 0 accepts or refuses this rank.
fn connect(launch: &Launch, deadline: Deadline<'_>) -> io::Result<TcpStream> {
    loop {
        let error = match open_connection(launch).and_then(|stream| greet(stream, launch, deadline)) {
            Ok(stream) => return Ok(stream),
            Err(error) => error,
        };
        let is_final = matches!(error.kind(), io::ErrorKind::PermissionDenied | io::ErrorKind::Interrupted);
        if is_final || !deadline.pause()? {
            return Err(error);
        }
    }
}

fn open_connection(launch: &Launch) -> io::Result<TcpStream> {
    let mut result = Err(io::Error::other("the name has no address"));
    for address in (&*launch.host, launch.port).to_socket_addrs()? {
        result = result.or_else(|_| TcpStream::connect_timeout(&address, ATTEMPT_TIMEOUT));
    }
    result
}

fn greet(stream: TcpStream, launch: &Launch, deadline: Deadline<'_>) -> io::Result<TcpStream> {
    stream.set_nonblocking(true)?;
    let challenge = receive(&stream, Deadline { end: Instant::now() + ATTEMPT_TIMEOUT, ..deadline })?;
    let greeting = Greeting::new(identity(launch), &launch.secret, challenge)?;
    write_line(&stream, &greeting)?;
    // Rank 0 may have accepted this connection already, and would refuse a second one. So there is no early retry.
    let reason = match receive(&stream, deadline)? {
        Answer::Accepted { proof } if greeting.is_accepted_by(&proof, &launch.secret, challenge) => {
            return finish_handshake(stream);
        }
        Answer::Accepted { .. } => "what listens there does not know DEBUBBLE_SECRET".into(),
        Answer::Refused { reason } => reason,
    };
    Err(io::Error::new(io::ErrorKind::PermissionDenied, reason))
}

fn receive<T: DeserializeOwned>(stream: &TcpStream, deadline: Deadline<'_>) -> io::Result<T> {
    let mut reader = LineReader::default();
    loop {
        match reader.poll(stream)? {
            Some(message) => return Ok(message),
            None if deadline.pause()? => {}
            None => return Err(io::Error::other("what listens there does not answer")),
        }
    }
}

#[cfg(test)]
mod tests;
