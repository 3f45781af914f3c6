//! One-sided communication (MPI 5.0, chapter 12).

use std::mem::ManuallyDrop;
use std::sync::Arc;

use dunlin_datatype::{Buffer, Element, Kernel, Operator};
use dunlin_mpi::datatype::{Datatype, Predefined};
use dunlin_mpi::op::Op;
use dunlin_mpi::win::{Flavor, Habits, LockType, Remote, Started, Win};
use dunlin_mpi::{Comm, Group, Identity, Info, Request, Result, ensure};

use crate::arg::{FromArg, FromData};
use crate::datatype::{Item, buffer};
use crate::handle::Object;
use crate::{Abi, choices, consts, kind, object};

object!(Win: Arc<Win>, Win);
choices!(LockType: LockType { LOCK_SHARED => Shared, LOCK_EXCLUSIVE => Exclusive });

/// An address, a count and a datatype.
type Data<'a> = (*mut u8, usize, &'a Datatype);

/// The same, for a call that moves bytes.
type Bytes = (*mut u8, usize, Item);

/// The datatype of one element. Of most predefined types the machine type is all that counts, and a table has that.
#[derive(Clone, Copy)]
pub struct Scalar {
    id: i64,
    is_on_host: bool,
}

impl FromArg<kind::Datatype> for Scalar {
    #[inline(always)]
    fn from_arg(id: i64) -> Result<Self> {
        Ok(Self { id, is_on_host: !dunlin_gpu::is_loaded() })
    }

    #[inline(always)]
    fn common<A: Abi>(raw: i64) -> Option<Self> {
        A::dense(raw).map(|(id, _)| Self { id: id.into(), is_on_host: true })
    }
}

impl Scalar {
    #[inline(always)]
    fn element(self) -> Option<Element> {
        Predefined::from_id(self.id as u32).filter(|&named| named != Predefined::Packed)?.element()
    }

    fn datatype(self) -> Result<&'static Datatype> {
        FromArg::<kind::Datatype>::from_arg(self.id)
    }
}

impl Object for Arc<Win> {
    fn identity(&self) -> Option<&Identity> {
        Some(Win::identity(self))
    }

    fn predefined_attr(&self, key: i32) -> Option<isize> {
        let flavor = match self.flavor() {
            Flavor::Create => consts::WIN_FLAVOR_CREATE,
            Flavor::Allocate => consts::WIN_FLAVOR_ALLOCATE,
            Flavor::Dynamic => consts::WIN_FLAVOR_DYNAMIC,
            Flavor::Shared => consts::WIN_FLAVOR_SHARED,
        };
        Some(match key {
            consts::WIN_BASE => self.part().base as isize,
            consts::WIN_SIZE => self.part().size as isize,
            consts::WIN_DISP_UNIT => self.part().disp_unit as isize,
            consts::WIN_CREATE_FLAVOR => flavor as isize,
            consts::WIN_MODEL => consts::WIN_UNIFIED as isize,
            _ => return None,
        })
    }
}

pub unsafe fn win_create<A: Abi>(
    base: *mut u8,
    size: usize,
    disp_unit: usize,
    info: Info,
    comm: &Comm,
) -> Result<Arc<Win>> {
    // SAFETY: the C caller lends this memory until it frees the window.
    unsafe { Win::create(base, size, disp_unit, &info, comm, habits::<A>()) }.inspect(allow_habits::<A>)
}

pub fn win_allocate<A: Abi>(
    size: usize,
    disp_unit: usize,
    info: Info,
    comm: &Comm,
) -> Result<(*mut u8, Arc<Win>)> {
    Win::allocate(size, disp_unit, &info, comm).inspect(allow_habits::<A>).map(|win| (win.part().base, win))
}

pub fn win_allocate_shared<A: Abi>(
    size: usize,
    disp_unit: usize,
    info: Info,
    comm: &Comm,
) -> Result<(*mut u8, Arc<Win>)> {
    Win::allocate_shared(size, disp_unit, &info, comm)
        .inspect(allow_habits::<A>)
        .map(|win| (win.part().base, win))
}

pub fn win_create_dynamic<A: Abi>(info: Info, comm: &Comm) -> Result<Arc<Win>> {
    Win::create_dynamic(&info, comm).inspect(allow_habits::<A>)
}

pub fn win_shared_query(win: &Win, rank: i32) -> Result<(usize, usize, *mut u8)> {
    win.shared_query(rank).map(|part| (part.size, part.disp_unit, part.base))
}

pub unsafe fn win_attach(win: &Win, base: *mut u8, size: usize) -> Result<()> {
    // SAFETY: the C caller lends this memory until it detaches it.
    unsafe { win.attach(base, size) }
}

pub fn win_detach(win: &Win, base: *mut u8) -> Result<()> {
    win.detach(base)
}

pub fn win_free(win: &Win) -> Result<()> {
    win.free()
}

pub fn win_get_group(win: &Win) -> Result<Group> {
    Ok(win.group().clone())
}

pub fn win_get_info(win: &Win) -> Result<Info> {
    Ok(win.info())
}

pub fn win_set_info(win: &Win, info: Info) -> Result<()> {
    win.set_info(&info);
    Ok(())
}

pub fn win_get_name(win: Option<&Win>) -> Result<String> {
    Ok(win.map_or("MPI_WIN_NULL".into(), |win| win.identity().name()))
}

pub fn win_set_name(win: &Win, name: String) -> Result<()> {
    win.identity().set_name(&name);
    Ok(())
}

#[inline(always)]
pub unsafe fn put(origin: Bytes, rank: i32, disp: usize, count: usize, item: Item, win: &Win) -> Result<()> {
    // SAFETY: the C caller's buffer.
    unsafe {
        transfer(
            origin,
            (rank, disp, count, item),
            #[inline(always)]
            |origin, remote| win.put(origin, remote),
        )
    }
}

#[inline(always)]
pub unsafe fn get(origin: Bytes, rank: i32, disp: usize, count: usize, item: Item, win: &Win) -> Result<()> {
    // SAFETY: the C caller's buffer.
    unsafe {
        transfer(
            origin,
            (rank, disp, count, item),
            #[inline(always)]
            |origin, remote| win.get(origin, remote),
        )
    }
}

pub fn rput(
    origin: Buffer,
    rank: i32,
    disp: usize,
    count: usize,
    item: Item,
    win: &Arc<Win>,
) -> Result<Request> {
    win.request(win.put(&origin, remote(rank, disp, count, item)?)?)
}

pub fn rget(
    origin: Buffer,
    rank: i32,
    disp: usize,
    count: usize,
    item: Item,
    win: &Arc<Win>,
) -> Result<Request> {
    win.request(win.get(&origin, remote(rank, disp, count, item)?)?)
}

pub unsafe fn accumulate(
    origin: Data,
    rank: i32,
    disp: usize,
    count: usize,
    datatype: &Datatype,
    op: &Op,
    win: &Win,
) -> Result<()> {
    // SAFETY: the C caller's buffer.
    unsafe { combine(Some(origin), None, (rank, disp, count, datatype), op, win) }.map(drop)
}

pub unsafe fn raccumulate(
    origin: Data,
    rank: i32,
    disp: usize,
    count: usize,
    datatype: &Datatype,
    op: &Op,
    win: &Arc<Win>,
) -> Result<Request> {
    // SAFETY: the C caller's buffer.
    win.request(unsafe { combine(Some(origin), None, (rank, disp, count, datatype), op, win) }?)
}

#[expect(clippy::too_many_arguments, reason = "those of the C call")]
pub unsafe fn get_accumulate<'a>(
    origin: impl FnOnce() -> Result<Data<'a>>,
    result: Data,
    rank: i32,
    disp: usize,
    count: usize,
    datatype: &Datatype,
    op: &Op,
    win: &Win,
) -> Result<()> {
    // SAFETY: the C caller's buffers.
    unsafe { combine(operand(origin, op)?, Some(result), (rank, disp, count, datatype), op, win) }.map(drop)
}

#[expect(clippy::too_many_arguments, reason = "those of the C call")]
pub unsafe fn rget_accumulate<'a>(
    origin: impl FnOnce() -> Result<Data<'a>>,
    result: Data,
    rank: i32,
    disp: usize,
    count: usize,
    datatype: &Datatype,
    op: &Op,
    win: &Arc<Win>,
) -> Result<Request> {
    // SAFETY: the C caller's buffers.
    win.request(unsafe {
        combine(operand(origin, op)?, Some(result), (rank, disp, count, datatype), op, win)
    }?)
}

#[inline(always)]
pub unsafe fn fetch_and_op(
    origin: *mut u8,
    result: *mut u8,
    datatype: Scalar,
    rank: i32,
    disp: usize,
    op: &Op,
    win: &Win,
) -> Result<()> {
    // No atomic instruction cares about the sign.
    // SAFETY: the C caller's buffers.
    let attempt = unsafe {
        match datatype.element().filter(|_| datatype.is_on_host) {
            Some(Element::I64 | Element::U64) => {
                try_fetch(Element::U64, [origin, result], rank, disp, op, win)
            }
            Some(Element::I32 | Element::U32) => {
                try_fetch(Element::U32, [origin, result], rank, disp, op, win)
            }
            _ => None,
        }
    };
    if attempt.is_some() {
        return Ok(());
    }
    std::hint::cold_path();
    // SAFETY: the C caller's buffers.
    unsafe { fetch_with_kernel(origin, result, datatype.datatype()?, rank, disp, op, win) }
}

#[inline(always)]
unsafe fn try_fetch(
    element: Element,
    [origin, result]: [*mut u8; 2],
    rank: i32,
    disp: usize,
    op: &Op,
    win: &Win,
) -> Option<()> {
    let (&Op::Predefined(operator), false) = (op, origin.is_null() || result.is_null()) else { return None };
    // SAFETY: the C caller's buffers.
    let buffers = ManuallyDrop::new(unsafe {
        (Buffer::bytes(origin, element.size()), Buffer::bytes(result, element.size()))
    });
    win.try_fetch_and_op(operator, element, [&buffers.0, &buffers.1], rank, disp)
}

#[inline(never)]
unsafe fn fetch_with_kernel(
    origin: *mut u8,
    result: *mut u8,
    datatype: &Datatype,
    rank: i32,
    disp: usize,
    op: &Op,
    win: &Win,
) -> Result<()> {
    let kernel = op.kernel(datatype)?;
    // SAFETY: the C caller's buffers. With `MPI_NO_OP`, the origin need not be valid.
    let (origin, result) = unsafe {
        let origin =
            if kernel.operator() == Operator::NoOp { Buffer::EMPTY } else { buffer(origin, 1, datatype)? };
        (origin, buffer(result, 1, datatype)?)
    };
    win.accumulate(&origin, Some(&result), Remote::new(rank, disp, 1, datatype)?, kernel).map(drop)
}

#[inline]
pub unsafe fn compare_and_swap(
    new: *mut u8,
    expected: *mut u8,
    result: *mut u8,
    datatype: &Datatype,
    rank: i32,
    disp: usize,
    win: &Win,
) -> Result<()> {
    if rank == dunlin_mpi::PROC_NULL {
        return Ok(());
    }
    let element = datatype.element().filter(|element| element.size() == datatype.size());
    let is_integer = element.is_some_and(|element| element.is_integer());
    let is_tolerated = || {
        matches!(element, Some(Element::F32 | Element::F64))
            && win.tolerates(Habits::OpenMpi, "MPI_Compare_and_swap on a floating-point type")
    };
    ensure!(is_integer || is_tolerated(), Type, "{datatype} is not an integer, logical or byte type");
    ensure!(!(new.is_null() || expected.is_null() || result.is_null()), Buffer, "a buffer is a null pointer");
    // SAFETY: the C caller's buffers. The operands have been read before the result is written.
    let [new, expected, result] = [new, expected, result]
        .map(|at| dunlin_gpu::place(unsafe { Buffer::bytes(at, datatype.size()) }, at));
    win.compare_and_swap(&new, &expected, &result, is_integer, rank, disp).map(drop)
}

pub fn win_fence(assert: i32, win: &Win) -> Result<()> {
    win.fence(assert & consts::MODE_NOSUCCEED != 0)
}

pub fn win_start(group: &Group, assert: i32, win: &Win) -> Result<()> {
    win.start(group, checks(assert))
}

pub fn win_complete(win: &Win) -> Result<()> {
    win.complete()
}

pub fn win_post(group: &Group, assert: i32, win: &Win) -> Result<()> {
    win.post(group, checks(assert))
}

pub fn win_wait(win: &Win) -> Result<()> {
    win.wait()
}

pub fn win_test(win: &Win) -> Result<bool> {
    win.test()
}

pub fn win_lock(kind: LockType, rank: i32, assert: i32, win: &Win) -> Result<()> {
    win.lock(kind, rank, checks(assert))
}

pub fn win_unlock(rank: i32, win: &Win) -> Result<()> {
    win.unlock(rank)
}

pub fn win_lock_all(assert: i32, win: &Win) -> Result<()> {
    win.lock_all(checks(assert))
}

pub fn win_unlock_all(win: &Win) -> Result<()> {
    win.unlock_all()
}

#[inline(always)]
pub fn win_flush(rank: i32, win: &Win) -> Result<()> {
    win.flush(Some(rank))
}

pub fn win_flush_all(win: &Win) -> Result<()> {
    win.flush(None)
}

#[inline]
pub fn win_flush_local(rank: i32, win: &Win) -> Result<()> {
    win.flush_local(Some(rank))
}

pub fn win_flush_local_all(win: &Win) -> Result<()> {
    win.flush_local(None)
}

pub fn win_sync(win: &Win) -> Result<()> {
    win.sync();
    Ok(())
}

fn habits<A: Abi>() -> Option<Habits> {
    (!A::IS_STANDARD).then_some(if A::IS_OPEN_MPI { Habits::OpenMpi } else { Habits::Mpich })
}

fn allow_habits<A: Abi>(win: &Arc<Win>) {
    habits::<A>().into_iter().for_each(|habits| win.allow(habits));
}

fn checks(assert: i32) -> bool {
    assert & consts::MODE_NOCHECK == 0
}

/// Converts both sides of a put or get. Dense types are converted inline, where the compiler sees that they are.
#[inline(always)]
unsafe fn transfer(
    (address, origin_count, origin_item): Bytes,
    (rank, disp, count, item): (i32, usize, usize, Item),
    start: impl Fn(&Buffer, Remote) -> Result<Started>,
) -> Result<()> {
    #[inline(never)]
    fn apart(convert_and_start: impl FnOnce() -> Result<Started>) -> Result<()> {
        convert_and_start().map(drop)
    }
    match (origin_item, item) {
        // No predefined type is so large that this many of it could overflow.
        (Item::Dense(origin_size), Item::Dense(size))
            if (origin_count | count) < 1 << 56 && !address.is_null() =>
        {
            // SAFETY: the C caller lends this memory.
            let origin = ManuallyDrop::new(unsafe { Buffer::bytes(address, origin_count * origin_size) });
            start(&origin, Remote::bytes(rank, disp, count * size)).map(drop)
        }
        _ => apart(move || {
            // SAFETY: the C caller lends this memory.
            let origin = unsafe { Buffer::from_data(address, origin_count, origin_item) }?;
            start(&origin, remote(rank, disp, count, item)?)
        }),
    }
}

#[inline(always)]
fn remote(rank: i32, disp: usize, count: usize, item: Item) -> Result<Remote<'static>> {
    match item {
        Item::Dense(size) => Ok(Remote::bytes(rank, disp, count.saturating_mul(size))),
        Item::Other(datatype) => Remote::new(rank, disp, count, datatype),
    }
}

/// With `MPI_NO_OP`, the origin's arguments need not be valid.
#[inline]
fn operand<'a>(origin: impl FnOnce() -> Result<Data<'a>>, op: &Op) -> Result<Option<Data<'a>>> {
    if matches!(op, Op::Predefined(Operator::NoOp)) { Ok(None) } else { origin().map(Some) }
}

#[inline(never)]
unsafe fn combine(
    origin: Option<Data>,
    result: Option<Data>,
    (rank, disp, count, datatype): (i32, usize, usize, &Datatype),
    op: &Op,
    win: &Win,
) -> Result<Started> {
    let kernel: Kernel = op.kernel(datatype)?;
    let local = |(address, count, other): Data| {
        let is_alike = other.element() == datatype.element()
            || count == 0
            || other.size() == 0
            || rank == dunlin_mpi::PROC_NULL
            || kernel.operator() == Operator::Replace
                && (other.size() * count).is_multiple_of(kernel.element().size())
                && win.tolerates(Habits::OpenMpi, "MPI_REPLACE between different types");
        ensure!(
            is_alike,
            Type,
            "{other} and the target's {datatype} are not made of the same predefined type"
        );
        // SAFETY: the C caller lends this memory.
        unsafe { buffer(address, count, other) }
    };
    let (origin, result) = (origin.map(local).transpose()?, result.map(local).transpose()?);
    let origin = origin.as_ref().unwrap_or(&Buffer::EMPTY);
    win.accumulate(origin, result.as_ref(), Remote::new(rank, disp, count, datatype)?, kernel)
}
