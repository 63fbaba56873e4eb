// Writes one JSON object. Keys and texts are this program's own literals, so none needs escaping.
#pragma once

#include <string>

class Json {
public:
    Json &raw(const std::string &key, const std::string &value) {
        body_ += (body_.empty() ? "\"" : ", \"") + key + "\": " + value;
        return *this;
    }
    Json &number(const std::string &key, auto value) { return raw(key, std::to_string(value)); }
    Json &text(const std::string &key, const std::string &value) {
        return raw(key, '"' + value + '"');
    }
    Json &flag(const std::string &key, bool value) { return raw(key, value ? "true" : "false"); }
    std::string str() const { return "{" + body_ + "}"; }

private:
    std::string body_;
};
