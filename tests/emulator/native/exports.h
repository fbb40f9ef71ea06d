// Gives Python, for each kernel of a file, a way to call it and a description of its parameters.
// It is included after the kernel file.
//
// A description has one word for each parameter. Scalars are NumPy's type codes ("f4", "u8", "b1").
// A pointer is "*" and its target; a target that is no scalar is "V" and its alignment. A struct is
// its size and its scalar members in order: "16:*f4,i4,f4,".
#pragma once

namespace emulator {

template <class T> constexpr char kKind = 'V';
template <class T> constexpr char kKind<const T> = kKind<T>;
template <class T> constexpr char kKind<T*> = '*';
template <> constexpr char kKind<bool> = 'b';
template <> constexpr char kKind<float> = 'f';
template <> constexpr char kKind<double> = 'f';
template <> constexpr char kKind<char> = 'i';
#define INTEGER_KINDS(T)                                 \
    template <> constexpr char kKind<signed T> = 'i';    \
    template <> constexpr char kKind<unsigned T> = 'u';
INTEGER_KINDS(char)
INTEGER_KINDS(short)
INTEGER_KINDS(int)
INTEGER_KINDS(long)
INTEGER_KINDS(long long)
#undef INTEGER_KINDS

template <bool> struct Require;
template <> struct Require<true> { using Met = int; };
template <int...> struct Indices {};
template <int Count> using IndicesBelow = Indices<__integer_pack(Count)...>;

struct Text {
    char* end;
    void put(char letter) { *end++ = letter; }
    void put_number(size_t number) {
        if (number >= 10) put_number(number / 10);
        put('0' + number % 10);
    }
};

inline void describe_target(Text& text, const void*) { text.put('V'), text.put_number(1); }

template <class T>
void describe_target(Text& text, const T*) {
    text.put(kKind<T>);
    text.put_number(kKind<T> == 'V' ? alignof(T) : sizeof(T));
}

template <class T>
void describe_scalar(Text& text) {
    text.put(kKind<T>);
    if constexpr (kKind<T> == '*') describe_target(text, T{});
    else text.put_number(sizeof(T));
}

// Converts to any scalar, and notes which. Initialising a struct from a list of these therefore
// lists its members, those of nested structs and arrays included.
struct Member {
    Text& text;
    template <class T, typename Require<kKind<T> != 'V'>::Met = 0>
    operator T() const {
        describe_scalar<T>(text);
        text.put(',');
        return T{};
    }
};

// Adds one Member for as long as the struct has room for another.
template <class T, class... Members>
void describe_members(long, Text&, Members... members) {
    static_cast<void>(T{members...});
}

template <class T, class... Members>
auto describe_members(int, Text& text, Members... members)
    -> decltype(static_cast<void>(T{members..., Member{text}})) {
    describe_members<T>(0, text, members..., Member{text});
}

template <class T>
void describe(Text& text) {
    if constexpr (kKind<T> == 'V') {
        text.put_number(sizeof(T));
        text.put(':');
        describe_members<T>(0, text);
    } else {
        describe_scalar<T>(text);
    }
    text.put(' ');
}

template <class... Parameters>
void describe_kernel(void (*)(Parameters...), Text text) {
    (describe<Parameters>(text), ...);
}

template <class T>
T read_argument(const void* bytes) {
    T value;
    __builtin_memcpy(&value, bytes, sizeof value);
    return value;
}

template <class... Parameters, int... Index>
void invoke(void (*kernel)(Parameters...), void** values, Indices<Index...>) {
    kernel(read_argument<Parameters>(values[Index])...);
}

template <class... Parameters>
void invoke(void (*kernel)(Parameters...), void** values) {
    invoke(kernel, values, IndicesBelow<sizeof...(Parameters)>{});
}

constexpr int thread_limit(int threads = 1024, int /* blocks a multiprocessor */ = 0) {
    return threads;
}

}  // namespace emulator

#define EXPORTED extern "C" __attribute__((visibility("default")))

EXPORTED void* static_shared_anchor() {
    __shared__ short anchor;
    return &anchor;
}

#define EXPORT_KERNEL(name, ...)                                               \
    EXPORTED void invoke_##name(void** values) { emulator::invoke(name, values); } \
    EXPORTED int describe_##name(char* text) {                                 \
        emulator::describe_kernel(name, {text});                               \
        return emulator::thread_limit(__VA_ARGS__);                            \
    }
