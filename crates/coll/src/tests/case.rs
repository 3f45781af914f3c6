//! One collective on made-up data, and a naive model of its result.

use std::sync::Arc;

use dunlin_datatype::{Buffer, Element, Kernel, Layout, Operator, Reduction};

use crate::buffers::Words;
use crate::{Blocks, Call, Kind, Root, Shares, Team};

const WORD: usize = size_of::<u64>();
const UNSET: u64 = u64::MAX;

/// All ranks of a team perform the same case.
#[derive(Clone, Copy, Debug)]
pub struct Case {
    pub kind: Kind,
    /// Words in a block; in the longest, where they differ.
    pub count: usize,
    pub root: usize,
    pub in_place: bool,
    /// Whether odd ranks leave a gap after each word, which makes their types different but equivalent.
    pub gaps: bool,
    pub op: Op,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Op {
    Sum,
    /// Composes affine maps, which does not commute.
    Compose,
    /// Rounds differently for each way to place the brackets.
    FloatSum,
}

impl Op {
    fn reduction(self) -> Reduction {
        let sum = |element| Reduction::Kernel(Kernel::new(Operator::Sum, element).unwrap());
        match self {
            Self::Sum => sum(Element::U64),
            Self::FloatSum => sum(Element::F64),
            Self::Compose => {
                Reduction::User { function: Arc::new(Words(compose)), unit: WORD, commutes: false }
            }
        }
    }

    fn apply(self, left: u64, right: u64) -> u64 {
        match self {
            Self::Sum => left.wrapping_add(right),
            Self::Compose => compose(left, right),
            Self::FloatSum => (f64::from_bits(left) + f64::from_bits(right)).to_bits(),
        }
    }

    /// Pairs the first operands until a power of two is left, and then all neighbours, level by level.
    fn fold(self, mut words: Vec<u64>) -> u64 {
        while words.len() > 1 {
            let pairs = words.len() - words.len().next_power_of_two() / 2;
            let paired = words[..2 * pairs].chunks(2).map(|pair| self.apply(pair[0], pair[1]));
            words = paired.chain(words[2 * pairs..].iter().copied()).collect();
        }
        words[0]
    }
}

/// Each word is `x -> high * x + low`.
fn compose(first: u64, second: u64) -> u64 {
    let [(a, b), (c, d)] = [first, second].map(|word| ((word >> 32) as u32 | 1, word as u32));
    u64::from(a.wrapping_mul(c)) << 32 | u64::from(b.wrapping_mul(c).wrapping_add(d))
}

/// Word `index` of what `from` has for `to`. As a float it lies between 1 and 256.
fn word(from: usize, to: usize, index: usize) -> u64 {
    let mixed = ((from << 44 | to << 28 | index) as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    ((mixed ^ mixed >> 29) >> 9) + 1f64.to_bits()
}

/// A rank's memory, perhaps with a gap after each word.
struct Cells {
    cells: Vec<u64>,
    step: usize,
    buffer: Buffer,
}

impl Cells {
    fn new(words: &[u64], gaps: bool) -> Self {
        let step = 1 + usize::from(gaps);
        let mut cells = vec![UNSET; words.len() * step];
        cells.iter_mut().step_by(step).zip(words).for_each(|(cell, word)| *cell = *word);
        let layout = Arc::new(Layout::dense(WORD).with_extent((step * WORD) as isize));
        // SAFETY: the cells stay where they are, and are read only once the call is over.
        let buffer = unsafe { Buffer::typed(cells.as_mut_ptr().cast(), words.len(), &layout) };
        Self { cells, step, buffer }
    }

    fn words(&self) -> Vec<u64> {
        assert!(
            self.step == 1 || self.cells.iter().skip(1).step_by(2).all(|&gap| gap == UNSET),
            "a gap was touched"
        );
        self.cells.iter().step_by(self.step).copied().collect()
    }
}

/// A case at one rank, ready to be performed.
pub struct Trial {
    pub call: Call,
    recv: Cells,
    _send: Cells,
    /// The start of `recv`, afterwards.
    expected: Vec<u64>,
    label: String,
}

/// The words that a rank sends, holds in its receive buffer if it works in place, and should get.
struct Data {
    send: Vec<u64>,
    in_place: Vec<u64>,
    expected: Vec<u64>,
}

impl Case {
    pub fn at(self, team: &Team) -> Trial {
        let (me, size) = (team.rank(), team.size());
        let in_place = self.in_place && (me == self.root || !self.kind.is_rooted());
        let Data { send, in_place: held, expected } = self.data(me, size);
        let gaps = self.gaps && me % 2 == 1;
        let recv = match self.kind {
            Kind::Bcast if me == self.root => Cells::new(&expected, gaps),
            _ if in_place => Cells::new(&held, gaps),
            _ => Cells::new(&vec![UNSET; expected.len()], gaps),
        };
        let send = Cells::new(&send, gaps);
        let call = self.call(me, size, (!in_place).then_some(&send.buffer), &send.buffer, &recv.buffer);
        let scatters = matches!(self.kind, Kind::Scatter | Kind::Scatterv);
        let expected = if in_place && scatters { Vec::new() } else { expected };
        Trial { call, recv, _send: send, expected, label: format!("rank {me} of {size} in {self:?}") }
    }

    /// The words in the block between two ranks, or in that of one rank if `other` is 0.
    fn len(self, rank: usize, other: usize) -> usize {
        let uneven = self.is_v();
        let shares = self.kind == Kind::ReduceScatter && self.root % 2 == 1;
        if uneven || shares { self.count * ((rank + other + 2) % 3) / 2 } else { self.count }
    }

    fn data(self, me: usize, size: usize) -> Data {
        let block = |from, to, len| (0..len).map(move |index| word(from, to, index));
        let folded = |ranks: usize, words: std::ops::Range<usize>| -> Vec<u64> {
            let operands = |index| (0..ranks).map(|rank| word(rank, 0, index)).collect();
            words.filter(|_| ranks > 0).map(|index| self.op.fold(operands(index))).collect()
        };
        let before = |rank| (0..rank).map(|rank| self.len(rank, 0)).sum::<usize>();
        let own = |len| block(me, 0, len).collect::<Vec<_>>();
        let ranks = 0..if me == self.root || !self.kind.is_rooted() { size } else { 0 };
        let (send, expected) = match self.kind {
            Kind::Barrier | Kind::Neighbors => (Vec::new(), Vec::new()),
            Kind::Bcast => (Vec::new(), block(self.root, 0, self.count).collect()),
            Kind::Gather | Kind::Gatherv | Kind::Allgather | Kind::Allgatherv => {
                let expected = ranks.clone().flat_map(|rank| block(rank, 0, self.len(rank, 0))).collect();
                let hide =
                    |rank| block(rank, 0, self.len(rank, 0)).map(move |w| if rank == me { w } else { UNSET });
                return Data {
                    send: own(self.len(me, 0)),
                    in_place: ranks.flat_map(hide).collect(),
                    expected,
                };
            }
            Kind::Scatter | Kind::Scatterv => (
                ranks.flat_map(|rank| block(self.root, rank, self.len(rank, 0))).collect(),
                block(self.root, me, self.len(me, 0)).collect(),
            ),
            Kind::Alltoall | Kind::Alltoallv => (
                ranks.clone().flat_map(|rank| block(me, rank, self.len(me, rank))).collect(),
                ranks.flat_map(|rank| block(rank, me, self.len(me, rank))).collect(),
            ),
            Kind::Reduce | Kind::Allreduce => (own(self.count), folded(ranks.len(), 0..self.count)),
            Kind::ReduceScatter => (own(before(size)), folded(size, before(me)..before(me + 1))),
            Kind::Scan => (own(self.count), folded(me + 1, 0..self.count)),
            Kind::Exscan => (own(self.count), folded(me, 0..self.count)),
        };
        Data { in_place: send.clone(), send, expected }
    }

    /// `own` is `send`, unless the rank works in place.
    fn call(self, me: usize, size: usize, own: Option<&Buffer>, send: &Buffer, recv: &Buffer) -> Call {
        let (root, op) = (Root::Rank(self.root), self.op.reduction());
        let shares = |other| match (0..3).all(|rank| self.len(rank, other) == self.count) && !self.is_v() {
            true => Shares::Even(self.count * WORD),
            false => {
                Shares::Uneven((1..=size).map(|n| (0..n).map(|r| self.len(r, other) * WORD).sum()).collect())
            }
        };
        let blocks = |all: &Buffer, other| match me == self.root || !self.kind.is_rooted() {
            true => shares(other).divide(all, size),
            false if self.is_v() => Blocks::NO_UNEVEN,
            false => Blocks::NO_EVEN,
        };
        let input = own.unwrap_or(recv).clone();
        match self.kind {
            Kind::Barrier | Kind::Neighbors => Call::Barrier,
            Kind::Bcast => Call::Bcast { buffer: recv.clone(), root },
            Kind::Gather | Kind::Gatherv => Call::Gather { send: own.cloned(), recv: blocks(recv, 0), root },
            Kind::Scatter | Kind::Scatterv => {
                Call::Scatter { send: blocks(send, 0), recv: own.map(|_| recv.clone()), root }
            }
            Kind::Allgather | Kind::Allgatherv => {
                Call::Allgather { send: own.cloned(), recv: blocks(recv, 0) }
            }
            Kind::Alltoall | Kind::Alltoallv => {
                Call::Alltoall { send: own.map(|send| blocks(send, me)), recv: blocks(recv, me) }
            }
            Kind::Reduce => Call::Reduce { send: input, recv: recv.clone(), op, root },
            Kind::Allreduce => Call::Allreduce { send: input, recv: recv.clone(), op },
            Kind::ReduceScatter => Call::ReduceScatter {
                send: input,
                recv: recv.slice(0, self.len(me, 0) * WORD),
                op,
                shares: shares(0),
            },
            Kind::Scan | Kind::Exscan => {
                Call::Scan { send: input, recv: recv.clone(), op, inclusive: self.kind == Kind::Scan }
            }
        }
    }

    fn is_v(self) -> bool {
        matches!(self.kind, Kind::Gatherv | Kind::Scatterv | Kind::Allgatherv | Kind::Alltoallv)
    }
}

impl Trial {
    pub fn verify(&self) {
        let words = self.recv.words();
        let wrong = self.expected.iter().zip(&words).position(|(expected, word)| expected != word);
        assert_eq!(wrong, None, "a wrong word at {}", self.label);
    }
}
