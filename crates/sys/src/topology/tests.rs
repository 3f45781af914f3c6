use std::fs;

use super::*;

fn synthetic(text: &str) -> Topology {
    text.parse::<Synthetic>().unwrap().into()
}

fn joined(sets: impl IntoIterator<Item = CpuSet>) -> String {
    sets.into_iter().map(|set| set.to_string()).collect::<Vec<_>>().join(" | ")
}

/// A sysfs with two packages of two NUMA nodes of two cores, and a cache for each package. As on many Xeons,
/// the CPUs' numbers alternate between the packages; CPUs `n` and `n + 8` are one core's threads.
fn xeon() -> (tempfile::TempDir, Topology) {
    let root = tempfile::tempdir().unwrap();
    let write = |file: &str, text: String| {
        let path = root.path().join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text + "\n").unwrap();
    };
    let alike = |cpu, modulus| {
        CpuSet::from_iter((0..16).filter(|other| other % modulus == cpu % modulus)).to_string()
    };
    for cpu in 0..16 {
        let write = |file: &str, text| write(&format!("devices/system/cpu/cpu{cpu}/{file}"), text);
        write("topology/thread_siblings_list", alike(cpu, 8));
        write("topology/core_siblings_list", alike(cpu, 2));
        write(&format!("node{}/cpulist", cpu % 4), alike(cpu, 4));
        write("cache/index2/level", "3".into());
        write("cache/index2/shared_cpu_list", alike(cpu, 2));
    }
    write("devices/pci0000:80/0000:80:01.0/local_cpulist", alike(3, 4));
    write("devices/pci0000:80/0000:80:01.0/infiniband/mlx5_0/node_type", "1: CA".into());
    fs::create_dir_all(root.path().join("class/infiniband")).unwrap();
    let device = "../../devices/pci0000:80/0000:80:01.0/infiniband/mlx5_0";
    std::os::unix::fs::symlink(device, root.path().join("class/infiniband/mlx5_0")).unwrap();
    let topology = Topology::under(root.path().into());
    (root, topology)
}

#[test]
fn sysfs_gives_groups_and_devices() {
    let ((_root, xeon), all) = (xeon(), CpuSet::from_iter(0..16));
    assert_eq!(joined(xeon.groups(Level::Numa, &CpuSet::from_iter(2..9))), "2,6 | 3,7 | 4,8 | 5");
    assert_eq!(xeon.groups(Level::Cache(3), &all).count(), 2);
    assert_eq!([7, 1, 0].map(|cpu| xeon.nearness(cpu, "mlx5_0")), [Level::Numa, Level::Package, Level::Node]);
    assert_eq!(
        joined(xeon.in_order(Level::Thread, &CpuSet::from_iter([0, 1, 2, 4, 8]))),
        "0 | 8 | 4 | 2 | 1"
    );
    assert_eq!(xeon.nearness(7, "lo"), Level::Node);
    assert_eq!(joined(xeon.shares(&all, 4)), "0,4,8,12 | 2,6,10,14 | 1,5,9,13 | 3,7,11,15");
    let locality = Locality::new(&xeon, &vec![all; 8], 5);
    let caches: Vec<_> = locality.places().iter().map(|place| (place.package, place.cache)).collect();
    assert_eq!(caches, [(0, 0), (0, 0), (0, 1), (0, 1), (1, 2), (1, 2), (1, 3), (1, 3)]);
}

#[test]
fn without_sysfs_each_cpu_is_a_core_of_one_package() {
    let (hidden, cpus) = (Topology::under("/nonexistent".into()), CpuSet::from_iter(0..3));
    assert_eq!(joined(hidden.groups(Level::Core, &cpus)), "0 | 1 | 2");
    assert_eq!(joined(hidden.groups(Level::Package, &cpus)), "0-2");
    assert_eq!(hidden.spread(&cpus, 4, 0), [0, 1, 2, 0]);
}

#[test]
fn synthetic_descriptions_read_as_hwloc_writes_them() {
    let exported = "Package:2 [NUMANode(memory=1GB)] L3Cache:2(size=32MB) L2Cache:4 L1dCache:1 L1iCache:1 Core:1 \
                    PU:2(indexes=2*16:1*2)";
    for text in [exported, "pack:2 node:1 die:2 l3:1 core:4 pu:2", " socket:2  numa:1 l3:2 CORE:4 pu:2"] {
        let topology = synthetic(text);
        let levels =
            [Level::Package, Level::Numa, Level::Cache(3), Level::Cache(2), Level::Core, Level::Thread];
        assert_eq!(
            levels.map(|level| topology.groups(level, &topology.usable()).count()),
            [2, 2, 4, 16, 16, 32]
        );
        assert_eq!([0, 16].map(|cpu| topology.nearness(cpu, "eth3")), [Level::Node, Level::Numa]);
    }
    for (text, complaint) in [
        ("package:0", "package:0"),
        ("package 2", "counts"),
        ("rack:2", "rack"),
        ("core:2 core:2", "once"),
        ("core:8 package:2", "widest"),
        ("package:300 core:300", "65536"),
    ] {
        assert!(text.parse::<Synthetic>().unwrap_err().contains(complaint), "{text}");
    }
}

#[test]
fn ranks_spread_evenly_and_fill_cores_before_threads() {
    let topology = synthetic("package:2 numa:2 l3:3 core:4 pu:2");
    let all = topology.usable();
    for ranks in 1..=96 {
        let cpus = CpuSet::from_iter(topology.spread(&all, ranks, ranks * 7));
        assert_eq!(cpus.len(), ranks);
        for level in [Level::Package, Level::Numa, Level::Cache(3), Level::Core] {
            let loads: Vec<_> =
                topology.groups(level, &all).map(|group| group.intersection(&cpus).len()).collect();
            assert!(loads.iter().max().unwrap() - loads.iter().min().unwrap() <= 1, "{ranks} {level:?}");
        }
    }
}

#[test]
fn small_jobs_with_neighbouring_seeds_start_apart() {
    let topology = synthetic("package:2 l3:4 core:8");
    let starts = (0..4).flat_map(|seed| topology.spread(&topology.usable(), 4, seed));
    assert_eq!(CpuSet::from_iter(starts).len(), 16);
}

#[test]
fn shares_are_equal_disjoint_and_aligned() {
    let topology = synthetic("package:2 l3:2 core:8");
    let all = topology.usable();
    assert_eq!(joined(topology.shares(&all, 3)), "0-9 | 10-19 | 21-30");
    assert_eq!(joined(topology.shares(&all, 7)), "0-3 | 4-7 | 8-11 | 12-15 | 16-19 | 20-23 | 24-27");
    for ranks in 1..=32 {
        let shares = topology.shares(&all, ranks);
        assert!(shares.iter().all(|share| share.len() == 32 / ranks));
        assert_eq!(CpuSet::union(&shares).len(), 32 / ranks * ranks);
    }
}

#[test]
fn a_node_of_4096_cpus_is_placed_and_counted() {
    let topology = synthetic("package:16 l3:16 core:8 pu:2");
    let placed = |ranks| Locality::new(&topology, &vec![topology.usable(); ranks], 0);
    let full = placed(4096);
    assert_eq!(full.places()[4095], Place { package: 15, numa: 15, cache: 255, cpu: 4095 });
    assert!(!full.is_oversubscribed() && placed(4097).is_oversubscribed());
    let squeezed = [0..1, 0..1, 1..9].map(CpuSet::from_iter);
    assert!(Locality::new(&topology, &squeezed, 0).is_oversubscribed());
}
