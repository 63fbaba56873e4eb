// The reader of allocation logs.
#include "trace.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <string_view>
#include <unordered_map>

#include "process.hpp"

namespace {

using Row = std::array<std::string_view, 6>;
constexpr Row kHeader = {"Thread", "Time", "Action", "Pointer", "Size", "Stream"};
enum Column { kAction = 2, kPointer, kSize, kStream };

// `gzip -f` passes a file that is not compressed through unchanged.
std::string read_maybe_gzipped(const char *path) {
    auto gzip = [&](int out) {
        return dup2(out, STDOUT_FILENO) < 0 || execlp("gzip", "gzip", "-dcf", "--", path, nullptr);
    };
    return output_of(gzip, std::string("gzip cannot read ") + path);
}

// Removes and returns the text up to the next `separator`.
std::string_view take(std::string_view &text, char separator) {
    std::string_view head = text.substr(0, text.find(separator));
    text.remove_prefix(std::min(text.size(), head.size() + 1));
    return head;
}

// Drops the quotes and carriage returns that spreadsheets add.
Row split(std::string_view line) {
    Row row;
    for (std::string_view &field : row) {
        field = take(line, ',');
        field.remove_prefix(std::min(field.size(), field.find_first_not_of("\" \r")));
        field = field.substr(0, field.find_last_not_of("\" \r") + 1);
    }
    return row;
}

uint64_t number(const Row &row, Column column, int base) {
    std::string_view digits = row[column];
    uint64_t value = 0;
    if (digits == "(nil)") return value;
    if (base == 16 && digits.starts_with("0x")) digits.remove_prefix(2);
    auto [end, error] = std::from_chars(digits.begin(), digits.end(), value, base);
    if (error == std::errc{} && end == digits.end()) return value;
    throw std::invalid_argument(std::string(kHeader[column]) + " is not a whole number");
}

class Builder {
public:
    void add(const Row &row) {
        const std::string_view action = row[kAction];
        if (action == "free" || action == "sleep" || action == "resize") apply("free", row);
        if (action == "allocate" || action == "wake" || action == "resize") apply("allocate", row);
        else if (action == "allocate failure" || action == "hold" || action == "end") skip();
        else if (action != "free" && action != "sleep")
            throw std::invalid_argument("Action is none that a log has");
    }

    void skip() { ++trace_.skipped; }

    Trace finish() {
        if (trace_.ops.empty()) throw std::invalid_argument("the log has no allocations");
        for (const auto &[pointer, op] : live_)
            trace_.leftovers.push_back({op.bytes, op.block, op.stream, true});
        std::ranges::sort(trace_.leftovers, {}, &Op::block);
        trace_.streams = streams_.size();
        return std::move(trace_);
    }

private:
    void apply(std::string_view action, const Row &row) {
        const uint64_t pointer = number(row, kPointer, 16), bytes = number(row, kSize, 10);
        const uint16_t stream = stream_index(number(row, kStream, 16));

        if (action == "allocate" && bytes) {
            if (bytes >> 46 || (live_bytes_ += bytes) >> 46)
                throw std::invalid_argument("more than 64 TiB are live");
            const Op op{bytes, trace_.blocks++, stream, false};
            if (!live_.emplace(pointer, op).second)
                throw std::invalid_argument("the pointer is already live");
            trace_.ops.push_back(op);
            trace_.peak_live = std::max(trace_.peak_live, live_bytes_);
        } else if (auto found = live_.find(pointer); action == "free" && found != live_.end()) {
            trace_.ops.push_back({found->second.bytes, found->second.block, stream, true});
            live_bytes_ -= found->second.bytes;
            live_.erase(found);
        } else {
            skip();
        }
    }

    uint16_t stream_index(uint64_t handle) {
        constexpr uint64_t kLegacy = 1; // another name for the default stream
        auto found = streams_.try_emplace(handle == kLegacy ? 0 : handle, streams_.size()).first;
        if (streams_.size() > UINT16_MAX) throw std::invalid_argument("more than 65,535 streams");
        return found->second;
    }

    Trace trace_;
    std::unordered_map<uint64_t, Op> live_;
    std::unordered_map<uint64_t, uint16_t> streams_{{0, 0}};
    uint64_t live_bytes_ = 0;
};

} // namespace

Trace load_trace(const char *path) {
    const std::string file = read_maybe_gzipped(path);
    std::string_view rest = file;
    if (rest.starts_with("\xef\xbb\xbf")) rest.remove_prefix(3);
    size_t line = 1;
    try {
        if (split(take(rest, '\n')) != kHeader)
            throw std::invalid_argument("the header is not Thread,Time,Action,Pointer,Size,Stream");
        Builder builder;
        while (!rest.empty()) {
            ++line;
            const Row row = split(take(rest, '\n'));
            const bool cut_off = rest.empty() && !file.ends_with('\n') && row[kStream].empty();
            if (cut_off) builder.skip();
            else if (row != Row{}) builder.add(row);
        }
        return builder.finish();
    } catch (const std::invalid_argument &why) {
        throw std::runtime_error(path + (":" + std::to_string(line)) + ": " + why.what());
    }
}
