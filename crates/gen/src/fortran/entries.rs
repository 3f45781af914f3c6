//! The Fortran entry points, in Rust over the `dunlin-fortran` crate. A procedure's body is written once. Its
//! parameter `P` tells whether it serves the profiling symbol, and so calls C by the `PMPI_` name.

use super::{Procedure, Style};
use crate::calls::{Call, Direction, Param};
use crate::constants::{self, CONSTANTS, Value, handle_types};
use crate::kinds::Rule;
use crate::{Abi, join};

/// A type for each kind of handle, named like the kind.
pub(super) fn handle_kinds(abi: Abi) -> String {
    join(handle_types(), "\n", |kind| {
        let (c_type, to_c, to_fortran) = match (abi, kind) {
            (Abi::Mpich, "File") => ("i64", "handle.into()".into(), "handle as i32".into()),
            (Abi::Mpich, _) => ("i32", "handle".into(), "handle".into()),
            _ => {
                let (name, null) = (kind.replace("Datatype", "Type"), constants::rows_of(kind).start);
                let null = CONSTANTS[null].number(abi).expect("a null handle");
                let to_fortran = format!(
                    "if handle < 0 {{ handle as i32 }} else if handle == Self::to_c({null}) {{ {null} }}
                     else {{ std::hint::cold_path(); unsafe {{ c!(PMPI_{name}_c2f(handle)) }} }}"
                );
                ("i64", format!("{} PREDEFINED.to_c(handle)", predefined_table(abi, kind)), to_fortran)
            }
        };
        format!(
            "enum {kind} {{}}
             impl Handle for {kind} {{
                 type C = {c_type};
                 #[inline] fn to_c(handle: i32) -> {c_type} {{ {to_c} }}
                 #[inline] fn to_fortran(handle: {c_type}) -> i32 {{ {to_fortran} }}
             }}\n"
        )
    })
}

/// Declares `PREDEFINED`, for a kind whose predefined handles are addresses in C.
fn predefined_table(abi: Abi, kind: &str) -> String {
    let (mut imports, mut addresses) = (String::new(), Vec::new());
    for constant in &CONSTANTS[constants::rows_of(kind)] {
        if let Value::Symbol(symbol, Some(number)) = constant.value(abi) {
            addresses.resize(addresses.len().max(number as usize + 1), "std::ptr::null()".to_owned());
            addresses[number as usize] = format!("&raw const {symbol}");
            imports += &format!("static {symbol}: u8;");
        }
    }
    format!(
        "unsafe extern \"C\" {{ {imports} }} static PREDEFINED: Predefined<{}> = Predefined([{}]);",
        addresses.len(),
        addresses.join(", ")
    )
}

/// The parameters of a Rust function that Fortran calls, with their types.
pub(super) struct Signature(pub Vec<(String, String)>);

impl Signature {
    /// `buffer` is the type at which choice buffers point.
    pub fn new(procedure: Procedure, buffer: &str) -> Self {
        let type_of = |param: &Param| match param.is_choice() {
            true => format!("*mut {buffer}"),
            false => rust_type(procedure, param),
        };
        let mut params: Vec<_> =
            procedure.params().map(|param| (param.name.into(), type_of(param))).collect();
        params.extend(procedure.has_ierror().then(|| ("ierror".to_owned(), "*mut i32".to_owned())));
        params.extend(procedure.texts().map(|name| (format!("{name}_chars"), "usize".into())));
        Self(params)
    }

    pub fn declared(&self) -> String {
        join(&self.0, ", ", |(name, of)| format!("{name}: {of}"))
    }

    pub fn passed(&self) -> String {
        join(&self.0, ", ", |(name, _)| name.clone())
    }
}

/// The source of the function that does a procedure's work. It takes the addresses of buffers.
pub(super) fn body(abi: Abi, procedure: Procedure) -> String {
    let (callees, body) = with_subroutines(procedure).unwrap_or_else(|| Body::new(abi, procedure).finish());
    format!(
        "unsafe extern \"C\" fn {}<const P: bool>({}) -> {} {{ unsafe {{
             unsafe extern \"C\" {{ {} }}
             let callee: [Function; _] = [{}];
             {body}
         }} }}\n",
        procedure.body_name(),
        Signature::new(procedure, "u8").declared(),
        returns(procedure.call),
        join(&callees, " ", |callee| format!("fn {callee}(); fn P{callee}();")),
        join(&callees, ", ", |callee| format!("if P {{ P{callee} }} else {{ {callee} }}")),
    )
}

/// The source of the symbol and the profiling symbol of a procedure that takes no descriptors.
pub(super) fn symbols(procedure: Procedure) -> String {
    let (signature, name) =
        (Signature::new(procedure, "u8"), crate::calls::c_name(&procedure.name(), false).to_lowercase());
    join([("", false), ("p", true)], "", |(prefix, is_profiling)| {
        format!(
            "#[unsafe(no_mangle)] unsafe extern \"C\" fn {prefix}{name}_({}) -> {} {{
                 unsafe {{ {}::<{is_profiling}>({}) }}
             }}\n",
            signature.declared(),
            returns(procedure.call),
            procedure.body_name(),
            signature.passed()
        )
    })
}

/// An expression for the length of an array of handles, which only some calls have as a parameter.
pub(super) fn handle_count(abi: Abi, call: &Call, param: &Param) -> String {
    match param.length.filter(|length| !length.is_empty()) {
        Some(length) => format!("i64::from(*{length})"),
        None if param.kind.name == "Info" => {
            "if is_root::<Comm>(*comm, *root) { i64::from(*count) } else { 0 }".into()
        }
        None if call.name.to_lowercase().contains("neighbor") => {
            let (cart, graph) = (constant(abi, "CART"), constant(abi, "GRAPH"));
            format!("neighbors::<Comm>(*comm, {cart}, {graph})[{}]", usize::from(param.name == "sendtypes"))
        }
        None if param.name == "sendtypes" => {
            "if is_sentinel::<F, _>(sendbuf, Sentinel::InPlace) { 0 } else { peers::<Comm>(*comm) }".into()
        }
        None => "peers::<Comm>(*comm)".into(),
    }
}

fn constant(abi: Abi, name: &str) -> i64 {
    CONSTANTS[constants::row(name)].number(abi).expect("a constant of every ABI")
}

fn returns(call: &Call) -> &'static str {
    call.returns.map_or("()", |kind| kind.rust_type(false))
}

fn rust_type(procedure: Procedure, param: &Param) -> String {
    let value = match param.kind.rule {
        Rule::Function => return "Function".into(),
        _ if procedure.is_narrowed(param) => "i32",
        Rule::Handle | Rule::Status => "i32",
        Rule::Address if param.kind.name == "Value" => "i64",
        Rule::Address | Rule::Text | Rule::Raw => "u8",
        _ => param.kind.rust_type(procedure.call.large),
    };
    format!("*mut {value}")
}

/// The C functions and the body of a call whose subroutines the `callback` module has to wrap.
fn with_subroutines(procedure: Procedure) -> Option<(Vec<String>, String)> {
    let Procedure { call, .. } = procedure;
    let count = if call.large { "i64" } else { "i32" };
    let (function, twin) = match call.name {
        "Op_create" => (format!("op_create::<Op, Datatype, {count}>"), Some("Op_create".into())),
        "Grequest_start" => ("grequest_start::<Request>".into(), None),
        "Register_datarep" => (format!("register_datarep::<Datatype, {count}>"), None),
        name => {
            let object =
                name.strip_suffix("_create_errhandler").or((name == "Errhandler_create").then_some("Comm"))?;
            (
                format!("create_errhandler::<Errhandler, {object}>"),
                Some(format!("{object}_create_errhandler")),
            )
        }
    };
    let callees = [call.c_name()].into_iter().chain(twin.map(|twin| format!("MPIX_{twin}_x"))).collect();
    let lengths = if call.param("datarep").is_some() { ", datarep_chars" } else { "" };
    let arguments = join(procedure.params(), ", ", |param| param.name.into());
    Some((callees, format!("finish(ierror, callback::{function}(callee, {arguments}{lengths}))")))
}

/// The parts of a procedure's body. What is made for C from the parameter `x` is called `c_x`.
struct Body {
    abi: Abi,
    procedure: Procedure,
    before: Vec<String>,
    arguments: Vec<String>,
    after: Vec<String>,
}

impl Body {
    fn new(abi: Abi, procedure: Procedure) -> Self {
        let mut body = Self { abi, procedure, before: vec![], arguments: vec![], after: vec![] };
        for param in &procedure.call.params {
            let is_passed = procedure.params().any(|kept| kept.name == param.name);
            let argument = if is_passed { body.convert(param) } else { "0_usize".into() };
            body.arguments.push(argument);
        }
        body
    }

    fn finish(mut self) -> (Vec<String>, String) {
        let Procedure { call, .. } = self.procedure;
        let callee = self.reroute_attributes().unwrap_or_else(|| call.c_name());
        let returns = call.returns.map_or("i32", |kind| kind.rust_type(false));
        let end = match call.returns {
            Some(_) => "code",
            None if self.procedure.has_ierror() => "finish(ierror, code)",
            None => "",
        };
        let (before, arguments, after) =
            (self.before.join("\n"), self.arguments.join(", "), self.after.join("\n"));
        (
            vec![callee],
            format!("{before}\nlet code = c!([callee[0]]({arguments}) -> {returns});\n{after}\n{end}"),
        )
    }

    /// The argument to pass for a parameter.
    fn convert(&mut self, param: &Param) -> String {
        let Param { name, kind, direction, .. } = param;
        let is_written = !matches!(direction, Direction::In | Direction::Ref);
        match (kind.name, kind.rule) {
            (_, Rule::Function) => (*name).into(),
            ("Attached", _) if param.is_choice() => self.sentinels(name, &["BUFFER_AUTOMATIC"]),
            ("Buffer", _) if matches!(self.procedure.call.chapter, "coll" | "op") => {
                self.sentinels(name, &["IN_PLACE", "BOTTOM"])
            }
            _ if param.is_choice() => self.sentinels(name, &["BOTTOM"]),
            ("Keyval", _) if !param.is_indirect() => format!("F::keyval(*{name})"),
            ("Keyval", _) => (*name).into(),
            (_, Rule::Handle) if param.is_array() => self.handles(param, is_written),
            (of, Rule::Handle) if param.is_indirect() => {
                let old = if *direction == Direction::Out {
                    "Default::default()".into()
                } else {
                    format!("{of}::to_c(*{name})")
                };
                self.before.push(format!("let mut c_{name}: <{of} as Handle>::C = {old};"));
                self.after.extend(is_written.then(|| format!("*{name} = {of}::to_fortran(c_{name});")));
                format!("&raw mut c_{name}")
            }
            (of, Rule::Handle) => format!("{of}::to_c(*{name})"),
            (_, Rule::Status) if param.is_array() => {
                self.sentinels(name, &["STATUSES_IGNORE", "STATUS_IGNORE"])
            }
            // A program that passes `MPI_STATUSES_IGNORE` here only has that variable filled.
            (_, Rule::Status) => self.sentinels(name, &["STATUS_IGNORE"]),
            ("Weight", _) => self.sentinels(name, &["UNWEIGHTED", "WEIGHTS_EMPTY"]),
            ("Code", _) if param.is_array() => self.sentinels(name, &["ERRCODES_IGNORE"]),
            ("Text" | "TextList" | "TextLists", _) => self.text(param),
            // Fortran does not count the terminator.
            ("TextSize", _) => {
                self.before.push(format!("let mut c_{name} = *{name} + i32::from(*{name} > 0);"));
                self.after.push(format!("*{name} = (c_{name} - 1).max(0);"));
                format!("&raw mut c_{name}")
            }
            ("Index", _) => {
                let len = if param.is_array() { "*outcount" } else { "1" };
                let valid = format!("code == 0 || code == {}", self.constant("ERR_IN_STATUS"));
                self.after.push(format!("if {valid} {{ count_from_one({name}, {len}); }}"));
                (*name).into()
            }
            // Without `mpi_f08` there is no type in which to give the address back.
            ("Attached", _) if self.procedure.style == Style::Plain => "&mut 0_usize".into(),
            _ if self.procedure.is_narrowed(param) => self.narrowed(param),
            _ if param.is_indirect() || kind.name == "Pointer" => (*name).into(),
            _ => format!("*{name}"),
        }
    }

    fn narrowed(&mut self, param: &Param) -> String {
        let name = param.name;
        if param.is_array() {
            self.before.push(format!("let c_{name} = widen({name}, *count);"));
            format!("c_{name}.as_ptr()")
        } else if param.is_indirect() {
            self.before.push(format!("let mut c_{name} = i64::from(*{name});"));
            self.after.push(format!("*{name} = c_{name} as i32;"));
            format!("&raw mut c_{name}")
        } else {
            format!("i64::from(*{name})")
        }
    }

    fn handles(&mut self, param: &Param, is_written: bool) -> String {
        let Param { name, kind, direction, .. } = param;
        self.before.push(format!(
            "let mut room = Room::<{0}>::uninit();
             let mut c_{name} = Handles::<{0}>::new(&mut room, {name}, || {1}, {2});",
            kind.name,
            handle_count(self.abi, self.procedure.call, param),
            *direction != Direction::Out
        ));
        self.after.extend(is_written.then(|| format!("c_{name}.write_back();")));
        format!("c_{name}.as_c()")
    }

    fn text(&mut self, param: &Param) -> String {
        let (Param { name, kind, .. }, call) = (param, self.procedure.call);
        // Only the root must pass valid strings, so no other process may read them.
        let at_root = |list: String| {
            format!("if is_root::<Comm>(*comm, *root) {{ {list} }} else {{ std::ptr::null() }}")
        };
        let (made, argument) = match (kind.name, param.length) {
            ("Text", Some(room)) => {
                let room = call
                    .param(room)
                    .map_or_else(|| self.constant(room).to_string(), |_| format!("*{room} + 1"));
                self.after.push(format!("c_{name}.write_back();"));
                (format!("Output::new({name}, {name}_chars, {room})"), "as_c")
            }
            ("Text", None) if matches!(call.chapter, "info" | "dynamic") => {
                (format!("trimmed({name}, {name}_chars)"), "as_ptr")
            }
            ("Text", None) => (format!("input({name}, {name}_chars)"), "as_ptr"),
            ("TextLists", _) => {
                let array = at_root(self.sentinels(name, &["ARGVS_NULL"]));
                (format!("Lists::new({array}, {name}_chars, *count)"), "as_c")
            }
            _ => {
                let array = at_root(self.sentinels(name, &["ARGV_NULL"]));
                let count = if call.param("count").is_some() { "Some(*count)" } else { "None" };
                (format!("List::new({array}, {name}_chars, 1, {count})"), "as_c")
            }
        };
        self.before.push(format!("let mut c_{name} = text::{made};"));
        format!("c_{name}.{argument}()")
    }

    /// Attributes are integers in Fortran, which C's calls cannot express. For a call that gets or sets one,
    /// returns the `MPII_` call to make instead.
    fn reroute_attributes(&mut self) -> Option<String> {
        let call = self.procedure.call;
        let value =
            call.params.iter().find(|param| call.chapter == "attr" && param.kind.rule == Rule::Address)?;
        let integer = if self.procedure.is_narrowed(value) { "i32" } else { "i64" };
        let object =
            call.name.split('_').next().filter(|object| matches!(*object, "Type" | "Win")).unwrap_or("Comm");
        if value.name == "extra_state" {
            let (object, keyval) = (object.replace("Type", "Datatype"), call.params[2].name);
            self.after
                .push(format!("if code == 0 {{ attr::use_subroutines::<{object}, {integer}>(*{keyval}); }}"));
            return None;
        }
        self.arguments.push(format!("<{integer} as attr::Value>::FORM"));
        Some(format!("MPII_{object}_{}_attr", if value.is_indirect() { "get" } else { "set" }))
    }

    /// An expression for the C value of whichever of `constants` the variable at `address` is, or else `address`.
    fn sentinels(&self, address: &str, constants: &[&str]) -> String {
        let arms = join(constants, "", |name| {
            let variant = join(name.split('_'), "", |word| word[..1].to_owned() + &word[1..].to_lowercase());
            let value = self.constant(name);
            format!(
                "if is_sentinel::<F, _>({address}, Sentinel::{variant}) {{ {value}_isize as *mut _ }} else "
            )
        });
        format!("{arms}{{ {address} }}")
    }

    fn constant(&self, name: &str) -> i64 {
        constant(self.abi, name)
    }
}
