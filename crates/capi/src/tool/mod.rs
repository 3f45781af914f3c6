//! The tool information interface (MPI 5.0, section 15.3): its start and end, enumerations and categories.
//!
//! A handle is an index or an id, moved past the values of the predefined handles.

mod events;
mod variables;

use dunlin_mpi::tools::control::Control;
use dunlin_mpi::tools::event::Event;
use dunlin_mpi::tools::{self, Category, Listed};
use dunlin_mpi::{Result, ThreadLevel, error};

pub use self::events::*;
pub use self::variables::*;
use crate::arg::ArrayOut;

type Text = &'static str;

const FIRST_HANDLE: i64 = 16;

pub fn t_init_thread(required: ThreadLevel) -> Result<ThreadLevel> {
    tools::init();
    Ok(required)
}

pub fn t_finalize() -> Result<()> {
    tools::finalize()
}

pub fn t_enum_get_info(enumeration: i64) -> Result<(usize, Text)> {
    enumeration_of(enumeration).map(|(name, items)| (items.len(), name))
}

pub fn t_enum_get_item(enumeration: i64, index: i32) -> Result<(i32, Text)> {
    let item = enumeration_of(enumeration)?.1.get(index as usize);
    Ok((index, item.ok_or_else(|| error!(ToolInvalidIndex, "the enumeration has no item {index}"))?))
}

pub fn t_category_changed() -> Result<i32> {
    tools::require_init().map(|()| 0)
}

pub fn t_category_get_num() -> Result<usize> {
    Category::count()
}

pub fn t_category_get_index(name: &str) -> Result<usize> {
    Category::index_of(name)
}

pub fn t_category_get_info(index: i32) -> Result<(Text, Text, usize, usize, usize)> {
    let category @ Category { help, controls, variables, categories, .. } = Category::at(index)?;
    Ok((category.name(), help, controls.len(), variables.len(), categories.len()))
}

pub fn t_category_get_num_events(index: i32) -> Result<usize> {
    Ok(Category::at(index)?.events.len())
}

pub fn t_category_get_categories(index: i32, members: ArrayOut<usize>) -> Result<()> {
    members.write(Category::at(index)?.categories.iter().copied())
}

pub fn t_category_get_cvars(index: i32, members: ArrayOut<usize>) -> Result<()> {
    members.write(Category::at(index)?.controls.iter().copied())
}

pub fn t_category_get_pvars(index: i32, members: ArrayOut<usize>) -> Result<()> {
    members.write(Category::at(index)?.variables.iter().copied())
}

pub fn t_category_get_events(index: i32, members: ArrayOut<usize>) -> Result<()> {
    members.write(Category::at(index)?.events.iter().copied())
}

/// Enumerations are numbered like the control variables that they belong to, and then like the events.
fn enumeration_of(handle: i64) -> Result<(Text, &'static [Text])> {
    tools::require_init()?;
    let controls = Control::all().iter().map(|control| Some((control.name(), control.items()?)));
    let mut all = controls.chain(Event::all().iter().map(|event| Some((event.name(), event.fields))));
    all.nth(id_of(handle)).flatten().ok_or_else(|| error!(ToolInvalidHandle, "there is no such enumeration"))
}

fn handle_of(id: usize) -> i64 {
    id as i64 + FIRST_HANDLE
}

/// The id in a handle. For a predefined handle it is one that no object has.
fn id_of(handle: i64) -> usize {
    handle.wrapping_sub(FIRST_HANDLE) as usize
}

unsafe fn store<T>(place: *mut u8, value: T) -> Result<()> {
    crate::arg::check_pointer(place, "buf")?;
    // SAFETY: the C caller gave room for a value of the datatype that we told it.
    unsafe { place.cast::<T>().write_unaligned(value) };
    Ok(())
}

unsafe fn load<T>(place: *mut u8) -> Result<T> {
    crate::arg::check_pointer(place, "buf")?;
    // SAFETY: the C caller gave a value of the datatype that we told it.
    Ok(unsafe { place.cast::<T>().read_unaligned() })
}
