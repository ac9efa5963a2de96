#pragma once

namespace thaw {

const char* Version();

// SHA-256 of the sources under worker/ and proto/, taken when building. It is part of every task's
// key, so that an outcome is never reused by code that would compute another.
const char* SourceHash();

}  // namespace thaw
