//! What the launcher tells a rank: the orders of `dunlin dump`, `suspend` and `resume`, and which ranks have exited.
//! The helper thread acts on them. A rank that has left the library still does, for as long as its process lives.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use dunlin_boot::{Control, Directive, Order, Result};
use dunlin_engine::{Purpose, Transport};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde_json::{Value, json};

use crate::failure::handle_gone;
use crate::life::node;
use crate::{Guard, Peer, abort, enter, job, progress, state, summon};

/// The gap between fruitless polls of a network that is being drained.
const DRAIN_TICK: Timespec = Timespec { tv_sec: 0, tv_nsec: 300_000 };

static IS_DRAINED: AtomicBool = AtomicBool::new(false);

/// Acts on the next directive, which has come.
pub(crate) fn obey(control: &Control) -> Result<()> {
    match control.receive()? {
        Directive::Order(query @ (Order::Dump | Order::Stacks | Order::Profile)) => {
            control.answer(query, &answer(query))
        }
        Directive::Order(Order::Suspend) => suspend(control),
        Directive::Order(Order::Resume) => control.answer(Order::Resume, &Value::Null),
        Directive::Gone(ranks) => {
            handle_gone(&mut enter(), &ranks);
            Ok(())
        }
    }
}

pub(crate) fn drained() {
    IS_DRAINED.store(true, Relaxed);
}

/// The answer to an order that only asks.
pub(crate) fn answer(query: Order) -> Value {
    match query {
        Order::Stacks => json!(dunlin_stack::of_all_threads()),
        Order::Profile => crate::profile::so_far(),
        _ => json!(state::snapshot()),
    }
}

/// Drains the network and keeps the engine, with every endpoint closed, until the order to resume.
fn suspend(control: &Control) -> Result<()> {
    let (mut engine, mut is_resumed) = drain(control)?;
    control.answer(Order::Suspend, &Value::Null)?;
    while !is_resumed {
        match control.receive()? {
            Directive::Order(Order::Resume) => is_resumed = true,
            Directive::Order(Order::Suspend) => control.answer(Order::Suspend, &Value::Null)?,
            Directive::Order(Order::Dump) => {
                control.answer(Order::Dump, &json!({ "error": "the rank is suspended" }))?
            }
            Directive::Order(query) => control.answer(query, &answer(query))?,
            Directive::Gone(ranks) => handle_gone(&mut engine, &ranks),
        }
    }
    engine.transport().reopen().unwrap_or_else(|cause| abort(1, &format!("cannot resume: {cause}")));
    engine.resume();
    drop(engine);
    node().wake_self();
    // Sends that were held back must leave even if the program computes.
    summon(Peer(job().rank));
    control.answer(Order::Resume, &Value::Null)
}

/// Takes part in the epoch that empties the network, and closes the endpoints. Also tells whether the order to resume
/// has come meanwhile.
fn drain(control: &Control) -> Result<(Guard, bool)> {
    let (mut has_triggered, mut is_resumed) = (false, false);
    loop {
        let mut engine = enter();
        // The root may exit before it has seen the order, and another rank then takes its place.
        if !IS_DRAINED.load(Relaxed)
            && engine.remaining_ranks().0 == Peer(job().rank)
            && !std::mem::replace(&mut has_triggered, true)
        {
            engine.trigger(Purpose::Suspend);
        }
        let moved = progress::poll(&mut engine);
        if IS_DRAINED.load(Relaxed)
            && engine.has_relayed()
            && engine.transport().flush()
            && engine.transport().close()
        {
            IS_DRAINED.store(false, Relaxed);
            return Ok((engine, is_resumed));
        }
        drop(engine);
        if moved
            || !poll(&mut [PollFd::new(control, PollFlags::IN)], Some(&DRAIN_TICK))
                .is_ok_and(|ready| ready > 0)
        {
            continue;
        }
        match control.receive()? {
            Directive::Order(query) if query.is_query() => control.answer(query, &answer(query))?,
            Directive::Order(order) => is_resumed = order == Order::Resume,
            Directive::Gone(ranks) => handle_gone(&mut enter(), &ranks),
        }
    }
}
