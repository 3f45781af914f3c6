//! The frames of a Python program, through the C API of the interpreter in this process (3.9 or later).

use std::ffi::{CStr, c_char, c_int, c_void};
use std::fmt::{self, Write};
use std::ptr::null_mut;
use std::sync::LazyLock;

use crate::object::{self, Place};

const MOST_FRAMES: usize = 64;

type Object = *mut c_void;

macro_rules! api {
    ($($field:ident = $symbol:literal: $type:ty;)+) => {
        struct Api { base: usize, $($field: $type,)+ }

        static API: LazyLock<Option<Api>> = LazyLock::new(|| {
            let base = Place::of(find(c"Py_IsInitialized")?.addr()).base;
            // SAFETY: each type is the function's declaration in Python's headers.
            Some(unsafe { Api { base, $($field: std::mem::transmute::<Object, $type>(find($symbol)?),)+ } })
        });
    };
}

api! {
    is_initialized = c"Py_IsInitialized": unsafe extern "C" fn() -> c_int;
    this_thread = c"PyGILState_GetThisThreadState": unsafe extern "C" fn() -> Object;
    lock = c"PyGILState_Ensure": unsafe extern "C" fn() -> c_int;
    unlock = c"PyGILState_Release": unsafe extern "C" fn(c_int);
    interpreter = c"PyInterpreterState_Main": unsafe extern "C" fn() -> Object;
    first_thread = c"PyInterpreterState_ThreadHead": unsafe extern "C" fn(Object) -> Object;
    next_thread = c"PyThreadState_Next": unsafe extern "C" fn(Object) -> Object;
    frame = c"PyThreadState_GetFrame": unsafe extern "C" fn(Object) -> Object;
    outer_frame = c"PyFrame_GetBack": unsafe extern "C" fn(Object) -> Object;
    code = c"PyFrame_GetCode": unsafe extern "C" fn(Object) -> Object;
    line = c"PyFrame_GetLineNumber": unsafe extern "C" fn(Object) -> c_int;
    attribute = c"PyObject_GetAttrString": unsafe extern "C" fn(Object, *const c_char) -> Object;
    utf8 = c"PyUnicode_AsUTF8": unsafe extern "C" fn(Object) -> *const c_char;
    release = c"Py_DecRef": unsafe extern "C" fn(Object);
    take_error = c"PyErr_Fetch": unsafe extern "C" fn(*mut Object, *mut Object, *mut Object);
    restore_error = c"PyErr_Restore": unsafe extern "C" fn(Object, Object, Object);
}

/// The address of the interpreter's state for a thread.
#[derive(Clone, Copy)]
pub(crate) struct Thread(pub usize);

/// Where the interpreter is loaded, if there is one. After a first call, [`Thread::current`] is safe in a signal handler.
pub(crate) fn interpreter_base() -> Option<usize> {
    API.as_ref().map(|api| api.base)
}

/// The calling thread's frames, if it runs Python.
pub(crate) fn lines() -> Vec<String> {
    Thread::current().map_or_else(Vec::new, |thread| thread.lines(MOST_FRAMES))
}

pub(crate) fn innermost_line() -> Option<String> {
    Thread::current()?.lines(1).pop()
}

impl Thread {
    pub fn current() -> Option<Self> {
        // SAFETY: the function needs no lock.
        let state = unsafe { (running()?.this_thread)() };
        (!state.is_null()).then(|| Self(state.addr()))
    }

    pub fn all_lines(self) -> Vec<String> {
        self.lines(MOST_FRAMES)
    }

    /// Writes a line for each of the innermost frames, unless the thread has ended. It takes the interpreter's lock.
    pub fn write(self, most: usize, out: &mut dyn Write) -> fmt::Result {
        let Some(api) = running() else { return Ok(()) };
        // SAFETY: all runs under the interpreter's lock, on a state from its own list, and each new reference is
        // released once. `Py_DecRef` takes null.
        unsafe {
            let lock = (api.lock)();
            let [mut kind, mut value, mut traceback] = [null_mut(); 3];
            (api.take_error)(&mut kind, &mut value, &mut traceback);
            let mut state = (api.first_thread)((api.interpreter)());
            while !state.is_null() && state.addr() != self.0 {
                state = (api.next_thread)(state);
            }
            let mut frame = if state.is_null() { state } else { (api.frame)(state) };
            let (mut left, mut written) = (most, Ok(()));
            while !frame.is_null() && left > 0 && written.is_ok() {
                written = api.write_frame(frame, out);
                let outer = (api.outer_frame)(frame);
                (api.release)(std::mem::replace(&mut frame, outer));
                left -= 1;
            }
            (api.release)(frame);
            (api.restore_error)(kind, value, traceback);
            (api.unlock)(lock);
            written
        }
    }

    fn lines(self, most: usize) -> Vec<String> {
        let mut text = String::new();
        self.write(most, &mut text).expect("a string takes any text");
        text.lines().map(Into::into).collect()
    }
}

impl Api {
    /// # Safety
    /// The caller holds the interpreter's lock and a reference to `frame`.
    unsafe fn write_frame(&self, frame: Object, out: &mut dyn Write) -> fmt::Result {
        // SAFETY: a text lasts as long as its object, which is released after the last use.
        unsafe {
            let code = (self.code)(frame);
            let objects = [c"co_name", c"co_filename"].map(|name| (self.attribute)(code, name.as_ptr()));
            let [name, path] = objects.map(|object| {
                let text = if object.is_null() { std::ptr::null() } else { (self.utf8)(object) };
                if text.is_null() { "?" } else { CStr::from_ptr(text).to_str().unwrap_or("?") }
            });
            let written = writeln!(out, "{name} ({}:{})", object::file_name(path), (self.line)(frame));
            objects.into_iter().chain([code]).for_each(|object| (self.release)(object));
            written
        }
    }
}

fn running() -> Option<&'static Api> {
    // SAFETY: the function may be called at any time.
    API.as_ref().filter(|api| unsafe { (api.is_initialized)() } != 0)
}

fn find(symbol: &CStr) -> Option<Object> {
    // SAFETY: the name is a C string. `dlerror` clears the failure, which the program could take for one of its own.
    unsafe {
        let address = libc::dlsym(libc::RTLD_DEFAULT, symbol.as_ptr());
        libc::dlerror();
        (!address.is_null()).then_some(address)
    }
}
