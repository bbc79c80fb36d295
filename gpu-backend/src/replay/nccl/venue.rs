//! Bringing together the processes that a launcher started.
//!
//! Rank 0 leads. Every other rank connects to it, hands the connection to a rank process of its
//! own, and waits for that to end.

use std::io::{self, BufReader, Read};
use std::net::{TcpListener, TcpStream, ToSocketAddrs};
use std::time::{Duration, Instant};
use std::{env, thread};

use serde::{Deserialize, Serialize};

use super::crew::spawn_rank;
use super::launcher::Launch;
use super::protocol::{read_line, write_line};
use crate::replay::ReplayError;

/// A launcher starts its processes within seconds of each other, even from a slow file system.
const TIME_OUT: Duration = Duration::from_secs(60);

const RETRY_INTERVAL: Duration = Duration::from_millis(20);

/// For one attempt to connect, and for the greeting that follows.
const ATTEMPT_TIME_OUT: Duration = Duration::from_secs(3);

const LONGEST_GREETING: u64 = 1024;

const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(Serialize, Deserialize)]
struct Greeting {
    debubble: String,
    rank: usize,
    size: usize,
}

/// The machines that ranks can run on. The default is this one alone.
#[derive(Debug, Default)]
pub struct Venue {
    pub(super) launcher: Option<&'static str>,
    /// From rank 1 on.
    pub(super) followers: Vec<TcpStream>,
}

impl Venue {
    /// Meets the other processes, if `torchrun`, `mpirun` or `srun` started this one.
    ///
    /// Only rank 0 gets a venue. On any other rank this returns `None`, once rank 0 has no more use for it.
    pub fn of_launcher() -> Result<Option<Self>, ReplayError> {
        let Some(launch) = Launch::read(|name| env::var(name).ok())? else { return Ok(Some(Self::default())) };
        let Launch { launcher, rank, host, port, .. } = &launch;
        let failed = |error: io::Error| {
            ReplayError::Ranks(format!(
                "rank {rank} under {launcher} could not meet the others at {host}, port {port}: {error}. \
                 MASTER_ADDR names rank 0's machine, and DEBUBBLE_PORT another port"
            ))
        };
        if launch.rank == 0 {
            let listener = TcpListener::bind((launch.interface(), launch.port)).map_err(failed)?;
            let followers = gather(&listener, launch.size, TIME_OUT).map_err(failed)?;
            return Ok(Some(Self { launcher: Some(launcher), followers }));
        }
        // However the rank process ends, rank 0 reports it. A failing status here would make the
        // launcher kill rank 0 first.
        _ = spawn_rank(reach(&launch).map_err(failed)?.into())?.wait();
        Ok(None)
    }
}

fn reach(launch: &Launch) -> io::Result<TcpStream> {
    let began = Instant::now();
    let connect = || {
        let mut result = Err(io::Error::other("the name has no address"));
        for address in (&*launch.host, launch.port).to_socket_addrs()? {
            result = result.or_else(|_| TcpStream::connect_timeout(&address, ATTEMPT_TIME_OUT));
        }
        result
    };
    let stream = loop {
        match connect() {
            Err(_) if began.elapsed() < TIME_OUT => thread::sleep(RETRY_INTERVAL),
            result => break result?,
        }
    };
    stream.set_nodelay(true)?;
    write_line(&stream, &Greeting { debubble: VERSION.into(), rank: launch.rank, size: launch.size })?;
    Ok(stream)
}

/// Waits for ranks 1 to `size - 1`. Whatever else connects is dropped.
fn gather(listener: &TcpListener, size: usize, time_out: Duration) -> io::Result<Vec<TcpStream>> {
    listener.set_nonblocking(true)?;
    let began = Instant::now();
    let mut followers: Vec<Option<TcpStream>> = (1..size).map(|_| None).collect();
    while let Some(missing) = followers.iter().position(Option::is_none) {
        if began.elapsed() > time_out {
            return Err(io::Error::other(format!("rank {} did not come in {time_out:?}", missing + 1)));
        }
        let Ok((stream, _)) = listener.accept() else {
            thread::sleep(RETRY_INTERVAL);
            continue;
        };
        let Ok(Greeting { debubble, rank, size: its_size }) = hear_greeting(&stream) else { continue };
        if debubble != VERSION {
            return Err(io::Error::other(format!("rank {rank} runs debubble {debubble}, and rank 0 {VERSION}")));
        }
        match followers.get_mut(rank.wrapping_sub(1)) {
            Some(place @ None) if its_size == size => *place = Some(stream),
            _ => return Err(io::Error::other(format!("a rank {rank} of {its_size} came from another job"))),
        }
    }
    Ok(followers.into_iter().flatten().collect())
}

/// Nothing follows a greeting until an order is given, so no more than it is read.
fn hear_greeting(stream: &TcpStream) -> io::Result<Greeting> {
    stream.set_nonblocking(false)?;
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(ATTEMPT_TIME_OUT))?;
    let greeting = read_line(&mut BufReader::new(stream.take(LONGEST_GREETING)))?;
    stream.set_read_timeout(None)?;
    Ok(greeting)
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    fn listen() -> (TcpListener, impl Fn(usize, usize) -> TcpStream) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        (listener, move |rank, size| {
            reach(&Launch { launcher: "mpirun", rank, size, host: "127.0.0.1".into(), port }).unwrap()
        })
    }

    #[test]
    fn followers_are_put_in_order_of_rank_and_a_stranger_is_dropped() {
        let (listener, come) = listen();
        TcpStream::connect(listener.local_addr().unwrap()).unwrap().write_all(b"GET /\n").unwrap();
        let (second, first) = (come(2, 3), come(1, 3));
        let gathered = gather(&listener, 3, TIME_OUT).unwrap();
        let peers: Vec<_> = gathered.iter().map(|stream| stream.peer_addr().unwrap()).collect();
        assert_eq!(peers, [first.local_addr().unwrap(), second.local_addr().unwrap()]);
    }

    #[test]
    fn a_missing_rank_and_one_of_another_job_are_named() {
        let (listener, come) = listen();
        assert!(gather(&listener, 2, Duration::ZERO).unwrap_err().to_string().contains("rank 1 did not come"));
        let _stray = come(1, 8);
        assert!(gather(&listener, 2, TIME_OUT).unwrap_err().to_string().contains("rank 1 of 8"));
    }
}
