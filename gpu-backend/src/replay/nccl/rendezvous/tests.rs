//! Every socket here is on loopback, at a port that the test itself has opened.

use std::io::Write;

use super::*;

fn within(time: Duration) -> Deadline<'static> {
    Deadline { end: Instant::now() + time, is_cancelled: &|| false }
}

/// A listener, and the launch of its rank 0.
fn rank_zero(host: &str, size: usize) -> io::Result<(TcpListener, Launch)> {
    let launch = Launch { launcher: "mpirun", rank: 0, size, host: host.into(), port: 0, job: 7, secret: "s".into() };
    let listener = listen(&launch)?;
    let address = listener.local_addr()?;
    assert!(address.ip().is_loopback());
    Ok((listener, Launch { port: address.port(), ..launch }))
}

fn join_as(launch: &Launch, rank: usize) -> io::Result<TcpStream> {
    connect(&Launch { rank, ..launch.clone() }, within(TIMEOUT))
}

#[test]
fn ranks_are_sorted_and_kept_alive_over_ipv4_and_ipv6() {
    // A machine may have IPv6 turned off.
    let has_ipv6 = TcpListener::bind("[::1]:0").is_ok();
    for host in std::iter::once("127.0.0.1").chain(has_ipv6.then_some("::1")) {
        let (listener, launch) = rank_zero(host, 3).unwrap();
        thread::scope(|scope| {
            let accepting = scope.spawn(|| accept_ranks(&listener, &launch, within(TIMEOUT)).unwrap());
            let (second, first) = (join_as(&launch, 2).unwrap(), join_as(&launch, 1).unwrap());
            let peers = accepting.join().unwrap();
            let addresses: Vec<_> = peers.iter().map(|stream| stream.peer_addr().unwrap()).collect();
            assert_eq!(addresses, [first.local_addr().unwrap(), second.local_addr().unwrap()]);
            assert!([&peers[0], &first].iter().all(|stream| SockRef::from(*stream).keepalive().unwrap()));
        });
    }
}

#[test]
fn stray_connections_neither_end_nor_stall_the_rendezvous() {
    let (listener, launch) = rank_zero("127.0.0.1", 3).unwrap();
    let stray = |bytes: &[u8]| {
        let mut stream = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        stream.write_all(bytes).unwrap();
        stream
    };
    let _open = [stray(b""), stray(b"GET /\n"), stray(b"{\"identity\": "), stray(&[b'x'; 10_000])];
    thread::scope(|scope| {
        let accepting = scope.spawn(|| accept_ranks(&listener, &launch, within(TIMEOUT)).unwrap());
        let refusal = |launch: Launch, rank| join_as(&launch, rank).unwrap_err().to_string();
        assert!(refusal(Launch { secret: String::new(), ..launch.clone() }, 1).contains("DEBUBBLE_SECRET"));
        assert!(refusal(Launch { size: 8, ..launch.clone() }, 1).contains("rank 1 of 8 belongs to another job"));
        assert!(refusal(Launch { job: 8, ..launch.clone() }, 1).contains("another job"));
        let first = join_as(&launch, 1).unwrap();
        assert!([0, 1, 3].iter().all(|rank| refusal(launch.clone(), *rank).contains("another job")));
        let _second = join_as(&launch, 2).unwrap();
        assert_eq!(accepting.join().unwrap()[0].peer_addr().unwrap(), first.local_addr().unwrap());
    });
}

#[test]
fn a_rank_does_not_serve_a_listener_that_lacks_the_secret() {
    let (listener, launch) = rank_zero("127.0.0.1", 2).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| {
            let Pending { stream, challenge, .. } = Pending::new(listener.accept().unwrap().0).unwrap();
            let greeting: Greeting = receive(&stream, within(TIMEOUT)).unwrap();
            write_line(&stream, &greeting.accept("another", challenge)).unwrap();
        });
        assert!(join_as(&launch, 1).unwrap_err().to_string().contains("does not know DEBUBBLE_SECRET"));
    });
}

#[test]
fn waiting_ends_at_the_deadline_or_when_cancelled() {
    let (listener, launch) = rank_zero("127.0.0.1", 2).unwrap();
    let error = |deadline| accept_ranks(&listener, &launch, deadline).unwrap_err();
    assert_eq!(error(within(Duration::ZERO)).to_string(), "rank 1 did not connect in time");
    let cancelled = Deadline { is_cancelled: &|| true, ..within(TIMEOUT) };
    assert_eq!(error(cancelled).kind(), io::ErrorKind::Interrupted);
    let error = connect(&Launch { rank: 1, ..launch.clone() }, cancelled).unwrap_err();
    assert_eq!(error.kind(), io::ErrorKind::Interrupted);
}
