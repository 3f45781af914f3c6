//! `dunlin ps` and `dump` under another launcher. No agent speaks for such a job, so each rank answers for itself.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixListener;
use std::time::{Duration, Instant};

use dunlin_boot::protocol::{Answer, Question, Reply, Request, Summary};
use dunlin_boot::{handover, wire};

use crate::{boot, job, orders};

/// How long a command may keep the helper thread waiting.
const PATIENCE: Duration = Duration::from_secs(1);

pub(crate) struct Inquiries {
    listener: UnixListener,
    began: Instant,
}

impl Inquiries {
    /// A rank that cannot listen runs all the same, and is not listed.
    pub fn open() -> Option<Self> {
        if boot().control().is_some() || job().size == 1 && !dunlin_boot::is_launched() {
            return None;
        }
        let listener = handover::listen(&handover::rank_name(job().id, job().rank)).ok()?;
        listener.set_nonblocking(true).ok()?;
        Some(Self { listener, began: Instant::now() })
    }

    /// Answers one command. An error is that command's to report.
    pub fn serve(&self) -> io::Result<()> {
        let Some(client) = handover::accept(&self.listener)? else { return Ok(()) };
        client.set_read_timeout(Some(PATIENCE))?;
        client.set_write_timeout(Some(PATIENCE))?;
        let reply = match wire::receive(&client)?.0 {
            Request::Ask(Question::Describe) => Reply::Summary(self.summary()),
            Request::Ask(Question::Order(order)) if order.is_query() => {
                Reply::Answers(vec![Answer::Json(orders::answer(order).to_string())])
            }
            _ => Reply::Refused("only a job that mpiexec has started can do that".into()),
        };
        wire::send(&client, &reply, &[])
    }

    fn summary(&self) -> Summary {
        Summary {
            job: format!("{:016x}", job().id),
            pid: std::process::id(),
            host: dunlin_sys::host_name().into(),
            ranks: job().size,
            hosts: job().nodes.count(),
            seconds: self.began.elapsed().as_secs(),
            suspended: false,
            command: crate::profile::command(),
        }
    }
}

impl AsFd for Inquiries {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.listener.as_fd()
    }
}
