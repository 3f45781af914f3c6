//! What each entry point tells the checker: a chain of methods of capi's `check::Entry`.

use crate::calls::{Call, Direction, Param};
use crate::entries::{described, described_collective, is_profiled};
use crate::join;

/// The kinds of object that a program must free.
const OBJECTS: [&str; 4] = ["Comm", "Datatype", "Win", "File"];
/// The kinds of object that belong to a session or to the world model.
const GROUPED: [&str; 4] = ["Comm", "Group", "Win", "File"];
/// These hand out objects that are not the program's to free.
const LENDERS: [&str; 4] = ["Type_create_f90", "Type_match_size", "Type_get_value_index", "File_get_view"];

/// The expression that describes a call and begins its check, if it has one.
pub(crate) fn description(call: &Call) -> Option<String> {
    let data = match call.chapter {
        "p2p" => messages(call),
        "partitioned" => partitions(call),
        "coll" => blocks(call),
        "op" if call.name == "Reduce_local" => {
            ".reduces_locally([inbuf, inoutbuf], count.into(), datatype.into(), op.into())".into()
        }
        "win" if call.param("target_rank").is_some() => access(call),
        "win" => synchronisation(call.name),
        "io" => file(call),
        "tool" | "convert" | "extension" => return None,
        _ => String::new(),
    };
    let handles = join(&call.params, "", |param| handle(call, param).unwrap_or_default());
    let end = if call.name == "Finalize" { ".finalizes()" } else { "" };
    let steps = format!("{}{data}{handles}{end}", sessions(call));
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
    let tag = if call.param("recvtag").is_some() { "recvtag" } else { "tag" };
    let pattern =
        call.param("source").map_or("None".into(), |_| format!("Some([source.into(), {tag}.into()])"));
    join(buffers(call), "", |(buffer, data)| match buffer.direction {
        _ if call.name.ends_with("_replace") => {
            format!(".replaces({data}, {pattern}, dest.into(), comm.into())")
        }
        Direction::In => format!(".sends({data}, dest.into(), comm.into())"),
        _ => format!(".receives({data}, {pattern})"),
    })
}

fn partitions(call: &Call) -> String {
    let init = |peer: &str| {
        let (data, is_send) = (data("buf", "count", "datatype"), peer == "dest");
        format!(".partitions({data}, partitions.into(), [{peer}.into(), tag.into(), comm.into()], {is_send})")
    };
    match call.name.trim_end_matches("_c") {
        "Psend_init" => init("dest"),
        "Precv_init" => init("source"),
        "Pready" => ".marks_ready(request.into(), partition.into(), partition.into())".into(),
        "Pready_range" => ".marks_ready(request.into(), partition_low.into(), partition_high.into())".into(),
        "Pready_list" => ".marks_listed_ready(request.into(), length.into(), array_of_partitions)".into(),
        _ => String::new(),
    }
}

fn blocks(call: &Call) -> String {
    let types = |names: [&str; 3]| match names.into_iter().find_map(|name| call.param(name)) {
        Some(param) if param.is_array() => format!("capi::check::Datatypes::each::<A>({})", param.name),
        Some(param) => format!("capi::check::Datatypes::One({}.into())", param.name),
        None => String::new(),
    };
    let (send, recv) =
        (types(["sendtype", "sendtypes", "datatype"]), types(["recvtype", "recvtypes", "datatype"]));
    // A barrier has no data.
    if send.is_empty() {
        return send;
    }
    let [sendbuf, op] = ["sendbuf", "op"]
        .map(|name| call.param(name).map_or("None".into(), |_| format!("Some({name}.into())")));
    format!(".collective({}, [{send}, {recv}], {sendbuf}, {op})", described_collective(call))
}

fn access(call: &Call) -> String {
    let is_scalar = call.param("datatype").is_some();
    let local = call.params.iter().filter(|param| param.kind.name == "Buffer");
    let local = join(local, ", ", |Param { name, direction, .. }| {
        let side = name.trim_end_matches("_addr");
        let data = match is_scalar {
            true => data(name, "1", "datatype"),
            false => data(name, &format!("{side}_count"), &format!("{side}_datatype")),
        };
        format!("({data}, {})", *direction == Direction::Out)
    });
    let operation = match call.name {
        "Put" | "Rput" => "Put",
        "Get" | "Rget" => "Get",
        "Compare_and_swap" => "CompareAndSwap",
        _ => "Accumulate(op.into())",
    };
    let items = if is_scalar { "1, datatype.into()" } else { "target_count.into(), target_datatype.into()" };
    format!(
        ".accesses(capi::check::Operation::{operation}, &[{local}], [target_rank.into(), target_disp.into(), {items}], win.into())"
    )
}

fn synchronisation(name: &str) -> String {
    const HOW: &str = "capi::check::Synchronisation";
    let of_all =
        |how: &str, assert: &str| format!(".synchronises(Some({HOW}::{how}), {assert}.into(), win.into())");
    let of_one = |how: &str| format!(".completes_on({HOW}::{how}, rank.into(), win.into())");
    let of_group =
        |how: &str| format!(".synchronises_with({HOW}::{how}, group.into(), assert.into(), win.into())");
    match name.trim_start_matches("Win_") {
        "create" | "attach" => ".exposes(base.into(), size.into())".into(),
        "free" => ".frees_window(win)".into(),
        "fence" => of_all("Fence", "assert"),
        "start" => of_group("Start"),
        "complete" => of_all("Complete", "0"),
        "post" => of_group("Post"),
        "wait" => of_all("Wait", "0"),
        "test" => ".tests_epoch(flag, win.into())".into(),
        "lock" => ".locks(lock_type.into(), rank.into(), assert.into(), win.into())".into(),
        "lock_all" => of_all("Lock { is_exclusive: false }", "assert"),
        "unlock" => of_one("Unlock"),
        "unlock_all" => of_all("Unlock(None)", "0"),
        "flush" => of_one("Flush"),
        "flush_all" => of_all("Flush(None)", "0"),
        "flush_local" => of_one("FlushLocal"),
        "flush_local_all" => of_all("FlushLocal(None)", "0"),
        _ => String::new(),
    }
}

fn file(call: &Call) -> String {
    if call.name == "File_set_view" {
        return ".sets_view(etype.into(), filetype.into())".into();
    }
    join(buffers(call), "", |(buffer, data)| {
        format!(".accesses_file({data}, fh.into(), {})", buffer.direction == Direction::Out)
    })
}

/// The steps for a call that takes several objects of a session, or makes a request from one.
fn sessions(call: &Call) -> String {
    let is_object =
        |param: &&Param| GROUPED.contains(&param.kind.name) && !param.is_indirect() && !param.lazy;
    let objects: Vec<_> = call.params.iter().filter(is_object).collect();
    if objects.len() < 2 && call.params.iter().all(|param| param.kind.name != "Request") {
        return String::new();
    }
    join(objects, "", |Param { name, kind, .. }| format!(".involves::<kind::{}>({name}.into())", kind.name))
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
