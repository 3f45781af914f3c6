//! Loads libfabric, sets it up through its environment variables, and asks it for providers.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr::{null, null_mut};

use super::abi::{self, Info};

/// `ofi_rxm` makes its completion queue 128 entries longer for each rank of `FI_UNIVERSE_SIZE`. Beyond this many, it
/// would take memory for a burst that cannot come.
const LARGEST_UNIVERSE: usize = 4096;
/// What `ofi_rxm`'s buffers get beyond a power of two, so that this common size and our header stay one packet.
const HEADER_ROOM: usize = 64;

/// `ofi_rxm` pins 1,024 buffers at a time. This leaves some of them for messages that wait for a receive.
const SHARED_RECEIVES: usize = 768;

/// What libfabric is set up for.
#[derive(Clone, Copy)]
pub(super) struct Tuning {
    pub ranks: usize,
    /// The provider is likely to pin its buffers, so they should be small.
    pub pins_buffers: bool,
    pub has_slingshot: bool,
}

/// The exported functions. The library is never unloaded, as providers leave exit handlers behind.
#[derive(Clone, Copy)]
pub(super) struct Library {
    version: unsafe extern "C" fn() -> u32,
    getinfo:
        unsafe extern "C" fn(u32, *const c_char, *const c_char, u64, *const Info, *mut *mut Info) -> c_int,
    dupinfo: unsafe extern "C" fn(*const Info) -> *mut Info,
    freeinfo: unsafe extern "C" fn(*mut Info),
    strerror: unsafe extern "C" fn(c_int) -> *const c_char,
    pub fabric: unsafe extern "C" fn(*mut abi::FabricAttr, *mut *mut abi::Fabric, *mut c_void) -> c_int,
}

impl Tuning {
    /// libfabric takes these settings only from the environment. The user's own values stand.
    fn apply(self) {
        let set = |name: &CStr, value: &str| {
            let value = CString::new(value).expect("no value holds a null character");
            // SAFETY: both strings are terminated.
            unsafe { libc::setenv(name.as_ptr(), value.as_ptr(), 0) };
        };
        // Its registration cache patches libc's allocator by default. `cxi` cannot do without a cache, since it maps
        // the buffer of every send and receive itself.
        set(c"FI_MR_CACHE_MONITOR", if self.has_slingshot { "userfaultfd" } else { "disabled" });
        if !has_own_cache() {
            set(c"FI_MR_CACHE_MAX_COUNT", "0");
        }
        set(c"FI_UNIVERSE_SIZE", &self.ranks.clamp(16, LARGEST_UNIVERSE).to_string());
        // A longer packet is cut into segments. On sockets each of them costs a system call at both ends.
        let buffer = if self.pins_buffers { 8 << 10 } else { 32 << 10 };
        set(c"FI_OFI_RXM_BUFFER_SIZE", &(buffer + HEADER_ROOM).to_string());
        // One receive queue for all connections pins the same for any number of peers. Without it, 1.17 also crashes
        // if a connection closes while a packet from it is unread.
        set(c"FI_OFI_RXM_USE_SRX", "1");
        if shares_receives() {
            set(c"FI_OFI_RXM_MSG_RX_SIZE", &SHARED_RECEIVES.to_string());
        }
        // In microseconds. First contact waits this long for the peer to look for new connections.
        set(c"FI_OFI_RXM_CM_PROGRESS_INTERVAL", "1000");
        // PSM's libraries would catch SIGSEGV.
        set(c"IPATH_NO_BACKTRACE", "1");
        set(c"HFI_NO_BACKTRACE", "1");
    }
}

fn shares_receives() -> bool {
    let is_on = |value: String| !["0", "no", "off", "false"].contains(&value.to_lowercase().as_str());
    std::env::var("FI_OFI_RXM_USE_SRX").is_ok_and(is_on)
}

/// The size of `ofi_rxm`'s buffers, and how many it posts for receiving from so many peers.
pub(super) fn rxm_buffers(peers: usize) -> (usize, usize) {
    let number = |name| std::env::var(name).ok().and_then(|value| value.parse().ok());
    let (posted, queues) = if shares_receives() { (4096, 1) } else { (128, peers) };
    (
        number("FI_OFI_RXM_BUFFER_SIZE").unwrap_or(16 << 10),
        number("FI_OFI_RXM_MSG_RX_SIZE").unwrap_or(posted) * queues,
    )
}

/// Whether libfabric caches registrations itself.
pub(super) fn has_own_cache() -> bool {
    let is = |name, value: &str| std::env::var_os(name).is_some_and(|set| set == value);
    !is("FI_MR_CACHE_MONITOR", "disabled") && !is("FI_MR_CACHE_MAX_COUNT", "0")
}

impl Library {
    #[allow(clippy::missing_transmute_annotations, reason = "the fields give the types")]
    pub fn load(name: &str, tuning: Tuning) -> Result<Self, String> {
        let path = CString::new(name).map_err(|_| "DUNLIN_OFI_LIBRARY holds a null character")?;
        tuning.apply();
        // SAFETY: the strings are terminated, and each symbol's version fixes its type.
        unsafe {
            let handle = libc::dlopen(path.as_ptr(), libc::RTLD_NOW | libc::RTLD_LOCAL);
            if handle.is_null() {
                return Err(format!("cannot load libfabric: {}", text(libc::dlerror())));
            }
            let symbol =
                |symbol: &CStr, version: &CStr| match libc::dlvsym(handle, symbol.as_ptr(), version.as_ptr())
                {
                    found if found.is_null() => Err(format!(
                        "{name} is too old or is no libfabric: it lacks {symbol:?} of {version:?}"
                    )),
                    found => Ok(found),
                };
            Ok(Self {
                version: std::mem::transmute(symbol(c"fi_version", c"FABRIC_1.0")?),
                getinfo: std::mem::transmute(symbol(c"fi_getinfo", c"FABRIC_1.3")?),
                dupinfo: std::mem::transmute(symbol(c"fi_dupinfo", c"FABRIC_1.3")?),
                freeinfo: std::mem::transmute(symbol(c"fi_freeinfo", c"FABRIC_1.3")?),
                strerror: std::mem::transmute(symbol(c"fi_strerror", c"FABRIC_1.0")?),
                fabric: std::mem::transmute(symbol(c"fi_fabric", c"FABRIC_1.1")?),
            })
        }
    }

    /// The major version in the upper 16 bits, and the minor one in the lower.
    pub fn version(&self) -> u32 {
        // SAFETY: the function takes nothing.
        unsafe { (self.version)() }
    }

    /// # Safety
    /// The list came from [`Self::ask`], and is not used again.
    pub unsafe fn free(&self, list: *mut Info) {
        // SAFETY: the caller's promise.
        unsafe { (self.freeinfo)(list) }
    }

    /// Says what we need beyond messages and RMA, and every restriction that we can live with. A provider keeps those that it needs.
    pub fn ask(&self, capabilities: u64) -> Result<*mut Info, String> {
        let (version, mut list) = (self.version().min(abi::API_VERSION), null_mut());
        // SAFETY: `fi_dupinfo` of nothing gives zeroed hints with every attribute structure.
        let code = unsafe {
            let hints = (self.dupinfo)(null()).as_mut().ok_or("libfabric is out of memory")?;
            hints.caps = abi::MSG | abi::RMA | capabilities;
            ((*hints.tx_attr).msg_order, (*hints.rx_attr).msg_order) = (abi::ORDER_SAS, abi::ORDER_SAS);
            hints.mode = abi::CONTEXT | abi::CONTEXT2 | abi::ASYNC_IOV | abi::RX_CQ_DATA;
            (*hints.ep_attr).kind = abi::EP_RDM;
            let domain = &mut *hints.domain_attr;
            domain.threading = abi::THREAD_DOMAIN;
            domain.data_progress = abi::PROGRESS_MANUAL;
            domain.resource_mgmt = abi::RM_ENABLED;
            domain.mr_mode =
                abi::MR_LOCAL | abi::MR_VIRT_ADDR | abi::MR_ALLOCATED | abi::MR_PROV_KEY | abi::MR_ENDPOINT;
            if capabilities & abi::HMEM != 0 {
                domain.mr_mode |= abi::MR_HMEM;
            }
            let code = (self.getinfo)(version, null(), null(), 0, hints, &raw mut list);
            (self.freeinfo)(hints);
            code
        };
        match code {
            0 => Ok(list),
            _ => {
                Err(format!("libfabric has no provider of reliable messages and RMA: {}", self.explain(code)))
            }
        }
    }

    /// An error code of either sign, in words.
    pub fn explain(&self, code: c_int) -> String {
        // SAFETY: the function returns a static string for any code.
        unsafe { text((self.strerror)(code.abs())) }.to_lowercase()
    }
}

/// Puts the process's signal handlers back when dropped: some providers install their own.
pub(super) struct KeptSignals(Vec<(c_int, libc::sigaction)>);

impl KeptSignals {
    pub fn new() -> Self {
        let signals = [libc::SIGINT, libc::SIGILL, libc::SIGABRT, libc::SIGBUS, libc::SIGSEGV, libc::SIGTERM];
        // SAFETY: zeroes are a valid `sigaction`, and the call only reads the current one.
        let current = |signal| unsafe {
            let mut action = std::mem::zeroed();
            libc::sigaction(signal, null(), &raw mut action);
            (signal, action)
        };
        Self(signals.map(current).into())
    }
}

impl Drop for KeptSignals {
    fn drop(&mut self) {
        for (signal, action) in &self.0 {
            // SAFETY: the action was this signal's a moment ago.
            unsafe { libc::sigaction(*signal, action, null_mut()) };
        }
    }
}

/// # Safety
/// The pointer is null or leads to a terminated string.
pub(super) unsafe fn text(pointer: *const c_char) -> String {
    if pointer.is_null() {
        return String::new();
    }
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into()
}
