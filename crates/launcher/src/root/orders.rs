//! Giving every rank an order and gathering the answers: `dunlin dump`, `suspend` and `resume`.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use dunlin_boot::protocol::{Answer, Order, Reply};
use libc::{SIGCONT, SIGSTOP};

use crate::tree::{Asker, Down};

/// How long ranks have to describe themselves. One that takes longer is reported as silent.
const DUMP_TIMEOUT: Duration = Duration::from_secs(5);
/// How long they have to drain the network, or to reconnect.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(120);

/// The orders asked for. They are carried out one at a time.
pub(super) struct Orders {
    ranks: u32,
    waiting: VecDeque<(Option<Asker>, Order)>,
    current: Option<Pending>,
    suspended: bool,
    /// The answers to the launcher's own orders, until it takes them.
    own: Vec<(Order, Vec<Answer>)>,
    /// The ranks that have died. Their host may have too, and then nobody answers for them.
    dead: Vec<u32>,
}

struct Pending {
    /// None for an order of the launcher's own.
    asker: Option<Asker>,
    order: Order,
    answers: Vec<Option<Answer>>,
    missing: u32,
    deadline: Instant,
}

impl Orders {
    pub(super) fn new(ranks: u32) -> Self {
        Self {
            ranks,
            waiting: VecDeque::new(),
            current: None,
            suspended: false,
            own: Vec::new(),
            dead: Vec::new(),
        }
    }

    pub(super) fn is_suspended(&self) -> bool {
        self.suspended
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.current.as_ref().map(|pending| pending.deadline)
    }

    pub(super) fn take_own(&mut self) -> Vec<(Order, Vec<Answer>)> {
        std::mem::take(&mut self.own)
    }

    pub(super) fn enqueue(&mut self, asker: Option<Asker>, order: Order) {
        self.waiting.push_back((asker, order));
    }

    pub(super) fn record(&mut self, order: Order, rank: u32, answer: Answer) {
        if let Some(pending) = self.current.as_mut().filter(|pending| pending.order == order)
            && let Some(slot @ None) = pending.answers.get_mut(rank as usize)
        {
            *slot = Some(answer);
            pending.missing -= 1;
        }
    }

    pub(super) fn excuse(&mut self, ranks: &[u32]) {
        self.dead.extend(ranks);
        self.answer_for_the_dead();
    }

    fn answer_for_the_dead(&mut self) {
        if let Some(order) = self.current.as_ref().map(|pending| pending.order) {
            self.dead.clone().into_iter().for_each(|rank| self.record(order, rank, Answer::Finished));
        }
    }

    /// Concludes the current pending if it can be, and begins the next.
    pub(super) fn advance(&mut self, all_started: bool, downs: &mut Vec<Down>) {
        if let Some(pending) =
            self.current.take_if(|pending| pending.missing == 0 || pending.deadline <= Instant::now())
        {
            self.conclude(pending, downs);
        }
        while self.current.is_none()
            && let Some((asker, order)) = self.waiting.pop_front()
        {
            let refusal = match (order, self.suspended) {
                (Order::Dump | Order::Stacks | Order::Profile | Order::Suspend, true) => {
                    "the job is suspended"
                }
                (Order::Resume, false) => "the job is not suspended",
                (Order::Suspend, false) if !all_started => "not every rank has called MPI_Init",
                _ => {
                    self.begin(asker, order, downs);
                    continue;
                }
            };
            downs.extend(asker.map(|asker| Down::Reply(asker, Reply::Refused(refusal.into()))));
        }
    }

    fn begin(&mut self, asker: Option<Asker>, order: Order, downs: &mut Vec<Down>) {
        if std::mem::take(&mut self.suspended) {
            downs.push(Down::Signal(SIGCONT));
        }
        downs.push(Down::Order(order));
        let deadline = Instant::now() + if order.is_query() { DUMP_TIMEOUT } else { DRAIN_TIMEOUT };
        let answers = vec![None; self.ranks as usize];
        self.current = Some(Pending { asker, order, answers, missing: self.ranks, deadline });
        self.answer_for_the_dead();
    }

    fn conclude(&mut self, Pending { asker, order, answers, .. }: Pending, downs: &mut Vec<Down>) {
        let answers: Vec<_> = answers.into_iter().map(|answer| answer.unwrap_or(Answer::Silent)).collect();
        let Some(asker) = asker else { return self.own.push((order, answers)) };
        let objection = |(rank, answer)| Some(format!("rank {rank} {}", objection(answer)?));
        let objection = (!order.is_query()).then(|| answers.iter().enumerate().find_map(objection)).flatten();
        if order == Order::Suspend {
            self.suspended = objection.is_none();
            downs.push(if self.suspended { Down::Signal(SIGSTOP) } else { Down::Order(Order::Resume) });
        }
        downs.push(Down::Reply(asker, objection.map_or(Reply::Answers(answers), Reply::Refused)));
    }
}

/// Why this answer means that a rank has not suspended or resumed.
fn objection(answer: &Answer) -> Option<String> {
    match answer {
        Answer::Json(json) => {
            let answer: serde_json::Value = serde_json::from_str(json).ok()?;
            Some(format!("refused: {}", answer.get("error")?.as_str()?))
        }
        Answer::Finished => None,
        Answer::NotStarted => Some("has not started".into()),
        Answer::Silent => Some(format!("did not answer in {DRAIN_TIMEOUT:?}")),
    }
}
