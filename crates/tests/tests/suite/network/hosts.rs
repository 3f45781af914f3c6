//! TCP between hosts.

use std::time::Duration;

use dunlin_tests::{Hosts, Job, Program, prefix};
use rustix::process::{Pid, Signal, kill_process};

use super::{POINT_TO_POINT, TRAFFIC, interrupt};

pub fn traffic(hosts: &Hosts, ranks_each: usize, case: &str) -> Job {
    hosts.mpiexec(ranks_each).arg(Program::new(TRAFFIC).build()).arg(case)
}

#[test]
fn point_to_point_works_on_three_hosts_of_two_ranks() {
    let hosts = Hosts::new(3, 2);
    for program in POINT_TO_POINT {
        hosts.mpiexec(2).arg(Program::new(program).build()).run().assert_no_stderr();
    }
    let job = traffic(&hosts, 2, "everyone").set("tcp_first_port", 7000).set("tcp_port_count", 2);
    assert!(job.set("verbose", 1).run().stderr.contains("transports shm, tcp"));
}

#[test]
fn hosts_with_only_ipv6_find_each_other() {
    let hosts = Hosts::new(2, 1);
    for host in 0..2 {
        hosts
            .run(host, &format!("ip address flush dev eth0; ip address add fd77::1{host}/64 dev eth0 nodad"));
    }
    traffic(&hosts, 1, "everyone").run();
}

#[test]
fn a_dead_address_and_one_that_leads_back_are_passed_over() {
    let hosts = Hosts::new(2, 2);
    for host in 0..2 {
        hosts.run(host, "ip link add docker0 up type veth peer name other; ip link set other up; ip address add 172.17.0.1/16 dev docker0");
    }
    // Known neighbours, so that not even address resolution tells of the dead network.
    for (host, other) in [(0, 1), (1, 0)] {
        hosts.run(
            host,
            &format!("ip neighbour add {} lladdr 02:00:00:00:00:01 dev eth0", Hosts::address(other, 0)),
        );
    }
    traffic(&hosts, 1, "everyone").limit(15).run().assert_no_stderr();

    hosts.cut(1, 1);
    let outcome = traffic(&hosts, 1, "everyone").set("tcp_timeout", "5s").outcome();
    let other = if outcome.stderr.contains("cannot reach rank 1 on h1") { 1 } else { 0 };
    for text in ["cannot reach rank", "172.17.0.1:", "leads back to this host", "no answer in 5s"] {
        outcome.assert_failed_with(text);
    }
    outcome.assert_failed_with(&Hosts::address(other, 0)).assert_failed_with(&Hosts::address(other, 1));
}

#[test]
fn a_cut_link_ends_the_job_whether_busy_or_idle() {
    let hosts = Hosts::new(2, 1);
    let mut jobs = [("stream", "streaming"), ("idle", "idle")]
        .map(|(case, sign)| (traffic(&hosts, 1, case).arg("/never").limit(40).spawn(), sign));
    jobs.iter_mut().for_each(|(job, sign)| job.wait_for(sign, 2));
    hosts.cut(1, 0);
    for (job, _) in jobs {
        let outcome = job.wait();
        outcome
            .assert_failed_with("lost the connection to rank")
            .assert_failed_with("on h0")
            .assert_failed_with("on h1");
    }
}

#[test]
fn an_outage_within_the_timeout_ends_nothing() {
    let hosts = Hosts::new(2, 1);
    let stop = hosts.folder().join("stop");
    // The kernel retransmits after 6.2 s and next after 12.6 s, so the link is silent for longer than the timeout.
    let start = |case| traffic(&hosts, 1, case).arg(&stop).set("tcp_timeout", "8s").spawn();
    let (mut busy, mut idle, mut unconnected) = (start("stream"), start("idle"), start("late_contact"));
    busy.wait_for("streaming", 2);
    idle.wait_for("idle", 2);
    unconnected.wait_for("ready", 2);
    hosts.cut(1, 0);
    std::fs::write(&stop, "").unwrap();
    std::thread::sleep(Duration::from_secs(7));
    hosts.mend(1, 0);
    for outcome in [busy.wait(), unconnected.wait()] {
        assert!(outcome.status.success(), "{outcome}");
    }
    hosts.job(0, prefix().join("bin/dunlin")).args(["dump", &idle.id().to_string()]).run();
}

#[test]
fn a_stopped_rank_is_not_taken_for_dead() {
    let hosts = Hosts::new(2, 1);
    let stop = hosts.folder().join("stop");
    let mut job = traffic(&hosts, 1, "stream").arg(&stop).set("tcp_timeout", "2s").spawn();
    job.wait_for("streaming 1", 1);
    let pid = job
        .stdout()
        .lines()
        .find_map(|line| Pid::from_raw(line.strip_prefix("streaming 1 ")?.parse().ok()?))
        .unwrap();
    kill_process(pid, Signal::STOP).unwrap();
    std::thread::sleep(Duration::from_secs(12));
    kill_process(pid, Signal::CONT).unwrap();
    std::fs::write(stop, "").unwrap();
    let outcome = job.wait();
    assert!(outcome.status.success(), "{outcome}");
}

#[test]
fn unequal_rails_share_a_message_by_their_rates() {
    let hosts = Hosts::new(2, 3);
    // These rates are far below the machine's, so the shares do not depend on its load. The third rail is dead.
    hosts.run(
        0,
        "tc qdisc add dev eth0 root tbf rate 300mbit burst 256k latency 20ms
                  tc qdisc add dev eth1 root tbf rate 600mbit burst 256k latency 20ms",
    );
    hosts.cut(1, 2);
    traffic(&hosts, 1, "bandwidth").run();
    let sent = |rail| {
        hosts
            .run(0, &format!("cat /sys/class/net/eth{rail}/statistics/tx_bytes"))
            .trim()
            .parse::<f64>()
            .unwrap()
    };
    let ratio = sent(1) / sent(0);
    assert!((1.3..3.0).contains(&ratio), "the faster rail carried {ratio} times as much");
}

#[test]
fn a_suspended_job_has_no_socket_and_resumes_at_new_addresses() {
    let hosts = Hosts::new(3, 2);
    let stop = hosts.folder().join("stop");
    let job = traffic(&hosts, 2, "stream").arg(&stop).spawn();
    interrupt(
        job,
        &stop,
        || hosts.job(0, prefix().join("bin/dunlin")),
        |round| renumber(&hosts, 3, 2, round),
    );
}

/// Checks that no process has a TCP socket, and gives every interface another address.
pub fn renumber(hosts: &Hosts, count: usize, networks: usize, round: usize) {
    for host in 0..count {
        let sockets = hosts.run(host, "ss --tcp --all --numeric --processes");
        assert!(!sockets.contains("pid="), "{sockets}");
        for k in 0..networks {
            hosts.run(
                host,
                &format!(
                    "ip address flush dev eth{k}; ip address add 10.{}.{k}.{}/24 dev eth{k}",
                    80 + round,
                    host + 1
                ),
            );
        }
    }
}
