//! Keeping the lines of many writers apart in one file.
//!
//! An unfinished line is shown at once, as a prompt must be, and the other writers then wait
//! until its own finishes it. If that takes too long, the line is broken for them.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use crate::tree::{Source, Stream};

/// How long, and with how many bytes, others wait for a line to be finished.
const TIMEOUT: Duration = Duration::from_secs(2);
const MOST_HELD: usize = 64 << 20;

/// Part of one writer's output: whole lines, the start of one, or, if empty, the end of the stream.
pub(super) struct Piece {
    pub source: Source,
    pub stream: Stream,
    pub bytes: Vec<u8>,
}

#[derive(Default)]
pub(super) struct Lines {
    /// The stream whose line is unfinished.
    unfinished: Option<(Source, Stream)>,
    /// Whether others need no longer wait for that line: its stream has ended, or it has taken too long.
    abandoned: bool,
    held: HashMap<Source, VecDeque<Piece>>,
    /// The writers in `held`, in the order of their turns.
    turns: VecDeque<Source>,
    held_bytes: usize,
    deadline: Option<Instant>,
}

/// Takes a piece to be written, and whether it begins a line.
pub(super) type Emit<'a> = &'a mut dyn FnMut(Piece, bool);

impl Lines {
    pub(super) fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    pub(super) fn offer(&mut self, mut piece: Piece, emit: Emit<'_>) {
        let whole = piece.bytes.iter().rposition(|byte| *byte == b'\n').map_or(0, |newline| newline + 1);
        let tail = (0 < whole && whole < piece.bytes.len())
            .then(|| Piece { bytes: piece.bytes.split_off(whole), ..piece });
        for piece in [Some(piece), tail].into_iter().flatten() {
            self.held_bytes += piece.bytes.len();
            let queue = self.held.entry(piece.source).or_insert_with(|| {
                self.turns.push_back(piece.source);
                VecDeque::new()
            });
            queue.push_back(piece);
            self.release(false, emit);
        }
    }

    /// Breaks a line that has kept others waiting too long. It is `excused` while output is not being read.
    pub(super) fn tick(&mut self, excused: bool, emit: Emit<'_>) {
        if excused {
            self.deadline = self.deadline.map(|_| Instant::now() + TIMEOUT);
        } else if self.deadline.is_some_and(|deadline| deadline <= Instant::now()) {
            self.abandoned = true;
            self.release(false, emit);
        }
    }

    /// Writes what may be written, or with `all` everything.
    pub(super) fn release(&mut self, all: bool, emit: Emit<'_>) {
        while let Some(&next) = self.turns.front() {
            let source = match self.unfinished {
                Some((holder, _)) if self.held.contains_key(&holder) => holder,
                Some(_) if !(all || self.abandoned || self.held_bytes > MOST_HELD) => {
                    self.deadline.get_or_insert_with(|| Instant::now() + TIMEOUT);
                    return;
                }
                _ => next,
            };
            let piece = self.take(source);
            if piece.bytes.is_empty() {
                self.abandoned |= self.unfinished == Some((source, piece.stream));
                continue;
            }
            if let Some((source, stream)) = self.unfinished.take_if(|(holder, _)| *holder != source) {
                emit(Piece { source, stream, bytes: vec![b'\n'] }, false);
            }
            let begins = self.unfinished.is_none();
            self.unfinished = (!piece.bytes.ends_with(b"\n")).then_some((source, piece.stream));
            self.abandoned = false;
            self.deadline.take_if(|_| begins || self.unfinished.is_none());
            emit(piece, begins);
        }
        self.deadline = None;
    }

    /// Takes a writer's oldest piece, and sends the writer to the back of the queue.
    fn take(&mut self, source: Source) -> Piece {
        let queue = self.held.get_mut(&source).expect("it has a turn");
        let piece = queue.pop_front().expect("an empty queue is removed");
        self.turns.retain(|waiting| *waiting != source);
        if queue.is_empty() {
            self.held.remove(&source);
        } else {
            self.turns.push_back(source);
        }
        self.held_bytes -= piece.bytes.len();
        piece
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(writes: &[(u32, &str)]) -> String {
        let (mut lines, mut shown) = (Lines::default(), Vec::new());
        for (rank, text) in writes {
            let piece = Piece {
                source: Source { rank: *rank, spawned: 0 },
                stream: Stream::Stdout,
                bytes: (*text).into(),
            };
            lines.offer(piece, &mut |piece, _| shown.extend(piece.bytes));
        }
        String::from_utf8(shown).unwrap()
    }

    #[test]
    fn a_prompt_shows_at_once_and_others_wait_for_its_end() {
        assert_eq!(shown(&[(0, "name? "), (1, "b\n")]), "name? ");
        assert_eq!(shown(&[(0, "a"), (1, "b\nb"), (0, "a\n"), (1, "b\n")]), "aa\nb\nbb\n");
    }

    #[test]
    fn a_writer_that_always_stops_mid_line_starves_nobody() {
        assert_eq!(shown(&[(0, "a"), (1, "b\n"), (0, "a\na")]), "aa\nb\na");
    }

    #[test]
    fn a_last_line_without_an_end_gets_one_only_if_another_follows() {
        assert_eq!(shown(&[(0, "a"), (0, ""), (1, "")]), "a");
        assert_eq!(shown(&[(0, "a"), (1, "b"), (0, "")]), "a\nb");
    }
}
