//! Jobs on libfabric, for both test programs.

use std::cell::RefCell;
use std::sync::{Arc, Mutex};

use dunlin_params::settings::ofi::Ofi as Settings;
use dunlin_transport::ofi::{Needs, Ofi, Survey};
use dunlin_transport::{Component, Membership, Peer};

use crate::job::Job;

pub type Cards = Arc<Mutex<Vec<String>>>;

thread_local! {
    /// What the ends of this test have warned of.
    pub static WARNINGS: RefCell<Vec<String>> = RefCell::default();
}

pub fn on(library: String, provider: &str) -> Settings {
    Settings { library, provider: provider.into(), ..Settings::default() }
}

pub fn job(size: u32, settings: Settings) -> Job<Ofi> {
    open(size, settings, false).0
}

pub fn tagged_job(size: u32, settings: Settings) -> Job<Ofi> {
    open(size, settings, true).0
}

pub fn open(size: u32, settings: Settings, matches_tags: bool) -> (Job<Ofi>, Cards) {
    let (cards, needs) = (Cards::default(), Needs { ranks: size as usize, spans_hosts: false, matches_tags });
    let job = Job::new((0..size).map(|rank| end(rank, needs, &settings, &cards).unwrap()));
    (job, cards)
}

pub fn end(rank: u32, needs: Needs, settings: &Settings, cards: &Cards) -> Result<Ofi, String> {
    let known = Arc::clone(cards);
    let membership = Membership {
        job: 1,
        rank: Peer(rank),
        size: needs.ranks as u32,
        first_outsider: Peer(needs.ranks as u32),
        spans_hosts: needs.spans_hosts,
        secret: [0; 32],
        directory: Box::new(move |rank| Ok(known.lock().unwrap()[rank as usize].clone())),
        warn: |text| WARNINGS.with_borrow_mut(|all| all.push(text.into())),
        is_oversubscribed: || false,
    };
    let mut ofi = Ofi::new(membership, settings.clone(), Survey::take(settings, needs)?)?;
    ofi.open()?;
    cards.lock().unwrap().push(ofi.card());
    Ok(ofi)
}
