//! What each rank shows the others of its node.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicU64};

use crate::LONGEST_CONTACT;

/// Words that change at different times lie in different lines.
#[repr(C)]
pub struct ControlBlock {
    /// Read after every packet, and written only around a sleep.
    pub(super) asleep: Line<AtomicU32>,
    /// Written around every wait, and read once for a large message.
    waiting: Line<AtomicBool>,
    /// Likewise, but counts the calls that poll without waiting.
    tests: Line<AtomicU32>,
    pub(super) claimed_rings: Line<AtomicU64>,
    /// A bit for each mailbox that has been written to, modulo 64.
    doorbell: Line<AtomicU64>,
    /// A bit for each of the rank's bounce buffers that some rank holds.
    pub(super) drawn_buffers: Line<AtomicU64>,
    pub(super) queue_reserved: AtomicBool,
    summoned: AtomicBool,
    /// Set while the rank has no session, and may exit.
    pub(super) has_left: AtomicBool,
    pub(super) has_failed: AtomicBool,
    pub(super) cpu: AtomicU32,
    pub(super) pid: AtomicU32,
    /// The address, in that process, of a word that tells it from any other with the same id.
    pub(super) badge: AtomicU64,
    /// These two are for the processes of other jobs. The contact is padded with zeros.
    domains: [AtomicU32; 3],
    contact: [AtomicU8; LONGEST_CONTACT],
}

impl ControlBlock {
    #[inline(always)]
    pub fn is_asleep(&self) -> bool {
        self.asleep.0.load(Relaxed) != 0
    }

    #[inline(always)]
    pub(super) fn doorbell(&self) -> &AtomicU64 {
        &self.doorbell.0
    }

    /// Whether the rank is in a call that polls until it ends.
    #[inline]
    pub fn is_waiting(&self) -> bool {
        self.waiting.0.load(Relaxed)
    }

    #[inline]
    pub fn set_waiting(&self, waiting: bool) {
        self.waiting.0.store(waiting, Relaxed);
    }

    pub fn has_failed(&self) -> bool {
        self.has_failed.load(Relaxed)
    }

    pub fn has_left(&self) -> bool {
        self.has_left.load(Relaxed)
    }

    #[inline]
    pub fn tests(&self) -> u32 {
        self.tests.0.load(Relaxed)
    }

    /// Counts a test, and returns the count. Threads may lose each other's, but it still changes.
    #[inline(always)]
    pub fn count_test(&self) -> u32 {
        let tests = self.tests().wrapping_add(1);
        self.tests.0.store(tests, Relaxed);
        tests
    }

    /// The numbers of the rank's cache, NUMA node and package.
    pub fn domains(&self) -> [u32; 3] {
        self.domains.each_ref().map(|domain| domain.load(Relaxed))
    }

    pub fn set_domains(&self, domains: [u32; 3]) {
        self.domains.iter().zip(domains).for_each(|(place, domain)| place.store(domain, Relaxed));
    }

    /// The rank's [contact](crate::OtherJobs::contact), which is empty until it has dealt with another job.
    pub fn contact(&self) -> String {
        self.contact.iter().map(|byte| char::from(byte.load(Relaxed))).take_while(|&it| it != '\0').collect()
    }

    pub fn set_contact(&self, contact: &str) {
        let padded = contact.bytes().chain(std::iter::repeat(0));
        self.contact.iter().zip(padded).for_each(|(place, byte)| place.store(byte, Relaxed));
    }

    /// Asks for the rank's helper thread, and tells whether the caller must knock to wake it.
    #[inline]
    pub fn summon(&self) -> bool {
        !self.summoned.load(Relaxed) && !self.summoned.swap(true, SeqCst)
    }

    /// Takes the summons, if there is one; the next will knock again.
    pub fn answer_summons(&self) -> bool {
        self.summoned.swap(false, SeqCst)
    }
}

#[repr(C, align(128))]
pub(super) struct Line<T>(pub T);
