# Writes each fenced block with a title="NAME" to the file NAME in `folder`.
/^```/ {
    file = match($0, /title="[^"]+"/) ? folder "/" substr($0, RSTART + 7, RLENGTH - 8) : ""
    next
}
file { print > file }
