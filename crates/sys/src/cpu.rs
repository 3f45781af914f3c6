//! Sets of CPUs, and the calling thread's affinity.

use std::ffi::c_ulong;
use std::{fmt, io};

use serde::{Deserialize, Serialize};

/// The most CPUs that a host may have. Linux allows 8,192.
pub const MOST_CPUS: usize = 1 << 16;

const BITS: usize = c_ulong::BITS as usize;

/// A set of CPUs, by the kernel's numbers. It prints in the kernel's list form, such as `0-3,8`.
///
/// The words are an affinity mask whose last word is not zero.
#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct CpuSet(Vec<c_ulong>);

impl CpuSet {
    /// The CPUs that the calling thread may run on.
    pub fn allowed() -> Self {
        // The kernel refuses a mask that is shorter than its own.
        let lengths = std::iter::successors(Some(1024), |cpus| (*cpus < MOST_CPUS).then_some(cpus * 8));
        let mut masks = lengths.filter_map(|cpus| {
            let mut words: Vec<c_ulong> = vec![0; cpus / BITS];
            // SAFETY: the kernel writes no more than the size that it is given.
            let status =
                unsafe { libc::sched_getaffinity(0, size_of_val(&*words), words.as_mut_ptr().cast()) };
            (status == 0).then(|| Self::trimmed(words))
        });
        masks.next().unwrap_or_else(|| Self::from_iter([current_cpu()]))
    }

    /// Restricts the calling thread to these CPUs. It does not allocate, so it may follow a `fork`.
    pub fn bind(&self) -> io::Result<()> {
        // SAFETY: the kernel reads no more than the size that it is given.
        match unsafe { libc::sched_setaffinity(0, size_of_val(&*self.0), self.0.as_ptr().cast()) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }

    /// Reads the kernel's list form.
    pub fn parse(list: &str) -> Option<Self> {
        let mut set = Self::default();
        for run in list.trim().split_terminator(',') {
            let (first, last) = run.split_once('-').unwrap_or((run, run));
            set.extend(first.parse().ok()?..=last.parse().ok().filter(|last| *last < MOST_CPUS)?);
        }
        Some(set)
    }

    #[inline]
    pub fn contains(&self, cpu: usize) -> bool {
        self.0.get(cpu / BITS).is_some_and(|word| word >> (cpu % BITS) & 1 != 0)
    }

    pub fn len(&self) -> usize {
        self.0.iter().map(|word| word.count_ones() as usize).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn first(&self) -> Option<usize> {
        self.iter().next()
    }

    /// The CPUs in rising order.
    pub fn iter(&self) -> impl Iterator<Item = usize> + Clone {
        self.0.iter().enumerate().flat_map(|(index, &word)| {
            let rests = std::iter::successors(Some(word), |rest| Some(rest & rest.wrapping_sub(1)));
            rests.take_while(|rest| *rest != 0).map(move |rest| index * BITS + rest.trailing_zeros() as usize)
        })
    }

    pub fn intersection(&self, other: &Self) -> Self {
        Self::trimmed(self.0.iter().zip(&other.0).map(|(ours, theirs)| ours & theirs).collect())
    }

    pub fn difference(&self, other: &Self) -> Self {
        let theirs = other.0.iter().chain(std::iter::repeat(&0));
        Self::trimmed(self.0.iter().zip(theirs).map(|(ours, theirs)| ours & !theirs).collect())
    }

    pub fn is_subset(&self, other: &Self) -> bool {
        self.difference(other).is_empty()
    }

    /// The CPUs that are in any of `sets`.
    pub fn union<'a>(sets: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut words = Vec::new();
        for set in sets {
            words.resize(words.len().max(set.0.len()), 0);
            words.iter_mut().zip(&set.0).for_each(|(ours, theirs)| *ours |= theirs);
        }
        Self(words)
    }

    fn trimmed(mut words: Vec<c_ulong>) -> Self {
        words.truncate(words.iter().rposition(|word| *word != 0).map_or(0, |last| last + 1));
        Self(words)
    }
}

impl Extend<usize> for CpuSet {
    fn extend<I: IntoIterator<Item = usize>>(&mut self, cpus: I) {
        for cpu in cpus {
            self.0.resize(self.0.len().max(cpu / BITS + 1), 0);
            self.0[cpu / BITS] |= 1 << (cpu % BITS);
        }
    }
}

impl FromIterator<usize> for CpuSet {
    fn from_iter<I: IntoIterator<Item = usize>>(cpus: I) -> Self {
        let mut set = Self::default();
        set.extend(cpus);
        set
    }
}

impl fmt::Display for CpuSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cpus: Vec<usize> = self.iter().collect();
        let runs = cpus.chunk_by(|cpu, next| cpu + 1 == *next).map(|run| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run[0].to_string(),
        });
        f.write_str(&runs.collect::<Vec<_>>().join(","))
    }
}

impl fmt::Debug for CpuSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{{{self}}}")
    }
}

/// The CPU that the calling thread is on just now.
#[inline]
pub fn current_cpu() -> usize {
    // SAFETY: it has no precondition.
    unsafe { libc::sched_getcpu() }.max(0) as usize
}

/// Moves the calling thread to `cpu`, if it may run there, and leaves it free to move on.
pub fn move_to(cpu: usize) {
    if current_cpu() == cpu {
        return;
    }
    let allowed = CpuSet::allowed();
    if allowed.contains(cpu) {
        // The move only saves the scheduler some time, so a refusal does no harm.
        let _ = CpuSet::from_iter([cpu]).bind().and_then(|()| allowed.bind());
    }
}

/// The CPUs' worth of time that the cgroup grants, if that is less than the thread's allowed CPUs.
pub fn cpu_quota() -> Option<usize> {
    let usable = std::thread::available_parallelism().ok()?.get();
    (usable < CpuSet::allowed().len()).then_some(usable)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sets_hold_cpus_beyond_1024() {
        let set = CpuSet::parse("0-2,63-64,1023-1025,8191\n").unwrap();
        assert_eq!((set.len(), set.to_string().as_str()), (9, "0-2,63-64,1023-1025,8191"));
        let low = CpuSet::from_iter(0..1024);
        assert_eq!(set.intersection(&low), CpuSet::from_iter([0, 1, 2, 63, 64, 1023]));
        assert_eq!(set.difference(&low).to_string(), "1024-1025,8191");
        assert_eq!(CpuSet::union([&set, &low]).to_string(), "0-1025,8191");
        assert!(set.difference(&set).is_empty() && !set.is_subset(&low) && set.contains(8191));
        assert_eq!(CpuSet::parse("0-4000000000"), None);
    }

    #[test]
    fn a_mask_longer_than_the_c_library_s_binds() {
        let allowed = CpuSet::allowed();
        let last = allowed.iter().last().unwrap();
        CpuSet::from_iter([last, MOST_CPUS - 1]).bind().unwrap();
        assert_eq!((CpuSet::allowed(), current_cpu()), (CpuSet::from_iter([last]), last));
        allowed.bind().unwrap();
        move_to(allowed.first().unwrap());
        assert_eq!(CpuSet::allowed(), allowed);
    }
}
