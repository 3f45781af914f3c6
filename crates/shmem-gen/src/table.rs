//! Every routine of OpenSHMEM 1.6, by family.
//!
//! A row gives a C prototype and the Rust call that serves it. In the prototype, `T` is the element type and
//! `{}` marks where an untyped routine's size goes; names get the prefix `shmem_` unless they start with `^`.
//! In the call, `..` stands for the C arguments in their order, and the element type appears as its `SIZE`, as
//! the unsigned `BITS` that hold it, as the integer `INT`, or as a `NUMBER` to compute with. `SET` is the team of
//! an active set.

use crate::types::*;

/// Routines that share their element types and their variants.
pub(crate) struct Family {
    /// None for plain routines.
    pub types: &'static [Set],
    /// Whether each routine has a `shmem_ctx_` twin. The call's first argument is then a context.
    pub contexts: bool,
    /// Whether the typed routines have a name without the type, in C11 and C++.
    pub generic: bool,
    pub rows: &'static [Row],
}

pub(crate) type Row = (&'static str, &'static str);

const fn plain(rows: &'static [Row]) -> Family {
    Family { types: &[], contexts: false, generic: false, rows }
}

const fn typed(types: &'static [Set], rows: &'static [Row]) -> Family {
    Family { types, contexts: false, generic: false, rows }
}

const fn generic(types: &'static [Set], rows: &'static [Row]) -> Family {
    Family { types, contexts: false, generic: true, rows }
}

const fn on_contexts(family: Family) -> Family {
    Family { contexts: true, ..family }
}

/// Parameter lists that many rows share.
pub(crate) const SHORTHANDS: &[(&str, &str)] = &[
    ("$copy", "T *dest, const T *source, size_t nelems"),
    ("$strides", "T *dest, const T *source, ptrdiff_t dst, ptrdiff_t sst"),
    ("$signal", "uint64_t *sig_addr, uint64_t signal, int sig_op"),
    ("$update", "T *dest, T value, int pe"),
    ("$team", "shmem_team_t team"),
    ("$set", "int PE_start, int logPE_stride, int PE_size"),
    ("$to_all", "T *dest, const T *source, int nreduce"),
    ("$work", "T *pWrk, long *pSync"),
    ("$ivars", "T *ivars, size_t nelems"),
    ("$one", "const int *status, int cmp, T cmp_value"),
    ("$each", "const int *status, int cmp, const T *cmp_values"),
];

#[rustfmt::skip]
pub(crate) const FAMILIES: &[Family] = &[
    plain(&[
        ("void init(void)", "setup::init()"),
        ("int init_thread(int requested, int *provided)", "setup::init_thread(..)"),
        ("void finalize(void)", "setup::finalize()"),
        ("void global_exit(int status)", "exit::global_exit(..)"),
        ("void query_thread(int *provided)", "setup::query_thread(..)"),
        ("void query_initialized(int *initialized)", "setup::query_initialized(..)"),
        ("int my_pe(void)", "setup::my_pe()"),
        ("int n_pes(void)", "setup::n_pes()"),
        ("void info_get_version(int *major, int *minor)", "setup::version(..)"),
        ("void info_get_name(char *name)", "setup::name(..)"),
        ("void pcontrol(int level, ...)", "()"),
        ("int pe_accessible(int pe)", "symmetric::pe_accessible(..)"),
        ("int addr_accessible(const void *addr, int pe)", "symmetric::addr_accessible(..)"),
        ("void *ptr(const void *dest, int pe)", "symmetric::ptr(TeamHandle::WORLD, ..)"),
        ("void *team_ptr($team, const void *dest, int pe)", "symmetric::ptr(..)"),

        ("void *malloc(size_t size)", "heap::align(1, ..)"),
        ("void *malloc_with_hints(size_t size, long hints)", "heap::align(1, size)"),
        ("void *calloc(size_t count, size_t size)", "heap::calloc(..)"),
        ("void *align(size_t alignment, size_t size)", "heap::align(..)"),
        ("void *realloc(void *ptr, size_t size)", "heap::realloc(..)"),
        ("void free(void *ptr)", "heap::free(..)"),

        ("int team_my_pe($team)", "team::my_pe(..)"),
        ("int team_n_pes($team)", "team::n_pes(..)"),
        ("int team_get_config($team, long config_mask, shmem_team_config_t *config)", "team::get_config(..)"),
        ("int team_translate_pe(shmem_team_t src_team, int src_pe, shmem_team_t dest_team)", "team::translate_pe(..)"),
        ("int team_split_strided(shmem_team_t parent_team, int start, int stride, int size, \
            const shmem_team_config_t *config, long config_mask, shmem_team_t *new_team)", "team::split_strided(..)"),
        ("int team_split_2d(shmem_team_t parent_team, int xrange, const shmem_team_config_t *xaxis_config, \
            long xaxis_mask, shmem_team_t *xaxis_team, const shmem_team_config_t *yaxis_config, long yaxis_mask, \
            shmem_team_t *yaxis_team)",
            "team::split_2d(parent_team, xrange, (xaxis_config, xaxis_mask, xaxis_team), (yaxis_config, yaxis_mask, yaxis_team))"),
        ("void team_destroy($team)", "team::destroy(..)"),

        ("int ctx_create(long options, shmem_ctx_t *ctx)", "context::create(TeamHandle::WORLD, ..)"),
        ("int team_create_ctx($team, long options, shmem_ctx_t *ctx)", "context::create(..)"),
        ("void ctx_destroy(shmem_ctx_t ctx)", "context::destroy(..)"),
        ("int ctx_get_team(shmem_ctx_t ctx, shmem_team_t *team)", "context::get_team(..)"),
        ("void ctx_session_start(shmem_ctx_t ctx, long options, const shmem_ctx_session_config_t *config, \
            long config_mask)", "context::session(ctx)"),
        ("void ctx_session_stop(shmem_ctx_t ctx)", "context::session(..)"),

        ("void barrier_all(void)", "collective::barrier_all()"),
        ("void sync_all(void)", "collective::sync(TeamHandle::WORLD)"),
        ("int team_sync($team)", "collective::sync(..)"),

        ("uint64_t signal_fetch(const uint64_t *sig_addr)", "watch::signal_fetch(..)"),
        ("uint64_t signal_wait_until(uint64_t *sig_addr, int cmp, uint64_t cmp_value)", "watch::wait_until::<u64>(..)"),

        ("void set_lock(long *lock)", "lock::set(..)"),
        ("int test_lock(long *lock)", "lock::test(..)"),
        ("void clear_lock(long *lock)", "lock::clear(..)"),
    ]),
    on_contexts(plain(&[
        ("void fence(void)", "context::fence(..)"),
        ("void quiet(void)", "context::quiet(..)"),
        ("void pe_quiet(const int *target_pes, size_t npes)", "context::pe_quiet(..)"),
        ("void signal_set(uint64_t *sig_addr, uint64_t signal, int pe)", "atomic::apply::<u64>(Atomic::Set, ..)"),
        ("void signal_add(uint64_t *sig_addr, uint64_t signal, int pe)", "atomic::apply::<u64>(Atomic::Add, ..)"),
    ])),

    // Remote memory access
    on_contexts(generic(&[RMA, SIZED, BYTES], &[
        ("void put{}($copy, int pe)", "access::put::<SIZE>(Blocking, ..)"),
        ("void put{}_nbi($copy, int pe)", "access::put::<SIZE>(Deferred, ..)"),
        ("void get{}($copy, int pe)", "access::get::<SIZE>(Blocking, ..)"),
        ("void get{}_nbi($copy, int pe)", "access::get::<SIZE>(Deferred, ..)"),
        ("void put{}_signal($copy, $signal, int pe)",
            "access::put_signal::<SIZE>(ctx, dest, source, nelems, (sig_addr, signal, sig_op), pe)"),
        ("void put{}_signal_nbi($copy, $signal, int pe)",
            "access::put_signal::<SIZE>(ctx, dest, source, nelems, (sig_addr, signal, sig_op), pe)"),
    ])),
    on_contexts(generic(&[RMA], &[
        ("void p($update)", "access::p::<BITS>(..)"),
        ("T g(const T *source, int pe)", "access::g::<BITS>(..)"),
    ])),
    on_contexts(generic(&[RMA, SIZED], &[
        ("void iput{}($strides, size_t nelems, int pe)", "strided::put(ctx, dest, source, Blocks::new(SIZE, dst, sst, 1, nelems), pe)"),
        ("void iget{}($strides, size_t nelems, int pe)", "strided::get(ctx, dest, source, Blocks::new(SIZE, dst, sst, 1, nelems), pe)"),
        ("void ibput{}($strides, size_t bsize, size_t nblocks, int pe)",
            "strided::put(ctx, dest, source, Blocks::new(SIZE, dst, sst, bsize, nblocks), pe)"),
        ("void ibget{}($strides, size_t bsize, size_t nblocks, int pe)",
            "strided::get(ctx, dest, source, Blocks::new(SIZE, dst, sst, bsize, nblocks), pe)"),
    ])),

    // Atomics
    on_contexts(generic(&[STANDARD, FLOATS], &[
        ("T atomic_fetch(const T *source, int pe)", "atomic::fetch::<BITS>(Atomic::Load, ctx, source, 0, pe)"),
        ("void atomic_fetch_nbi(T *fetch, const T *source, int pe)", "atomic::fetch_nbi::<BITS>(Atomic::Load, ctx, fetch, source, 0, pe)"),
        ("void atomic_set($update)", "atomic::apply::<BITS>(Atomic::Set, ..)"),
        ("T atomic_swap($update)", "atomic::fetch::<BITS>(Atomic::Set, ..)"),
        ("void atomic_swap_nbi(T *fetch, $update)", "atomic::fetch_nbi::<BITS>(Atomic::Set, ..)"),
    ])),
    on_contexts(generic(&[STANDARD], &[
        ("T atomic_compare_swap(T *dest, T cond, T value, int pe)",
            "atomic::fetch::<BITS>(Atomic::SetIf(cond.into()), ctx, dest, value, pe)"),
        ("void atomic_compare_swap_nbi(T *fetch, T *dest, T cond, T value, int pe)",
            "atomic::fetch_nbi::<BITS>(Atomic::SetIf(cond.into()), ctx, fetch, dest, value, pe)"),
        ("void atomic_inc(T *dest, int pe)", "atomic::apply::<BITS>(Atomic::Add, ctx, dest, 1, pe)"),
        ("T atomic_fetch_inc(T *dest, int pe)", "atomic::fetch::<BITS>(Atomic::Add, ctx, dest, 1, pe)"),
        ("void atomic_fetch_inc_nbi(T *fetch, T *dest, int pe)", "atomic::fetch_nbi::<BITS>(Atomic::Add, ctx, fetch, dest, 1, pe)"),
        ("void atomic_add($update)", "atomic::apply::<BITS>(Atomic::Add, ..)"),
        ("T atomic_fetch_add($update)", "atomic::fetch::<BITS>(Atomic::Add, ..)"),
        ("void atomic_fetch_add_nbi(T *fetch, $update)", "atomic::fetch_nbi::<BITS>(Atomic::Add, ..)"),
    ])),
    on_contexts(generic(&[BITWISE], &[
        ("void atomic_and($update)", "atomic::apply::<BITS>(Atomic::And, ..)"),
        ("T atomic_fetch_and($update)", "atomic::fetch::<BITS>(Atomic::And, ..)"),
        ("void atomic_fetch_and_nbi(T *fetch, $update)", "atomic::fetch_nbi::<BITS>(Atomic::And, ..)"),
        ("void atomic_or($update)", "atomic::apply::<BITS>(Atomic::Or, ..)"),
        ("T atomic_fetch_or($update)", "atomic::fetch::<BITS>(Atomic::Or, ..)"),
        ("void atomic_fetch_or_nbi(T *fetch, $update)", "atomic::fetch_nbi::<BITS>(Atomic::Or, ..)"),
        ("void atomic_xor($update)", "atomic::apply::<BITS>(Atomic::Xor, ..)"),
        ("T atomic_fetch_xor($update)", "atomic::fetch::<BITS>(Atomic::Xor, ..)"),
        ("void atomic_fetch_xor_nbi(T *fetch, $update)", "atomic::fetch_nbi::<BITS>(Atomic::Xor, ..)"),
    ])),

    // Collectives on teams
    generic(&[RMA, BYTES], &[
        ("int broadcast{}($team, $copy, int PE_root)", "collective::broadcast(SIZE, ..)"),
        ("int collect{}($team, $copy)", "collective::collect(SIZE, ..)"),
        ("int fcollect{}($team, $copy)", "collective::fcollect(SIZE, ..)"),
        ("int alltoall{}($team, $copy)", "collective::alltoall(SIZE, ..)"),
        ("int alltoalls{}($team, $strides, size_t nelems)", "collective::alltoalls(SIZE, ..)"),
    ]),
    generic(&[MASKS], &[
        ("int and_reduce($team, $copy)", "collective::reduce(BitAnd, NUMBER, ..)"),
        ("int or_reduce($team, $copy)", "collective::reduce(BitOr, NUMBER, ..)"),
        ("int xor_reduce($team, $copy)", "collective::reduce(BitXor, NUMBER, ..)"),
    ]),
    generic(&[RMA], &[
        ("int max_reduce($team, $copy)", "collective::reduce(Max, NUMBER, ..)"),
        ("int min_reduce($team, $copy)", "collective::reduce(Min, NUMBER, ..)"),
    ]),
    generic(&[RMA, COMPLEX], &[
        ("int sum_reduce($team, $copy)", "collective::reduce(Sum, NUMBER, ..)"),
        ("int prod_reduce($team, $copy)", "collective::reduce(Product, NUMBER, ..)"),
        ("int sum_inscan($team, $copy)", "collective::scan(Scan::Inclusive, NUMBER, ..)"),
        ("int sum_exscan($team, $copy)", "collective::scan(Scan::Exclusive, NUMBER, ..)"),
    ]),

    // Point-to-point synchronisation
    generic(&[STANDARD, SHORTS], &[
        ("void wait_until(T *ivar, int cmp, T cmp_value)", "watch::wait_until::<INT>(..)"),
        ("int test(T *ivar, int cmp, T cmp_value)", "watch::test::<INT>(..)"),
        ("void wait_until_all($ivars, $one)", "Watch::<INT>::one(..).all(Wait)"),
        ("size_t wait_until_any($ivars, $one)", "Watch::<INT>::one(..).any(Wait)"),
        ("size_t wait_until_some($ivars, size_t *indices, $one)",
            "Watch::<INT>::one(ivars, nelems, status, cmp, cmp_value).some(Wait, indices)"),
        ("void wait_until_all_vector($ivars, $each)", "Watch::<INT>::each(..).all(Wait)"),
        ("size_t wait_until_any_vector($ivars, $each)", "Watch::<INT>::each(..).any(Wait)"),
        ("size_t wait_until_some_vector($ivars, size_t *indices, $each)",
            "Watch::<INT>::each(ivars, nelems, status, cmp, cmp_values).some(Wait, indices)"),
        ("int test_all($ivars, $one)", "Watch::<INT>::one(..).all(Test)"),
        ("size_t test_any($ivars, $one)", "Watch::<INT>::one(..).any(Test)"),
        ("size_t test_some($ivars, size_t *indices, $one)",
            "Watch::<INT>::one(ivars, nelems, status, cmp, cmp_value).some(Test, indices)"),
        ("int test_all_vector($ivars, $each)", "Watch::<INT>::each(..).all(Test)"),
        ("size_t test_any_vector($ivars, $each)", "Watch::<INT>::each(..).any(Test)"),
        ("size_t test_some_vector($ivars, size_t *indices, $each)",
            "Watch::<INT>::each(ivars, nelems, status, cmp, cmp_values).some(Test, indices)"),
    ]),

    // Deprecated, but still in the specification
    plain(&[
        ("void ^start_pes(int npes)", "setup::start_pes()"),
        ("int ^_my_pe(void)", "setup::my_pe()"),
        ("int ^_num_pes(void)", "setup::n_pes()"),
        ("void *^shmalloc(size_t size)", "heap::align(1, ..)"),
        ("void *^shmemalign(size_t alignment, size_t size)", "heap::align(..)"),
        ("void *^shrealloc(void *ptr, size_t size)", "heap::realloc(..)"),
        ("void ^shfree(void *ptr)", "heap::free(..)"),
        ("void wait(long *ivar, long cmp_value)", "watch::wait_for_change::<i64>(..)"),
        ("void wait_until(long *ivar, int cmp, long cmp_value)", "watch::wait_until::<i64>(..)"),
        ("void barrier($set, long *pSync)", "collective::barrier(SET)"),
        ("void sync($set, long *pSync)", "collective::sync(SET)"),
    ]),
    typed(&[STANDARD, SHORTS], &[("void wait(T *ivar, T cmp_value)", "watch::wait_for_change::<INT>(..)")]),
    generic(&[CLASSIC, FLOATS], &[
        ("T fetch(const T *source, int pe)", "atomic::fetch::<BITS>(Atomic::Load, DEFAULT, source, 0, pe)"),
        ("void set($update)", "atomic::apply::<BITS>(Atomic::Set, DEFAULT, ..)"),
        ("T swap($update)", "atomic::fetch::<BITS>(Atomic::Set, DEFAULT, ..)"),
    ]),
    generic(&[CLASSIC], &[
        ("T cswap(T *dest, T cond, T value, int pe)", "atomic::fetch::<BITS>(Atomic::SetIf(cond.into()), DEFAULT, dest, value, pe)"),
        ("void inc(T *dest, int pe)", "atomic::apply::<BITS>(Atomic::Add, DEFAULT, dest, 1, pe)"),
        ("T finc(T *dest, int pe)", "atomic::fetch::<BITS>(Atomic::Add, DEFAULT, dest, 1, pe)"),
        ("void add($update)", "atomic::apply::<BITS>(Atomic::Add, DEFAULT, ..)"),
        ("T fadd($update)", "atomic::fetch::<BITS>(Atomic::Add, DEFAULT, ..)"),
    ]),
    typed(&[WORDS], &[
        ("void broadcast{}($copy, int PE_root, $set, long *pSync)",
            "collective::broadcast_to_others(SIZE, SET, dest, source, nelems, PE_root)"),
        ("void collect{}($copy, $set, long *pSync)", "collective::collect(SIZE, SET, dest, source, nelems)"),
        ("void fcollect{}($copy, $set, long *pSync)", "collective::fcollect(SIZE, SET, dest, source, nelems)"),
        ("void alltoall{}($copy, $set, long *pSync)", "collective::alltoall(SIZE, SET, dest, source, nelems)"),
        ("void alltoalls{}($strides, size_t nelems, $set, long *pSync)",
            "collective::alltoalls(SIZE, SET, dest, source, dst, sst, nelems)"),
    ]),
    typed(&[CLASSIC, SHORTS, "uchar uint ulong ulonglong"], &[
        ("void and_to_all($to_all, $set, $work)", "collective::to_all(BitAnd, NUMBER, SET, dest, source, nreduce)"),
        ("void or_to_all($to_all, $set, $work)", "collective::to_all(BitOr, NUMBER, SET, dest, source, nreduce)"),
        ("void xor_to_all($to_all, $set, $work)", "collective::to_all(BitXor, NUMBER, SET, dest, source, nreduce)"),
    ]),
    typed(&[RMA], &[
        ("void max_to_all($to_all, $set, $work)", "collective::to_all(Max, NUMBER, SET, dest, source, nreduce)"),
        ("void min_to_all($to_all, $set, $work)", "collective::to_all(Min, NUMBER, SET, dest, source, nreduce)"),
    ]),
    typed(&[RMA, COMPLEX], &[
        ("void sum_to_all($to_all, $set, $work)", "collective::to_all(Sum, NUMBER, SET, dest, source, nreduce)"),
        ("void prod_to_all($to_all, $set, $work)", "collective::to_all(Product, NUMBER, SET, dest, source, nreduce)"),
    ]),
];
