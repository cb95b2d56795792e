// What LLVM's TFLiteUtils.cpp needs of TFLite, declared for the library in the tflite-runtime
// 2.14.0 wheel (CPython 3.11, x86-64), which ships no headers.
//
// Functions without a body are the library's exports. TFLite's accessors are inline, so ours read
// the fields; each offset names the exported function whose disassembly shows it. None of this
// holds for another binary, which is why build_clang.sh checks the library's hash.
#pragma once

#include <cstddef>
#include <cstring> // TFLiteUtils.cpp counts on TFLite for this one.
#include <functional>
#include <memory>
#include <vector>

// No header was at hand for these two values; the build's test of a policy depends on both.
enum TfLiteStatus : int { kTfLiteOk = 0 };
enum TfLiteAllocationType : int { kTfLiteArenaRwPersistent = 3 };

// Offsets: TfLiteTensorReset.
struct TfLiteTensor {
  char Unused0[0x08];
  struct {
    void *data;
  } data;
  char Unused1[0x10];
  TfLiteAllocationType allocation_type;
  size_t bytes;
  char Unused2[0x08];
  const char *name;
  char Unused3[0x30];
};
static_assert(offsetof(TfLiteTensor, allocation_type) == 0x20);
static_assert(offsetof(TfLiteTensor, bytes) == 0x28);
static_assert(offsetof(TfLiteTensor, name) == 0x38);
static_assert(sizeof(TfLiteTensor) == 112);

namespace tflite {
namespace adapter {

template <typename T> T &fieldAt(void *Object, size_t Offset) {
  return *reinterpret_cast<T *>(static_cast<char *>(Object) + Offset);
}

// For objects that the library constructs on LLVM's stack. It uses about 0xd8 bytes.
struct alignas(16) Storage {
  char Bytes[1024];
};

// For objects that the library allocates and LLVM deletes. A sized delete would get our size.
struct LibraryAllocated {
  static void operator delete(void *Object) { ::operator delete(Object); }
};

} // namespace adapter

enum LogSeverity : int { TFLITE_LOG_WARNING = 2 };

namespace logging_internal {
struct MinimalLogger {
  static LogSeverity SetMinimumLogSeverity(LogSeverity);
};
} // namespace logging_internal
using LoggerOptions = logging_internal::MinimalLogger;

class ErrorReporter;
ErrorReporter *DefaultErrorReporter();
// The real one cannot be constructed from outside, and the default reporter also writes to stderr.
struct StderrReporter {};

class InterpreterOptions;
class OpResolver : adapter::Storage {};

namespace ops::builtin {

struct BuiltinOpResolver : OpResolver {
  BuiltinOpResolver();
  ~BuiltinOpResolver();
};

} // namespace ops::builtin

namespace impl {

struct FlatBufferModel : adapter::LibraryAllocated {
  ~FlatBufferModel();
  static std::unique_ptr<FlatBufferModel> BuildFromFile(const char *Path, ErrorReporter *);
  static std::unique_ptr<FlatBufferModel> BuildFromFile(const char *Path, StderrReporter *) {
    return BuildFromFile(Path, DefaultErrorReporter());
  }
};

class Interpreter : public adapter::LibraryAllocated {
public:
  ~Interpreter();
  TfLiteStatus AllocateTensors();
  TfLiteStatus Invoke();

  // Offsets: Subgraph::SetInputs, Subgraph::SetOutputs and InterpreterWrapper::TensorName.
  const std::vector<int> &inputs() { return subgraphField<std::vector<int>>(0x128); }
  const std::vector<int> &outputs() { return subgraphField<std::vector<int>>(0x140); }
  TfLiteTensor *tensor(int Index) { return subgraphField<TfLiteTensor *>(0x38) + Index; }

  TfLiteTensor *output_tensor(size_t Position) { return tensor(outputs()[Position]); }
  const char *GetInputName(size_t Position) { return tensor(inputs()[Position])->name; }
  const char *GetOutputName(size_t Position) { return output_tensor(Position)->name; }

private:
  // A field of the primary subgraph. Offset: Interpreter::SetInputs.
  template <typename T> T &subgraphField(size_t Offset) {
    return adapter::fieldAt<T>(adapter::fieldAt<std::vector<void *>>(this, 0x60).front(), Offset);
  }
};

class InterpreterBuilder : adapter::Storage {
public:
  InterpreterBuilder(const FlatBufferModel &Model, OpResolver &Resolver)
      : InterpreterBuilder(Model, withoutDelegates(Resolver), nullptr) {}
  ~InterpreterBuilder();
  TfLiteStatus operator()(std::unique_ptr<Interpreter> *Result);

private:
  InterpreterBuilder(const FlatBufferModel &, const OpResolver &, const InterpreterOptions *);

  // The wheel hands operators to XNNPACK, which the TFLite of a full LLVM build lacks. Destroying
  // a std::function does not depend on its signature. Offsets: BuiltinOpResolver's constructor.
  static const OpResolver &withoutDelegates(OpResolver &Resolver) {
    for (size_t Offset : {0x20, 0x38})
      adapter::fieldAt<std::vector<std::function<void()>>>(&Resolver, Offset).clear();
    return Resolver;
  }
};

} // namespace impl

using impl::FlatBufferModel;
using impl::Interpreter;
using impl::InterpreterBuilder;

} // namespace tflite
