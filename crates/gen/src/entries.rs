//! The C entry points. Each converts its arguments, calls one function of capi, and stores the results.
//! capi's crate documentation tells what that function sees.

use crate::calls::{Call, Direction, Param};
use crate::kinds::Rule;
use crate::{checks, join};

/// The source of the `PMPI_` function of a call.
pub(crate) fn entry(call: &Call) -> String {
    let params =
        join(&call.params, ", ", |param| format!("{}: {}", param.name, rust_type(param, call.large)));
    let returns = call.returns.map_or("i32", |kind| kind.rust_type(call.large));
    let body = match call.returns {
        Some(_) => infallible(call),
        None => Entry::new(call, false).body(),
    };
    let observed = observation(call, &params) + &body;
    let body = if call.is_fast { specialised(call, &params, &observed) } else { observed };
    let name = call.c_name();
    format!(
        "#[unsafe(no_mangle)]\nunsafe extern \"C\" fn P{name}({params}) -> {returns} {{ unsafe {{\n{body}\n}} }}\n"
    )
}

/// The statements that show a call to the observers that want it.
fn observation(call: &Call, params: &str) -> String {
    let (site, span) = if is_profiled(call) { (site(call), "Some(&SITE)") } else { (String::new(), "None") };
    let Some(description) = checks::description(call) else {
        return if site.is_empty() { site } else { site + "let _span = SITE.span();\n" };
    };
    let all = join(&call.params, ", ", |param| param.name.into());
    format!(
        "{site}#[cold] #[inline(never)] unsafe fn check({params}) {{ unsafe {{ {description} }} }}
         let _observed = capi::check::observe({span}, #[inline(always)] move || check({all}));\n"
    )
}

/// Compiles a call a second time, for when no observer is on, no GPU driver is loaded and its arguments are common ones.
/// The compiler drops what those rule out, and any other call jumps to the `general` copy with its registers intact.
fn specialised(call: &Call, params: &str, general: &str) -> String {
    let (all, entry) = (join(&call.params, ", ", |param| param.name.into()), Entry::new(call, true));
    let leave = format!("{{ std::hint::cold_path(); return general({all}); }}");
    let guards = join(&entry.guards, "", |guard| format!("let {guard} else {leave};\n"));
    format!(
        "#[inline(never)] unsafe extern \"C\" fn general({params}) -> i32 {{ unsafe {{\n{general}\n}} }}
         if capi::observer::is_on() | capi::may_have_gpu() {leave}\n{guards}{}",
        entry.body()
    )
}

/// The path of the function that does a call's work.
fn function(call: &Call) -> String {
    // A large-count form with parameters of its own needs a function of its own.
    let suffix = if call.params.iter().any(|param| param.large_only) { "_c" } else { "" };
    let base = collective(call).map_or(call.name, |(_, blocking)| blocking);
    let mut name = call.function.map_or_else(|| base.to_lowercase(), str::to_owned);
    name.insert_str(name.find("::<").unwrap_or(name.len()), suffix);
    format!("capi::{}::{}", call.chapter, name.replace("LARGE", &call.large.to_string()))
}

fn rust_type(param: &Param, large: bool) -> String {
    let value = param.kind.rust_type(large);
    if param.is_indirect() && param.kind.is_scalar() { format!("*mut {value}") } else { value.into() }
}

/// The form of a collective, and the name of its blocking form.
fn collective(call: &Call) -> Option<(&'static str, &'static str)> {
    (call.chapter == "coll").then(|| match call.name.strip_suffix("_init") {
        Some(blocking) => ("Persistent", blocking),
        None => call.name.strip_prefix('I').map_or(("Blocking", call.name), |rest| ("Nonblocking", rest)),
    })
}

/// An expression that converts a collective's arguments as its entry point does, and gives the call unperformed.
pub(crate) fn described_collective(call: &Call) -> String {
    let Entry { checks, mut arguments, .. } = Entry::new(call, false);
    arguments[0] = "capi::check::Describing".into();
    format!("capi::run(|| {{ {} {}({}) }})", checks.concat(), function(call), arguments.join(", "))
}

/// A profile shows the calls that communicate.
pub(crate) fn is_profiled(call: &Call) -> bool {
    let makes_comm =
        call.params.iter().any(|param| param.kind.name == "Comm" && param.direction == Direction::Out);
    let communicates =
        ["p2p", "request", "partitioned", "coll", "win", "io", "dynamic"].contains(&call.chapter);
    call.returns.is_none() && (communicates || makes_comm)
}

/// Whether a call takes a buffer, or may complete the transfer of one.
fn moves_data(call: &Call) -> bool {
    let has_buffer = call.params.iter().any(|param| param.kind.name == "Buffer");
    has_buffer || is_profiled(call) || call.name == "Finalize"
}

/// Declares where a profile keeps the call's tally.
fn site(call: &Call) -> String {
    let sampling = if call.chapter == "io" { ".unsampled()" } else { "" };
    format!(
        "static SITE: capi::observer::Site = capi::observer::Site::new({:?}){sampling};\n",
        crate::calls::c_name(call.name, false)
    )
}

/// A call with no error code takes and returns plain numbers.
fn infallible(call: &Call) -> String {
    let kinds = call.params.iter().map(|param| param.kind).chain(call.returns);
    let generics = join(kinds.filter(|kind| kind.rule == Rule::Handle), "", |kind| {
        format!("::<A, kind::{}>", kind.name)
    });
    let arguments = join(&call.params, ", ", |param| format!("{} as _", param.name));
    format!("{}{generics}({arguments}) as _", function(call))
}

/// The parts of a function's body.
struct Entry<'a> {
    call: &'a Call,
    /// Whether this is the copy for common arguments, and if so the patterns that convert them.
    is_specialised: bool,
    guards: Vec<String>,
    checks: Vec<String>,
    arguments: Vec<String>,
    results: Vec<String>,
    stores: Vec<String>,
}

impl<'a> Entry<'a> {
    fn new(call: &'a Call, is_specialised: bool) -> Self {
        let [guards, checks, arguments, results, stores] = Default::default();
        let mut entry = Self { call, is_specialised, guards, checks, arguments, results, stores };
        if let Some((form, _)) = collective(call) {
            entry.arguments.push(format!("capi::coll::{form}({:?})", call.c_name()));
        }
        let mut params = &call.params[..];
        while let [param, rest @ ..] = params {
            params = rest;
            if let Some((data, common, rest)) = data(call, param, rest) {
                entry.pass_either(param, data, &common);
                params = rest;
            } else if param.name == "info" && collective(call).is_some() {
                entry
                    .checks
                    .push("arg::read::<A, kind::Info, capi::coll::Info>(info.into(), \"info\")?;".into());
            } else if !entry.is_length(param) {
                entry.add(param);
            }
        }
        entry
    }

    fn body(&self) -> String {
        let results = match &self.results[..] {
            [only] => only.clone(),
            results => format!("({})", results.join(", ")),
        };
        let (function, arguments) = (function(self.call), self.arguments.join(",\n"));
        let (checks, stores, raise) = (self.checks.join("\n"), self.stores.join("\n"), self.raise());
        let is_made = |param: &&Param| {
            param.direction == Direction::Out
                && !param.is_array()
                && ["Comm", "Datatype", "File", "Win"].contains(&param.kind.name)
        };
        let nulls = join(self.call.params.iter().filter(is_made), "", |Param { name, kind, .. }| {
            format!("arg::write_null::<A, kind::{}>({name});", kind.name)
        });
        let moves_data = nulls.is_empty() && moves_data(self.call);
        let run = if moves_data && !self.is_specialised { "run_moving_data" } else { "run" };
        format!(
            "match capi::{run}(#[inline(always)] || {{\n{checks}\nlet {results} = {function}({arguments})?;\n{stores}\nOk(()) }}) {{ Ok(()) => 0, Err(error) => {{ {nulls} {raise} }} }}"
        )
    }

    /// An error goes to the handler of the first object that has one. That of opening a file goes to
    /// `MPI_FILE_NULL`, that of making an object to the handler given for it, and the tool interface has none.
    fn raise(&self) -> String {
        let name = self.call.c_name();
        let kinds: &[_] =
            if self.call.chapter == "io" { &["File"] } else { &["Comm", "Win", "File", "Session"] };
        if let [.., handler, made] = &self.call.params[..]
            && (handler.kind.name, handler.direction, made.direction)
                == ("Errhandler", Direction::In, Direction::Out)
        {
            return format!(
                "capi::raise_to::<A, kind::{}>(error, {name:?}, {}.into())",
                made.kind.name, handler.name
            );
        }
        let mut inputs = self.call.params.iter().filter(|param| param.direction != Direction::Out);
        let (kind, handle) = match inputs.find(|param| kinds.contains(&param.kind.name)) {
            Some(param) if param.is_indirect() => (param.kind.name, format!("arg::peek({})", param.name)),
            Some(param) => (param.kind.name, format!("Some({}.into())", param.name)),
            None if self.call.chapter == "tool" => return "capi::tool_code::<A>(error)".into(),
            None => (kinds[0], "None".into()),
        };
        format!("capi::raise::<A, kind::{kind}>(error, {name:?}, {handle})")
    }

    /// Whether the parameter only tells the length of an array or string, which then carries it.
    fn is_length(&self, param: &Param) -> bool {
        param.kind.name == "TextLength"
            || self.call.params.iter().any(|other| other.length == Some(param.name))
    }

    fn add(&mut self, param: &Param) {
        let Param { name, kind, direction, .. } = param;
        let of_kind = format!("::<A, kind::{}, _>", kind.name);
        let is_input = *direction == Direction::In;
        let argument = match kind.rule {
            Rule::Raw => format!("Ok::<_, capi::Error>({name}.cast())"),
            Rule::Function => format!("arg::Callback::<A>::new({name}, {})", self.call.large),
            Rule::Text if is_input => format!("arg::text({name}, {name:?})"),
            Rule::Text => return self.add_text(param),
            Rule::Status if param.is_array() => {
                format!("arg::Statuses::<A>::new({name}, {})", self.length(param))
            }
            Rule::Status if kind.name == "Status" && *direction == Direction::Out => {
                self.checks.push(format!("arg::check_status::<A>({name})?;"));
                return self.store(param, format!("arg::write_status::<A>({name}, new_{name})?;"));
            }
            Rule::Status => format!("arg::status::<A, _>({name}, {name:?})"),
            _ if kind.name == "Request" && param.is_indirect() && *direction != Direction::Out => {
                format!("arg::Requests::<A>::new({name}, {}, {name:?})", self.length(param))
            }
            _ if param.is_stored && *direction == Direction::InOut => format!("Ok::<_, capi::Error>({name})"),
            _ if param.is_array() || param.is_stored => return self.add_array(param),
            _ if !param.is_indirect() => {
                let common = match *name {
                    "source" => format!("arg::common_or::<A>({name}, row::ANY_SOURCE)"),
                    "tag" | "recvtag" if self.call.param("source").is_some() => {
                        format!("arg::common_or::<A>({name}, row::ANY_TAG)")
                    }
                    _ => format!("arg::common{of_kind}({name}.into())"),
                };
                return self.pass_either(
                    param,
                    format!("arg::read{of_kind}({name}.into(), {name:?})"),
                    &common,
                );
            }
            _ => return self.add_pointer(param),
        };
        self.pass(param, argument);
    }

    /// A single value that C passes by address.
    fn add_pointer(&mut self, param: &Param) {
        let Param { name, direction, .. } = param;
        let kind = format!("A, kind::{}", param.kind.name);
        if *direction != Direction::Out {
            self.pass(param, format!("arg::read::<{kind}, _>(arg::load({name}, {name:?})?, {name:?})"));
        }
        let write = format!("arg::write::<{kind}>({name}, new_{name});");
        match direction {
            Direction::In | Direction::Ref => {}
            Direction::Free => self.stores.push(format!("capi::handle::free::<{kind}>({name});")),
            // A tool passes null for what it does not want to know.
            _ if self.call.chapter == "tool" => {
                self.store(param, format!("if !{name}.is_null() {{ {write} }}"))
            }
            _ => {
                self.require(name);
                self.store(param, write);
                if param.kind.name == "Comm" && self.call.name != "Comm_get_parent" {
                    self.stores
                        .push(format!("capi::comm::note_origin::<A>({name}, {:?});", self.call.c_name()));
                }
            }
        }
    }

    fn add_array(&mut self, param: &Param) {
        let Param { name, kind, direction, .. } = param;
        let length = self.length(param);
        let known = if param.length == Some("") { "None".into() } else { format!("Some({length})") };
        let input = format!("arg::Array::new::<A, kind::{}, _>({name}, {name:?})", kind.name);
        let output = format!("arg::ArrayOut::new::<A, kind::{}, _>({name}, {known}, {name:?})", kind.name);
        let view = if *direction == Direction::Out { &output } else { &input };
        let argument = match kind.name {
            "Weight" => format!("Ok::<_, capi::Error>(arg::is_weighted::<A>({name}).then(|| {view}))"),
            "Range" => format!("{input}.ranges({length})"),
            _ if *direction == Direction::Out || param.length == Some("") => {
                format!("Ok::<_, capi::Error>({view})")
            }
            _ => format!("{input}.read({length})"),
        };
        self.pass(param, argument);
        if *direction == Direction::InOut {
            self.store(param, format!("{output}.write(new_{name})?;"));
        }
    }

    /// A string to fill. Its room is a limit of the ABI, a number given, or a number given and replaced.
    fn add_text(&mut self, param: &Param) {
        let (name, room) = (param.name, param.length.expect("the length of a string to fill"));
        let write = |room: &str| format!("arg::write_text({name}, {room}, new_{name})");
        let store = match (self.call.param(room), self.call.param("resultlen")) {
            (Some(size), _) if size.is_indirect() => {
                self.checks.push(format!("arg::check_text_size({room}, {room:?})?;"));
                return self.store(param, format!("arg::write_sized_text({name}, {room}, new_{name});"));
            }
            (Some(_), _) => write(&format!("{} + 1", self.length(param))) + ";",
            (None, None) => write(&format!("A::limit(row::{room})")) + ";",
            (None, Some(_)) => {
                self.require("resultlen");
                format!("*resultlen = {};", write(&format!("A::limit(row::{room})")))
            }
        };
        self.require(name);
        self.store(param, store);
    }

    /// An expression for the number of elements: 1 unless a parameter tells it.
    fn length(&self, param: &Param) -> String {
        match param.length.and_then(|length| self.call.param(length)) {
            Some(Param { name, kind, .. }) => {
                format!("arg::read::<A, kind::{}, usize>({name}.into(), {name:?})?", kind.name)
            }
            None => "1".into(),
        }
    }

    /// `conversion` is an expression that gives a `Result`.
    fn pass(&mut self, param: &Param, conversion: String) {
        self.arguments.push(if param.lazy { format!("|| {conversion}") } else { format!("{conversion}?") });
    }

    /// Like [`pass`](Self::pass). The copy for common arguments uses `common` instead, which gives an `Option`.
    fn pass_either(&mut self, param: &Param, conversion: String, common: &str) {
        if !self.is_specialised || param.lazy {
            return self.pass(param, conversion);
        }
        self.guards.push(format!("Some(common_{}) = {common}", param.name));
        self.arguments.push(format!("common_{}", param.name));
    }

    fn require(&mut self, pointer: &str) {
        self.checks.push(format!("arg::check_pointer({pointer}, {pointer:?})?;"));
    }

    fn store(&mut self, param: &Param, statement: String) {
        self.results.push(format!("new_{}", param.name));
        self.stores.push(statement);
    }
}

/// The parameters that describe a buffer, if a count and a datatype follow it.
pub(crate) fn described<'a>(buffer: &Param, rest: &'a [Param]) -> Option<(&'a Param, &'a Param)> {
    let [count, datatype, ..] = rest else { return None };
    let kinds = [buffer, count, datatype].map(|param| param.kind.name);
    (kinds == ["Buffer", "Count", "Datatype"] && !count.is_array()).then_some((count, datatype))
}

/// A buffer with its count and datatype is one argument. Returns its general and its common conversion, and the other
/// parameters.
fn data<'a>(call: &Call, buffer: &Param, rest: &'a [Param]) -> Option<(String, String, &'a [Param])> {
    let (count, datatype) = described(buffer, rest).filter(|(count, _)| count.lazy == buffer.lazy)?;
    let names @ [buffer, count, datatype] = [buffer.name, count.name, datatype.name];
    let is_message = call.chapter == "p2p" || call.name.to_lowercase().contains("bcast");
    let convert = if is_message { "message" } else { "data" };
    Some((
        format!("arg::{convert}::<A, _>({buffer}, {count}.into(), {datatype}.into(), &{names:?})"),
        format!("arg::common_data::<A, _>({buffer}, {count}.into(), {datatype}.into())"),
        &rest[2..],
    ))
}
