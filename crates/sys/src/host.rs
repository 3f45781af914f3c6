//! The machine that this process runs on.

use std::sync::LazyLock;

/// The host's name, as it was when first asked for. No name is resolved.
pub fn host_name() -> &'static str {
    static NAME: LazyLock<String> =
        LazyLock::new(|| rustix::system::uname().nodename().to_string_lossy().into_owned());
    &NAME
}
