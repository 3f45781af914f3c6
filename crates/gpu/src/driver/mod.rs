//! One interface to NVIDIA's CUDA driver API and AMD's HIP.

mod cuda;
mod headers;
mod hip;
mod table;

use std::ffi::{CStr, c_int, c_uint};
use std::fmt;
use std::marker::PhantomData;

use libloading::os::unix::Library;

use self::cuda::Cuda;
use self::table::{Status, table};

const NOT_READY: c_int = 600;
const EVENT_WITHOUT_TIMING: c_uint = 2;
const PINNED_FOR_ALL_CONTEXTS: c_uint = 1;
/// Such a stream waits for the default one. A `cudaMemcpy` or `cudaMemset` may return while it is still running there,
/// and programs then pass the buffer to MPI.
const BLOCKING_STREAM: c_uint = 0;
const ENABLE_PEER_ACCESS: c_uint = 1;

/// Both vendors number a pointer's attributes so.
mod attribute {
    pub const CONTEXT: u32 = 1;
    pub const MEMORY_TYPE: u32 = 2;
    pub const BUFFER_ID: u32 = 7;
    pub const IS_MANAGED: u32 = 8;
    pub const DEVICE_ORDINAL: u32 = 9;
}

table! {
    /// The functions that differ only in their names.
    Common {
        count_devices = cuDeviceGetCount | hipGetDeviceCount(count: *mut c_int);
        get_attributes = cuPointerGetAttributes | hipDrvPointerGetAttributes(
            count: c_uint, attributes: *const u32, values: *const *mut u64, address: usize
        );
        range = cuMemGetAddressRange_v2 | hipMemGetAddressRange(base: *mut usize, len: *mut usize, address: usize);
        allocate = cuMemAlloc_v2 | hipMalloc(address: *mut usize, len: usize);
        free = cuMemFree_v2 | hipFree(address: usize);
        allocate_pinned = cuMemHostAlloc | hipHostMalloc(address: *mut *mut u8, len: usize, flags: c_uint);
        new_stream = cuStreamCreate | hipStreamCreateWithFlags(stream: *mut Stream, flags: c_uint);
        await_stream = cuStreamSynchronize | hipStreamSynchronize(stream: Stream);
        new_event = cuEventCreate | hipEventCreateWithFlags(event: *mut Event, flags: c_uint);
        record = cuEventRecord | hipEventRecord(event: Event, stream: Stream);
        query_event = cuEventQuery | hipEventQuery(event: Event);
        await_event = cuEventSynchronize | hipEventSynchronize(event: Event);
        export = cuIpcGetMemHandle | hipIpcGetMemHandle(handle: *mut Handle, base: usize);
        open = cuIpcOpenMemHandle_v2 | hipIpcOpenMemHandle(base: *mut usize, handle: Handle, flags: c_uint);
        close = cuIpcCloseMemHandle | hipIpcCloseMemHandle(base: usize);
    }
}

/// The maker of a driver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Vendor {
    Cuda,
    Hip,
}

/// A driver's error, as a sentence that names the function and the code.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub(crate) String);

pub type Result<T = (), E = Error> = std::result::Result<T, E>;

/// A library that is loaded for good.
pub(crate) struct Driver {
    common: Common,
    api: Api,
}

enum Api {
    Cuda(Cuda),
    Hip(hip::Runtime),
}

/// Where some device memory belongs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Owner {
    /// A `CUcontext`, or 0 if the memory has none.
    context: usize,
    pub ordinal: c_int,
}

/// Keeps an [`Owner`] current on this thread, and then restores what the program had.
pub(crate) struct Current {
    driver: &'static Driver,
    /// HIP's device before, if that was another.
    previous: Option<c_int>,
    _of_this_thread: PhantomData<*const ()>,
}

#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub(crate) struct Stream(usize);

#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub(crate) struct Event(usize);

/// An IPC handle, which C passes by value.
#[repr(C)]
struct Handle([u8; 64]);

/// A copy of `height` runs of `width` bytes. Each side is an address and a pitch.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Copy2d {
    pub to: (usize, usize),
    pub from: (usize, usize),
    pub width: usize,
    pub height: usize,
}

impl Vendor {
    pub const ALL: [Self; 2] = [Self::Cuda, Self::Hip];

    /// The names by which a program loads the library, newest first.
    pub(crate) fn sonames(self) -> &'static [&'static str] {
        match self {
            Self::Cuda => &["libcuda.so.1"],
            Self::Hip => &["libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5"],
        }
    }

    /// Wheels bring their own HIP, under names such as `libamdhip64-1a2b.so`.
    pub(crate) fn of_library(file: &[u8]) -> Option<Self> {
        let prefixes = [(Self::Cuda, "libcuda.so"), (Self::Hip, "libamdhip64")];
        prefixes.into_iter().find(|(_, prefix)| file.starts_with(prefix.as_bytes())).map(|(vendor, _)| vendor)
    }
}

impl fmt::Display for Vendor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["CUDA", "HIP"][*self as usize])
    }
}

impl Driver {
    pub fn new(vendor: Vendor, library: Library) -> Result<Self> {
        let library = std::mem::ManuallyDrop::new(library);
        let api = match vendor {
            Vendor::Cuda => Cuda::load(&library, 0).map(Api::Cuda),
            Vendor::Hip => hip::Runtime::load(&library).map(Api::Hip),
        };
        api.and_then(|api| Ok(Self { common: Common::load(&library, vendor as usize)?, api })).map_err(
            |cause| {
                Error(format!("no buffer may lie in {vendor} memory, since the library is too old: {cause}"))
            },
        )
    }

    pub fn vendor(&self) -> Vendor {
        match self.api {
            Api::Cuda(_) => Vendor::Cuda,
            Api::Hip(_) => Vendor::Hip,
        }
    }

    /// `None` for host memory, pinned or not. It makes one query, and no context.
    pub fn owner(&self, address: usize) -> Option<Owner> {
        match &self.api {
            Api::Cuda(_) => Cuda::owner(&self.common, address),
            Api::Hip(hip) => hip.owner(address),
        }
    }

    /// The owner as it can be [entered](Self::enter).
    pub fn resolve(&self, owner: Owner) -> Result<Owner> {
        match &self.api {
            Api::Cuda(cuda) if owner.context == 0 => {
                let context = cuda.context_for(owner.ordinal).map_err(|status| self.error(status))?;
                Ok(Owner { context, ..owner })
            }
            _ => Ok(owner),
        }
    }

    /// Tells the allocation at `address` from all others that this process ever makes. `None` if there is none.
    pub fn buffer_id(&self, address: usize) -> Option<u64> {
        let ([id], status) = self.common.attributes([attribute::BUFFER_ID], address);
        self.check(status).ok().map(|()| id)
    }

    pub fn is_managed(&self, address: usize) -> bool {
        let ([is_managed], status) = self.common.attributes([attribute::IS_MANAGED], address);
        self.check(status).is_err() || is_managed != 0
    }

    /// Starts the driver, as only a program of our own may, and gives its devices.
    pub fn start(&self) -> Result<impl Iterator<Item = Owner> + use<>> {
        let mut count = 0;
        // SAFETY: `cuInit` takes no flags, and the other call stores one number.
        unsafe {
            if let Api::Cuda(cuda) = &self.api {
                self.check(cuda.init(0))?;
            }
            self.check(self.common.count_devices(&mut count))?;
        }
        Ok((0..count).map(|ordinal| Owner { context: 0, ordinal }))
    }

    pub fn enter(&'static self, owner: Owner) -> Result<Current> {
        let mut ordinal = owner.ordinal;
        // SAFETY: the driver checks a context or an ordinal, and stores one number.
        unsafe {
            match &self.api {
                Api::Cuda(cuda) => self.check(cuda.push(owner.context))?,
                Api::Hip(hip) => {
                    self.check(hip.functions.current(&mut ordinal))?;
                    if ordinal != owner.ordinal {
                        self.check(hip.functions.set_current(owner.ordinal))?;
                    }
                }
            }
        }
        Ok(Current {
            driver: self,
            previous: Some(ordinal).filter(|&it| it != owner.ordinal),
            _of_this_thread: PhantomData,
        })
    }

    fn check(&self, status: Status) -> Result {
        status.check().map_err(|status| self.error(status))
    }

    #[cold]
    fn error(&self, Status { symbol, code }: Status) -> Error {
        let name = match &self.api {
            Api::Cuda(cuda) => cuda.name_of(code),
            Api::Hip(hip) => {
                hip.forget_error();
                (hip.error_name)(code)
            }
        };
        // SAFETY: a name is a static C string.
        let name = if name.is_null() { c"an unknown error" } else { unsafe { CStr::from_ptr(name) } };
        Error(format!("{} failed with {} ({code})", symbol.trim_end_matches("_v2"), name.to_string_lossy()))
    }
}

/// Streams and events are made only here and never destroyed, so each is valid for as long as its context is.
impl Current {
    pub fn new_stream(&self) -> Result<Stream> {
        // SAFETY: it stores a handle.
        self.make(Stream(0), |common, stream| unsafe { common.new_stream(stream, BLOCKING_STREAM) })
    }

    pub fn new_event(&self) -> Result<Event> {
        // SAFETY: it stores a handle.
        self.make(Event(0), |common, event| unsafe { common.new_event(event, EVENT_WITHOUT_TIMING) })
    }

    /// Host memory that the device copies from and to by itself. It lasts as long as the context.
    pub fn allocate_pinned(&self, len: usize) -> Result<*mut u8> {
        // SAFETY: it stores an address.
        self.make(std::ptr::null_mut(), |common, base| unsafe {
            common.allocate_pinned(base, len, PINNED_FOR_ALL_CONTEXTS)
        })
    }

    pub fn allocate(&self, len: usize) -> Result<usize> {
        // SAFETY: it stores an address.
        self.make(0, |common, base| unsafe { common.allocate(base, len) })
    }

    /// # Safety
    /// The memory came from [`allocate`](Self::allocate), and is no longer used.
    pub unsafe fn free(&self, base: usize) -> Result {
        // SAFETY: the caller's promise.
        self.driver.check(unsafe { self.driver.common.free(base) })
    }

    /// # Safety
    /// The source may be read and the target written until the stream has done the copy.
    pub unsafe fn start_copy(&self, copy: &Copy2d, stream: Stream) -> Result {
        // SAFETY: the caller's promise.
        self.driver.check(unsafe {
            match &self.driver.api {
                Api::Cuda(cuda) => cuda.start_copy(copy, stream),
                Api::Hip(hip) => hip.start_copy(copy, stream),
            }
        })
    }

    pub fn await_stream(&self, stream: Stream) -> Result {
        // SAFETY: the stream is valid.
        self.driver.check(unsafe { self.driver.common.await_stream(stream) })
    }

    /// Has `event` happen once the stream has done all that it has now.
    pub fn record(&self, event: Event, stream: Stream) -> Result {
        // SAFETY: both are valid.
        self.driver.check(unsafe { self.driver.common.record(event, stream) })
    }

    pub fn has_happened(&self, event: Event) -> Result<bool> {
        // SAFETY: the event is valid.
        let status = unsafe { self.driver.common.query_event(event) };
        let is_pending = status.code == NOT_READY;
        match &self.driver.api {
            Api::Hip(hip) if is_pending => hip.forget_error(),
            _ if is_pending => {}
            _ => self.driver.check(status)?,
        }
        Ok(!is_pending)
    }

    pub fn await_event(&self, event: Event) -> Result {
        // SAFETY: the event is valid.
        self.driver.check(unsafe { self.driver.common.await_event(event) })
    }

    /// The start and the length of the allocation that holds `address`.
    pub fn allocation(&self, address: usize) -> Result<(usize, usize)> {
        // SAFETY: it takes any address, and stores two numbers.
        self.make((0, 0), |common, (base, len)| unsafe { common.range(base, len, address) })
    }

    pub fn export(&self, base: usize) -> Result<[u8; 64]> {
        // SAFETY: it takes any address, and stores a handle.
        self.make(Handle([0; 64]), |common, handle| unsafe { common.export(handle, base) })
            .map(|handle| handle.0)
    }

    /// Maps another process's allocation, and gives its address here.
    pub fn open(&self, handle: [u8; 64]) -> Result<usize> {
        // SAFETY: it checks the handle, and stores an address.
        let open = |flags| self.make(0, |common, base| unsafe { common.open(base, Handle(handle), flags) });
        match open(ENABLE_PEER_ACCESS) {
            // Early releases of HIP 5 number that flag 0, and take no other.
            Err(_) if self.driver.vendor() == Vendor::Hip => open(0),
            outcome => outcome,
        }
    }

    /// # Safety
    /// The address came from [`open`](Self::open), and no copy uses the memory.
    pub unsafe fn close(&self, base: usize) -> Result {
        // SAFETY: the caller's promise.
        self.driver.check(unsafe { self.driver.common.close(base) })
    }

    fn make<T>(&self, mut value: T, call: impl FnOnce(&Common, &mut T) -> Status) -> Result<T> {
        self.driver.check(call(&self.driver.common, &mut value)).map(|()| value)
    }
}

impl Drop for Current {
    fn drop(&mut self) {
        // SAFETY: this undoes `enter`, on the same thread. It cannot fail where that has not.
        let _ = unsafe {
            match (&self.driver.api, self.previous) {
                (Api::Cuda(cuda), _) => cuda.pop(&mut 0),
                (Api::Hip(hip), Some(ordinal)) => hip.functions.set_current(ordinal),
                (Api::Hip(_), None) => return,
            }
        };
    }
}

impl Common {
    /// Each value has 4 or 8 bytes, and so fills the low end of its word.
    fn attributes<const N: usize>(&self, attributes: [u32; N], address: usize) -> ([u64; N], Status) {
        let mut values = [0; N];
        let places = values.each_mut().map(std::ptr::from_mut);
        // SAFETY: it takes any address, and each place has room for its attribute.
        let status =
            unsafe { self.get_attributes(N as c_uint, attributes.as_ptr(), places.as_ptr(), address) };
        (values, status)
    }
}

impl Status {
    fn check(self) -> Result<(), Self> {
        if self.code == 0 { Ok(()) } else { Err(self) }
    }
}
