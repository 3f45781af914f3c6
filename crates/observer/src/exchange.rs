//! The checker's part of the hook: what it and the layers below hand each other within one call.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::mem::ManuallyDrop;

use crate::{Event, Message, Observer};

thread_local! {
    /// The checked calls that the thread is in, outermost first. It has no destructor, since exit handlers make calls.
    static CALLS: ManuallyDrop<RefCell<Vec<Exchange>>> = const { ManuallyDrop::new(RefCell::new(Vec::new())) };
}

#[derive(Default)]
pub struct Exchange {
    /// For the envelopes of the call's sends, in their order.
    pub signatures: VecDeque<u32>,
    /// The receives that have completed within the call, each with its request if it had one.
    pub received: Vec<(Message, Option<u32>)>,
    /// Whether the call has entered a blocking collective.
    pub has_met: bool,
    pub has_failed: bool,
}

/// Begins a call, and tells whether it is the thread's outermost.
pub fn begin(exchange: Exchange) -> bool {
    CALLS.with(|calls| {
        calls.borrow_mut().push(exchange);
        calls.borrow().len() == 1
    })
}

/// Ends the innermost call.
pub fn end() -> Exchange {
    CALLS.with(|calls| calls.borrow_mut().pop()).unwrap_or_default()
}

/// The signature for a send that is about to start, or 0.
pub fn next_signature() -> u32 {
    with_innermost(|call| call.signatures.pop_front()).unwrap_or(0)
}

/// Says that the call is about to return an error.
pub fn fail() {
    with_innermost(|call| Some(std::mem::replace(&mut call.has_failed, true)));
}

pub(crate) fn handle(event: &Event<'_>) {
    match *event {
        Event::Received { message, request } => with_innermost(|call| {
            call.received.push((message, request));
            None
        }),
        Event::Collective { .. } => with_innermost(|call| Some(std::mem::replace(&mut call.has_met, true))),
        _ => None,
    };
}

fn with_innermost<R>(action: impl FnOnce(&mut Exchange) -> Option<R>) -> Option<R> {
    if Observer::Check.is_on() { CALLS.with(|calls| action(calls.borrow_mut().last_mut()?)) } else { None }
}
