//! Buffers in GPU memory, against a strict stand-in for each driver, and on a real driver if the machine has one.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use dunlin_tests::{Job, mpi, mpiexec, packages, root, scratch, tool};

const CUDA: &str = "libcuda.so.1";
const HIP: &str = "libamdhip64.so.6";
/// It numbers things otherwise, and takes a host address for an error.
const OLD_HIP: &str = "libamdhip64.so.5";

/// The folder of the stand-ins.
fn stand_ins() -> &'static Path {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
        let (sources, folder) =
            (root().join("crates/tests/c"), Path::new(env!("CARGO_TARGET_TMPDIR")).join("gpu"));
        std::fs::create_dir_all(&folder).unwrap();
        // Another test run may have the libraries loaded.
        let aside = tempfile::tempdir_in(&folder).unwrap();
        for (name, version) in [(CUDA, None), (HIP, Some("-DHIP=6")), (OLD_HIP, Some("-DHIP=5"))] {
            let flags = ["-g", "-Wall", "-shared", "-fPIC", "-pthread", "-I.", "gpu/stand_in.c", "-o"];
            let compiler = Job::new("cc").dir(&sources).args(flags).arg(aside.path().join(name));
            compiler.arg(format!("-Wl,-soname,{name}")).args(version).run();
            std::fs::rename(aside.path().join(name), folder.join(name)).unwrap();
        }
        folder
    });
    &FOLDER
}

fn with_stand_in(job: Job, library: &str) -> Job {
    job.env("GPU_LIBRARY", stand_ins().join(library))
}

/// The drivers of this machine's GPUs.
fn real_drivers() -> impl Iterator<Item = &'static str> {
    let devices = [("/dev/nvidiactl", CUDA), ("/dev/kfd", "libamdhip64.so")];
    devices.into_iter().filter(|(device, _)| Path::new(device).exists()).map(|(_, library)| library)
}

/// Runs a case of `calls.c` with a stand-in, and with every real driver.
fn calls(library: &str, ranks: usize, case: &str, adjust: impl Fn(Job) -> Job) {
    let folder = scratch();
    let job = || adjust(mpi("gpu/calls.c", ranks).arg(case).dir(folder.path()));
    with_stand_in(job(), library).run();
    real_drivers().for_each(|real| _ = job().env("GPU_LIBRARY", real).run());
}

/// Runs a case of `driver.c` with each stand-in.
fn driver(case: &str, adjust: impl Fn(Job) -> Job) {
    for library in [CUDA, HIP, OLD_HIP] {
        adjust(with_stand_in(mpi("gpu/driver.c", 2).arg(case), library)).run();
    }
}

#[test]
fn every_send_mode_and_datatype() {
    calls(CUDA, 2, "messages", |job| job);
    calls(HIP, 2, "messages", |job| job.set("transports", "tcp"));
}

#[test]
fn a_pool_of_short_chunks_that_runs_empty() {
    for chunks in [1, 3] {
        calls(CUDA, 2, "messages", |job| {
            job.arg("3000").set("gpu_chunks", chunks).set("gpu_chunk_size", 1001).set("eager_limit", 256)
        });
    }
}

#[test]
fn every_collective() {
    calls(CUDA, 3, "collectives", |job| job.arg("20000"));
    calls(HIP, 2, "collectives", |job| job.arg("20000").set("transports", "tcp"));
}

#[test]
fn packing() {
    calls(CUDA, 1, "packing", |job| job);
}

#[test]
fn files() {
    calls(CUDA, 2, "files", |job| job.arg("70000"));
}

#[test]
fn windows() {
    calls(CUDA, 2, "windows", |job| job.arg("20000"));
    calls(HIP, 2, "windows", |job| job.arg("20000").set("transports", "tcp"));
}

#[test]
fn mpi4py_passes_device_arrays() {
    let python = packages::venv(&[crate::programs::MPI4PY]).join("bin/python");
    let job = || mpiexec().args(["-n", "2"]).arg(&python).arg(root().join("crates/tests/c/gpu/arrays.py"));
    with_stand_in(job(), CUDA).run();
    real_drivers().filter(|&real| real == CUDA).for_each(|real| _ = job().env("GPU_LIBRARY", real).run());
}

#[test]
fn the_checker_leaves_device_memory_alone() {
    calls(CUDA, 2, "collectives", |job| job.arg("100").set("check", true));
    driver("ipc_refused", |job| job.set("check", true));
}

#[test]
fn a_driver_is_noticed_whenever_it_is_loaded() {
    for libraries in ["0", "2", "40"] {
        driver("late", |job| job.env("LIBRARIES", libraries));
    }
    let preloaded = mpi("gpu/driver.c", 2).arg("late").env("LIBRARIES", "0");
    with_stand_in(preloaded.env("LD_PRELOAD", stand_ins().join(CUDA)), CUDA).run();
}

#[test]
fn a_host_buffer_costs_one_query_and_starts_no_driver() {
    driver("host_buffers", |job| job);
}

#[test]
fn programs_are_told_what_is_supported() {
    driver("questions", |job| job.set("memory_alloc_kinds", "cuda:device,level_zero,rocm:any"));
    for variable in ["OMPI_MCA_opal_cuda_support", "MPIR_CVAR_ENABLE_GPU", "MPICH_GPU_SUPPORT_ENABLED"] {
        with_stand_in(mpi("gpu/driver.c", 2).arg("turned_off").env(variable, "0"), CUDA).run();
        with_stand_in(mpi("gpu/driver.c", 2).arg("host_buffers").env(variable, "1"), CUDA).run();
    }
    let info = || tool("dunlin").arg("info").env("LD_LIBRARY_PATH", stand_ins());
    info().run().assert_prints("CUDA: 2 visible\n  HIP: 2 visible");
    info().env("I_MPI_OFFLOAD", "0").run().assert_prints("CUDA: turned off by gpu_support");
}

#[test]
fn copies_overlap_in_a_bounded_pool() {
    driver("pipeline", |job| job.set("gpu_ipc", false));
}

#[test]
fn strided_types_take_few_copies() {
    driver("strided", |job| job);
}

#[test]
fn long_messages_on_a_node_go_from_device_to_device() {
    driver("ipc", |job| job.set("gpu_ipc_handles", 2));
    driver("ipc_refused", |job| job);
}

#[test]
fn threads_need_no_context_of_their_own() {
    driver("threads", |job| job);
    driver("helper", |job| job);
}

#[test]
fn a_device_may_be_reset() {
    driver("reset", |job| job);
}

#[test]
fn a_drivers_error_is_named() {
    driver("errors", |job| job.set("gpu_ipc", false));
    let outcome = with_stand_in(mpi("gpu/driver.c", 2).arg("fatal"), CUDA).outcome();
    outcome.assert_failed_with(
        "CUDA device 1 was lost: cuMemcpyAsync failed with CUDA_ERROR_ILLEGAL_ADDRESS (700)",
    );
}

#[test]
fn the_selftest_checks_and_times_device_buffers() {
    let selftest = tool("dunlin").args(["selftest", "-n", "2"]).env("LD_LIBRARY_PATH", stand_ins());
    selftest
        .run()
        .assert_prints("GPU buffers     right")
        .assert_prints("GPU buffers on 2 ranks, around a ring");
}

#[test]
fn gpus_are_dealt_to_the_ranks_of_a_host() {
    let job = |each: &str| {
        let show = "echo $PMI_RANK ${CUDA_VISIBLE_DEVICES-unset} ${HIP_VISIBLE_DEVICES-unset}";
        let job = mpiexec().args(["-n", "2", "-gpus-per-proc", each, "sh", "-c", show]);
        job.env_remove("CUDA_VISIBLE_DEVICES").env_remove("HIP_VISIBLE_DEVICES")
    };
    assert_eq!(job("2").run().sorted_lines(), ["0 0,1 unset", "1 2,3 unset"]);
    assert_eq!(job("0").run().sorted_lines(), ["0 unset", "1 unset"]);
    assert_eq!(job("AUTO").run().sorted_lines(), ["0 unset unset", "1 unset unset"]);
    let granted =
        |job: Job| job.env("CUDA_VISIBLE_DEVICES", "GPU-a, 5,6").env("HIP_VISIBLE_DEVICES", "3,2,1");
    assert_eq!(granted(job("1")).run().sorted_lines(), ["0 GPU-a 3", "1 5 2"]);
    granted(job("2")).outcome().assert_failed_with("-gpus-per-proc 2 needs 4 GPUs or more");
    job("-1").outcome().assert_failed_with("expected auto or 0 to 1024 GPUs");
}

#[cfg(feature = "full")]
mod full {
    use dunlin_gpu::Vendor;

    use super::*;

    #[test]
    fn a_fabric_gets_and_puts_device_memory_or_leaves_it_to_the_pipeline() {
        let on_fabric = |job: Job, library: &str, is_faulty, protocol: &str| {
            let job = with_stand_in(job, library)
                .env("LD_PRELOAD", stand_ins().join(library))
                .env("FI_TCP_IFACE", "lo");
            let job =
                job.set("transports", "ofi").set("ofi_library", crate::network::fabrics::strict(is_faulty));
            job.set("ofi_provider", "tcp").set("ofi_protocol", protocol).set("ofi_hmem", "always")
        };
        for (library, protocol) in [(CUDA, "get"), (HIP, "put")] {
            on_fabric(mpi("gpu/driver.c", 2).arg("fabric"), library, false, protocol).run();
            on_fabric(mpi("gpu/calls.c", 2).arg("messages"), library, true, protocol).run();
        }
        on_fabric(mpi("gpu/driver.c", 2).arg("pipeline"), CUDA, false, "get").set("ofi_hmem", "auto").run();
    }

    fn compile_assertions(vendor: Vendor, folders: &[PathBuf]) {
        let compiler = Job::new("c++").args(["-std=c++17", "-fsyntax-only", "-xc++", "-"]);
        compiler
            .args(folders.iter().map(|folder| format!("-I{}", folder.display())))
            .stdin(vendor.assertions())
            .run();
    }

    #[test]
    fn our_declarations_are_those_of_nvidias_header() {
        let python = packages::venv(&["nvidia-cuda-runtime-cu12==12.9.79"]).join("bin/python");
        let found = Job::new(python).args(["-c", "import nvidia; print(nvidia.__path__[0])"]).run();
        compile_assertions(Vendor::Cuda, &[Path::new(found.stdout.trim()).join("cuda_runtime/include")]);
    }

    #[test]
    fn our_declarations_are_those_of_amds_headers() {
        for release in ["bookworm", "trixie"] {
            let headers = |name| packages::unpacked_deb(release, name).join("usr/include");
            compile_assertions(Vendor::Hip, &["libamdhip64-dev", "libhsa-runtime-dev"].map(headers));
        }
    }
}
