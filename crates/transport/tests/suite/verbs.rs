//! The conformance suite on a real verbs stack. This program boots the guest, and runs itself in there.

#[allow(unused_macros, reason = "the tests run in the guest, and are called one by one")]
mod conformance;
mod fabrics;
mod job;
#[allow(unused_macros, reason = "the tests run in the guest, and are called one by one")]
mod matching;
mod ofi_job;

mod guest {
    use dunlin_params::settings::ofi::Ofi as Settings;
    use dunlin_tests::{Guest, Job};

    use crate::conformance::*;
    use crate::fabrics::{debian, version_2};
    use crate::matching::*;
    use crate::ofi_job::{job, on, tagged_job};

    #[test]
    fn verbs_conforms() {
        let mut guest = Guest::new();
        guest.script("devices", "nic 0; nic 1");
        for library in [debian(), version_2()] {
            let inside = Job::new(std::env::current_exe().unwrap()).args(["--ignored", "--nocapture"]);
            guest.job(
                &library,
                crate::fabrics::in_guest(inside, &library).env("LIBFABRIC", &library).limit(400),
            );
        }
        let outcomes = guest.run();
        for outcome in [debian(), version_2()].map(|library| &outcomes[&library]) {
            outcome.assert_prints("1 passed");
        }
    }

    #[test]
    #[ignore = "`verbs_conforms` runs it in the guest"]
    fn inside() {
        let library = std::env::var("LIBFABRIC").expect("the guest names the library");
        let both = on(library, "verbs");
        let first = Settings { domains: vec!["rxe0".into()], ..both.clone() };
        let one_rail = |ranks| job(ranks, first.clone());
        every_size_arrives_intact(one_rail);
        a_payload_may_be_part_of_a_buffer(one_rail);
        a_payload_stays_until_the_next_poll(one_rail);
        an_expected_packet_is_whole_and_keeps_to_its_place(one_rail);
        a_lent_payload_arrives_and_comes_back(one_rail);
        all_may_start_to_send_to_all_at_once(one_rail);
        a_flood_is_held_back_and_nothing_is_lost(one_rail);
        a_batch_leaves_at_a_flush(one_rail);
        polling_for_one_peer_finds_its_packets(one_rail);
        transfers_move_their_range_and_no_more(|ranks| job(ranks, both.clone()));
        a_packet_never_overtakes_a_finished_put(|ranks| job(ranks, both.clone()));
        tags_match_in_order_whichever_side_comes_first(tagged_job(2, first.clone()));
        a_recalled_receive_takes_nothing(tagged_job(2, first));
    }
}
