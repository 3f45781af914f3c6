//! Habits that the standard forbids, but that Open MPI or MPICH let pass with a sound result.

use parking_lot::Mutex;

/// Lets a program get away with `habit`, a phrase such as "freeing a keyval twice". Every such leniency comes
/// through here, so that it can be reported: the parameter `verbose` prints each once, and `check` makes each a mistake.
#[cold]
pub fn tolerate(habit: &'static str) {
    static REPORTED: Mutex<Vec<&str>> = Mutex::new(Vec::new());
    if dunlin_runtime::is_checked() {
        let site = dunlin_stack::CallSite::here();
        return dunlin_runtime::report_mistake(&format!("the standard forbids {habit}\n    in {site}"));
    }
    let Some(rank) = dunlin_runtime::rank().filter(|_| dunlin_params::get().runtime.verbose) else { return };
    let mut reported = REPORTED.lock();
    if !reported.contains(&habit) {
        reported.push(habit);
        eprintln!("dunlin: rank {rank}: tolerated, though the MPI standard forbids it: {habit}");
    }
}
