//! Debian's ScaLAPACK testers, as built for MPICH and for Open MPI.

use std::fs;
use std::path::{Path, PathBuf};

use dunlin_tests::{Job, Outcome, packages, prefix_with_fortran, scratch};

use super::{FAMILIES, on_dunlin, source};

/// All four precisions, and both kinds of summary.
#[test]
fn some_testers_pass() {
    assert_eq!(run(|name| ["xslu", "xdgblu", "xcinv", "xzhrd", "dpb3tst"].contains(&name)), 10);
}

#[test]
#[cfg(feature = "long")]
fn all_testers_pass() {
    assert_eq!(run(|_| true), 176);
}

/// Runs the chosen testers of both sets on four ranks, and returns how many those were.
fn run(is_chosen: impl Fn(&str) -> bool) -> usize {
    packages::apt(&["scalapack-mpi-test"]);
    let mut count = 0;
    for (abi, family) in FAMILIES {
        prefix_with_fortran(abi);
        let set =
            PathBuf::from(format!("/usr/lib/{}-linux-gnu/scalapack/{family}-tests", std::env::consts::ARCH));
        let folder = scratch();
        let fix = folder.path().join("estimate.so");
        Job::new("cc").args(["-shared", "-fPIC", "-o"]).arg(&fix).arg(source("estimate.c")).run();
        let files = ["", "BLACS", "PBLAS"].into_iter().flat_map(|part| fs::read_dir(set.join(part)).unwrap());
        let (inputs, mut testers): (Vec<_>, Vec<_>) =
            files.map(|file| file.unwrap().path()).partition(|path| name(path).ends_with(".dat"));
        for input in inputs {
            fs::copy(&input, folder.path().join(name(&input))).unwrap();
        }
        testers.retain(|path| {
            (name(path).starts_with('x') || name(path).ends_with("tst")) && is_chosen(name(path))
        });
        // The BLACS testers are in two of the folders.
        testers.sort_by(|a, b| name(a).cmp(name(b)));
        testers.dedup_by(|a, b| name(a) == name(b));
        for tester in &testers {
            let job = on_dunlin(tester, 4, folder.path()).limit(600);
            let estimates = ["lu", "llt"].contains(&&name(tester)[2..]);
            check(name(tester), &if estimates { job.env("LD_PRELOAD", &fix) } else { job }.outcome());
        }
        count += testers.len();
    }
    count
}

fn check(tester: &str, outcome: &Outcome) {
    assert!(outcome.stderr.contains("dunlin: version"), "{outcome}");
    if tester.ends_with("btest") {
        outcome.assert_prints("The final auxiliary test is for BLACS_ABORT").assert_failed_with("MPI_Abort");
    } else {
        assert!(outcome.status.success(), "{outcome}");
    }
    let lines: Vec<_> = outcome.stdout.lines().map(str::to_uppercase).collect();
    assert!(lines.iter().any(|line| line.contains("PASSED")), "{outcome}");
    for (before, line) in lines.iter().zip(&lines[1..]) {
        let words: Vec<_> = line.split_whitespace().collect();
        let failed = match words[..] {
            // The summaries of PBLAS and BLACS.
            ["|", _, _, _, failures, _] | [.., "SKIPPED,", failures, "FAILED."] => failures != "0",
            ["SUBROUTINE" | "RESULT", ..] => false,
            // The `evr` testers never set the bounds that they pass, and complain if the stack held a NaN there.
            [.., residual, orthogonality, "FAILED"] if before.starts_with("IL, IU, VL OR VU ALTERED") => {
                ![residual, orthogonality]
                    .iter()
                    .all(|scaled| scaled.parse::<f64>().is_ok_and(|it| it < 250.0))
            }
            [failures, "TESTS", "COMPLETED", "AND", "FAILED" | "FAILED.", ..] => {
                failures != "0" && !tester.ends_with("evr")
            }
            _ => words.contains(&"FAILED"),
        };
        assert!(!failed, "{tester} says {line:?}\n{outcome}");
    }
}

fn name(path: &Path) -> &str {
    path.file_name().unwrap().to_str().unwrap()
}
