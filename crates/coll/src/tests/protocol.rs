//! Disagreement, the supply of shared memory, and how far ranks may drift apart.

use std::cell::Cell;

use dunlin_engine::Context;

use super::case::{Case, Op};
use super::cluster::{Cluster, Process};
use super::one_node;
use crate::{Difference, Kind, Team};

const SUM: Case =
    Case { kind: Kind::Allreduce, count: 2, root: 0, in_place: false, gaps: false, op: Op::Sum };
const BCAST: Case = Case { kind: Kind::Bcast, ..SUM };

async fn verify(process: Process, team: &Team, case: Case) {
    let trial = case.at(team);
    process.perform(team, &trial.call).await.unwrap();
    trial.verify();
}

/// What each rank reports when rank 1 performs `odd` and the others `usual`.
fn reports(cluster: Cluster, usual: Case, odd: Case) -> Vec<Option<([usize; 2], Difference)>> {
    cluster.run(async |process, team| {
        verify(process, &team, SUM).await;
        let trial = if team.rank() == 1 { odd } else { usual }.at(&team);
        let error = process.perform(&team, &trial.call).await.err();
        error.map(|error| match error.cause() {
            crate::Cause::Disagreement(ranks, difference) => (*ranks, difference.clone()),
            other => panic!("{other:?}"),
        })
    })
}

#[test]
fn messages_and_flags_show_disagreement_unasked() {
    for teams in [0, 1] {
        let pair = || one_node(2).with(|settings| settings.shared_teams = teams);
        let kinds = Difference::Kind([Kind::Allreduce, Kind::Barrier]);
        assert_eq!(reports(pair(), SUM, Case { kind: Kind::Barrier, ..SUM })[0], Some(([0, 1], kinds)));
        // The long vector takes another algorithm.
        let lengths = Difference::Length([16, 800_000]);
        assert_eq!(reports(pair(), SUM, Case { count: 100_000, ..SUM })[0], Some(([0, 1], lengths)));
        let lengths = Difference::Length([8, 16]);
        assert_eq!(reports(pair(), BCAST, Case { count: 1, ..BCAST })[1], Some(([1, 0], lengths)));
    }
}

#[test]
fn a_rank_without_data_is_found_absent() {
    let reports = reports(one_node(3), SUM, Case { count: 0, ..SUM });
    assert_eq!(
        reports,
        [Some(([0, 1], Difference::Length([16, 0]))), None, Some(([2, 1], Difference::Length([16, 0])))]
    );
}

#[test]
fn a_block_that_exceeds_its_room_is_an_error() {
    for (size, teams) in [(3, 0), (3, 1), (11, 0)] {
        let cluster = || one_node(size).with(|settings| settings.shared_teams = teams);
        let [gather, scatter] = [Kind::Gather, Kind::Scatter].map(|kind| Case { kind, ..SUM });
        assert_eq!(
            reports(cluster(), gather, Case { count: 3, ..gather })[0],
            Some(([0, 1], Difference::Length([16, 24])))
        );
        assert_eq!(
            reports(cluster(), scatter, Case { count: 1, ..scatter })[1],
            Some(([1, 0], Difference::Length([8, 16])))
        );
    }
}

#[test]
fn a_root_that_gets_a_block_meant_for_another_says_so() {
    let cluster = one_node(3).with(|settings| settings.shared_teams = 1);
    let gather = Case { kind: Kind::Gather, ..SUM };
    assert_eq!(
        reports(cluster, gather, Case { root: 2, ..gather })[0],
        Some(([0, 1], Difference::Root([0, 2])))
    );
}

#[test]
fn the_check_fails_on_every_rank() {
    let cases = [
        (BCAST, Case { root: 1, ..BCAST }, Difference::Root([0, 1])),
        (BCAST, Case { count: 0, ..BCAST }, Difference::Length([16, 0])),
        (BCAST, Case { kind: Kind::Gatherv, ..SUM }, Difference::Kind([Kind::Bcast, Kind::Gatherv])),
        (SUM, Case { op: Op::FloatSum, ..SUM }, Difference::Operator),
    ];
    for (usual, odd, difference) in cases {
        let cluster = Cluster::new([0, 0, 1, 1, 2]).with(|settings| settings.check = true);
        for (rank, report) in reports(cluster, usual, odd).into_iter().enumerate() {
            assert!(
                report.is_some() && (rank == 1 || report == Some(([rank, 1], difference.clone()))),
                "{report:?}"
            );
        }
    }
}

#[test]
fn all_fall_back_to_messages_if_one_rank_cannot_map() {
    Cluster { isolated: Some(2), ..one_node(4) }.run(async |process, team| {
        for _ in 0..3 {
            verify(process, &team, SUM).await;
        }
        assert_eq!(team.router.has_memory(), Some(false));
        assert_eq!(process.blocks(), 4, "each rank keeps its ring for another team");
    });
}

#[test]
fn the_supply_is_bounded_and_a_ring_outlives_its_slowest_reader() {
    one_node(3).with(|settings| settings.shared_teams = 2).run(async |process, world| {
        verify(process, &world, SUM).await;
        for generation in 0..3 {
            let context = |index: u32| Context::predefined(1 + 2 * generation + index);
            let teams = [0, 1].map(|i| {
                Team::on(
                    (world.router.roster.network, world.router.node),
                    world.members().clone(),
                    None,
                    world.rank(),
                    context(i),
                )
            });
            for team in &teams {
                verify(process, team, SUM).await;
            }
            assert_eq!(teams.each_ref().map(|team| team.router.has_memory().unwrap()), [true, false]);
            process.rank.compute(if world.rank() == 2 { 50 } else { 0 }).await;
            verify(process, &teams[0], BCAST).await;
            drop(teams);
            verify(process, &world, SUM).await;
        }
        assert_eq!(process.blocks(), 2 * 3, "each generation has the rings of the one before");
    });
}

#[test]
fn a_root_runs_ahead_of_a_slow_rank_by_a_lap_at_most() {
    let sent = Cell::new(0);
    one_node(3).run(async |process, team| {
        verify(process, &team, SUM).await;
        if team.rank() == 2 {
            process.rank.compute(200).await;
            assert!((16..=32).contains(&sent.get()), "{}", sent.get());
        }
        for _ in 0..100 {
            verify(process, &team, BCAST).await;
            sent.set(sent.get() + usize::from(team.rank() == 0));
        }
    });
}
