//! From return addresses to lines of text.

use crate::object::{self, Owner, Place};

/// Stands for a run of Dunlin's frames, unless one of them has the name of a call.
const INSIDE: &str = "inside Dunlin";
const CALLS: [&str; 4] = ["MPI_", "MPIX_", "shmem_", "mpi_"];
const RUST_LIBRARIES: [&str; 4] = ["core::", "std::", "alloc::", "backtrace::"];

struct Frame {
    owner: Owner,
    text: String,
}

/// The lines of a stack. If there are `python` lines, they replace all from the interpreter's innermost frame on.
pub(crate) fn lines(addresses: &[usize], python: Vec<String>) -> Vec<String> {
    let frames = frames(addresses, !python.is_empty());
    let all: Vec<_> = frames.into_iter().map(|frame| frame.text).chain(python).collect();
    let fold = |run: &[String]| match run.len() {
        1 => run[0].clone(),
        count => format!("{}, {count} times", run[0]),
    };
    all.chunk_by(PartialEq::eq).map(fold).collect()
}

/// The innermost frame of the program's own that lies outside one of Dunlin's.
pub(crate) fn caller(addresses: &[usize]) -> Option<String> {
    let mut outer = frames(addresses, false).into_iter().skip_while(|frame| frame.owner != Owner::Dunlin);
    outer.find(|frame| frame.owner == Owner::Program).map(|frame| frame.text)
}

/// The source line of the call that returns to `address`.
pub(crate) fn line(address: usize) -> String {
    resolve(address, &place_of_call(address)).swap_remove(0).text
}

pub(crate) fn place_of_call(return_address: usize) -> Place {
    Place::of(return_address.saturating_sub(1))
}

fn frames(addresses: &[usize], ends_at_interpreter: bool) -> Vec<Frame> {
    let mut frames = Vec::new();
    for &address in addresses {
        let place = place_of_call(address);
        let symbol = place.symbol.as_deref();
        match place.owner() {
            Owner::Interpreter if ends_at_interpreter => return frames,
            Owner::System if symbol == Some("__libc_start_main") => break,
            Owner::Program => resolve(address, &place).into_iter().for_each(|frame| push(&mut frames, frame)),
            Owner::Dunlin | Owner::Mpi4py => {
                let call = symbol.map(|name| name.trim_start_matches(['P', 'p']));
                let call = call.filter(|name| CALLS.iter().any(|start| name.starts_with(start)));
                push(&mut frames, Frame { owner: Owner::Dunlin, text: call.unwrap_or(INSIDE).into() });
            }
            // Their debug information is large, and says nothing about the program.
            Owner::System | Owner::Interpreter => {
                let file = place.file();
                let text = symbol.map_or_else(|| format!("inside {file}"), |name| format!("{name} ({file})"));
                push(&mut frames, Frame { owner: Owner::System, text });
            }
        }
    }
    // These started the program or the thread.
    while frames.len() > 1 && frames.pop_if(|frame| frame.owner == Owner::System).is_some() {}
    frames
}

/// Adds the next outer frame. One of Dunlin's absorbs the frames of Dunlin and the system that it has called.
fn push(frames: &mut Vec<Frame>, mut frame: Frame) {
    if frame.owner == Owner::Dunlin {
        while let Some(inner) = frames.pop_if(|inner| inner.owner != Owner::Program) {
            if inner.owner == Owner::Dunlin && frame.text == INSIDE {
                frame.text = inner.text;
            }
        }
    } else if frame.owner == Owner::System {
        frames.pop_if(|inner| inner.text == frame.text);
    }
    frames.push(frame);
}

/// At least one frame: several where functions were inlined.
fn resolve(address: usize, place: &Place) -> Vec<Frame> {
    let mut frames = Vec::new();
    backtrace::resolve(address as *mut _, |symbol| {
        let Some(name) = symbol.name().map(|name| format!("{name:#}")) else { return };
        let path = name.trim_start_matches(['<', '&']);
        let file = symbol.filename().map(|file| file.to_string_lossy());
        let is_ours = path.starts_with("dunlin") || file.as_deref().is_some_and(is_own_source);
        frames.push(if object::is_linked_statically() && is_ours {
            Frame { owner: Owner::Dunlin, text: INSIDE.into() }
        } else {
            let is_rusts = RUST_LIBRARIES.iter().any(|start| path.starts_with(start))
                || file.as_ref().is_some_and(|file| file.starts_with("/rustc/"));
            let text = match (file, symbol.lineno()) {
                (Some(file), Some(line)) => format!("{name} ({}:{line})", object::file_name(&file)),
                _ => format!("{name} ({})", offset(address, place)),
            };
            Frame { owner: if is_rusts { Owner::System } else { Owner::Program }, text }
        });
    });
    if frames.is_empty() {
        frames.push(Frame { owner: Owner::Program, text: offset(address, place) });
    }
    frames
}

/// Whether a file is in one of Dunlin's crates. With line tables alone, an inlined function's name does not tell.
fn is_own_source(file: &str) -> bool {
    let Some((crates, own)) = env!("CARGO_MANIFEST_DIR").rsplit_once('/') else { return false };
    // In a registry's folder, other people's crates lie beside ours.
    let family = if own.starts_with("dunlin") { "/dunlin" } else { "/" };
    let within = file.strip_prefix(crates).and_then(|rest| rest.strip_prefix(family)?.split_once('/'));
    within.is_some_and(|(_, path)| path.starts_with("src/"))
}

/// What `addr2line` needs to find the line later. It is the same in every rank.
fn offset(address: usize, place: &Place) -> String {
    match place.base {
        0 => "an address outside any library".into(),
        base => format!("{}+{:#x}", place.file(), address - 1 - base),
    }
}
