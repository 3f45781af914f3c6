//! Generates the C entry points.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    #[cfg(feature = "c")]
    {
        let out = std::path::PathBuf::from(std::env::var_os("OUT_DIR").expect("Cargo's output directory"));
        std::fs::write(out.join("entries.rs"), dunlin_shmem_gen::entry_points())
            .expect("a writable directory");
    }
}
