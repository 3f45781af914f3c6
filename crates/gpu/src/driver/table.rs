//! Tables of a library's functions, found by their symbols.

use std::ffi::c_int;

/// One function of a driver.
pub(super) struct Function<F> {
    pub symbol: &'static str,
    pub pointer: F,
}

/// What a function has returned.
#[must_use]
pub(super) struct Status {
    pub symbol: &'static str,
    pub code: c_int,
}

/// A function as a table declares it: its symbols, and the size of each parameter.
pub(super) type Declaration = (&'static [&'static str], &'static [usize]);

/// Declares a table, with a method for each function. A function has a symbol for each vendor that the table serves.
macro_rules! table {
    ($(#[$meta:meta])* $visibility:vis $table:ident { $($name:ident = $($symbol:ident)|+ ($($parameter:ident: $type:ty),*);)+ }) => {
        $(#[$meta])*
        $visibility struct $table {
            $($name: $crate::driver::table::Function<unsafe extern "C" fn($($type),*) -> std::ffi::c_int>,)+
        }

        #[allow(clippy::too_many_arguments, reason = "those of the C functions")]
        impl $table {
            pub const DECLARATIONS: &[$crate::driver::table::Declaration] =
                &[$((&[$(stringify!($symbol)),+], &[$(size_of::<$type>()),*])),+];

            /// Takes each function's symbol number `column`. The library must stay loaded for good.
            pub fn load(library: &libloading::os::unix::Library, column: usize) -> Result<Self, libloading::Error> {
                Ok(Self {$($name: {
                    let symbol = [$(stringify!($symbol)),+][column];
                    // SAFETY: the types are those of the vendors' headers, as a test checks.
                    $crate::driver::table::Function { symbol, pointer: *unsafe { library.get(symbol.as_bytes()) }? }
                },)+})
            }

            $(pub unsafe fn $name(&self, $($parameter: $type),*) -> $crate::driver::table::Status {
                // SAFETY: the caller keeps the function's contract.
                let code = unsafe { (self.$name.pointer)($($parameter),*) };
                $crate::driver::table::Status { symbol: self.$name.symbol, code }
            })+
        }
    };
}

pub(super) use table;
