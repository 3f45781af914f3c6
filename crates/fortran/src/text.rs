//! Strings. Fortran's have a length and are padded with blanks; C's have a terminator.

use std::ptr;

/// A string for C to fill.
pub struct Output {
    place: *mut u8,
    len: usize,
    buffer: Vec<u8>,
}

/// A list of strings for C, which ends with null.
pub struct List {
    _strings: Vec<Vec<u8>>,
    pointers: Vec<*const u8>,
}

/// An array of [`List`]s, for the arguments of `MPI_Comm_spawn_multiple`.
pub struct Lists {
    _lists: Vec<List>,
    pointers: Vec<*const *const u8>,
}

/// A copy of a Fortran string for C: without its trailing blanks, and with a terminator.
pub unsafe fn input(text: *const u8, len: usize) -> Vec<u8> {
    // SAFETY: the caller's string has that length.
    let text = if len == 0 { &[] } else { unsafe { std::slice::from_raw_parts(text, len) } };
    let end = text.iter().rposition(|byte| *byte != b' ').map_or(0, |last| last + 1);
    [&text[..end], &[0]].concat()
}

/// Like [`input`], and drops leading blanks too, as the standard asks for info objects, ports and commands.
pub unsafe fn trimmed(text: *const u8, len: usize) -> Vec<u8> {
    // SAFETY: the caller's string has that length.
    unsafe { input(text, len) }.into_iter().skip_while(|byte| *byte == b' ').collect()
}

impl Output {
    /// `room` is how many bytes C may write. No byte of the buffer is a terminator until C writes one.
    pub fn new(place: *mut u8, len: usize, room: i32) -> Self {
        Self { place, len, buffer: vec![b' '; room.max(1) as usize] }
    }

    pub fn as_c(&mut self) -> *mut u8 {
        self.buffer.as_mut_ptr()
    }

    /// Stores the string in the program's variable, padded with blanks, if C wrote one.
    pub unsafe fn write_back(&self) {
        let Some(end) = self.buffer.iter().position(|byte| *byte == 0) else { return };
        // SAFETY: the caller's string has that length.
        let place = unsafe { std::slice::from_raw_parts_mut(self.place, self.len) };
        let (text, padding) = place.split_at_mut(end.min(self.len));
        text.copy_from_slice(&self.buffer[..text.len()]);
        padding.fill(b' ');
    }
}

impl List {
    /// Takes every `step`th string of an array, up to `count` of them or else up to a blank one.
    /// A null array is an empty list.
    pub unsafe fn new(array: *const u8, len: usize, step: usize, count: Option<i32>) -> Self {
        let limit = if array.is_null() { 0 } else { count.map_or(usize::MAX, |count| count.max(0) as usize) };
        // SAFETY: the caller's array has `count` strings, or a blank one at its end.
        let strings = (0..limit).map(|index| unsafe { trimmed(array.add(index * step * len), len) });
        let strings: Vec<_> = strings.take_while(|text| count.is_some() || text.len() > 1).collect();
        let pointers = strings.iter().map(|text| text.as_ptr()).chain([ptr::null()]).collect();
        Self { _strings: strings, pointers }
    }

    pub fn as_c(&self) -> *const *const u8 {
        self.pointers.as_ptr()
    }
}

impl Lists {
    /// Each of the `count` rows of the array is a list. A null array gives no list at all.
    pub unsafe fn new(array: *const u8, len: usize, count: i32) -> Self {
        let rows = if array.is_null() { 0 } else { count.max(0) as usize };
        // SAFETY: Fortran stores columns together, so a row takes every `rows`th string.
        let lists: Vec<_> =
            (0..rows).map(|row| unsafe { List::new(array.add(row * len), len, rows, None) }).collect();
        Self { pointers: lists.iter().map(List::as_c).collect(), _lists: lists }
    }

    pub fn as_c(&self) -> *const *const *const u8 {
        if self.pointers.is_empty() { ptr::null() } else { self.pointers.as_ptr() }
    }
}
