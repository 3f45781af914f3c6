//! What each entry point tells the checker: a chain of methods of capi's `check::Entry`.

use crate::calls::{Call, Direction, Param};
use crate::entries::{collective, described, is_profiled};
use crate::join;

/// The kinds of object that a program must free.
const OBJECTS: [&str; 4] = ["Comm", "Datatype", "Win", "File"];
/// The collectives in which every rank has blocks of one size and type.
const REGULAR: [&str; 8] =
    ["bcast", "reduce", "allreduce", "scan", "gather", "scatter", "allgather", "alltoall"];
/// These hand out objects that are not the program's to free.
const LENDERS: [&str; 4] = ["Type_create_f90", "Type_match_size", "Type_get_value_index", "File_get_view"];

/// The expression that describes a call and begins its check, if it has one.
pub(crate) fn description(call: &Call) -> Option<String> {
    let data = match call.chapter {
        "p2p" => messages(call),
        "coll" => blocks(call).unwrap_or_default(),
        "win" => access(call).unwrap_or_default(),
        "tool" | "convert" | "extension" => return None,
        _ => String::new(),
    };
    let handles = join(&call.params, "", |param| handle(call, param).unwrap_or_default());
    let end = if call.name == "Finalize" { ".finalizes()" } else { "" };
    let steps = format!("{data}{handles}{end}");
    (call.returns.is_none() && (is_profiled(call) || !steps.is_empty()))
        .then(|| format!("capi::check::Entry::<A>::new({:?}){steps}.begin()", call.c_name()))
}

/// Each buffer that has its own count and datatype, with an expression for the three.
fn buffers(call: &Call) -> impl Iterator<Item = (&Param, String)> {
    call.params.iter().enumerate().filter_map(|(index, buffer)| {
        let (count, datatype) = described(buffer, &call.params[index + 1..])?;
        Some((buffer, data(buffer.name, count.name, datatype.name)))
    })
}

fn data(buffer: &str, count: &str, datatype: &str) -> String {
    format!("({buffer:?}, [{buffer}, {count}.into(), {datatype}.into()])")
}

fn messages(call: &Call) -> String {
    let source = if call.param("source").is_some() { "Some(source.into())" } else { "None" };
    join(buffers(call), "", |(buffer, data)| match buffer.direction {
        _ if call.name.ends_with("_replace") => format!(".replaces({data}, dest.into(), comm.into())"),
        Direction::In => format!(".sends({data}, dest.into(), comm.into())"),
        _ => format!(".receives({data}, {source})"),
    })
}

fn blocks(call: &Call) -> Option<String> {
    let name = collective(call)?.1.to_lowercase();
    let name = REGULAR.into_iter().find(|regular| *regular == name)?;
    let [send, recv] = match (call.param("count"), call.param("buffer")) {
        (Some(_), Some(_)) => ["buffer"; 2].map(|buffer| data(buffer, "count", "datatype")),
        (Some(_), None) => ["sendbuf", "recvbuf"].map(|buffer| data(buffer, "count", "datatype")),
        (None, _) => [data("sendbuf", "sendcount", "sendtype"), data("recvbuf", "recvcount", "recvtype")],
    };
    let root = if call.param("root").is_some() { "root.into()" } else { "0" };
    Some(format!(".collective(capi::check::{}, {send}, {recv}, {root}, comm.into())", name.to_uppercase()))
}

fn access(call: &Call) -> Option<String> {
    let (_, origin) = buffers(call).find(|(buffer, _)| !buffer.lazy)?;
    Some(format!(".accesses({origin}, target_count.into(), target_datatype.into(), target_rank.into())"))
}

/// The step for a parameter that is a request, or an object that the call makes or frees.
fn handle(call: &Call, param: &Param) -> Option<String> {
    let Param { name, kind, direction, .. } = param;
    if kind.name == "Request" {
        let count = param.length.map_or("1".into(), |length| format!("{length}.into()"));
        let place = if param.is_indirect() { (*name).into() } else { format!("&raw const {name}") };
        let verb = match direction {
            Direction::Out => return Some(format!(".makes_request({name})")),
            _ if call.name.starts_with("Request_get_status") => "inspects",
            Direction::InOut if call.name.starts_with("Start") => "starts",
            Direction::InOut => "completes",
            _ => return None,
        };
        return Some(format!(".{verb}({place}, {count})"));
    }
    let is_lent = call.chapter == "dynamic" || LENDERS.iter().any(|lender| call.name.starts_with(lender));
    let verb = match direction {
        _ if param.is_array() || !OBJECTS.contains(&kind.name) => return None,
        Direction::Out if !is_lent => "makes",
        Direction::Free => "frees",
        _ => return None,
    };
    Some(format!(".{verb}::<kind::{0}>(capi::check::ObjectKind::{0}, {name})", kind.name))
}
