//! Each way to install Dunlin and to find it. Every one ends in a real job, outside the checkout.

use std::fs;
use std::path::{Path, PathBuf};

use dunlin_tests::{Job, Program, prefix, root, scratch};

#[test]
fn the_heat_example_finds_the_right_answer_on_any_grid_of_ranks() {
    for ranks in [1, 4, 6] {
        Program::new(heat()).on(ranks).args(["37", "50"]).run().assert_prints(": correct").assert_no_stderr();
    }
    Program::new(heat()).on(3).arg("2").outcome().assert_failed_with("3 ranks need at least 3 points");
}

#[test]
fn an_installation_works_wherever_it_is_moved() {
    let folder = scratch();
    let moved = folder.path().join("some where, else");
    Job::new("cp").arg("-a").arg(prefix()).arg(&moved).run();
    let program = compile_and_run(&moved, folder.path());
    Job::new("ldd").arg(program).run().assert_prints(moved.to_str().unwrap());
}

#[test]
fn man_pages_and_completions_describe_the_commands() {
    let share = prefix().join("share");
    for (page, flag) in [("mpiexec.1", "profile"), ("dunlin.1", "info")] {
        assert!(fs::read_to_string(share.join("man/man1").join(page)).unwrap().contains(flag), "{page}");
    }
    let complete = r#"source "$0"; COMP_WORDS=(dunlin in); COMP_CWORD=1; _dunlin dunlin in dunlin; echo "${COMPREPLY[@]}""#;
    Job::new("bash")
        .args(["-c", complete])
        .arg(share.join("bash-completion/completions/dunlin"))
        .run()
        .assert_prints("info");
}

fn heat() -> PathBuf {
    root().join("examples/heat.c")
}

/// Builds the heat example in `folder` with the installation at `prefix`, and runs it.
fn compile_and_run(prefix: &Path, folder: &Path) -> PathBuf {
    let program = folder.join("heat");
    Job::new(prefix.join("bin/mpicc")).arg(heat()).args(["-lm", "-o"]).arg(&program).run();
    run_heat(prefix, &program);
    program
}

/// Runs the heat example, which must have linked to Dunlin of itself.
fn run_heat(prefix: &Path, program: &Path) {
    let job = Job::new(prefix.join("bin/mpiexec")).args(["-n", "4"]).arg(program).args(["32", "10"]);
    job.set("redirect", false).run().assert_prints("4 ranks").assert_prints(": correct");
}

/// A bash script whose changes to the system's folders go to overlays in its current folder. It needs root.
#[cfg(feature = "full")]
fn on_a_copy_of_the_system(script: &str) -> Job {
    const OVERLAYS: &str = r#"
        for folder in etc usr var; do
            mkdir -p upper/$folder work/$folder
            options=lowerdir=/$folder,upperdir=$PWD/upper/$folder,workdir=$PWD/work/$folder
            mount -t overlay -o "$options" private /$folder || exit 1
        done
        export PATH=/usr/sbin:/usr/bin DEBIAN_FRONTEND=noninteractive"#;
    Job::new("unshare").args(["--mount", "bash", "-c", &format!("{OVERLAYS}\n{script}")]).limit(300)
}

#[cfg(feature = "full")]
mod build_tools;
#[cfg(feature = "full")]
mod modulefile;
#[cfg(feature = "full")]
mod packages;
