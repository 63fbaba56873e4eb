// A shared pool's figures and layout, in PyTorch's structs.
#pragma once

#include "torch_gpus.hpp"
#include "torch_history.hpp"
#include "torch_private_pools.hpp"

namespace weir_torch {

inline void fill(c10::CachingAllocator::StatArray &to, const weir_tally (&from)[3]) {
    using Type = c10::CachingAllocator::StatType;
    const Type order[] = {Type::AGGREGATE, Type::SMALL_POOL, Type::LARGE_POOL};
    for (size_t i = 0; i < std::size(order); i++) {
        auto &stat = to[static_cast<size_t>(order[i])];
        stat.current = static_cast<int64_t>(from[i].now);
        stat.peak = static_cast<int64_t>(from[i].peak);
        stat.allocated = static_cast<int64_t>(from[i].added);
        stat.freed = static_cast<int64_t>(from[i].removed);
    }
}

// The blocks of libraries that do not follow PyTorch's rule of reuse, such as RMM's.
inline void include_others(weir_tally &tally, uint64_t now, uint64_t peak) {
    tally = {now, std::max({now, peak, tally.peak}), tally.added + (now - std::min(now, tally.now)), tally.removed};
}

// As with PyTorch's expandable segments, nothing counts as an inactive split or as oversize.
template <typename Stats = native::DeviceStats> Stats device_stats(DeviceIndex gpu, PrivatePools &pools) {
    weir_breakdown ours{};
    if (const weir_pool *pool = weir_py_shared_find(gpu)) check(weir_pool_breakdown(pool, &ours, sizeof ours));
    const weir_stats all = stats_of(gpu);
    include_others(ours.blocks[0], all.live_blocks, 0);
    include_others(ours.requested_bytes[0], all.allocated_bytes, all.peak_allocated_bytes);
    Stats stats;
    fill(stats.allocation, ours.blocks);
    fill(stats.requested_bytes, ours.requested_bytes);
    fill(stats.segment, ours.pages);
    fill(stats.reserved_bytes, ours.reserved_bytes);
    stats.active = stats.allocation;
    stats.active_bytes = stats.allocated_bytes = stats.requested_bytes;
    stats.num_device_alloc = static_cast<int64_t>(ours.pages[0].added);
    stats.num_device_free = static_cast<int64_t>(ours.pages[0].removed);
    stats.num_alloc_retries = static_cast<int64_t>(ours.short_count);
    stats.num_sync_all_streams = static_cast<int64_t>(ours.synchronize_count);
    stats.num_ooms = static_cast<int64_t>(ours.oom_count);
    stats.max_split_size = -1;
    if constexpr (requires { stats.reserved_bytes_by_private_pools; }) {
        for (const PrivatePool &pool : pools.on(gpu)) {
            size_t bytes = 0;
            if (pool.arena) check(weir_arena_size(pool.arena.get(), &bytes));
            // An arena only grows, and has no part for small blocks.
            const weir_tally size{bytes, bytes, bytes, 0};
            fill(stats.reserved_bytes_by_private_pools[pool.id], {size, {}, size});
        }
    }
    return stats;
}

inline void add_block(native::SegmentInfo &segment, size_t bytes, size_t requested, Stack stack) {
    if (!requested && !segment.blocks.empty() && !segment.blocks.back().allocated) {
        segment.blocks.back().size += bytes;
        return;
    }
    native::BlockInfo &block = segment.blocks.emplace_back();
    block.size = bytes;
    block.requested_size = requested;
    block.allocated = block.active = requested > 0;
    block.context_when_allocated = std::move(stack);
    segment.allocated_size = segment.active_size = segment.requested_size += requested;
}

// A segment for each run of pages, and for each allocation of a foreign pool.
inline void add_segments(DeviceIndex gpu, PrivatePools &pools, History &history,
                         std::vector<native::SegmentInfo> &segments) {
    const auto begin = [&](void *address, size_t bytes, c10::MempoolId_t id) -> auto & {
        native::SegmentInfo &segment = segments.emplace_back();
        segment.device = gpu;
        segment.address = reinterpret_cast<size_t>(address);
        segment.total_size = bytes;
        segment.owner_private_pool_id = id;
        segment.is_large = true;
        return segment;
    };
    const std::vector<PrivatePool> kept = pools.on(gpu);
    std::map<weir_arena *, c10::MempoolId_t> ids;
    for (const PrivatePool &pool : kept)
        if (pool.arena) ids[pool.arena.get()] = pool.id;
    visit(gpu, [&](const weir_range &range) {
        if (range.address == range.run_address) {
            auto &segment = begin(range.run_address, range.run_bytes, ids[range.arena]);
            segment.is_expandable = true;
            segment.is_large = !range.is_small;
        }
        if (range.stream != WEIR_STREAM_ANY) segments.back().stream = range.stream;
        const bool is_live = range.state == WEIR_RANGE_LIVE;
        add_block(segments.back(), range.bytes, range.requested_bytes,
                  is_live ? history.stack_of(range.address) : nullptr);
    });
    for (const PrivatePool &pool : kept) {
        if (!pool.foreign) continue;
        auto held = pools.lock();
        const auto blocks = pool.foreign->blocks();
        held.unlock();
        for (const auto &[address, block] : blocks) {
            auto &segment = begin(address, block.bytes, pool.id);
            segment.stream = block.stream;
            add_block(segment, block.bytes, block.requested, history.stack_of(address));
        }
    }
}

} // namespace weir_torch
