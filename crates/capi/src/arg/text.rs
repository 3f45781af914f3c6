//! Strings, in and out.
//!
//! C's strings need not be UTF-8. A `String` keeps each stray byte as one of Unicode's last 256 code points,
//! which are for private use, so that names and info values come back as they were given.

use std::borrow::Cow;
use std::ffi::{CStr, OsStr, OsString, c_char, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use dunlin_mpi::{Result, ensure, error};

use super::check_pointer;

/// The code point that stands for the stray byte 0.
const STRAY_BYTES: u32 = 0x10_ff00;

/// A type that a chapter's function may take for a string. It must not keep a reference past the call.
pub trait FromText: Sized {
    /// `None` if the bytes had to be UTF-8, and are not.
    fn from_text(text: &'static CStr) -> Option<Self>;
}

/// A type that a chapter's function may return for a string.
pub trait ToText {
    /// `None` leaves the output alone.
    fn to_text(&self) -> Option<&str>;
}

pub unsafe fn text<T: FromText>(text: *mut c_void, name: &'static str) -> Result<T> {
    check_pointer(text, name)?;
    // SAFETY: the C caller gave a terminated string.
    let text = unsafe { CStr::from_ptr(text.cast()) };
    T::from_text(text).ok_or_else(|| error!(Arg, "{name} is {text:?}: that is not UTF-8"))
}

/// The strings of a list that has `len` of them or else ends with null. A null list is empty.
pub unsafe fn texts(list: *mut *mut c_char, len: Option<usize>) -> Vec<OsString> {
    let len = if list.is_null() { 0 } else { len.unwrap_or(usize::MAX) };
    // SAFETY: the C caller gave that many pointers, or a null among them.
    let pointers = (0..len).map(|index| unsafe { *list.add(index) }).take_while(|text| !text.is_null());
    // SAFETY: each is a terminated string.
    pointers.map(|text| OsStr::from_bytes(unsafe { CStr::from_ptr(text) }.to_bytes()).to_owned()).collect()
}

/// Stores as much of `text` as fits in `room` bytes with its terminator, and returns the length stored.
pub unsafe fn write_text(place: *mut c_void, room: usize, text: impl ToText) -> i32 {
    let Some(text) = text.to_text() else { return 0 };
    let text = text_bytes(text);
    let len = text.len().min(room - 1);
    let place = place.cast::<u8>();
    // SAFETY: the C caller gave `room` bytes, and `len` is less.
    unsafe {
        place.copy_from(text.as_ptr(), len);
        *place.add(len) = 0;
    }
    len as i32
}

/// Checks the size that goes with a string for [`write_sized_text`].
pub unsafe fn check_text_size(size: *mut i32, name: &'static str) -> Result<()> {
    // SAFETY: the C caller's pointer is null or valid.
    let size = unsafe { super::peek(size) }.unwrap_or(0);
    ensure!(size >= 0, Arg, "{name} is {size}: it must not be negative");
    Ok(())
}

/// Stores what fits in `*size` bytes, and replaces the size by what the whole string needs.
pub unsafe fn write_sized_text(place: *mut c_void, size: *mut i32, text: impl ToText) {
    // SAFETY: the C caller's pointer is null or valid.
    let (Some(size), Some(text)) = (unsafe { size.as_mut() }, text.to_text()) else { return };
    if *size > 0 && !place.is_null() {
        // SAFETY: the C caller gave that many bytes.
        unsafe { write_text(place, *size as usize, text) };
    }
    *size = text_bytes(text).len() as i32 + 1;
}

/// The bytes that C knows a string by.
pub fn text_bytes(text: &str) -> Cow<'_, [u8]> {
    if text.is_ascii() {
        return text.as_bytes().into();
    }
    let mut bytes = Vec::with_capacity(text.len());
    for character in text.chars() {
        match u32::from(character).checked_sub(STRAY_BYTES) {
            Some(stray) => bytes.push(stray as u8),
            None => bytes.extend(character.encode_utf8(&mut [0; 4]).bytes()),
        }
    }
    bytes.into()
}

impl FromText for &'static str {
    fn from_text(text: &'static CStr) -> Option<Self> {
        text.to_str().ok()
    }
}

impl FromText for String {
    fn from_text(text: &'static CStr) -> Option<Self> {
        let stray = |byte| char::from_u32(STRAY_BYTES + u32::from(byte)).expect("a code point");
        let mut string = String::new();
        for chunk in text.to_bytes().utf8_chunks() {
            for character in chunk.valid().chars() {
                match u32::from(character) {
                    ..STRAY_BYTES => string.push(character),
                    _ => string.extend(character.encode_utf8(&mut [0; 4]).bytes().map(stray)),
                }
            }
            string.extend(chunk.invalid().iter().copied().map(stray));
        }
        Some(string)
    }
}

impl FromText for &'static Path {
    fn from_text(text: &'static CStr) -> Option<Self> {
        Some(Path::new(OsStr::from_bytes(text.to_bytes())))
    }
}

impl ToText for &str {
    fn to_text(&self) -> Option<&str> {
        Some(self)
    }
}

impl ToText for Cow<'_, str> {
    fn to_text(&self) -> Option<&str> {
        Some(self)
    }
}

impl ToText for String {
    fn to_text(&self) -> Option<&str> {
        Some(self)
    }
}

impl<T: ToText> ToText for Option<T> {
    fn to_text(&self) -> Option<&str> {
        self.as_ref()?.to_text()
    }
}
