//! The MPIR process acquisition interface, version 1.1, by which a parallel debugger finds a job's ranks.
//!
//! The debugger reads and writes these symbols in the launcher's process. They are in the executable alone, since a process
//! that has them counts as a starter.

use std::ffi::{CString, c_char, c_int};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI32, AtomicPtr};

use dunlin_launcher::{Debugger, Process};

const MPIR_DEBUG_SPAWNED: c_int = 1;

#[repr(C)]
struct MPIR_PROCDESC {
    host_name: *const c_char,
    executable_name: *const c_char,
    pid: c_int,
}

#[unsafe(no_mangle)]
static MPIR_being_debugged: AtomicI32 = AtomicI32::new(0);
#[unsafe(no_mangle)]
static MPIR_debug_state: AtomicI32 = AtomicI32::new(0);
#[unsafe(no_mangle)]
static MPIR_proctable: AtomicPtr<MPIR_PROCDESC> = AtomicPtr::new(std::ptr::null_mut());
#[unsafe(no_mangle)]
static MPIR_proctable_size: AtomicI32 = AtomicI32::new(0);
/// Its presence says that this process is no rank.
#[unsafe(no_mangle)]
#[used]
static MPIR_i_am_starter: AtomicI32 = AtomicI32::new(0);
/// Its presence says that the launcher releases the ranks, so that the debugger need not attach to all.
#[unsafe(no_mangle)]
#[used]
static MPIR_partial_attach_ok: AtomicI32 = AtomicI32::new(0);

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn MPIR_Breakpoint() {
    std::hint::black_box(&MPIR_debug_state);
}

pub fn debugger() -> Debugger {
    Debugger { is_waiting: MPIR_being_debugged.load(SeqCst) != 0, announce }
}

fn announce(processes: &[Process]) {
    let text = |bytes: &[u8]| CString::new(bytes).unwrap_or_default().into_raw().cast_const();
    let describe = |process: &Process| MPIR_PROCDESC {
        host_name: text(process.host.as_bytes()),
        executable_name: text(process.executable.as_encoded_bytes()),
        pid: process.pid,
    };
    let table = processes.iter().map(describe).collect::<Vec<_>>().leak();
    MPIR_proctable.store(table.as_mut_ptr(), SeqCst);
    MPIR_proctable_size.store(table.len() as c_int, SeqCst);
    MPIR_debug_state.store(MPIR_DEBUG_SPAWNED, SeqCst);
    MPIR_Breakpoint();
}
