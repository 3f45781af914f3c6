//! `dunlin ps`, `dump`, `suspend` and `resume`: talking to the user's running jobs.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use dunlin_boot::protocol::{Answer, Question, Reply, Summary};
use dunlin_boot::{Order, handover};
use dunlin_launcher::{Answers, Stacks};
use dunlin_report::Rank;
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::info::table;

/// How long a launcher has to describe its job. One that takes longer is itself stopped.
const DESCRIBE_TIMEOUT: Duration = Duration::from_secs(2);
/// Longer than the launcher waits for its ranks.
const ORDER_TIMEOUT: Duration = Duration::from_secs(300);
/// How long a rank of another launcher has to answer.
const RANK_TIMEOUT: Duration = Duration::from_secs(5);
/// How much of a job's id is shown.
const SHORT_ID: usize = 8;

struct Found {
    socket_name: String,
    summary: Summary,
    /// Under another launcher, the socket of each rank on this host. `socket_name` is then the first.
    ranks: BTreeMap<u32, String>,
}

pub fn list(as_json: bool) -> Result<String> {
    let jobs = find_all()?;
    if as_json {
        return Ok(format!("{:#}\n", json!(jobs.iter().map(|job| &job.summary).collect::<Vec<_>>())));
    }
    let row = |Found { summary, .. }: &Found| {
        let Summary { job, pid, ranks, hosts, seconds, suspended, command, .. } = summary;
        let time = format!("{}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
        let state = if *suspended { "suspended" } else { "running" };
        let command = command.replace(char::is_control, " ");
        [
            job[..SHORT_ID].into(),
            pid.to_string(),
            ranks.to_string(),
            hosts.to_string(),
            time,
            state.into(),
            command,
        ]
    };
    Ok(table(["JOB", "PID", "RANKS", "HOSTS", "TIME", "STATE", "COMMAND"], jobs.iter().map(row)))
}

pub fn dump(name: Option<&str>, as_json: bool, with_stacks: bool) -> Result<String> {
    let job = find(name)?;
    let states = query::<Rank>(&job, Order::Dump)?;
    let stacks = with_stacks.then(|| query::<Stacks>(&job, Order::Stacks)).transpose()?;
    if as_json {
        let ranks: Vec<_> = states.given.values().collect();
        let mut all = json!({ "job": job.summary, "ranks": ranks, "absent": states.absent });
        if let Some(stacks) = stacks {
            all["stacks"] = json!(stacks.given);
        }
        return Ok(format!("{all:#}\n"));
    }
    Ok(states.into_text() + &stacks.map(|stacks| format!("\n{}", stacks.into_text())).unwrap_or_default())
}

pub fn order(name: Option<&str>, order: Order) -> Result<String> {
    ask(&find(name)?, order).map(|_| String::new())
}

fn query<T: DeserializeOwned>(job: &Found, order: Order) -> Result<Answers<T>> {
    if job.ranks.is_empty() {
        return Answers::parse(ask(job, order)?);
    }
    let hear = |socket_name: &String| match handover::ask(socket_name, Question::Order(order), RANK_TIMEOUT) {
        Ok(Reply::Answers(mut answers)) => answers.pop().unwrap_or(Answer::Silent),
        _ => Answer::Silent,
    };
    let mut answers = Answers::parse(std::thread::scope(|threads| {
        let ranks = 0..job.summary.ranks;
        let asked: Vec<_> =
            ranks.map(|rank| job.ranks.get(&rank).map(|name| threads.spawn(|| hear(name)))).collect();
        asked
            .into_iter()
            .map(|thread| thread.and_then(|it| it.join().ok()).unwrap_or(Answer::Finished))
            .collect()
    }))?;
    if let Some(ranks) = answers.absent.remove("finished") {
        answers.absent.insert("not on this host", ranks);
    }
    Ok(answers)
}

fn ask(job: &Found, order: Order) -> Result<Vec<Answer>> {
    let verb = if order.is_query() { "dump".into() } else { format!("{order:?}").to_lowercase() };
    let failed = || format!("cannot {verb} job {}", &job.summary.job[..SHORT_ID]);
    match handover::ask(&job.socket_name, Question::Order(order), ORDER_TIMEOUT).with_context(failed)? {
        Reply::Answers(answers) => Ok(answers),
        Reply::Refused(reason) => bail!("{}: {reason}", failed()),
        other => bail!("{}: its launcher replied {other:?}", failed()),
    }
}

fn find(name: Option<&str>) -> Result<Found> {
    let mut jobs = find_all()?;
    if let Some(name) = name.map(|name| name.trim().to_lowercase()) {
        // A number that is a launcher's process id means that, even if another job's id begins with it.
        let by_pid = jobs.iter().any(|job| job.summary.pid.to_string() == name);
        jobs.retain(
            |Found { summary, .. }| {
                if by_pid { summary.pid.to_string() == name } else { summary.job.starts_with(&name) }
            },
        );
    }
    let such = name.map_or(String::new(), |name| format!(" that {name:?} could mean"));
    match jobs.len() {
        1 => Ok(jobs.remove(0)),
        0 => bail!("you have no job on this host{such}"),
        count => bail!("you have {count} jobs on this host{such}: name one from `dunlin ps`"),
    }
}

/// Oldest first.
fn find_all() -> Result<Vec<Found>> {
    let describe = |(socket_name, ranks): (String, _)| match handover::ask(
        &socket_name,
        Question::Describe,
        DESCRIBE_TIMEOUT,
    ) {
        // A job of no ranks only serves a process that has no launcher.
        Ok(Reply::Summary(summary)) => (summary.ranks > 0).then_some(Found { socket_name, summary, ranks }),
        Err(error)
            if matches!(error.kind(), std::io::ErrorKind::WouldBlock | std::io::ErrorKind::InvalidData) =>
        {
            eprintln!(
                "dunlin: {socket_name} does not answer; its launcher may be stopped, or of another release"
            );
            None
        }
        // It has ended since it was listed.
        _ => None,
    };
    let ours =
        handover::jobs().context("cannot list sockets")?.into_iter().map(|name| (name, BTreeMap::new()));
    let others =
        handover::ranks()?.into_iter().filter_map(|ranks| Some((ranks.values().next()?.clone(), ranks)));
    let mut jobs: Vec<_> = ours.chain(others).filter_map(describe).collect();
    jobs.sort_by_key(|job| std::cmp::Reverse(job.summary.seconds));
    Ok(jobs)
}
