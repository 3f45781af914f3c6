//! Orders from the user, relayed by our launcher.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use crate::agent::Agent;
use crate::protocol::{Directive, Order, Request};
use crate::{Result, wire};

/// The orders of `dunlin dump`, `suspend` and `resume`. Its descriptor is readable when one waits.
pub struct Control {
    orders: UnixStream,
    agent: Arc<Agent>,
}

impl Control {
    pub(crate) fn new(orders: OwnedFd, agent: Arc<Agent>) -> Self {
        Self { orders: orders.into(), agent }
    }

    /// Waits for the next order or notice. An error means that the launcher is gone, and is killing this process.
    pub fn receive(&self) -> Result<Directive> {
        Ok(wire::receive(&self.orders)?.0)
    }

    /// Has the launcher print `text`, once for all the ranks that give the same.
    pub fn report(&self, text: &str) -> Result<()> {
        self.agent.tell(&Request::Report(text.into()))
    }

    /// Answers an order once it is carried out, from any thread. `{"error": "why"}` refuses it.
    pub fn answer(&self, order: Order, answer: &serde_json::Value) -> Result<()> {
        self.agent.tell(&Request::Answer { order, json: answer.to_string() })
    }
}

impl AsFd for Control {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.orders.as_fd()
    }
}
