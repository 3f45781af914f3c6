//! TCP on loopback.

use std::cell::Cell;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use dunlin_params::settings::tcp::Tcp as Settings;
use dunlin_transport::tcp::Tcp;
use dunlin_transport::{Access, Component, Membership, OtherJobs, Pace, Peer, Region, Transfer, Transport};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::job::{Job, bytes, head};

conformance!(with_defaults, |ranks| job(ranks, Settings::default()).0);
conformance!(with_low_limits_and_three_rails, |ranks| {
    job(
        ranks,
        Settings {
            fragment: 5000,
            chunk: 3000,
            backlog: 1,
            batch: 100,
            connections: 3,
            ..Settings::default()
        },
    )
    .0
});
conformance!(over_ipv6, |ranks| job(
    ranks,
    Settings { interfaces: vec!["::1".into()], ..Settings::default() }
)
.0);

type Cards = Arc<Mutex<Vec<String>>>;

thread_local!(static IS_OVERSUBSCRIBED: Cell<bool> = const { Cell::new(false) });

fn job(size: u32, settings: Settings) -> (Job<Tcp>, Cards) {
    let (id, cards) = (fastrand::u64(..), Cards::default());
    let job = Job::new((0..size).map(|rank| end((id, rank), size, id as u8, &settings, &cards)));
    publish(&job, &cards);
    (job, cards)
}

fn end((job, rank): (u64, u32), size: u32, secret: u8, settings: &Settings, cards: &Cards) -> Tcp {
    let cards = Arc::clone(cards);
    let directory = Box::new(move |rank| Ok(cards.lock().unwrap()[rank as usize].clone()));
    let membership = Membership {
        job,
        rank: Peer(rank),
        size,
        first_outsider: Peer(size),
        spans_hosts: false,
        secret: [secret; 32],
        directory,
        warn: |_| (),
        is_oversubscribed: || IS_OVERSUBSCRIBED.get(),
    };
    let mut tcp = Tcp::new(membership, settings.clone()).unwrap();
    tcp.open().unwrap();
    tcp
}

fn publish(job: &Job<Tcp>, cards: &Cards) {
    *cards.lock().unwrap() = job.ends.iter().map(|end| end.transport.card()).collect();
}

fn address(tcp: &Tcp) -> SocketAddr {
    tcp.card().rsplit([',', '/']).nth(1).unwrap().parse().unwrap()
}

fn failure(job: &mut Job<Tcp>, rank: usize) -> String {
    job.until(|job| !job.ends[rank].breaks.is_empty());
    job.ends[rank].breaks.remove(0)
}

fn is_readable(fd: impl AsFd, seconds: i64) -> bool {
    poll(&mut [PollFd::new(&fd, PollFlags::IN)], Some(&Timespec { tv_sec: seconds, tv_nsec: 0 })).unwrap()
        == 1
}

fn has_hung_up(mut stranger: &TcpStream) -> bool {
    stranger.set_nonblocking(true).unwrap();
    !stranger.read_to_end(&mut Vec::new()).is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock)
}

#[test]
fn while_ranks_outnumber_cpus_one_poll_finds_input_on_any_socket() {
    IS_OVERSUBSCRIBED.set(true);
    let (mut job, _) = job(3, Settings::default());
    [1, 2].into_iter().for_each(|from| job.signal(from, 0));
    for (number, from) in (0..200).zip([1, 2].into_iter().cycle()) {
        job.ends[0].poll();
        job.ends[from].try_send(0, head(number), &[], Pace::Now).unwrap();
        // The transport's clock can make it readable too, so a poll may come too early once.
        for _ in 0..2 {
            if job.ends[0].packets.is_empty() {
                assert!(is_readable(&job.ends[0].transport, 60));
                job.ends[0].poll();
            }
        }
        assert_eq!(job.ends[0].packets.pop().map(|packet| packet.1), Some(head(number)));
    }
}

#[test]
fn strangers_are_dropped_and_hold_nobody_up() {
    let (mut job, _) = job(2, Settings { timeout: Duration::from_millis(300), ..Settings::default() });
    let strangers: Vec<_> = (0..200)
        .map(|number| {
            let mut stranger = TcpStream::connect(address(&job.ends[1].transport)).unwrap();
            let noise = bytes(number, 300);
            let greeting = [b"dunlin\0t\x01\0\0\0\0\0\0\0", &noise[..]].concat();
            stranger.write_all([&[][..], &noise, &greeting, &greeting[..40]][number as usize % 4]).unwrap();
            stranger
        })
        .collect();
    job.signal(0, 1);
    job.until(|_| strangers.iter().all(has_hung_up));
    job.signal(1, 0);
    assert!(job.ends[1].packets.is_empty());
}

#[test]
fn a_process_without_the_secret_is_refused() {
    let (settings, cards) = (Settings::default(), Cards::default());
    let mut job = Job::new((0..2).map(|rank| end((1, rank), 2, rank as u8, &settings, &cards)));
    publish(&job, &cards);
    job.send(0, 1, head(0), &[], Pace::Now);
    assert!(failure(&mut job, 0).contains("does not accept our secret"));
    assert!(job.ends[1].packets.is_empty() && job.ends[1].breaks.is_empty());
}

/// Puts addresses ahead of the one on rank 1's card, or in its place.
fn misdirect(cards: &Cards, wrong: &[SocketAddr], keep_right: bool) {
    let card = &mut cards.lock().unwrap()[1];
    let (name, right) = card.rsplit_once(',').unwrap();
    let addresses =
        wrong.iter().map(|address| format!("{address}/9")).chain(keep_right.then(|| right.to_owned()));
    *card = format!("{name},{}", addresses.collect::<Vec<_>>().join(","));
}

/// An address that refuses connections for as long as the socket lives.
fn closed_port() -> (impl AsFd, SocketAddr) {
    use rustix::net::{AddressFamily, SocketType, bind, getsockname, socket};
    let socket = socket(AddressFamily::INET, SocketType::STREAM, None).unwrap();
    bind(&socket, &SocketAddr::from(([127, 0, 0, 1], 0))).unwrap();
    let address = getsockname(&socket).unwrap().try_into().unwrap();
    (socket, address)
}

#[test]
fn the_right_address_is_found_behind_wrong_ones() {
    let (mut job, cards) = job(3, Settings::default());
    let (silent, (_socket, closed)) = (TcpListener::bind("127.0.0.1:0").unwrap(), closed_port());
    misdirect(&cards, &[silent.local_addr().unwrap(), closed, address(&job.ends[2].transport)], true);
    job.signal(0, 1);
    assert!(job.ends[2].packets.is_empty());
}

#[test]
fn with_no_path_every_attempt_is_listed() {
    let (mut job, cards) = job(3, Settings::default());
    let ((_socket, closed), other) = (closed_port(), address(&job.ends[2].transport));
    misdirect(&cards, &[closed, other], false);
    job.send(0, 1, head(0), &[], Pace::Now);
    let text = failure(&mut job, 0);
    assert!(text.starts_with("cannot reach rank 1 on "), "{text}");
    assert!(text.contains(&format!("{closed}: connection refused")), "{text}");
    assert!(text.contains(&format!("{other}: another process answers there")), "{text}");
}

#[test]
fn a_stopped_peer_is_waited_for() {
    let (mut job, _) = job(2, Settings { timeout: Duration::from_millis(200), ..Settings::default() });
    let mut count = 0;
    // First it does not answer the call, and then its window closes.
    for pause in [600, 2500].map(Duration::from_millis) {
        let (stopped, start) = (job.ends.pop().unwrap(), Instant::now());
        job.until(|job| {
            while job.ends[0].try_send(1, head(count), &bytes(count, 30_000), Pace::Now).is_ok() {
                count += 1;
            }
            std::thread::sleep(Duration::from_millis(10));
            start.elapsed() > pause
        });
        job.ends.push(stopped);
        job.until(|job| job.ends[1].packets.len() == count as usize);
    }
    job.ends[1].expect_numbered(count as usize);
}

#[test]
fn a_peer_that_dies_is_named() {
    let (mut job, _) = job(2, Settings::default());
    job.signal(0, 1);
    job.ends.pop();
    assert!(failure(&mut job, 0).starts_with("lost the connection to rank 1 on "));
}

#[test]
fn a_peer_that_took_leave_may_exit_unless_it_came_back() {
    for comes_back in [false, true] {
        let (mut job, _) = job(2, Settings::default());
        (0..50).for_each(|number| job.send(1, 0, head(number), &bytes(number, 99_000), Pace::Batched));
        job.until(|job| job.ends[1].transport.leave());
        job.ends[0].expect_numbered(50);
        if comes_back {
            job.ends[1].transport.rejoin();
        }
        job.ends.pop();
        assert!(is_readable(&job.ends[0].transport, 10));
        while is_readable(&job.ends[0].transport, 0) {
            job.ends[0].poll();
        }
        assert_eq!(job.ends[0].breaks.len(), usize::from(comes_back));
    }
}

#[test]
fn a_put_beyond_its_key_ends_the_connection_and_writes_nothing() {
    for (offset, withdrawn, exposed_to, complaint) in [
        (1, false, 0, "outside"),
        (usize::MAX - 64, false, 0, "outside"),
        (0, true, 0, "unknown key"),
        (0, false, 2, "unknown key"),
    ] {
        let (mut job, _) = job(3, Settings::default());
        job.signal(0, 1);
        let (mut source, mut target) = ([1u8; 64], [0u8; 128]);
        let local = Region { base: source.as_mut_ptr(), len: 64 };
        // SAFETY: both arrays outlive all polling.
        unsafe {
            let owner = &mut job.ends[1].transport;
            let key = owner
                .expose(Peer(exposed_to), Region { base: target.as_mut_ptr(), len: 64 }, Access::Put)
                .unwrap();
            if withdrawn {
                owner.withdraw(Peer(0), key);
            }
            job.ends[0]
                .transport
                .transfer(Peer(1), Transfer { access: Access::Put, local, key, offset, token: 0 })
                .unwrap();
        }
        assert!(failure(&mut job, 1).contains(complaint));
        assert_eq!(target, [0; 128]);
    }
}

#[test]
fn closing_loses_nothing_and_the_job_goes_on_at_new_addresses() {
    let (mut job, cards) = job(3, Settings { backlog: 64 << 20, ..Settings::default() });
    for _ in 0..2 {
        job.signal(0, 1);
        for number in 0..100 {
            for (from, to) in [(0, 1), (1, 0)] {
                job.ends[from].try_send(to, head(number), &bytes(number, 100_000), Pace::Batched).unwrap();
            }
        }
        // This one has no connection yet.
        job.ends[0].try_send(2, head(0), &bytes(0, 9), Pace::Now).unwrap();
        job.until(|job| job.ends[0].transport.suspend());
        job.until(|job| job.ends.iter_mut().all(|end| end.transport.suspend()));
        job.ends.iter_mut().zip([100, 100, 1]).for_each(|(end, count)| end.expect_numbered(count));
        assert!(job.ends.iter().all(|end| !end.transport.card().contains(':')));

        job.ends.iter_mut().for_each(|end| end.transport.open().unwrap());
        publish(&job, &cards);
    }
}

#[test]
fn a_contact_lets_another_job_in() {
    let (mut both, _) = job(1, Settings::default());
    both.ends.extend(job(1, Settings::default()).0.ends);
    let contacts: Vec<_> = both.ends.iter_mut().map(|end| end.transport.contact()).collect();
    assert_eq!(both.ends[0].transport.add_peer(&contacts[0]), Ok(Peer(0)));
    assert_eq!(both.ends[0].transport.add_peer(&contacts[1]), Ok(Peer(1)));
    both.ends[0].transport.add_peer("tag#0$port#1").unwrap_err();

    // The one who is called can answer without the caller's contact, and learns the same number from it.
    both.signal(0, 1);
    both.ends[1].try_send(1, head(0), &[], Pace::Now).unwrap();
    both.until(|job| job.ends[0].packets.pop().is_some_and(|packet| packet.0 == Peer(1)));
    assert_eq!(both.ends[1].transport.add_peer(&contacts[0]), Ok(Peer(1)));

    // Suspending one job leaves the other's connections alone.
    both.until(|job| job.ends[0].transport.suspend());
    both.ends[0].transport.open().unwrap();
    both.signal(0, 1);
    assert_eq!(both.ends[0].transport.contact(), contacts[0]);
    both.ends.pop();
    both.until(|job| !is_readable(&job.ends[0].transport, 0));
    assert!(both.ends[0].breaks.is_empty() && both.ends[0].transport.is_lost(Peer(1)));
}

#[test]
fn the_descriptors_tell_of_input_and_of_held_sends() {
    let (mut job, _) = job(2, Settings::default());
    job.signal(0, 1);
    let alarm = job.ends[0].transport.wakeup().unwrap().flush_timer.unwrap();
    // Whether a send is held depends on how closely it follows the last.
    while !(is_readable(&*alarm, 0) && alarm.acknowledge()) {
        let _ = job.ends[0].try_send(1, head(0), &[], Pace::Batched);
    }
    job.ends[0].transport.flush();
    assert!(!alarm.acknowledge() && is_readable(&job.ends[1].transport, 10));
}

#[test]
fn ports_come_from_the_range() {
    let (_socket, taken) = closed_port();
    let first_port = usize::from(taken.port());
    let (job, _) = job(3, Settings { first_port, port_count: 200, ..Settings::default() });
    assert!(
        job.ends
            .iter()
            .all(|end| (first_port + 1..first_port + 200).contains(&address(&end.transport).port().into()))
    );

    let settings = Settings { first_port, port_count: 1, ..Settings::default() };
    let directory = Box::new(|_| Ok("".into()));
    let membership = Membership {
        job: 1,
        rank: Peer(0),
        size: 1,
        first_outsider: Peer(1),
        spans_hosts: false,
        secret: [0; 32],
        directory,
        warn: |_| (),
        is_oversubscribed: || false,
    };
    assert!(Tcp::new(membership, settings).unwrap().open().unwrap_err().contains("DUNLIN_TCP_PORT_COUNT"));
}
