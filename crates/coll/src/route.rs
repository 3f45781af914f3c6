//! Takes a call to the algorithms that suit its team.

use std::future::poll_fn;
use std::task::Poll;

use crate::buffers::copy;
use crate::network::{Boxed, until};
use crate::note::Note;
use crate::party::Party;
use crate::shared::{self, Board};
use crate::tiers::{self, Shape};
use crate::{Call, Difference, Error, Result, Team, Ticket, check, inter, message};

/// Brings a call as near its end as it can come now, if all it needs is a flat algorithm on its node's board,
/// and it has the turn there. That allocates nothing.
#[inline(never)]
pub(crate) fn advance(team: &Team, ticket: &Ticket, call: &Call, spins: u32) -> Option<Poll<Result>> {
    let (board, turn) = (team.board.get()?.as_deref()?, ticket.turn?);
    if !board.is_enough() || !board.is_turn(turn) {
        return None;
    }
    let poll = shared::advance(board, call, None, spins)?;
    if poll.is_ready() {
        board.pass_turn(turn);
    }
    Some(poll)
}

/// Performs any call, or the rest of one that has been advanced.
pub(crate) async fn perform(team: &Team, ticket: Ticket, call: &Call) -> Result {
    if let Call::Neighbors { sends, recvs } = call
        && !team.network().settings().check
    {
        return message::linear::neighbors(Party::new(team, ticket.tag, call.note()), sends, recvs).await;
    }
    let direct =
        poll_fn(|_| advance(team, &ticket, call, 0).map_or(Poll::Ready(None), |poll| poll.map(Some)));
    match direct.await {
        Some(result) => result,
        None => in_turn(team, ticket, call).await,
    }
}

/// Performs a call among the ranks of `party`: on `board` if they have one and it serves, else by messages.
pub(crate) fn within<'a>(party: Party<'a>, board: Option<&'a Board>, call: &'a Call) -> Boxed<'a> {
    match board {
        Some(board) if board.serves(call) => Box::pin(shared::perform(party, board, call)),
        _ => message::perform(party, call),
    }
}

fn in_turn<'a>(team: &'a Team, ticket: Ticket, call: &'a Call) -> Boxed<'a> {
    Box::pin(async move {
        if team.remote().is_some() {
            // The groups name the root differently, and may pass different lengths.
            return checked(Party::new(team, ticket.tag, Note::new(call.kind(), 0)), None, call).await;
        }
        let party = Party::new(team, ticket.tag, call.note());
        let first = party.settings().shared_after as u64;
        let Some(turn) = ticket.turn.filter(|&turn| turn >= first) else {
            return checked(party, None, call).await;
        };
        if turn == first {
            set_up_board(party, turn).await?;
        }
        let Some(board) = until(|| team.board.get()).await else { return checked(party, None, call).await };
        until(|| board.is_turn(turn).then_some(())).await;
        let result = checked(party, Some(board), call).await;
        board.pass_turn(turn);
        result
    })
}

async fn set_up_board(party: Party<'_>, turn: u64) -> Result {
    let agreed = match Shape::of(party.team) {
        Shape::Node => Box::pin(Board::agree(party, turn)).await,
        Shape::Tiered(tiers) => Box::pin(Board::agree(tiers.node(party), turn)).await,
        Shape::Flat => Ok(None),
    };
    let (board, result) = match agreed {
        Ok(board) => (board, Ok(())),
        Err(error) => (None, Err(error)),
    };
    party.team.board.get_or_init(|| board);
    result
}

async fn checked(party: Party<'_>, board: Option<&Board>, call: &Call) -> Result {
    if party.settings().check {
        Box::pin(check::compare(party, call)).await?;
    }
    if party.team.remote().is_none()
        && let Some((sent, expected)) = call.own_mismatch(party.rank)
    {
        return Err(Error::new([party.rank; 2], Difference::Length([expected, sent])));
    }
    match call.operands() {
        Some((send, recv, _)) if call.needs_packing() => {
            let (input, output) = (party.scratch(send.len()), party.scratch(recv.len()));
            copy(&input, send);
            by_shape(party, board, &call.with_operands(&input, &output)).await?;
            if party.rank > 0 || !matches!(call, Call::Scan { inclusive: false, .. }) {
                copy(recv, &output);
            }
            Ok(())
        }
        _ => by_shape(party, board, call).await,
    }
}

fn by_shape<'a>(party: Party<'a>, board: Option<&'a Board>, call: &'a Call) -> Boxed<'a> {
    if party.team.remote().is_some() {
        return Box::pin(inter::perform(party, call));
    }
    match Shape::of(party.team) {
        Shape::Node => within(party, board, call),
        Shape::Tiered(tiers) if tiers::serve(call) => Box::pin(tiers.perform(party, board, call)),
        Shape::Tiered(_) | Shape::Flat => message::perform(party, call),
    }
}
