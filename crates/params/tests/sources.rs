//! Where values come from, and what is said of bad ones.

use std::collections::HashSet;
use std::time::Duration;

use dunlin_params::{CHECKED, Flag, Resolved, Result, Settings, Source, find, params};

fn gather(variables: &[(&str, &str)], flags: &[(&str, &str, &str)]) -> Result<Resolved> {
    let flag = |&(flag, name, value): &(&str, &str, &str)| Flag {
        flag: flag.into(),
        mca: flag == "--mca",
        name: name.into(),
        value: value.into(),
    };
    Resolved::gather(variables.iter().copied(), &flags.iter().map(flag).collect::<Vec<_>>())
}

fn mca(name: &str, value: &str) -> Result<Settings> {
    gather(&[], &[("--mca", name, value)]).map(|resolved| resolved.settings)
}

#[test]
fn every_parameter_has_its_own_name_and_a_default_that_it_accepts() {
    let (defaults, mut again, mut names) = (Settings::default(), Settings::default(), HashSet::new());
    for param in params() {
        assert!(names.insert(param.name), "{}", param.name);
        assert_eq!(param.assign(&mut again, &param.value(&defaults)), Ok(()), "{}", param.name);
    }
    assert_eq!(again, defaults);
}

#[test]
fn sizes_and_times_take_units() {
    let set = |name, value| gather(&[], &[("--set", name, value)]).map(|resolved| resolved.settings);
    for (text, bytes) in [("4096", 4096), ("64k", 64 << 10), (" 1.5 GiB ", 3 << 29), ("2MB", 2 << 20)] {
        assert_eq!(set("unexpected_budget", text).unwrap().engine.unexpected_budget, bytes);
    }
    for (text, micros) in [("2", 2_000_000), ("200us", 200), ("1.5MS", 1500), ("2min", 120_000_000)] {
        assert_eq!(set("kill_grace", text).unwrap().launch.kill_grace, Duration::from_micros(micros));
    }
    for bad in ["", "-1", "1x", "1..2", "99999999999999999999999999999999999999999", "1000T"] {
        assert!(set("unexpected_budget", bad).is_err(), "{bad}");
    }
}

#[test]
fn flags_outrank_variables_and_variables_outrank_files() {
    let home = tempfile::tempdir().unwrap();
    std::fs::create_dir_all(home.path().join(".config/dunlin")).unwrap();
    std::fs::create_dir_all(home.path().join(".openmpi")).unwrap();
    let file = home.path().join(".config/dunlin/settings.toml");
    let ours =
        "\u{feff}# mine\r\nCC = 'a'\r\ncxx = 'a'\r\nfc = 'a'\r\n\r\n[TCP]\r\ninterfaces = ['e0', 'e1']\r\n";
    std::fs::write(&file, ours).unwrap();
    let theirs = "\u{feff}btl_tcp_if_include = e9\r\n\r\n BTL = tcp, self # no shm\r\n";
    std::fs::write(home.path().join(".openmpi/mca-params.conf"), theirs).unwrap();

    let variables =
        [("HOME", home.path().to_str().unwrap()), ("DUNLIN_CXX", "b"), ("DUNLIN_FC", "b"), ("DUNLIN_CC", "")];
    let resolved = gather(&variables, &[("--set", "fc", "c")]).unwrap();
    let (launch, source) = (&resolved.settings.launch, |name| resolved.source(find(name).unwrap()));
    assert_eq!([&launch.cc, &launch.cxx, &launch.fc], ["a", "b", "c"]);
    assert_eq!(resolved.settings.tcp.interfaces, ["e0", "e1"]);
    assert_eq!(resolved.settings.runtime.transports, ["tcp"]);
    assert_eq!([source("cc"), source("cxx")], [&Source::File(file), &Source::Variable("DUNLIN_CXX".into())]);

    let handed = resolved.variables();
    let on_a_rank =
        handed.iter().map(|(name, value)| (name.as_str(), value.as_str())).chain([("DUNLIN_CXX", "b")]);
    assert_eq!(Resolved::gather(on_a_rank, &[]).unwrap().settings, resolved.settings);
}

#[test]
fn no_line_of_open_mpis_file_stops_a_job() {
    let home = tempfile::tempdir().unwrap();
    std::fs::create_dir_all(home.path().join(".openmpi")).unwrap();
    let read = |text: &str| {
        std::fs::write(home.path().join(".openmpi/mca-params.conf"), text).unwrap();
        gather(&[("HOME", home.path().to_str().unwrap())], &[]).unwrap()
    };
    let silent = read(
        "// a comment\n/* btl = tcp\n */ /**/ btl_tcp_links = 0x2\nmpi_leave_pinned = auto\nopal_leave_pinned = enabled\n\
         btl_tcp_eager_limit =\nmca_base_env_list = A=/d/*#1 # mine\n-x B=c --mca btl_tcp_if_include 'e0, e1'\n",
    );
    assert_eq!(silent.warnings, []);
    let Settings { tcp, runtime, .. } = &silent.settings;
    assert_eq!((tcp.connections, tcp.interfaces.len(), runtime.transports.len()), (2, 2, 0));
    assert_eq!(
        (silent.mca["mca_base_env_list"].0.as_str(), silent.exports.concat().as_str()),
        ("A=/d/*#1", "B=c")
    );
    for (line, complaint) in [
        ("orte_allowed_exit_without_sync = 1", "cannot honour"),
        ("btl_tcp_links = many", "bad value"),
        ("lonely", "line 1"),
        ("b\0t\0l\0", "UTF-8"),
    ] {
        assert!(read(line).warnings[0].message.contains(complaint), "{line}");
    }
}

#[test]
fn an_unknown_name_is_reported_once_with_the_nearest() {
    let warnings = gather(&[("DUNLIN_VERBOS", "1")], &[]).unwrap().warnings;
    let expected = "unknown parameter DUNLIN_VERBOS, from the variable DUNLIN_VERBOS; the nearest name is DUNLIN_VERBOSE";
    assert_eq!(warnings.iter().map(ToString::to_string).collect::<Vec<_>>(), [expected]);
    assert_eq!(gather(&[("DUNLIN_VERBOS", "1"), (CHECKED, "DUNLIN_VERBOS")], &[]).unwrap().warnings, []);
}

#[test]
fn a_pml_that_uses_no_btl_voids_the_list_of_them() {
    let transports = |variables: &[_], flags: &[_]| {
        let handed = gather(variables, flags).unwrap().variables();
        let handed = handed.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        Resolved::gather(variables.iter().copied().chain(handed), &[])
            .unwrap()
            .settings
            .runtime
            .transports
            .join(",")
    };
    let (pml, btl) = (("--mca", "pml", "ucx"), ("--mca", "btl", "^vader,tcp,openib,uct"));
    assert_eq!(transports(&[], &[pml, btl]), "shm,tcp,ofi");
    assert_eq!(transports(&[], &[btl, pml]), "shm,tcp,ofi");
    assert_eq!(transports(&[("OMPI_MCA_btl", "self,vader")], &[pml]), "shm,tcp,ofi");
    assert_eq!(transports(&[("DUNLIN_TRANSPORTS", "tcp")], &[pml, btl]), "tcp");
}

#[test]
fn open_mpis_names_are_mapped_passed_over_or_refused() {
    for (btl, transports) in
        [("self,vader", "shm"), ("tcp,sm,self", "shm,tcp"), ("^openib,uct", ""), ("^vader", "tcp,ofi")]
    {
        assert_eq!(mca("btl", btl).unwrap().runtime.transports.join(","), transports, "{btl}");
    }
    assert_eq!(mca("pml", "cm").unwrap().engine.matching.word(), "fabric");
    assert_eq!(mca("btl_tcp_eager_limit", "0x1000").unwrap().tcp.eager_limit, 4096);
    assert_eq!(mca("btl_vader_max_send_size", "1m").unwrap().shm.fragment_size, 32 << 10);
    for (name, value) in [
        ("pml", "ob1"),
        ("pml", "^ucx"),
        ("pml_ob1_free_list_max", "-1"),
        ("coll_hcoll_enable", "0"),
        ("pml_monitoring_enable", "0"),
    ] {
        assert_eq!(mca(name, value), Ok(Settings::default()), "{name}");
    }
    assert!(
        mca("pml_monitoring_enable", "1")
            .unwrap_err()
            .to_string()
            .contains("pml_monitoring_enable=1, from the flag --mca")
    );
}
