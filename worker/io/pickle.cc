#include "worker/io/pickle.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "absl/strings/str_replace.h"
#include "proto/status_macros.h"
#include "worker/io/file_kind.h"
#include "worker/io/gzip.h"
#include "worker/io/limits.h"
#include "worker/io/number_table.h"
#include "worker/io/numbers.h"
#include "worker/io/text.h"

namespace thaw::io {
namespace {

using Kind = PickleValue::Kind;
using Items = std::vector<PickleValue*>;

constexpr size_t kMostValues = 2'000'000;  // An array counts as one.

constexpr std::string_view kEmptyArray = "numpy.core.multiarray._reconstruct";
constexpr std::string_view kScalar = "numpy.core.multiarray.scalar";
constexpr std::string_view kFromBuffer = "numpy.core.numeric._frombuffer";
constexpr std::string_view kDtype = "numpy.dtype";
constexpr std::string_view kEncode = "_codecs.encode";
constexpr std::string_view kJaxArray = "jax._src.array._reconstruct_array";
constexpr std::array kConstructors = {kEmptyArray,
                                      kScalar,
                                      kFromBuffer,
                                      kDtype,
                                      kEncode,
                                      kJaxArray,
                                      std::string_view("numpy.ndarray")};

// Protocol 2 has no bytes, and spells each as the UTF-8 of that code point.
std::string Latin1(std::string_view text) {
  std::string bytes;
  for (size_t i = 0; i < text.size(); ++i) {
    const bool pair = (text[i] & 0x80) != 0 && i + 1 < text.size();
    bytes += pair ? static_cast<char>((text[i] & 3) << 6 | (text[i + 1] & 0x3F)) : text[i];
    i += pair;
  }
  return bytes;
}

// The pickle's stack machine. After a fault it runs on harmlessly to the end of the opcode.
class Machine {
 public:
  Machine(std::string name, std::string_view bytes)
      : name_(std::move(name)), rest_(bytes), bytes_to_convert_(3 * bytes.size()) {}

  absl::StatusOr<Pickle> Run() && {
    while (status_.ok()) {
      const uint8_t opcode = Unsigned(1);
      if (opcode == '.') break;
      Step(opcode);
      if (std::max({values_->size(), stack_.size(), marks_.size()}) > kMostValues) {
        Fail(absl::StrCat("holds over ", kMostValues, " values outside arrays"));
      }
    }
    const PickleValue* top = Pop();
    THAW_RETURN_IF_ERROR(status_);
    return Pickle{std::move(values_), top};
  }

 private:
  void Step(uint8_t opcode) {
    // clang-format off
    switch (opcode) {
      case 0x80: Take(1); return;  // PROTO
      case 0x95: Take(8); return;  // FRAME
      case '(': marks_.push_back(stack_.size()); return;
      case 'N': Push(Kind::kNone); return;
      case 0x88: case 0x89: Push(Kind::kNumber).number = opcode == 0x88; return;
      case 'K': Push(Kind::kNumber).number = Unsigned(1); return;
      case 'M': Push(Kind::kNumber).number = Unsigned(2); return;
      case 'J': Push(Kind::kNumber).number = static_cast<int32_t>(Unsigned(4)); return;
      case 0x8A: Push(Kind::kNumber).number = LongInteger(); return;
      case 'G': Push(Kind::kNumber).number = BigEndianDouble(); return;
      case 'U': case 'C': case 0x8C: Push(Kind::kText).text = Take(Unsigned(1)); return;
      case 'T': case 'B': case 'X': Push(Kind::kText).text = Take(Unsigned(4)); return;
      case 0x8D: case 0x8E: case 0x96: Push(Kind::kText).text = Take(Unsigned(8)); return;
      case ')': case ']': Push(Kind::kList); return;
      case '}': Push(Kind::kDictionary); return;
      case 0x85: case 0x86: case 0x87: PushList(PopMany(opcode - 0x84)); return;
      case 't': PushList(PopToMark()); return;
      case 'a': Extend(Kind::kList, PopMany(1)); return;
      case 'e': Extend(Kind::kList, PopToMark()); return;
      case 's': Extend(Kind::kDictionary, PopMany(2)); return;
      case 'u': Extend(Kind::kDictionary, PopToMark()); return;
      case 'q': Remember(Unsigned(1)); return;
      case 'r': Remember(Unsigned(4)); return;
      case 0x94: Remember(memo_.size()); return;
      case 'h': Recall(Unsigned(1)); return;
      case 'j': Recall(Unsigned(4)); return;
      case 'c': { const std::string module = Line(); PushConstructor(module, Line()); return; }
      case 0x93: { const Items parts = PopMany(2); PushConstructor(parts[0]->text, parts[1]->text); return; }
      case 'R': { const Items parts = PopMany(2); Construct(*parts[0], parts[1]->items); return; }
      case 'b': { const Items& state = Pop()->items; SetState(*Top(), state); return; }
      default: Fail(absl::StrCat("is damaged, or holds more than arrays (pickle opcode ", opcode, ")"));
    }
    // clang-format on
  }

  void Fail(const std::string& cause) { status_.Update(BadInput(name_, cause)); }
  void Damaged() { Fail("the pickle is damaged or cut short"); }

  std::string_view Take(uint64_t count) {
    if (count > rest_.size()) Damaged();
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(taken.size());
    return taken;
  }
  uint64_t Unsigned(int bytes) {
    uint64_t value = 0;
    Take(bytes).copy(reinterpret_cast<char*>(&value), bytes);
    return value;
  }
  double BigEndianDouble() {
    const uint64_t bits = Unsigned(8);
    return Load<double>(&bits, /*big_endian=*/true);
  }
  double LongInteger() {
    const std::string_view bytes = Take(Unsigned(1));
    double value = bytes.empty() || (bytes.back() & 0x80) == 0 ? 0 : -1;
    for (auto byte = bytes.rbegin(); byte != bytes.rend(); ++byte)
      value = 256 * value + (*byte & 0xFF);
    return value;
  }
  std::string Line() {
    std::string line(Take(rest_.find('\n')));
    Take(1);
    return line;
  }

  PickleValue& Push(Kind kind) {
    return *stack_.emplace_back(&values_->emplace_back(PickleValue{.kind = kind}));
  }
  void PushList(Items items) { Push(Kind::kList).items = std::move(items); }
  PickleValue* Top() {
    if (stack_.empty()) {
      Damaged();
      Push(Kind::kNone);
    }
    return stack_.back();
  }
  PickleValue* Pop() {
    PickleValue* top = Top();
    stack_.pop_back();
    return top;
  }
  Items PopMany(size_t count) {
    Items items(count);
    while (count > 0) items[--count] = Pop();
    return items;
  }
  Items PopToMark() {
    if (marks_.empty() || marks_.back() > stack_.size()) {
      Damaged();
      return {};
    }
    const size_t count = stack_.size() - marks_.back();
    marks_.pop_back();
    return PopMany(count);
  }

  void Extend(Kind kind, const Items& items) {
    PickleValue& container = *Top();
    if (container.kind != kind || (kind == Kind::kDictionary && items.size() % 2 != 0))
      return Damaged();
    container.items.insert(container.items.end(), items.begin(), items.end());
  }
  void Remember(uint64_t key) {
    if (memo_.size() > kMostValues) Damaged();
    memo_[key] = Top();
  }
  void Recall(uint64_t key) {
    const auto found = memo_.find(key);
    if (found == memo_.end()) return Damaged();
    stack_.push_back(found->second);
  }

  void PushConstructor(const std::string& module, const std::string& name) {
    const std::string full =
        absl::StrReplaceAll(module + "." + name, {{"numpy._core", "numpy.core"}});
    if (std::ranges::count(kConstructors, full) == 0) {
      Fail(
          absl::StrCat("asks to run ", Quoted(full), ", but thaw reads only arrays from a pickle"));
    }
    Push(Kind::kConstructor).text = full;
  }

  // One text could otherwise be turned into any number of arrays.
  bool MayConvert(const PickleValue& value) {
    bytes_to_convert_ -= value.text.size();
    if (bytes_to_convert_ < 0) Damaged();
    return status_.ok();
  }

  void Construct(const PickleValue& constructor, const Items& arguments) {
    const auto is = [&](std::string_view name, size_t count) {
      return constructor.kind == Kind::kConstructor && constructor.text == name &&
             arguments.size() == count;
    };
    PickleValue& value = Push(Kind::kNone);
    if (is(kDtype, 3)) {
      value = {.kind = Kind::kType, .text = arguments[0]->text.substr(0, 8)};
    } else if (is(kEncode, 2) && MayConvert(*arguments[0])) {
      value = {.kind = Kind::kText, .text = Latin1(arguments[0]->text)};
    } else if (is(kFromBuffer, 4)) {
      Fill(value, arguments[2]->items, *arguments[1], arguments[3]->text == "F", *arguments[0]);
    } else if (is(kScalar, 2)) {
      Fill(value, {}, *arguments[0], false, *arguments[1]);
      if (value.kind == Kind::kArray)
        value = {.kind = Kind::kNumber, .number = value.array.values[0]};
    } else if (is(kJaxArray, 4)) {
      SetState(value, arguments[2]->items);
    } else if (!is(kEmptyArray, 3)) {
      Damaged();
    }
  }

  void SetState(PickleValue& value, const Items& state) {
    if (value.kind == Kind::kType && state.size() > 1) {
      if (state[1]->text == ">" && !value.text.starts_with('>')) value.text.insert(0, ">");
    } else if (value.kind == Kind::kNone && state.size() == 5) {
      Fill(value, state[1]->items, *state[2], state[3]->number != 0, *state[4]);
    } else {
      Damaged();
    }
  }

  void Fill(PickleValue& value, const Items& lengths, const PickleValue& type,
            bool first_index_fastest, const PickleValue& bytes) {
    const std::optional<NumberType> numbers = NumberType::Parse(type.text);
    if (!numbers || !MayConvert(bytes)) return;
    std::vector<int64_t> shape(lengths.size());
    std::ranges::transform(lengths, shape.begin(), [](const PickleValue* length) {
      return std::abs(length->number) < 1e15 ? length->number : -1;
    });
    auto array = DecodeArray(name_, std::move(shape), *numbers, first_index_fastest, bytes.text);
    status_.Update(array.status());
    if (array.ok()) value = {.kind = Kind::kArray, .array = *std::move(array)};
  }

  const std::string name_;
  std::string_view rest_;
  int64_t bytes_to_convert_;
  absl::Status status_;
  std::shared_ptr<std::deque<PickleValue>> values_ = std::make_shared<std::deque<PickleValue>>();
  Items stack_;
  std::vector<size_t> marks_;
  std::map<uint64_t, PickleValue*> memo_;
};

}  // namespace

const PickleValue* PickleValue::Find(std::string_view key) const {
  for (size_t i = 0; kind == Kind::kDictionary && i < items.size(); i += 2) {
    const PickleValue& own = *items[i];
    if (key == (own.kind == Kind::kNumber ? absl::StrCat(own.number) : own.text))
      return items[i + 1];
  }
  return nullptr;
}

absl::StatusOr<Pickle> ReadPickle(const FileHandle& file) {
  THAW_ASSIGN_OR_RETURN(const FileKind kind, KindOf(file));
  if (kind != FileKind::kPickle) return WrongKind(file->name(), kind, "a Python pickle");
  THAW_ASSIGN_OR_RETURN(const FileHandle plain, Unzipped(file));
  THAW_RETURN_IF_ERROR(CheckFitsInMemory(*plain));
  THAW_ASSIGN_OR_RETURN(const std::string bytes, plain->ReadAll());
  return Machine(file->name(), bytes).Run();
}

absl::StatusOr<NpyArray> ReadArray(const FileHandle& file) {
  THAW_ASSIGN_OR_RETURN(const FileKind kind, KindOf(file));
  if (kind == FileKind::kText) {
    THAW_ASSIGN_OR_RETURN(NumberTable table, ReadNumberTable(file));
    if (table.values.empty()) return BadInput(file->name(), "holds no numbers");
    return NpyArray{{std::ssize(table.lines), table.columns}, std::move(table.values)};
  }
  if (kind == FileKind::kPickle) {
    THAW_ASSIGN_OR_RETURN(const Pickle pickle, ReadPickle(file));
    if (pickle.root().kind == Kind::kArray) return pickle.root().array;
    return BadInput(file->name(), "the pickle is not a single array of numbers");
  }
  if (kind != FileKind::kNumpy) return WrongKind(file->name(), kind, "an array of numbers");
  THAW_ASSIGN_OR_RETURN(const FileHandle plain, Unzipped(file));
  return ReadNpy(*plain);
}

}  // namespace thaw::io
