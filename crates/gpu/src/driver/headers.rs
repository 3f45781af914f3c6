//! Our declarations as assertions on the vendors' own headers.

use super::cuda::Cuda;
use super::hip::{Hip, Runtime};
use super::{
    BLOCKING_STREAM, Common, ENABLE_PEER_ACCESS, EVENT_WITHOUT_TIMING, Handle, NOT_READY,
    PINNED_FOR_ALL_CONTEXTS, Vendor, attribute,
};

const PRELUDE: &str = "#include <cstddef>
template <size_t... Sizes> struct Sized {};
template <class Code, class... Parameters> Sized<sizeof(Code), sizeof(Parameters)...> sizes(Code (*)(Parameters...));
template <class A, class B> constexpr bool same = false;
template <class A> constexpr bool same<A, A> = true;
";

/// Each value, with CUDA's and HIP's expression for it.
const COMMON: [(usize, [&str; 2]); 11] = [
    (NOT_READY as usize, ["CUDA_ERROR_NOT_READY", "hipErrorNotReady"]),
    (EVENT_WITHOUT_TIMING as usize, ["CU_EVENT_DISABLE_TIMING", "hipEventDisableTiming"]),
    (PINNED_FOR_ALL_CONTEXTS as usize, ["CU_MEMHOSTALLOC_PORTABLE", "hipHostMallocPortable"]),
    (BLOCKING_STREAM as usize, ["CU_STREAM_DEFAULT", "hipStreamDefault"]),
    (
        ENABLE_PEER_ACCESS as usize,
        ["CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS", "(hipIpcMemLazyEnablePeerAccess | 1)"],
    ),
    (size_of::<Handle>(), ["sizeof(CUipcMemHandle)", "sizeof(hipIpcMemHandle_t)"]),
    (attribute::CONTEXT as usize, ["CU_POINTER_ATTRIBUTE_CONTEXT", "HIP_POINTER_ATTRIBUTE_CONTEXT"]),
    (
        attribute::MEMORY_TYPE as usize,
        ["CU_POINTER_ATTRIBUTE_MEMORY_TYPE", "HIP_POINTER_ATTRIBUTE_MEMORY_TYPE"],
    ),
    (attribute::BUFFER_ID as usize, ["CU_POINTER_ATTRIBUTE_BUFFER_ID", "HIP_POINTER_ATTRIBUTE_BUFFER_ID"]),
    (attribute::IS_MANAGED as usize, ["CU_POINTER_ATTRIBUTE_IS_MANAGED", "HIP_POINTER_ATTRIBUTE_IS_MANAGED"]),
    (
        attribute::DEVICE_ORDINAL as usize,
        ["CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL", "HIP_POINTER_ATTRIBUTE_DEVICE_ORDINAL"],
    ),
];

impl Vendor {
    /// C++ that compiles with the vendor's headers only if they agree with our symbols, the sizes of their parameters,
    /// our constants and our structures.
    pub fn assertions(self) -> String {
        let (includes, functions, values) = match self {
            Self::Cuda => ("#include <cuda.h>\n", Cuda::DECLARATIONS, Cuda::VALUES),
            Self::Hip => (
                "#define __HIP_PLATFORM_AMD__\n#define __HIP_DISABLE_CPP_FUNCTIONS__\n\
                 #include <hip/hip_runtime_api.h>\n#include <hsa/hsa.h>\n",
                Hip::DECLARATIONS,
                Runtime::VALUES,
            ),
        };
        let common = Common::DECLARATIONS.iter().map(|(symbols, sizes)| (symbols[self as usize], sizes));
        let functions = common.chain(functions.iter().map(|(symbols, sizes)| (symbols[0], sizes))).map(
            |(symbol, sizes)| {
                let sizes: String = sizes.iter().map(|size| format!(", {size}")).collect();
                // The header turns a function's plain name into the symbol of its present version.
                let plain = symbol.trim_end_matches("_v2");
                format!(
                    "static_assert(same<decltype(sizes({plain})), Sized<4{sizes}>>);\n\
                 #define TEXT(name) #name\n#define EXPANDED(name) TEXT(name)\n\
                 static_assert(__builtin_strcmp(EXPANDED({plain}), \"{symbol}\") == 0);\n"
                )
            },
        );
        let values = COMMON
            .map(|(value, names)| (names[self as usize], value))
            .into_iter()
            .chain(values.iter().copied());
        let values = values.map(|(expression, value)| format!("static_assert({expression} == {value});\n"));
        [includes.into(), PRELUDE.into()].into_iter().chain(functions).chain(values).collect()
    }
}
