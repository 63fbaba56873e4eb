// Charges what the backward pass allocates to the tag and the line of its forward operation.
//
// An operation makes its node before its tensors, so the thread's newest sequence number says
// which node a forward request is for.
#include <pthread.h>

#if __has_include(<torch/csrc/autograd/node.h>)
#include <torch/csrc/autograd/node.h>
#else
#include <torch/csrc/autograd/function.h>
#endif

#include <atomic>
#include <chrono>
#include <deque>
#include <map>
#include <mutex>

#include "sources.h"
#include "weir.h"

namespace {

using Clock = std::chrono::steady_clock;

// Finding every node's line costs a microsecond or two each. So it is done for this many requests
// at a time, and again only once a line has been missed, after a rest.
constexpr long kTracedRequests = 1 << 16;
constexpr auto kRest = std::chrono::seconds(10);
constexpr size_t kMostOrigins = 1 << 15;
// That of the nodes which accumulate gradients. It also keys a thread's present tag.
constexpr uint64_t kNoSequence = UINT64_MAX;

struct Origin {
    std::string tag, source;
};

class Origins {
  public:
    using Key = std::pair<uint64_t, uint64_t>; // a thread, and a sequence number

    void add(Key key, Origin origin) {
        const std::lock_guard lock(mutex);
        if (all_.insert_or_assign(key, std::move(origin)).second) order_.push_back(key);
        if (order_.size() <= kMostOrigins) return;
        all_.erase(order_.front());
        order_.pop_front();
    }

    // A tag is recorded only where it changes. With none, the caller of backward() has the say.
    Origin find(Key key) {
        const std::lock_guard lock(mutex);
        Origin found;
        if (auto at = all_.upper_bound(key); at != all_.begin() && (--at)->first.first == key.first)
            found = at->first == key ? at->second : Origin{at->second.tag, {}};
        if (const auto present = all_.find({key.first, kNoSequence}); found.tag.empty() && present != all_.end())
            found.tag = present->second.tag;
        return found;
    }

    std::mutex mutex;

  private:
    std::map<Key, Origin> all_;
    std::deque<Key> order_;
};

// Never destroyed: static destructors allocate too.
Origins &origins = *new Origins;
std::atomic<long> traced_requests_left;
std::atomic<Clock::time_point> rests_until{Clock::time_point::min()};

// Plain data, for the same reason.
struct Text {
    char bytes[256];
    bool differs(const char *other) const { return std::strncmp(bytes, other, sizeof bytes - 1); }
    void operator=(const char *other) { std::snprintf(bytes, sizeof bytes, "%s", other); }
};

thread_local struct {
    uint64_t sequence; // the next, when a forward request was last seen
    Text recorded_tag, present_tag;
    Origins::Key latest_node; // in the backward pass
} thread;

void trace_forward() {
    auto until = rests_until.load();
    if (Clock::now() < until || !rests_until.compare_exchange_strong(until, Clock::time_point::max())) return;
    traced_requests_left = kTracedRequests;
    __atomic_fetch_or(&weir_py_watches_autograd, WEIR_PY_FOR_SOURCES, __ATOMIC_RELAXED);
}

bool counts_as_traced() {
    if (!(__atomic_load_n(&weir_py_watches_autograd, __ATOMIC_RELAXED) & WEIR_PY_FOR_SOURCES)) return false;
    if (--traced_requests_left == 0) {
        __atomic_fetch_and(&weir_py_watches_autograd, ~WEIR_PY_FOR_SOURCES, __ATOMIC_RELAXED);
        rests_until = Clock::now() + kRest;
    }
    return true;
}

void note_forward() {
    const char *tag = weir_tag_get();
    const bool is_traced = counts_as_traced();
    if (thread.present_tag.differs(tag)) {
        thread.present_tag = tag;
        origins.add({at::RecordFunction::currentThreadId(), kNoSequence}, {tag, {}});
    }
    const uint64_t next = at::sequence_number::peek();
    if (std::exchange(thread.sequence, next) == next || !(is_traced || thread.recorded_tag.differs(tag))) return;
    thread.recorded_tag = tag;
    Text source{};
    if (is_traced) weir_py_python_source(source.bytes, sizeof source.bytes);
    origins.add({at::RecordFunction::currentThreadId(), next - 1}, {tag, source.bytes});
}

// A gradient that is accumulated belongs with the node that has just computed it.
Origin origin_of(const torch::autograd::Node &node) {
    if (node.sequence_nr() != kNoSequence) thread.latest_node = {node.thread_id(), node.sequence_nr()};
    return origins.find(thread.latest_node);
}

bool before_tensor() {
    const auto node = torch::autograd::get_current_node();
    if (!node) return note_forward(), false;
    const bool has_tags = __atomic_load_n(&weir_py_watches_autograd, __ATOMIC_RELAXED) & WEIR_PY_FOR_TAGS;
    if (!has_tags || *weir_tag_get()) return false;
    const Origin origin = origin_of(*node);
    return !origin.tag.empty() && weir_tag_set(origin.tag.c_str()) == WEIR_OK;
}

size_t backward_source(char *text, size_t size) noexcept {
    const auto node = torch::autograd::get_current_node();
    if (!node && rests_until.load() == Clock::time_point::min()) trace_forward();
    if (!node) return 0;
    const Origin origin = origin_of(*node);
    if (origin.source.empty()) trace_forward();
    const std::string source = origin.source.empty() ? node->name() : origin.source;
    return static_cast<size_t>(std::snprintf(text, size, "%s, backward", source.c_str()));
}

} // namespace

extern "C" void weir_torch_install_autograd() {
    static const weir_py_autograd hooks{before_tensor, backward_source};
    if (__atomic_exchange_n(&weir_py_the_autograd, &hooks, __ATOMIC_ACQ_REL)) return;
    const auto unlock = [] { origins.mutex.unlock(); };
    pthread_atfork([] { origins.mutex.lock(); }, unlock, unlock);
}
