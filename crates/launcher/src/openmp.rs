//! What the ranks' environment tells their OpenMP runtimes, as far as binding must allow for it.

use dunlin_sys::CpuSet;
use dunlin_sys::cpu::MOST_CPUS;
use serde::{Deserialize, Serialize};

/// GCC's list of CPUs for threads.
const GNU_LIST: &str = "GOMP_CPU_AFFINITY";
/// The variables that can name CPUs.
const PLACES: [&str; 3] = ["OMP_PLACES", GNU_LIST, "KMP_AFFINITY"];

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct OpenMp {
    /// Whether every rank would pin its threads alike, from the first CPU of its mask on.
    pub pins_threads: bool,
    /// The most threads that a rank is told to run.
    pub threads: u32,
    gnu_list: Option<String>,
}

impl OpenMp {
    /// Takes a way to read each program's variables.
    pub(crate) fn new(programs: &[impl Fn(&str) -> Option<String>]) -> Self {
        // Programs that name different CPUs have been placed by hand.
        let alike = programs.windows(2).all(|pair| PLACES.map(&pair[0]) == PLACES.map(&pair[1]));
        let pins_threads = alike && programs.iter().any(pins);
        // A list gives the threads of each level of nesting.
        let threads = programs.iter().filter_map(|variable| {
            let counts = words(variable("OMP_NUM_THREADS"));
            counts.iter().try_fold(1u32, |threads, count| Some(threads.saturating_mul(count.parse().ok()?)))
        });
        let gnu_list = programs.first().and_then(|variable| variable(GNU_LIST)).filter(|_| pins_threads);
        Self { pins_threads, threads: threads.max().unwrap_or(0), gnu_list }
    }

    /// The variable to replace for a rank with this mask. GCC's runtime obeys its list even outside the mask,
    /// so the list is cut to the mask, or becomes the mask where nothing would be left.
    pub(crate) fn confine(&self, mask: &CpuSet) -> Option<(&'static str, String)> {
        let run = |word: &String| {
            let (range, step) = word.split_once(':').unwrap_or((word, "1"));
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let (last, step) = (last.parse::<usize>().ok()?, step.parse().ok().filter(|step| *step > 0)?);
            Some((first.parse().ok()?..=last.min(MOST_CPUS)).step_by(step))
        };
        let runs: Vec<_> = words(Some(self.gnu_list.clone()?)).iter().map(run).collect::<Option<_>>()?;
        let kept: Vec<_> =
            runs.into_iter().flatten().filter(|cpu| mask.contains(*cpu)).map(|cpu| cpu.to_string()).collect();
        Some((GNU_LIST, if kept.is_empty() { mask.to_string() } else { kept.join(",") }))
    }
}

fn pins(variable: impl Fn(&str) -> Option<String>) -> bool {
    let [places, gnu, intel] = PLACES.map(&variable).map(words);
    let standard = match words(variable("OMP_PROC_BIND")).first() {
        Some(policy) => policy != "false",
        None => !places.is_empty() || !gnu.is_empty(),
    };
    standard || !intel.is_empty() && !intel.iter().any(|word| word == "none" || word == "disabled")
}

fn words(value: Option<String>) -> Vec<String> {
    let value = value.unwrap_or_default().to_lowercase();
    value.split([',', ' ']).filter(|word| !word.is_empty()).map(String::from).collect()
}
