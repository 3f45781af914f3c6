//! What ranks are given: programs, variables, directories, CPUs and parameters.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;

use dunlin_tests::{Job, prefix, scratch, tool};

use super::{TREE, launch, ranks, script};

#[test]
fn a_healthy_job_prints_nothing_of_its_own_under_any_name() {
    for launcher in [tool("mpirun"), tool("oshrun"), tool("dunlin").arg("run")] {
        let outcome = launcher.args(["-np", "2"]).arg(ranks()).arg("hello").run();
        assert_eq!(outcome.assert_no_stderr().sorted_lines(), ["0 of 2", "1 of 2"]);
    }
    assert_eq!(Job::new(ranks()).arg("hello").run().assert_no_stderr().stdout, "0 of 1\n");
}

#[test]
fn several_programs_make_one_job() {
    let folder = scratch();
    let file = folder.path().join("programs");
    fs::write(
        &file,
        format!("\u{feff}# two\r\n-n 1 {0} where\r\n\r\n-np 2 '{0}' where\r\n", ranks().display()),
    )
    .unwrap();
    let by_colon = launch("-n 1").arg(ranks()).args(["where", ":", "-n", "2"]).arg(ranks()).arg("where");
    for job in [by_colon, launch("--app").arg(&file), launch("-configfile").arg(&file)] {
        let outcome = job.run();
        let programs: Vec<_> = outcome.sorted_lines().iter().map(|line| &line[..21]).collect();
        assert_eq!(programs, ["0: program 0, among 3", "1: program 1, among 3", "2: program 1, among 3"]);
    }
}

#[test]
fn variables_and_directories_are_given_in_either_dialect() {
    let show = "echo $PMI_RANK $A $B $C $D $(pwd)";
    let job = script("-x A=1 -genv B 2 -genv C=3 -n 1 -env D 4 -wdir /usr", show).env("D", "outer");
    let outcome = job.args([":", "-n", "1", "--wd=/", "-x", "A=5", "sh", "-c", show]).run();
    assert_eq!(outcome.sorted_lines(), ["0 1 2 3 4 /usr", "1 5 2 3 outer /"]);
    let withheld = script("-genvlist A -x C -n 1", "echo $A,$B,$C").env("A", "a").env("B", "b").env("C", "c");
    assert_eq!(withheld.run().stdout, "a,,c\n");
}

#[test]
fn ranks_get_both_launchers_variables() {
    let show = "echo $OMPI_COMM_WORLD_RANK$PMI_RANK $OMPI_COMM_WORLD_SIZE$PMI_SIZE \
                $OMPI_COMM_WORLD_LOCAL_RANK$MPI_LOCALRANKID$SLURM_LOCALID $OMPI_COMM_WORLD_LOCAL_SIZE$MPI_LOCALNRANKS$PMIX_RANK";
    let job =
        script("-launcher fork -H a:2,b --map-by node", show).env("SLURM_LOCALID", "0").env("PMIX_RANK", "7");
    assert_eq!(job.run().sorted_lines(), ["00 33 000 22", "11 33 000 11", "22 33 111 22"]);
}

#[test]
fn arguments_and_variables_cross_hosts_byte_for_byte() {
    let odd = OsStr::from_bytes(b"a b\t'\"$(x) `y` \\ ;\n\xff*");
    let check = r#"[ "$0" = "$ODD" ] && [ "$1" = '' ] && [ $# = 2 ] && printf %s "$0" | wc -c"#;
    let outcome = script(TREE, check).arg(odd).args(["", "-n"]).env("ODD", odd).run();
    assert_eq!(outcome.sorted_lines(), ["21"; 4]);
}

#[test]
fn host_files_and_rank_files_place_the_ranks() {
    let folder = scratch();
    fs::write(folder.path().join("hosts"), "a slots=2 max_slots=2\nb:1\n").unwrap();
    fs::write(folder.path().join("ranks"), "rank 0=b slot=0\nrank 1=+n0 slot=0:0\n").unwrap();
    let run = |flags: &str| {
        launch(&format!("-launcher fork -prepend-pattern %r%h {flags} echo")).dir(folder.path()).outcome()
    };
    assert_eq!(run("--hostfile hosts").sorted_lines(), ["0a", "1a", "2b"]);
    assert_eq!(run("-f hosts -ppn 1").sorted_lines(), ["0a", "1b"]);
    assert_eq!(run("--hostfile hosts --rankfile ranks").sorted_lines(), ["0b", "1a"]);
    assert_eq!(run("--mca orte_default_hostfile hosts --set map_by=node").sorted_lines(), ["0a", "1b", "2a"]);
    assert_eq!(run("-H c --set hostfile=hosts").sorted_lines(), ["0c"]);
    run("--hostfile hosts -n 4").assert_failed_with("a would get 3 ranks, and its max_slots is 2");
    run("--hostfile ranks").assert_failed_with("ranks: line 1");
    let in_pbs =
        launch("-launcher fork -prepend-pattern %h echo").env("PBS_NODEFILE", folder.path().join("hosts"));
    assert_eq!(in_pbs.run().sorted_lines(), ["a", "a", "b"]);
}

#[test]
fn harmless_flags_pass_in_silence_and_others_are_refused_by_name() {
    let horovod = "--allow-run-as-root --tag-output -np 2 -H localhost:2 -bind-to none -map-by slot -mca pml ob1 \
                   -mca btl ^openib --oversubscribe -x PATH -genv A=1 -bootstrap=ssh -mca plm_rsh_args -p22";
    launch(horovod).arg(ranks()).arg("hello").run().assert_no_stderr().assert_prints("[1,1]<stdout>: 1 of 2");
    for (flags, message) in [
        ("--max-restarts 2 true", "cannot honour --max-restarts"),
        ("--with-ft cr true", "expected ulfm"),
        ("--hostfle x true", "unknown flag --hostfle; the nearest is --hostfile"),
        ("-n many true", "-n: expected a count"),
        ("-n 2", "there is no program to run"),
    ] {
        launch(flags).outcome().assert_failed_with(message);
    }
}

#[test]
fn a_misspelt_parameter_is_reported_once_and_a_bad_value_stops_the_job() {
    let folder = scratch();
    let file = folder.path().join("settings.toml");
    for (name, value, expected) in
        [("verbos", "1", "the nearest name is"), ("verbose", "loud", "expected true or false")]
    {
        fs::write(&file, format!("{name} = '{value}'")).unwrap();
        for (job, source) in [
            (launch(&format!("-n 4 --set {name}={value}")), "the flag --set".to_owned()),
            (launch("-n 4").set(name, value), format!("the variable DUNLIN_{}", name.to_uppercase())),
            (launch("-n 4").env("DUNLIN_CONFIG", &file), format!("the file {}", file.display())),
        ] {
            let outcome = job.arg(ranks()).arg("hello").outcome();
            let said = outcome.stderr.lines().count() == 1
                && outcome.stderr.contains(&source)
                && outcome.stderr.contains(expected);
            assert!(said && outcome.stderr.to_lowercase().contains("verbose"), "{outcome}");
            assert_eq!(
                (outcome.status.success(), outcome.stdout.lines().count()),
                if value == "1" { (true, 4) } else { (false, 0) }
            );
        }
    }
    let in_a_wrapper = script("-n 4", r#"DUNLIN_VERBOS=1 "$0" hello"#).arg(ranks()).run();
    assert_eq!(in_a_wrapper.stderr.matches("DUNLIN_VERBOSE").count(), 1);
}

#[test]
fn settings_reach_the_ranks_by_flag_and_by_open_mpis_names() {
    let verbose = |job: Job| {
        let outcome = job.args(["--set", "verbose=1", "-iface", "lo"]).arg(ranks()).arg("hello").run();
        outcome.stderr.lines().next().unwrap().to_owned()
    };
    assert!(!verbose(launch("-n 2")).contains("tcp"));
    assert!(verbose(launch("-n 2 --mca btl tcp,self")).contains("tcp"));
    assert!(verbose(launch("-n 2").env("OMPI_MCA_btl", "^sm,ofi")).contains("tcp"));
}

#[test]
fn a_job_runs_with_an_empty_environment_and_few_descriptors() {
    let job = Job::new("sh").args(["-c", r#"ulimit -Sn 40; exec env -i "$0" -n 32 "$1" hello <&-"#]);
    assert_eq!(
        job.arg(prefix().join("bin/mpiexec")).arg(ranks()).run().assert_no_stderr().stdout.lines().count(),
        32
    );
}

#[cfg(feature = "full")]
#[test]
fn a_job_runs_in_a_bare_container() {
    for options in ["ro", "size=64k"] {
        let container = format!(
            r#"hostname does-not-resolve; mount -t tmpfs -o {options} none /dev/shm; mount -t tmpfs -o ro none /dev/pts
               exec env -i PATH=/nowhere "$0" -n 4 "$1" nest exit"#
        );
        let job =
            Job::new("unshare").args(["--mount", "--uts", "--net", "--pid", "--kill-child", "--mount-proc"]);
        job.args(["sh", "-ec", &container])
            .arg(prefix().join("bin/mpiexec"))
            .arg(ranks())
            .run()
            .assert_no_stderr();
    }
}

#[cfg(feature = "full")]
#[test]
fn ranks_run_under_valgrind() {
    dunlin_tests::packages::apt(&["valgrind"]);
    launch("-n 2 valgrind --quiet --error-exitcode=9").arg(ranks()).arg("hello").run().assert_no_stderr();
}
