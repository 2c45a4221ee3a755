//! The memory allocator and its settings. They are in the code, so that every way of building has them.

#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

/// One arena lets any thread reuse what another has freed, which lowers the peak by a fifth.
///
/// jemalloc looks for a symbol of this name, and reads it as a pointer to a C string.
#[expect(unsafe_code, reason = "to name a symbol is unsafe, since another might have that name")]
#[cfg_attr(target_vendor = "apple", unsafe(export_name = "_rjem_malloc_conf"))]
#[cfg_attr(not(target_vendor = "apple"), unsafe(export_name = "malloc_conf"))]
static SETTINGS: &u8 = &c"narenas:1,dirty_decay_ms:1000".to_bytes_with_nul()[0];
