//! Two-phase collective access.
//!
//! The file is cut into aligned windows of one buffer each, which are dealt to the aggregators in turn. In a
//! round, each aggregator serves one window: ranks send it the strides that they have there, data moves as
//! messages, and it makes one system call. Rounds in which nobody has data are skipped. An aggregator
//! needs memory for one window, its strides and its packed data, however large the access is.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use dunlin_coll::{Blocks, Call, Team};
use dunlin_datatype::{Buffer, Element, Kernel, Operator, Reduction, Stride};
use dunlin_params::settings::io::Policy;
use smallvec::SmallVec;

use super::Direction;
use super::access::Transfer;
use super::room::{Room, grown};
use super::storage::LONG_WRITE;
use super::view::Footprint;
use crate::{Error, ErrorClass, Result, Status};

/// By direction: shorter runs are aggregated. A write costs more than a read, above all for parts of pages.
const FINE: [usize; 2] = [32 << 10, 128 << 10];
/// Stands for the place of a rank's next byte when it has none.
const NOWHERE: usize = usize::MAX;

/// Waits for all ranks, and fails if any has. It also finds the greatest of each of their `facts`.
pub(super) async fn agree<T, const N: usize>(
    team: &Team,
    outcome: Result<T>,
    facts: [usize; N],
) -> Result<(T, [usize; N])> {
    let own = outcome.as_ref().err().map_or(0, |error| (error.class() as usize) << 32 | team.rank());
    let mut words = SmallVec::<[usize; 8]>::from_slice(&facts);
    words.push(own);
    combine(team, Operator::Max, &mut words).await?;
    let (value, worst) = (outcome?, words[N]);
    failure_on(worst as u32, worst >> 32).map(|()| (value, std::array::from_fn(|index| words[index])))
}

/// What other ranks report when `rank` has met the error class numbered `class`, unless that is success.
pub(super) fn failure_on(rank: u32, class: usize) -> Result<()> {
    match ErrorClass::with_number(class) {
        Some(ErrorClass::Success) | None => Ok(()),
        Some(class) => Err(Error::new(class, format_args!("rank {rank} failed: {}", class.meaning()))),
    }
}

/// A collective access. It begins once every rank has called it, and fails on every rank or on none.
pub(super) async fn run_together(team: &Team, transfer: Result<Transfer>) -> Result<Status> {
    if team.size() == 1 && !transfer.as_ref().is_ok_and(|transfer| transfer.aggregate == Policy::Always) {
        return transfer?.run();
    }
    let facts = transfer.as_ref().map_or([0; _], Transfer::facts);
    let (transfer, [descends, longest, fine, scattered, first, end]) = agree(team, transfer, facts).await?;
    let (span, direction) = (!first..end, transfer.access.direction);
    if direction == Direction::Write && scattered == 1 && span.len() >= LONG_WRITE {
        let mut total = [transfer.range.len()];
        combine(team, Operator::Sum, &mut total).await?;
        if total == [span.len()] && team.rank() == 0 {
            transfer.storage.expect_writes(span.clone());
        }
    }
    // A request to a server costs a round trip, so there short pieces that lie side by side are joined too.
    let joins = !transfer.hints.is_local
        && (1..FINE[direction as usize]).contains(&longest)
        && span.len() <= longest * team.size();
    let aggregates = match transfer.aggregate {
        Policy::Auto => fine == 1 || joins,
        policy => policy == Policy::Always,
    };
    let outcome = match descends == 0 && aggregates {
        true => transfer.exchange(team, span.start).await.and_then(|len| transfer.finish(len)),
        false => transfer.run(),
    };
    conclude(team, outcome).await
}

/// Ends a collective access, in which this rank had `outcome`.
pub(super) async fn conclude(team: &Team, outcome: Result<Status>) -> Result<Status> {
    agree(team, outcome, []).await.map(|(status, [])| status)
}

impl Transfer {
    /// Whether it descends; its length; whether it has fine runs, and several; the complement of its first place,
    /// and its end.
    fn facts(&self) -> [usize; 6] {
        if self.range.is_empty() {
            return [0; _];
        }
        let Footprint { span, runs, ascends } = self.view.footprint(&self.range);
        let fine = runs > 2 && self.range.len() / runs < FINE[self.access.direction as usize];
        [(!ascends).into(), self.range.len(), fine.into(), (runs > 1).into(), !span.start, span.end]
    }

    /// Runs the rounds from place `next` on, and returns the bytes read or written. After a failure it goes on
    /// serving the other ranks to the end.
    async fn exchange(&self, team: &Team, mut next: usize) -> Result<usize> {
        let range =
            if self.access.direction == Direction::Read { self.existing() } else { Ok(self.range.clone()) };
        let mut exchange = Exchange::new(self, team, range.clone().unwrap_or_default());
        while next != NOWHERE {
            next = exchange.round(next).await?;
        }
        exchange.failure.map_or_else(|| Ok(range?.len()), Err)
    }
}

/// What a rank tells each other at the start of a round.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Header {
    /// What it has in the receiver's window.
    strides: usize,
    bytes: usize,
    /// The place of its first byte after this round.
    next: usize,
}

/// One rank's state through the rounds.
struct Exchange<'a> {
    transfer: &'a Transfer,
    team: &'a Team,
    /// The bytes of the stream that no round has taken yet.
    rest: Range<usize>,
    /// As a client: a header for each rank, the strides of all, and room for data that is not contiguous.
    sent: Vec<Header>,
    strides: Vec<Stride>,
    packed: Vec<u8>,
    /// As an aggregator: each rank's header, and its strides and data in the order of the ranks.
    received: Vec<Header>,
    requested: Vec<Stride>,
    payload: Vec<u8>,
    window: Window,
    failure: Option<Error>,
}

impl<'a> Exchange<'a> {
    fn new(transfer: &'a Transfer, team: &'a Team, rest: Range<usize>) -> Self {
        let [sent, received] = [(); 2].map(|()| vec![Header::zeroed(); team.size()]);
        let (strides, packed, requested, payload) = Default::default();
        Self {
            transfer,
            team,
            rest,
            sent,
            strides,
            packed,
            received,
            requested,
            payload,
            window: Window::default(),
            failure: None,
        }
    }

    /// Serves the windows around place `first`, and returns the first place after them that anyone needs.
    async fn round(&mut self, first: usize) -> Result<usize> {
        let Transfer { data, range, access, .. } = self.transfer;
        let part = self.divide(first);
        let (offset, len) = (part.start - range.start.min(part.start), part.len());
        let (send, recv) = (lend(&mut self.sent), lend(&mut self.received));
        let [send, recv] = [send, recv].map(|all| Blocks::Even { all, each: size_of::<Header>() });
        perform(self.team, Call::Alltoall { send: Some(send), recv }).await?;

        let total = |of: fn(&Header) -> usize| self.received.iter().map(of).sum();
        let (strides, bytes) = (total(|header| header.strides), total(|header| header.bytes));
        self.requested.resize(strides, Stride::zeroed());
        let stride_bytes = |header: &Header| header.strides * size_of::<Stride>();
        let mut sends = shares(&lend(&mut self.strides), &self.sent, stride_bytes);
        let mut recvs = shares(&lend(&mut self.requested), &self.received, stride_bytes);
        let own = match data.contiguous() {
            // SAFETY: the part lies in the memory that the access was lent.
            Some(base) => unsafe { Buffer::bytes(base.wrapping_add(offset), len) },
            None => lend(grown(&mut self.packed, len)),
        };
        let mut ours = shares(&own, &self.sent, |header| header.bytes);
        let mut theirs =
            shares(&lend(grown(&mut self.payload, bytes)), &self.received, |header| header.bytes);
        // An aggregator's own data stays where it is.
        let me = self.team.rank();
        let kept = ours.extract_if(.., |(rank, _)| *rank == me).next();
        let mut sources = theirs.clone();
        theirs.retain(|(rank, _)| *rank != me);
        if let (Some(source), Some(kept)) = (sources.iter_mut().find(|(rank, _)| *rank == me), kept) {
            *source = kept;
        }

        let staged = data.contiguous().is_none();
        if access.direction == Direction::Write {
            if staged {
                own.copy_range(0, data, offset, len);
            }
            sends.extend(ours);
            recvs.extend(theirs);
            perform(self.team, Call::Neighbors { sends, recvs }).await?;
            self.serve(&sources);
        } else {
            perform(self.team, Call::Neighbors { sends, recvs }).await?;
            self.serve(&sources);
            perform(self.team, Call::Neighbors { sends: theirs, recvs: ours }).await?;
            if staged {
                data.copy_range(offset, &own, 0, len);
            }
        }
        Ok(self.received.iter().map(|header| header.next).fold(NOWHERE, usize::min))
    }

    /// Takes this rank's bytes in the windows around place `first`, and lists their strides by aggregator.
    fn divide(&mut self, first: usize) -> Range<usize> {
        let Transfer { view, hints, .. } = self.transfer;
        let (start, round) = (self.rest.start, hints.buffer_size * hints.aggregators);
        self.strides.clear();
        self.sent.fill(Header::zeroed());
        for aggregator in 0..hints.aggregators {
            let end = (first - first % round).saturating_add((aggregator + 1) * hints.buffer_size);
            if self.rest.is_empty() || view.place(self.rest.start) >= end {
                continue;
            }
            let part = self.rest.start..view.reaching(self.rest.clone(), end);
            let before = self.strides.len();
            view.for_each_stride(&part, |stride| self.strides.push(stride));
            // Aggregators are spread evenly over the ranks, and so over the nodes.
            let header = &mut self.sent[aggregator * self.team.size() / hints.aggregators];
            (header.strides, header.bytes) = (self.strides.len() - before, part.len());
            self.rest.start = part.end;
        }
        let next = if self.rest.is_empty() { NOWHERE } else { view.place(self.rest.start) };
        self.sent.iter_mut().for_each(|header| header.next = next);
        start..self.rest.start
    }

    /// Reads or writes this rank's window. `packed` has the memory of each rank that has data there.
    fn serve(&mut self, packed: &[(usize, Buffer)]) {
        if self.requested.is_empty() || self.failure.is_some() {
            return;
        }
        let mut requested = self.requested.as_slice();
        let mut take = |rank: usize| {
            requested.split_off(..self.received[rank].strides).expect("the strides of every rank")
        };
        let clients: Vec<_> = packed.iter().map(|(rank, buffer)| (take(*rank), buffer.base())).collect();
        self.failure = self.window.serve(self.transfer, &self.requested, &clients).err();
    }
}

/// An aggregator's copy of a part of the file.
#[derive(Default)]
struct Window {
    room: Room,
    /// A byte for each unit of the window, and a row of ones to mark it with.
    marks: Vec<u8>,
    ones: Vec<u8>,
}

impl Window {
    /// `clients` divides `requested`, and gives the address of each share's packed data.
    fn serve(
        &mut self,
        transfer: &Transfer,
        requested: &[Stride],
        clients: &[(&[Stride], *mut u8)],
    ) -> Result<()> {
        let start = clients.iter().map(|(strides, _)| strides[0].place).fold(isize::MAX, isize::min);
        let end = clients.iter().map(|(strides, _)| strides[strides.len() - 1].end()).fold(0, isize::max);
        let (storage, span) = (&transfer.storage, start as usize..end as usize);
        let copy = |bytes: &mut [u8]| {
            let base = bytes.as_mut_ptr().wrapping_sub(span.start);
            for &(strides, mut packed) in clients {
                for stride in strides {
                    // SAFETY: a client's strides ascend, so they lie in the span; its data is as long as they.
                    unsafe {
                        match transfer.access.direction {
                            Direction::Read => stride.pack(base, packed),
                            Direction::Write => stride.unpack(base, packed),
                        }
                        packed = packed.add(stride.size());
                    }
                }
            }
        };
        if transfer.access.direction == Direction::Read {
            let bytes = self.room.at(span.start, span.len());
            storage.refresh()?;
            storage.read_padded(span.start, bytes)?;
            copy(bytes);
            return Ok(());
        }
        let unit = self.mark(requested, &span);
        let (bytes, marks) = (self.room.at(span.start, span.len()), &self.marks[..span.len() / unit]);
        copy(bytes);
        if !marks.contains(&0) {
            return storage.writing(span.clone(), || storage.write(span.start, bytes));
        }
        // The holes are closed up in the copy, and left alone in the file.
        let (mut runs, mut at, mut packed) = (Vec::new(), 0, 0);
        for alike in marks.chunk_by(u8::eq) {
            let len = alike.len() * unit;
            if alike[0] != 0 {
                bytes.copy_within(at..at + len, packed);
                runs.push(span.start + at..span.start + at + len);
                packed += len;
            }
            at += len;
        }
        let maps = transfer.hints.maps(runs.len(), span.len());
        storage.writing(span, || storage.write_runs(&runs, &bytes[..packed], maps))
    }

    /// Marks what `requested` cover of `span`, and returns the bytes that a mark stands for. Adding up their sizes
    /// would not do, since ranks may write the same bytes.
    fn mark(&mut self, requested: &[Stride], span: &Range<usize>) -> usize {
        let bits = |stride: &Stride| {
            (stride.place as usize - span.start)
                | stride.block
                | if stride.count > 1 { stride.step as usize } else { 0 }
        };
        let shift = requested.iter().map(bits).fold(0, |all, bits| all | bits).trailing_zeros();
        let marks = grown(&mut self.marks, span.len() >> shift);
        marks.fill(0);
        self.ones.resize(self.ones.len().max(marks.len()), 1);
        for &Stride { place, count, step, block } in requested {
            let scaled = Stride {
                place: (place - span.start as isize) >> shift,
                count,
                step: step >> shift,
                block: block >> shift,
            };
            // SAFETY: the stride lies in the span and ascends, so it is no longer than the marks or the ones.
            unsafe { scaled.unpack(marks.as_mut_ptr(), self.ones.as_ptr()) };
        }
        1 << shift
    }
}

/// Cuts contiguous memory into a share for each rank whose header gives it a length.
fn shares(whole: &Buffer, headers: &[Header], len_of: impl Fn(&Header) -> usize) -> Vec<(usize, Buffer)> {
    let mut offset = 0;
    let share = |(rank, len): (usize, usize)| {
        offset += len;
        assert!(offset <= whole.len());
        // SAFETY: the share lies within the whole.
        (rank, unsafe { Buffer::bytes(whole.base().add(offset - len), len) })
    };
    headers.iter().map(len_of).enumerate().filter(|(_, len)| *len > 0).map(share).collect()
}

/// The caller leaves `items` alone, and in place, for as long as it uses the buffer.
pub(super) fn lend<T: Pod>(items: &mut [T]) -> Buffer {
    // SAFETY: any bytes are valid items, and every caller keeps the rule above.
    unsafe { Buffer::bytes(items.as_mut_ptr().cast(), size_of_val(items)) }
}

async fn combine(team: &Team, operator: Operator, words: &mut [usize]) -> Result<()> {
    let op = Reduction::Kernel(Kernel::new(operator, Element::U64).expect("an operator on integers"));
    let buffer = lend(words);
    perform(team, Call::Allreduce { send: buffer.clone(), recv: buffer, op }).await
}

async fn perform(team: &Team, call: Call) -> Result<()> {
    Ok(team.perform(team.ticket(&call), &call).await?)
}
