//! `dunlin info`, `ps`, `dump`, `suspend` and `resume`, and the compiler wrappers.

use std::fs;

use dunlin_tests::{Job, prefix, root, scratch, tool};
use rustix::process::{Pid, Signal, kill_process};

use super::{TREE, eventually, launch, pids, ranks, state};

fn dunlin(words: &str) -> Job {
    tool("dunlin").args(words.split(' '))
}

#[test]
fn info_gives_each_value_and_its_source() {
    let listed = dunlin("info --mca btl_tcp_links 3").set("verbose", "on").run().stdout;
    let rows: Vec<_> =
        listed.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    for row in [
        "verbose true the variable DUNLIN_VERBOSE",
        "tcp_connections 3 the flag --mca",
        "redirect true the default",
    ] {
        assert!(rows.iter().any(|listed| listed == row), "{row} in {listed}");
    }
    dunlin("info DUNLIN_TCP_INTERFACES").run().assert_prints("In Open MPI: btl_tcp_if_include");
    dunlin("info verbse").outcome().assert_failed_with("the nearest name is verbose");
}

#[test]
fn the_manual_lists_the_parameters_as_they_are() {
    let (page, tables) = (
        fs::read_to_string(root().join("docs/parameters.md")).unwrap(),
        dunlin("generate parameters").run().stdout,
    );
    assert!(
        page.ends_with(&tables),
        "run: sed -i '/^## Reference/q' docs/parameters.md && dunlin generate parameters >> docs/parameters.md"
    );
}

#[test]
fn manuals_and_completions_are_installed() {
    for (file, word) in [
        ("man/man1/mpiexec.1", "hostfile"),
        ("man/man1/mpiexec.1", "EXIT STATUS"),
        ("man/man1/dunlin-run.1", "hostfile"),
        ("man/man1/dunlin-dump.1", "json"),
        ("man/man1/mpicc.1", "showme"),
    ] {
        assert!(fs::read_to_string(prefix().join("share").join(file)).unwrap().contains(word), "{file}");
    }
    let complete =
        "source $0; COMP_WORDS=(dunlin susp) COMP_CWORD=1; _dunlin dunlin susp dunlin; echo $COMPREPLY";
    let completions = prefix().join("share/bash-completion/completions/dunlin");
    assert_eq!(Job::new("bash").args(["-c", complete]).arg(completions).run().stdout, "suspend\n");
}

#[test]
fn a_running_job_is_listed_dumped_suspended_and_resumed() {
    for flags in ["-n 4", TREE] {
        let folder = scratch();
        let cue = folder.path().join("go");
        let mut job = launch(flags).arg(ranks()).arg("wait_for_file").arg(&cue).spawn();
        job.wait_for("ready", 4);
        let (pid, processes) = (job.id(), pids(&job.stdout()));
        let row = || {
            dunlin("ps")
                .run()
                .stdout
                .lines()
                .find(|row| row.ends_with(cue.to_str().unwrap()))
                .unwrap()
                .to_owned()
        };
        let id = row()[..8].to_owned();
        eventually("the receives show", || dunlin(&format!("dump {id}")).run().stdout.contains("tag 77"));
        dunlin(&format!("dump {pid} --json")).run().assert_prints("\"tag\": 77");

        dunlin(&format!("resume {id}")).outcome().assert_failed_with("the job is not suspended");
        dunlin(&format!("suspend {id}")).run();
        eventually("the ranks have stopped", || processes.iter().all(|pid| state(*pid) == Some('T')));
        assert!(row().contains("suspended"));
        dunlin(&format!("resume {id}")).run();
        fs::write(&cue, "").unwrap();
        assert!(job.wait().assert_no_stderr().status.success());
        dunlin(&format!("dump {id}")).outcome().assert_failed_with("you have no job");
    }
}

#[test]
fn a_dump_names_the_ranks_that_cannot_answer() {
    let mut job = launch("-n 1")
        .arg(ranks())
        .args(["wait_for_file", "/never", ":", "-n", "1", "sleep", "1000"])
        .spawn();
    let dump = || dunlin(&format!("dump {}", job.id())).outcome().stdout;
    eventually("only rank 1 is outside", || dump().contains("rank 1: before MPI_Init"));
    dunlin(&format!("suspend {}", job.id()))
        .outcome()
        .assert_failed_with("not every rank has called MPI_Init");

    job = launch("-n 2").arg(ranks()).args(["wait_for_file", "/never"]).spawn();
    job.wait_for("ready", 2);
    let stopped = pids(job.stdout().lines().find(|line| line.starts_with("ready 1")).unwrap())[0];
    kill_process(Pid::from_raw(stopped).unwrap(), Signal::STOP).unwrap();
    eventually("it has stopped", || state(stopped) == Some('T'));
    dunlin(&format!("dump {}", job.id())).run().assert_prints("rank 1: not answering");
}

#[cfg(feature = "full")]
#[test]
fn another_user_can_neither_see_nor_ask_a_job() {
    let mut job = launch("-n 1").arg(ranks()).args(["wait_for_file", "/never"]).spawn();
    job.wait_for("ready", 1);
    let listed = dunlin("ps").run().stdout;
    let id = &listed.lines().find(|row| row.contains(&format!(" {} ", job.id()))).unwrap()[..8];
    let socket_name = fs::read_to_string("/proc/net/unix").unwrap();
    let socket_name = socket_name
        .lines()
        .find(|line| line.contains(&format!("/job/{id}")))
        .unwrap()
        .split_once('@')
        .unwrap()
        .1;
    // Version 2 and two bytes: a request to describe the job.
    let ask = "import os, socket, sys
os.seteuid(int(sys.argv[2])); s = socket.socket(socket.AF_UNIX); s.connect('\\0' + sys.argv[1])
try: s.send(bytes([2, 0, 0, 0, 2, 0, 0, 0, 8, 1])); print(b'wait_for_file' in s.recv(4096))
except ConnectionError: print(False)";
    let answered = |user| Job::new("python3").args(["-c", ask, socket_name, user]).run().stdout;
    assert_eq!([answered("0"), answered("65534")], ["True\n", "False\n"]);
}

#[test]
fn the_wrappers_answer_every_build_tool() {
    let prefix = prefix().canonicalize().unwrap();
    let (include, lib) = (format!("{}/include", prefix.display()), format!("{}/lib", prefix.display()));
    let (compile, link) = (format!("-I{include}"), format!("-L{lib} -Wl,-rpath,{lib} -lmpi"));
    for (queries, answer) in [
        ("-show --showme -link-info -link_info", format!("cc {compile} {link}")),
        ("-compile-info -compile_info", format!("cc {compile}")),
        ("-showme:compile --showme:compile -show-compile-info", compile.clone()),
        ("-showme:link --showme:link -show-link-info", link.clone()),
        ("-showme:incdirs", include),
        ("--showme:libdirs", lib),
        ("-showme:libs", "mpi".into()),
    ] {
        for query in queries.split(' ') {
            assert_eq!(
                tool("mpicc").arg(query).run().assert_no_stderr().stdout.trim_end(),
                answer,
                "{query}"
            );
        }
    }
    let shown = |job: Job| job.arg("-show").run().stdout;
    assert_eq!(
        shown(tool("mpicc").args(["-cc=gcc -O1", "-c", "a b.c"])),
        format!("gcc -O1 {compile} -c \"a b.c\"\n")
    );
    assert_eq!(shown(tool("oshc++").env("OMPI_CXX", "g++")), format!("g++ {compile} {link}\n"));
    assert_eq!(shown(tool("mpicc").arg("-mpi-abi")), format!("cc {compile} -DMPI_ABI {link}_abi\n"));
    let for_open_mpi = || tool("mpicc").env("DUNLIN_WRAPPER_ABI", "openmpi");
    assert_eq!(shown(for_open_mpi()), format!("cc {compile} -DDUNLIN_OPENMPI_ABI {link}_openmpi\n"));
    assert_eq!(shown(for_open_mpi().arg("-mpich-abi")), format!("cc {compile} {link}\n"));
    tool("mpicc").arg("--showme:version").run().assert_prints("Dunlin 0.");
    tool("mpicc").arg("-v").run();
    tool("mpicc").arg("-showme:nonsense").outcome().assert_failed_with("unknown query");
    tool("mpicc")
        .env("MPICH_CC", prefix.join("bin/mpicc"))
        .arg("a.c")
        .outcome()
        .assert_failed_with("is a wrapper itself");
}
