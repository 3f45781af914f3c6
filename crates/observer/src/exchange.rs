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
    /// Of a blocking collective: its team's context, and a hash of its types for the ranks to compare.
    pub collective: Option<(u64, u64)>,
    /// The receives that have completed within the call, each with its request if it had one.
    pub received: Vec<(Message, Option<u32>)>,
    pub has_failed: bool,
}

pub fn start() {
    Observer::Check.turn_on();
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

/// The hash of the types of a collective on `context`, or 0.
pub fn collective_types(context: u64) -> u64 {
    with_innermost(|call| call.collective.take_if(|(own, _)| *own == context)).map_or(0, |(_, types)| types)
}

/// Says that the call is about to return an error.
pub fn fail() {
    with_innermost(|call| Some(std::mem::replace(&mut call.has_failed, true)));
}

pub(crate) fn handle(event: &Event<'_>) {
    if let Event::Received { message, request } = *event {
        with_innermost(|call| Some(*call.received.push_mut((message, request))));
    }
}

fn with_innermost<R>(action: impl FnOnce(&mut Exchange) -> Option<R>) -> Option<R> {
    if Observer::Check.is_on() { CALLS.with(|calls| action(calls.borrow_mut().last_mut()?)) } else { None }
}
