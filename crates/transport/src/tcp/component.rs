//! TCP's life cycle, and its connections to other jobs.

use std::os::fd::AsFd;

use super::card::Contact;
use super::frame::Leave;
use super::handshake::port_secret;
use super::routes::{Route, State};
use super::{Reach, Tcp};
use crate::{Component, OtherJobs, Peer, Transport, Wakeup};

impl Component for Tcp {
    fn name(&self) -> &'static str {
        "tcp"
    }

    /// Listens on each address that the host has now, and that has no listener yet.
    fn open(&mut self) -> Result<(), String> {
        if std::mem::take(&mut self.is_closing) {
            self.routes.retain(|peer, _| peer.0 >= self.size);
        }
        self.manager.listen(self.reach)
    }

    fn card(&self) -> String {
        self.manager.card.to_string()
    }

    /// Only an attempt to connect can tell.
    fn reaches(&self, _: Peer, _card: &str) -> bool {
        true
    }

    /// All that was sent arrives, and so does all that a peer sent before it heard of this. What other jobs
    /// rely on stays open: their connections, and the listeners once a contact has been given out.
    fn suspend(&mut self) -> bool {
        if !std::mem::replace(&mut self.is_closing, true) {
            let size = self.size;
            self.connected_peers()
                .into_iter()
                .filter(|peer| peer.0 < size)
                .for_each(|peer| self.say_goodbye(peer));
        }
        let is_closed =
            self.dialing == 0 && self.streams.iter().all(|(_, stream)| stream.peer.0 >= self.size);
        if is_closed {
            self.manager.close_calls(self.gave_contact);
        }
        is_closed
    }

    /// Once it is done, peers have read all that was sent, and neither side takes the other's exit for a failure.
    /// The connections stay open, since the process may rejoin.
    fn leave(&mut self) -> bool {
        if !std::mem::replace(&mut self.is_leaving, true) {
            self.connected_peers().into_iter().for_each(|peer| self.send_leave(peer, Leave::Ask));
        }
        self.flush() && self.routes.values().all(|route| route.ungranted == 0 || route.streams.is_empty())
    }

    fn rejoin(&mut self) {
        if std::mem::take(&mut self.is_leaving) {
            self.connected_peers().into_iter().for_each(|peer| self.send_leave(peer, Leave::Revoke));
        }
    }

    fn wakeup(&self) -> std::io::Result<Wakeup> {
        Ok(Wakeup {
            input: Some(self.as_fd().try_clone_to_owned()?),
            flush_timer: Some(self.batches.alarm.clone()),
            ..Wakeup::default()
        })
    }

    fn rails(&self) -> Vec<(String, u64)> {
        let mut rails = std::collections::BTreeMap::<_, u64>::new();
        for (_, stream) in &self.streams {
            *rails.entry(self.manager.interface_name(&stream.socket)).or_default() += stream.socket.written();
        }
        rails.into_iter().collect()
    }

    fn activity(&self) -> u64 {
        self.activity
    }

    fn other_jobs(&mut self) -> Option<&mut dyn OtherJobs> {
        Some(self)
    }
}

impl OtherJobs for Tcp {
    fn admit(&mut self) -> Result<(), String> {
        if self.reach != Reach::Everywhere {
            self.manager.listen(Reach::Everywhere)?;
            self.reach = Reach::Everywhere;
        }
        Ok(())
    }

    fn contact(&mut self) -> String {
        self.gave_contact = true;
        Contact { key: self.manager.credentials.port_key, card: self.manager.card.clone() }.into_text()
    }

    fn add_peer(&mut self, contact: &str) -> Result<Peer, String> {
        let known =
            Contact::parse(contact).and_then(|contact| Some((self.peer_of(contact.card.identity)?, contact)));
        let (peer, Contact { key, card }) = known.ok_or("it is not the contact of a Dunlin process")?;
        if peer.0 >= self.size {
            let route = self.route(peer);
            if matches!(route.state, State::Gone) && route.streams.is_empty() {
                *route = Route { is_connected: route.is_connected, ..Route::new(card.identity) };
            }
            route.host.clone_from(&card.host);
            route.address_and_key = Some((card, port_secret(key)));
        }
        Ok(peer)
    }

    fn set_connected(&mut self, peer: Peer, connected: bool) {
        self.route(peer).is_connected = connected;
    }

    fn is_lost(&mut self, peer: Peer) -> bool {
        matches!(self.route(peer).state, State::Gone)
    }
}
