//! Jobs on libfabric, for both test programs.

use std::sync::{Arc, Mutex};

use dunlin_params::settings::ofi::Ofi as Settings;
use dunlin_transport::ofi::{Ofi, Survey};
use dunlin_transport::{Component, Membership, Peer};

use crate::job::Job;

pub fn on(library: String, provider: &str) -> Settings {
    Settings { library, provider: provider.into(), ..Settings::default() }
}

pub fn job(size: u32, settings: Settings) -> Job<Ofi> {
    open(size, settings, false)
}

pub fn tagged_job(size: u32, settings: Settings) -> Job<Ofi> {
    open(size, settings, true)
}

fn open(size: u32, settings: Settings, matches_tags: bool) -> Job<Ofi> {
    let cards = Arc::new(Mutex::new(Vec::<String>::new()));
    Job::new((0..size).map(|rank| {
        let known = Arc::clone(&cards);
        let directory = Box::new(move |rank| Ok(known.lock().unwrap()[rank as usize].clone()));
        let membership =
            Membership { job: 1, rank: Peer(rank), size, spans_hosts: false, secret: [0; 32], directory };
        let mut ofi = Ofi::new(membership, settings.clone(), Survey::take(&settings, matches_tags).unwrap());
        ofi.open().unwrap();
        cards.lock().unwrap().push(ofi.card());
        ofi
    }))
}
