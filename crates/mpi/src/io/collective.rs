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
    match ErrorClass::with_number(worst >> 32) {
        Some(ErrorClass::Success) | None => Ok((value, std::array::from_fn(|index| words[index]))),
        Some(class) => {
            Err(Error::new(class, format_args!("rank {} failed: {}", worst as u32, class.meaning())))
        }
    }
}

/// A collective access. It begins once every rank has planned it, and so has finished the one before.
pub(super) async fn run_together(team: &Team, transfer: Result<Transfer>) -> Result<Status> {
    if team.size() == 1 && !transfer.as_ref().is_ok_and(|transfer| transfer.aggregate == Policy::Always) {
        return transfer?.run();
    }
    let facts = transfer.as_ref().map_or([0; _], Transfer::facts);
    let (transfer, [descends, fine, scattered, first, end]) = agree(team, transfer, facts).await?;
    let span = !first..end;
    if transfer.access.direction == Direction::Write && scattered == 1 && span.len() >= LONG_WRITE {
        let mut total = [transfer.range.len()];
        combine(team, Operator::Sum, &mut total).await?;
        if total == [span.len()] && team.rank() == 0 {
            transfer.storage.expect_writes(span.clone());
        }
    }
    let aggregates = transfer.aggregate == Policy::Always || transfer.aggregate == Policy::Auto && fine == 1;
    if descends == 1 || !aggregates {
        return transfer.run();
    }
    // An aggregator's failure is a failure of those whose data it holds.
    let (len, []) = agree(team, transfer.exchange(team, span.start).await, []).await?;
    transfer.finish(len)
}

impl Transfer {
    /// Whether it descends, has fine runs, and has several; the complement of its first place, and its end.
    fn facts(&self) -> [usize; 5] {
        if self.range.is_empty() {
            return [0; _];
        }
        let Footprint { span, runs, ascends } = self.view.footprint(&self.range);
        let fine = runs > 2 && self.range.len() / runs < FINE[self.access.direction as usize];
        [(!ascends).into(), fine.into(), (runs > 1).into(), !span.start, span.end]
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
struct Notice {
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
    /// As a client: a notice for each rank, the strides of all, and room for data that is not contiguous.
    told: Vec<Notice>,
    strides: Vec<Stride>,
    packed: Vec<u8>,
    /// As an aggregator: each rank's notice, and its strides and data in the order of the ranks.
    heard: Vec<Notice>,
    orders: Vec<Stride>,
    cargo: Vec<u8>,
    window: Window,
    failure: Option<Error>,
}

impl<'a> Exchange<'a> {
    fn new(transfer: &'a Transfer, team: &'a Team, rest: Range<usize>) -> Self {
        let [told, heard] = [(); 2].map(|()| vec![Notice::zeroed(); team.size()]);
        let (strides, packed, orders, cargo) = Default::default();
        Self {
            transfer,
            team,
            rest,
            told,
            strides,
            packed,
            heard,
            orders,
            cargo,
            window: Window::default(),
            failure: None,
        }
    }

    /// Serves the windows around place `first`, and returns the first place after them that anyone needs.
    async fn round(&mut self, first: usize) -> Result<usize> {
        let Transfer { data, range, access, .. } = self.transfer;
        let part = self.divide(first);
        let (offset, len) = (part.start - range.start.min(part.start), part.len());
        let (send, recv) = (lend(&mut self.told), lend(&mut self.heard));
        let [send, recv] = [send, recv].map(|all| Blocks::Even { all, each: size_of::<Notice>() });
        perform(self.team, Call::Alltoall { send: Some(send), recv }).await?;

        let total = |of: fn(&Notice) -> usize| self.heard.iter().map(of).sum();
        let (strides, bytes) = (total(|notice| notice.strides), total(|notice| notice.bytes));
        self.orders.resize(strides, Stride::zeroed());
        let stride_bytes = |notice: &Notice| notice.strides * size_of::<Stride>();
        let mut sends = shares(&lend(&mut self.strides), &self.told, stride_bytes);
        let mut recvs = shares(&lend(&mut self.orders), &self.heard, stride_bytes);
        let own = match data.contiguous() {
            // SAFETY: the part lies in the memory that the access was lent.
            Some(base) => unsafe { Buffer::bytes(base.wrapping_add(offset), len) },
            None => lend(grown(&mut self.packed, len)),
        };
        let mut ours = shares(&own, &self.told, |notice| notice.bytes);
        let mut theirs = shares(&lend(grown(&mut self.cargo, bytes)), &self.heard, |notice| notice.bytes);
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
        Ok(self.heard.iter().map(|notice| notice.next).fold(NOWHERE, usize::min))
    }

    /// Takes this rank's bytes in the windows around place `first`, and lists their strides by aggregator.
    fn divide(&mut self, first: usize) -> Range<usize> {
        let Transfer { view, hints, .. } = self.transfer;
        let (start, round) = (self.rest.start, hints.buffer_size * hints.aggregators);
        self.strides.clear();
        self.told.fill(Notice::zeroed());
        for aggregator in 0..hints.aggregators {
            let end = (first - first % round).saturating_add((aggregator + 1) * hints.buffer_size);
            if self.rest.is_empty() || view.place(self.rest.start) >= end {
                continue;
            }
            let part = self.rest.start..view.reaching(self.rest.clone(), end);
            let before = self.strides.len();
            view.for_each_stride(&part, |stride| self.strides.push(stride));
            // Aggregators are spread evenly over the ranks, and so over the nodes.
            let notice = &mut self.told[aggregator * self.team.size() / hints.aggregators];
            (notice.strides, notice.bytes) = (self.strides.len() - before, part.len());
            self.rest.start = part.end;
        }
        let next = if self.rest.is_empty() { NOWHERE } else { view.place(self.rest.start) };
        self.told.iter_mut().for_each(|notice| notice.next = next);
        start..self.rest.start
    }

    /// Reads or writes this rank's window. `packed` has the memory of each rank that has data there.
    fn serve(&mut self, packed: &[(usize, Buffer)]) {
        if self.orders.is_empty() || self.failure.is_some() {
            return;
        }
        let mut orders = self.orders.as_slice();
        let mut take =
            |rank: usize| orders.split_off(..self.heard[rank].strides).expect("the orders of every rank");
        let clients: Vec<_> = packed.iter().map(|(rank, buffer)| (take(*rank), buffer.base())).collect();
        self.failure = self.window.serve(self.transfer, &self.orders, &clients).err();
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
    /// `clients` divides `orders`, and gives the address of each share's packed data.
    fn serve(
        &mut self,
        transfer: &Transfer,
        orders: &[Stride],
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
            storage.read_padded(span.start, bytes)?;
            copy(bytes);
            return Ok(());
        }
        let unit = self.mark(orders, &span);
        let (bytes, marks) = (self.room.at(span.start, span.len()), &self.marks[..span.len() / unit]);
        let has_holes = marks.contains(&0);
        storage.writing(span.clone(), || {
            let sieves = has_holes && storage.may_sieve();
            if sieves {
                storage.read_padded(span.start, bytes)?;
            }
            copy(bytes);
            if sieves || !has_holes {
                return storage.write(span.start, bytes);
            }
            let mut at = 0;
            marks.chunk_by(u8::eq).try_for_each(|run| {
                let first = at;
                at += run.len() * unit;
                if run[0] == 0 { Ok(()) } else { storage.write(span.start + first, &bytes[first..at]) }
            })
        })
    }

    /// Marks what `orders` cover of `span`, and returns the bytes that a mark stands for. Adding up their sizes
    /// would not do, since ranks may write the same bytes.
    fn mark(&mut self, orders: &[Stride], span: &Range<usize>) -> usize {
        let bits = |stride: &Stride| {
            (stride.place as usize - span.start)
                | stride.block
                | if stride.count > 1 { stride.step as usize } else { 0 }
        };
        let shift = orders.iter().map(bits).fold(0, |all, bits| all | bits).trailing_zeros();
        let marks = grown(&mut self.marks, span.len() >> shift);
        marks.fill(0);
        self.ones.resize(self.ones.len().max(marks.len()), 1);
        for &Stride { place, count, step, block } in orders {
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

/// Cuts contiguous memory into a share for each rank whose notice gives it a length.
fn shares(whole: &Buffer, notices: &[Notice], len_of: impl Fn(&Notice) -> usize) -> Vec<(usize, Buffer)> {
    let mut offset = 0;
    let share = |(rank, len): (usize, usize)| {
        offset += len;
        assert!(offset <= whole.len());
        // SAFETY: the share lies within the whole.
        (rank, unsafe { Buffer::bytes(whole.base().add(offset - len), len) })
    };
    notices.iter().map(len_of).enumerate().filter(|(_, len)| *len > 0).map(share).collect()
}

/// The caller leaves `items` alone, and in place, for as long as it uses the buffer.
fn lend<T: Pod>(items: &mut [T]) -> Buffer {
    // SAFETY: any bytes are valid items, and every caller in this file keeps the rule above.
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
