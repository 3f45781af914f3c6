//! Teams, and the active sets that came before them.

use std::collections::HashMap;
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use dunlin_coll::{Call, Members};
use dunlin_engine::{Context, Peer};
use dunlin_observer::span;
use dunlin_runtime::Blocked;
use parking_lot::Mutex;

use crate::setup::World;
use crate::{OrFail, context, setup};

const NUM_CONTEXTS: i64 = 1;

/// `shmem_team_t`: a small number for a predefined team, or the address of another.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub(crate) struct TeamHandle(usize);

/// `shmem_team_config_t`.
#[repr(C)]
pub(crate) struct Config {
    num_contexts: i32,
}

pub(crate) struct Team {
    pub coll: dunlin_coll::Team,
    /// The contexts made from it. They end with it.
    #[allow(clippy::vec_box, reason = "their addresses are their handles")]
    pub contexts: Mutex<Vec<Box<context::Context>>>,
    id: Context,
    /// How many splits it has had. All members count alike, so they agree on a child's id without a message.
    splits: AtomicU64,
    /// What the program asked for. Contexts are limited only by memory.
    num_contexts: i32,
}

/// A team for each active set that this PE has been in.
pub(crate) struct ActiveSets {
    /// The usual one, which takes no lock to find. Unless threads may use both at once, the world team stands in:
    /// collectives that alternate between two teams are half again as slow.
    everyone: Team,
    is_apart: AtomicBool,
    others: Mutex<HashMap<[i32; 3], Box<Team>>>,
}

/// The configuration of a new team, which of its fields count, and where the handle goes.
type Wish = (*mut Config, i64, *mut TeamHandle);

impl TeamHandle {
    pub(crate) const INVALID: Self = Self(0);
    pub(crate) const WORLD: Self = Self(1);
    const SHARED: Self = Self(2);

    /// `None` for `SHMEM_TEAM_INVALID`.
    #[inline]
    pub(crate) unsafe fn get<'a>(self, routine: &str) -> Option<&'a Team> {
        match self {
            Self::INVALID => None,
            Self::WORLD => Some(&setup::world(routine).all),
            Self::SHARED => Some(&setup::world(routine).shared),
            // SAFETY: the caller's handle, of a team that has not been destroyed.
            Self(address) => Some(unsafe { &*ptr::with_exposed_provenance(address) }),
        }
    }

    fn of(team: &Team) -> Self {
        Self(ptr::from_ref(team).expose_provenance())
    }
}

impl Team {
    /// This PE must be a member.
    pub(crate) fn new(members: Members, id: Context, num_contexts: i32) -> Self {
        let rank = members.rank_of(me()).expect("a member");
        let coll = dunlin_coll::Team::new(members, rank, id);
        Self { coll, contexts: Mutex::default(), id, splits: AtomicU64::new(0), num_contexts }
    }

    #[inline]
    pub(crate) fn rank(&self) -> usize {
        self.coll.rank()
    }

    #[inline]
    pub(crate) fn size(&self) -> usize {
        self.coll.size()
    }

    #[inline]
    pub(crate) fn peer(&self, pe: i32) -> Option<Peer> {
        ((pe as usize) < self.size()).then(|| self.coll.members().peer(pe as usize))
    }

    #[inline(always)]
    pub(crate) fn run(&self, routine: &'static str, call: &Call) {
        // The team adds the awaited PEs to the deadlock report.
        self.coll.run_as(&|| Blocked::new(routine, ""), call).or_fail(routine);
    }

    #[inline]
    pub(crate) fn barrier(&self, routine: &'static str) {
        self.run(routine, &Call::Barrier);
    }

    /// The PEs `start`, `start + stride` and so on, if there are `size` different ones.
    fn select(&self, start: i32, stride: i32, size: i32) -> Option<Members> {
        let pe = |index: i32| i64::from(start) + i64::from(stride) * i64::from(index);
        let exists = |pe: i64| (0..self.size() as i64).contains(&pe);
        let is_valid = size > 0 && (stride != 0 || size == 1) && exists(pe(0)) && exists(pe(size - 1));
        is_valid.then(|| self.coll.members().select((0..size).map(|index| pe(index) as usize)))
    }

    /// Makes the team of `members`, if this PE is among them. Every PE of this team calls it.
    unsafe fn split(&self, members: Members, (config, mask, handle): Wish) {
        let id = self.id.derive([self.splits.fetch_add(1, Relaxed), members.peer(0).0.into()]);
        if members.rank_of(me()).is_none() {
            return;
        }
        // SAFETY: the caller's pointers.
        unsafe {
            let num_contexts =
                config.as_ref().filter(|_| mask & NUM_CONTEXTS != 0).map_or(0, |config| config.num_contexts);
            let team = Box::new(Self::new(members, id, num_contexts));
            *handle = TeamHandle::of(setup::world("shmem_team_split").teams.lock().push_mut(team));
        }
    }
}

impl ActiveSets {
    pub(crate) fn new(world: &Team, id: Context) -> Self {
        Self {
            everyone: Team::new(world.coll.members().clone(), id, 0),
            is_apart: AtomicBool::new(false),
            others: Mutex::default(),
        }
    }

    /// Collective over `world`. Tells whether this PE's threads may make calls at once.
    pub(crate) fn agree_on_threads(&self, world: &Team, has_threads: bool) {
        let mut any = [has_threads.into()];
        world.coll.allreduce("shmem_init", &mut any, u64::max).or_fail("shmem_init");
        self.is_apart.store(any[0] != 0, Relaxed);
    }

    #[inline(never)]
    fn other(&self, start: i32, log_stride: i32, size: i32) -> TeamHandle {
        let key = [start, if size == 1 { 0 } else { log_stride }, size];
        let mut others = self.others.lock();
        TeamHandle::of(others.entry(key).or_insert_with(|| {
            let members =
                (0..31).contains(&key[1]).then(|| self.everyone.select(start, 1 << key[1], size)).flatten();
            let set = format_args!(
                "the active set with PE_start {start}, logPE_stride {log_stride} and PE_size {size}"
            );
            match members {
                None => fail!("a collective", "{set} does not fit the job's {} PEs", self.everyone.size()),
                Some(members) if members.rank_of(me()).is_none() => {
                    fail!("a collective", "this PE is not in {set}")
                }
                Some(members) => {
                    let id = self.everyone.id.derive([(start as u64) << 8 | key[1] as u64, size as u64]);
                    Box::new(Team::new(members, id, 0))
                }
            }
        }))
    }
}

#[inline]
pub(crate) fn active_set(start: i32, log_stride: i32, size: i32) -> TeamHandle {
    let World { all, active_sets: sets, .. } = setup::world("a collective");
    if (start, log_stride, size) == (0, 0, setup::n_pes()) {
        return TeamHandle::of(if sets.is_apart.load(Relaxed) { &sets.everyone } else { all });
    }
    sets.other(start, log_stride, size)
}

pub(crate) unsafe fn my_pe(team: TeamHandle) -> i32 {
    // SAFETY: the caller's handle.
    unsafe { team.get("shmem_team_my_pe") }.map_or(-1, |team| team.rank() as i32)
}

pub(crate) unsafe fn n_pes(team: TeamHandle) -> i32 {
    // SAFETY: the caller's handle.
    unsafe { team.get("shmem_team_n_pes") }.map_or(-1, |team| team.size() as i32)
}

pub(crate) unsafe fn get_config(team: TeamHandle, mask: i64, config: *mut Config) -> i32 {
    // SAFETY: the caller's handle and pointer.
    match unsafe { (team.get("shmem_team_get_config"), config.as_mut()) } {
        (Some(_), _) if mask & NUM_CONTEXTS == 0 => 0,
        (Some(team), Some(config)) => {
            config.num_contexts = team.num_contexts;
            0
        }
        _ => 1,
    }
}

pub(crate) unsafe fn translate_pe(from: TeamHandle, pe: i32, to: TeamHandle) -> i32 {
    // SAFETY: the caller's handles.
    let [from, to] = [from, to].map(|team| unsafe { team.get("shmem_team_translate_pe") });
    from.zip(to).and_then(|(from, to)| to.coll.members().rank_of(from.peer(pe)?)).map_or(-1, |pe| pe as i32)
}

pub(crate) unsafe fn split_strided(
    parent: TeamHandle,
    start: i32,
    stride: i32,
    size: i32,
    config: *mut Config,
    mask: i64,
    handle: *mut TeamHandle,
) -> i32 {
    // SAFETY: the caller's handle and pointers.
    unsafe {
        *handle = TeamHandle::INVALID;
        let Some(parent) = parent.get("shmem_team_split_strided") else { return 1 };
        let Some(members) = parent.select(start, stride, size) else { return 1 };
        parent.split(members, (config, mask, handle));
        let _span = span!("shmem_team_split_strided");
        parent.barrier("shmem_team_split_strided");
    }
    0
}

/// The PEs fill a grid row by row; the last row may be short.
pub(crate) unsafe fn split_2d(parent: TeamHandle, xrange: i32, x_axis: Wish, y_axis: Wish) -> i32 {
    // SAFETY: the caller's handle and pointers.
    unsafe {
        (*x_axis.2, *y_axis.2) = (TeamHandle::INVALID, TeamHandle::INVALID);
        let Some(parent) = parent.get("shmem_team_split_2d").filter(|_| xrange > 0) else { return 1 };
        let (width, members) = (xrange as usize, parent.coll.members());
        let column = parent.rank() % width;
        let row = parent.rank() - column;
        parent.split(members.select(row..parent.size().min(row + width)), x_axis);
        parent.split(members.select((column..parent.size()).step_by(width)), y_axis);
        let _span = span!("shmem_team_split_2d");
        parent.barrier("shmem_team_split_2d");
    }
    0
}

pub(crate) fn destroy(handle: TeamHandle) {
    const ROUTINE: &str = "shmem_team_destroy";
    if handle == TeamHandle::INVALID {
        return;
    }
    let mut teams = setup::world(ROUTINE).teams.lock();
    let Some(index) = teams.iter().rposition(|team| TeamHandle::of(team) == handle) else {
        fail!(ROUTINE, "the team is a predefined one, or has been destroyed before")
    };
    let team = teams.swap_remove(index);
    drop(teams);
    context::destroy_all(&team);
}

fn me() -> Peer {
    Peer(setup::my_pe() as u32)
}
