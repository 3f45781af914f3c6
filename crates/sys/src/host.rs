//! The machine that this process runs on.

use std::sync::LazyLock;

use rustix::io::retry_on_intr;
use rustix::rand::{GetRandomFlags, getrandom};

/// Up to 256 bytes that nobody can guess. The kernel always gives so many in one call.
pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    retry_on_intr(|| getrandom(&mut bytes, GetRandomFlags::empty()))
        .expect("the kernel supplies random bytes");
    bytes
}

/// The host's name, as it was when first asked for. No name is resolved.
pub fn host_name() -> &'static str {
    static NAME: LazyLock<String> =
        LazyLock::new(|| rustix::system::uname().nodename().to_string_lossy().into_owned());
    &NAME
}
